"""Stacks a worker's samples in the memory that it shares with the trainer."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline import _native

# Smaller samples stay in the processor's cache until the batch is complete.
_LEAST_EARLY_BYTES = 64 << 10
# What sys.getrefcount gives for an item that only its container refers to.
_SOLE = 2


class Stacker:
    """A large array that was made for one sample is moved to its row of the batch at once.

    It is still in the cache then, and the next sample uses its memory again. So the worker neither
    holds nor copies a whole batch of samples.
    """

    def __init__(self, link: _native.TrainerLink) -> None:
        self._link = link
        # To be set if the collate_fn is known to stack. It is cleared if there are no such arrays.
        self.is_early = False
        # For each key of the samples: the batch's array, and the views of its rows so far.
        self._columns: dict[Any, tuple[Any, list[Any]]] = {}

    def stack(self, samples: Sequence[Any]) -> Any:
        """None unless they are arrays of one shape and one type of number."""
        for column, rows in self._columns.values():
            if len(rows) == len(column) and list(map(id, rows)) == list(map(id, samples)):
                return column
        return self._link.stack(samples)

    def take_in(self, samples: list[Any], batch_size: int) -> None:
        """Replaces the last of `samples` with one whose large arrays lie in the batch."""
        kind = type(samples[-1])
        # What the dataset still refers to, it might change before the batch is complete.
        if kind not in (tuple, list, dict, np.ndarray) or sys.getrefcount(samples[-1]) != _SOLE:
            self.is_early = bool(self._columns)
            return
        fields: Any = [samples.pop()] if kind is np.ndarray else samples.pop()
        if kind is tuple:
            fields = list(fields)
        for key in fields if kind is dict else range(len(fields)):
            if sys.getrefcount(fields[key]) == _SOLE and _is_large_and_own(fields[key]):
                if not samples:
                    self._reserve(key, fields[key], batch_size)
                fields[key] = self._move(key, fields[key])
        samples.append(fields[0] if kind is np.ndarray else kind(fields))
        self.is_early = bool(self._columns)

    def _reserve(self, key: Any, array: Any, batch_size: int) -> None:
        memory = self._link.allocate(batch_size * array.nbytes)
        self._columns[key] = np.ndarray((batch_size, *array.shape), array.dtype, memory), []

    def _move(self, key: Any, array: Any) -> Any:
        column, rows = self._columns.get(key, (None, []))
        if column is None or (column.shape[1:], column.dtype) != (array.shape, array.dtype):
            return array
        row = column[len(rows)]
        row[...] = array
        rows.append(row)
        return row

    def finish(self) -> None:
        """The batch has been collated, or has failed."""
        self._columns.clear()


def _is_large_and_own(value: Any) -> bool:
    if type(value) is not np.ndarray or value.nbytes < _LEAST_EARLY_BYTES:
        return False
    return value.flags.owndata and value.dtype.kind in "biufc" and value.dtype.isnative
