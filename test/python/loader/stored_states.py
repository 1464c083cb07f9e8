"""Half-read epochs whose states are kept. Run it to write this release's to a file."""

import json
import sys
from pathlib import Path

import feedline
import samples
from feedline.torch import DataLoader
from torch.utils.data import DistributedSampler

RANKED = samples.Augmented()
CASES = {
    "generators": lambda: DataLoader(samples.Augmented(), 4, shuffle=True, num_workers=1),
    "own generators": lambda: DataLoader(samples.OwnGenerators(), 4, shuffle=True),
    "replay": lambda: DataLoader(samples.HiddenState(), 4, num_workers=2),
    "stream": lambda: DataLoader(samples.StreamWithPartOfItsState(), 4, num_workers=1),
    "ranks": lambda: DataLoader(
        RANKED, 2, sampler=DistributedSampler(RANKED, 2, 1), seeding="batch"
    ),
    "numpy": lambda: feedline.DataLoader(samples.Counting(), 4, shuffle=True, num_workers=2),
}


def as_lists(batch):
    if isinstance(batch, dict | list):
        return [as_lists(part) for part in (batch.values() if isinstance(batch, dict) else batch)]
    return batch.tolist()


def half_read(case):
    batches = iter(loader := CASES[case]())
    samples.take(batches, 5)
    return {"case": case, "state": loader.state_dict(), "rest": as_lists(list(batches))}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text("".join(json.dumps(half_read(case)) + "\n" for case in CASES))
