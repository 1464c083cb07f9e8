"""What iter(loader) returns: the part that is the same with and without workers."""

import abc
import dataclasses
import warnings
from collections.abc import Callable
from typing import Any, NoReturn, Protocol, Self

from feedline._loader.epoch import Epoch
from feedline._loader.pace import Pace


class Pinner(Protocol):
    """Puts batches where an accelerator can fetch them by itself."""

    def adopt(self, slot: int, part: Any) -> Any:
        """Pins a part that lies in a worker's shared memory. Returns the array to use for it."""

    def pin(self, batch: Any) -> Any:
        """Pins whatever else the batch holds."""

    def forget(self, slot: int | None = None) -> None:
        """That worker's memory, or everyone's, is about to go."""


@dataclasses.dataclass
class Options:
    pace: Pace
    must_match: bool
    pinner: Pinner | None
    # What len(loader) has been told by an iterable dataset.
    reported_length: int | None
    # Called once the epoch has moved on from the state that it was resumed from.
    on_first_batch: Callable[[], None]


class LoaderIterator(abc.ABC):
    def __init__(self, epoch: Epoch, options: Options) -> None:
        self.epoch = epoch
        self._options = options
        self._pace = options.pace
        self._is_fresh = True

    def __iter__(self) -> Self:
        return self

    @abc.abstractmethod
    def __next__(self) -> Any: ...

    def __len__(self) -> int:
        return len(self.epoch.sampling.source)  # type: ignore[arg-type]

    def __getstate__(self) -> NoReturn:
        raise NotImplementedError(
            "A loader's iterator cannot be pickled. Save loader.state_dict() instead."
        )

    def _move_on(self) -> None:
        self._is_fresh = False
        self._options.on_first_batch()

    def _check_length(self) -> None:
        length = self._options.reported_length
        if length is not None and self.epoch.taken > length:
            warnings.warn(
                f"Length of IterableDataset {self.epoch.recipe.dataset} was reported to be "
                f"{length}, but {self.epoch.taken} batches have been fetched. With workers, each "
                "reads all of the dataset, unless it divides itself by get_worker_info().",
                stacklevel=3,
            )
