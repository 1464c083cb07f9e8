"""Two habits of Lightning's that would lose batches at a resume. Only the call stack shows them."""

from collections.abc import Callable, Iterator
from typing import Any, Self

from feedline._callers import callers_in
from feedline._state import State

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def is_loading_within_an_epoch() -> bool:
    """If such a checkpoint is from the epoch's last batch, it goes on to the next epoch."""
    for caller in callers_in(*_PACKAGES):
        if type(caller).__name__ == "_FitLoop":
            epochs = caller.epoch_progress.current
            return bool(epochs.processed == epochs.completed)
    return False


def is_prefetching() -> bool:
    """From a loader with no length, it takes each batch a step before it trains on it."""
    return any(type(caller).__name__ == "_PrefetchDataFetcher" for caller in callers_in(*_PACKAGES))


class Lagging:
    """An iterator that keeps the loader's state from before its latest batch."""

    def __init__(
        self,
        batches: Iterator[Any],
        take_state: Callable[[], State],
        keep: Callable[[State | None], None],
    ) -> None:
        self._batches = batches
        self._take_state = take_state
        self._keep = keep

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self._keep(None)
        before = self._take_state()
        batch = next(self._batches)
        self._keep(before)
        return batch
