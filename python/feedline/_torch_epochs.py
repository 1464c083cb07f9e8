"""What the copies of one PyTorch dataset share, in a rank and in its loader's workers."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from feedline import _torch_internals
from feedline._errors import InvalidArgumentError

_MOST_LOADER_WORKERS = 256
# The cells of `EpochCounts.notes`.
FIRST, RECOUNTS, HAD_PASSES, ANSWERED = range(4)
# The last pass was begun in a loader's worker.
IN_WORKERS = 4
# A state that the next pass resumes: one more than its epoch, and its checksum.
RESUMED_EPOCH, RESUMED_CHECKSUM = 5, 6


class EpochCounts:
    """Tells a loader's workers which epoch they begin, though each has a copy of the dataset.

    Row n of the shared table counts the epochs that each worker of n has begun. Each cell has one
    writer, or is only ever set to 1, so there is no lock.
    """

    def __init__(self) -> None:
        self._share(np.zeros((_MOST_LOADER_WORKERS + 1, _MOST_LOADER_WORKERS), np.int64))

    def _share(self, counts: NDArray[np.int64]) -> None:
        memory = _torch_internals.shared_storage(counts.nbytes)
        self._begun = (
            torch.empty(0, dtype=torch.int64, device="cpu").set_(memory).view(counts.shape)
        )
        self._begun.numpy()[:] = counts

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        if not self._begun.is_shared():  # type: ignore[no-untyped-call]
            self.separate()

    def separate(self) -> None:
        """Goes on from the same counts, in a table of its own."""
        self._share(self._begun.numpy())

    @property
    def notes(self) -> NDArray[np.int64]:
        row: NDArray[np.int64] = self._begun.numpy()[0]
        return row

    @property
    def passes(self) -> int:
        """How many have begun since the count was last set."""
        return int(self._begun.numpy()[1:, 0].sum())

    def count_from(self, first: int) -> None:
        counts = self._begun.numpy()
        self.notes[HAD_PASSES] |= counts[1:].any()
        self.notes[FIRST] = first
        counts[1:] = 0

    def begin(self, worker: int, workers: int) -> int:
        """Returns how many passes came before this one, since the count was last set."""
        if workers > _MOST_LOADER_WORKERS:
            raise InvalidArgumentError(
                f"num_workers is {workers}, above {_MOST_LOADER_WORKERS}. The service does the "
                "work, so 0 is usually fastest."
            )
        counts = self._begun.numpy()
        by_other_loaders = counts[1:workers, 0].sum() + counts[workers + 1 :, 0].sum()
        counts[workers, worker] += 1
        return int(by_other_loaders + counts[workers, worker] - 1)
