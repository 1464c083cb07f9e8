"""Compares an epoch with the records in the files, each of which repeats its own number."""

import numpy as np
from numpy.typing import NDArray

from chaos import BATCH

Epoch = dict[str, int]


def numbers_in(rows: NDArray[np.int64]) -> list[int]:
    """A corrupt record is -1."""
    numbers: list[int] = np.where((rows == rows[:, :1]).all(axis=1), rows[:, 0], -1).tolist()
    return numbers


def account_for(batches: list[list[int]], records: int, spread: int = 0) -> Epoch:
    """The last `spread` batches may all be short."""
    numbers = np.array([number for batch in batches for number in batch], np.int64)
    # This refuses a negative number.
    times = np.bincount(numbers, minlength=records)
    short = {frozenset(batch) for batch in batches[: len(batches) - spread] if len(batch) < BATCH}
    return {
        "delivered": len(numbers),
        "lost": int(np.sum(times == 0)),
        "repeated": int(np.sum(np.maximum(times - 1, 0))),
        "short": len(short) + (spread > 0),
    }
