"""Trains a PyTorch model, alone or under torchrun. Usage: train_torch.py SERVICE

Run register_digits.py first.
"""

import sys

import feedline.torch
import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

service = sys.argv[1]
network = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
parallel = None
if distributed.is_torchelastic_launched():
    distributed.init_process_group("gloo")
    parallel = DistributedDataParallel(network)
optimizer = torch.optim.Adam(network.parameters(), 0.01)

# The ranks divide each epoch among them, with no sampler, and all take the same number of steps.
loader = DataLoader(feedline.torch.Dataset(service, "digits-train"), batch_size=None)
for epoch in range(8):
    batches = 0
    for pixels, labels in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy((parallel or network)(pixels), labels).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        batches += 1
    print(f"Epoch {epoch + 1}: {batches} batches")

test = feedline.read(service, "digits-test")
hits = torch.cat([network(torch.from_numpy(x)).argmax(1) == torch.from_numpy(y) for x, y in test])
print(f"Test accuracy: {hits.float().mean():.1%}")
if parallel:
    distributed.destroy_process_group()
