"""What a loader's worker needs to make batches."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple


class Seeds(NamedTuple):
    """Under seeding="batch", what a batch's random numbers are a function of."""

    epoch_key: int
    position: int
    # With a stride, each sample has its own position, which no change of ranks can alter.
    stride: int


# What the sampler gave for one batch, and the fields of its Seeds, if it has any.
Request = tuple[Any, tuple[int, int, int] | None]
# Every request to an iterable dataset.
NEXT: Request = None, None


@dataclasses.dataclass(frozen=True)
class Recipe:
    """It is pickled whole or not at all, so the objects that its parts share stay shared."""

    dataset: Any
    iterable: bool
    # Whether a batch is a list of samples, as opposed to one.
    batched: bool
    batch_size: int | None
    drop_last: bool
    collate_fn: Callable[[Any], Any]
    worker_init_fn: Callable[[int], None] | None
    num_workers: int
    seeds_batches: bool
    uses_torch: bool
    # This process's rank, and how many there are, by which a DataPipe divides itself.
    ranks: tuple[int, int]

    @property
    def resumes_by_itself(self) -> bool:
        """Its own state is exact, and what it gave cannot be read again."""
        return getattr(type(self.dataset), "_resumes_by_itself", False)
