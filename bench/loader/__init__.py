"""Compares Feedline's DataLoader with PyTorch's and with other loaders of Python datasets."""
