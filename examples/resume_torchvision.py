"""Trains a small ResNet on image files twice, and ends with the same weights, bit for bit.

The first run uses PyTorch's loader, and nothing disturbs it. The second uses Feedline's. One of its
workers is killed, and later the trainer, and a new trainer goes on from the last checkpoint.
"""

import hashlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import feedline.torch
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torchvision import datasets, transforms
from torchvision.models.resnet import BasicBlock, ResNet

EPOCHS = 3
STEPS_IN_A_CHECKPOINT = 10
# Both are in the second epoch, and between two checkpoints.
WORKER_KILLED_AT_STEP = 34
TRAINER_KILLED_AT_STEP = 45


def write_images(folder: Path) -> None:
    """The UCI's scans of handwritten digits, as PNG files in a folder for each digit."""
    digits = load_digits()
    for number, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels * 15).astype("uint8")).save(folder / f"{label}/{number}.png")


def train(folder: Path, run: str) -> None:
    torch.manual_seed(0)
    augment = [transforms.RandomResizedCrop(16, (0.8, 1)), transforms.RandomRotation(10)]
    images = datasets.ImageFolder(
        folder / "images", transforms.Compose([*augment, transforms.ToTensor()])
    )
    kind = torch.utils.data.DataLoader if run == "pytorch" else feedline.torch.DataLoader
    loader = kind(images, batch_size=64, shuffle=True, num_workers=2)
    model = ResNet(BasicBlock, [1, 1, 1, 1], num_classes=10)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)

    checkpoint, first_epoch, step = folder / "checkpoint.pt", 0, 0
    if isinstance(loader, feedline.torch.DataLoader) and checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        loader.load_state_dict(saved["loader"])
        # Later epochs draw their shuffles from this generator, as dropout would.
        torch.set_rng_state(saved["generator"])
        first_epoch, step = saved["epoch"], saved["step"]
        print(f"{run}: going on from step {step}")

    for epoch in range(first_epoch, EPOCHS):
        for pictures, labels in loader:
            loss = torch.nn.functional.cross_entropy(model(pictures), labels)
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            step += 1
            if isinstance(loader, feedline.torch.DataLoader) and step % STEPS_IN_A_CHECKPOINT == 0:
                parts = {"model": model, "optimizer": optimizer, "loader": loader}
                states = {name: part.state_dict() for name, part in parts.items()}
                place = {"epoch": epoch, "step": step, "generator": torch.get_rng_state()}
                torch.save(states | place, checkpoint)
            if run == "killed":
                disturb(step)
    weights = b"".join(tensor.numpy().tobytes() for tensor in model.state_dict().values())
    print(
        f"{run}: {step} steps, loss {loss:.4f}, weights {hashlib.sha256(weights).hexdigest()[:16]}"
    )


def disturb(step: int) -> None:
    if step == WORKER_KILLED_AT_STEP:
        print(f"killed: a worker at step {step}", flush=True)
        multiprocessing.active_children()[0].kill()
    if step == TRAINER_KILLED_AT_STEP:
        print(f"killed: the trainer at step {step}", flush=True)
        os.kill(os.getpid(), signal.SIGKILL)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_images(Path(folder) / "images")
        said = {}
        for run in ("pytorch", "killed", "resumed"):
            command = [sys.executable, __file__, folder, run]
            said[run] = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout
            print(said[run], end="")
    if (
        "weights" not in said["resumed"]
        or said["resumed"].split()[-1] != said["pytorch"].split()[-1]
    ):
        sys.exit("The weights differ")
    print("The weights are the same, bit for bit")


if __name__ == "__main__":
    if sys.argv[1:]:
        train(Path(sys.argv[1]), sys.argv[2])
    else:
        main()
