"""The engine of feedline.DataLoader and feedline.torch.DataLoader.

docs/architecture.md shows how its parts fit. Only the modules named torch_* import PyTorch.
"""
