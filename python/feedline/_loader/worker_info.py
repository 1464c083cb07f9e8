"""Which of a loader's workers this process is."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class WorkerInfo:
    """One of a loader's workers, whose `id` is from 0 to `num_workers` - 1.

    `seed` is what its global generators were seeded from, and `dataset` is its own copy.
    """

    id: int
    num_workers: int
    seed: int
    dataset: Any = dataclasses.field(repr=False)


_current: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Describes the worker that calls it, or returns None in the trainer's process.

    An iterable dataset uses it to give each worker a different part of the data.
    """
    return _current


def become(info: WorkerInfo) -> None:
    global _current
    _current = info
