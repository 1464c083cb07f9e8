"""Makes one batch of NumPy arrays from a list of samples."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from feedline import _native

_stack: Callable[[Sequence[Any]], Any] = _native.stack


def stack_with(stack: Callable[[Sequence[Any]], Any]) -> None:
    """A worker stacks straight into the memory that it shares with the trainer."""
    global _stack
    _stack = stack


def default_collate(samples: Sequence[Any]) -> Any:
    """Stacks samples along a new first axis, keeping the structure that they share.

    Arrays, tensors and numbers become one array, and strings a list. Dicts, named tuples and
    dataclasses are collated field by field. So are tuples and lists, which give a list.
    """
    first = samples[0]
    if isinstance(first, np.ndarray):
        stacked = _stack(samples)
        return _stack_slowly(samples) if stacked is None else stacked
    if isinstance(first, str | bytes):
        return list(samples)
    if isinstance(first, int | float | complex | np.generic):
        return np.array(samples)
    if isinstance(first, Mapping):
        fields = {key: default_collate([sample[key] for sample in samples]) for key in first}
        if type(first) is dict or not isinstance(first, MutableMapping):
            return fields
        batch = copy.copy(first)
        batch.update(fields)
        return batch
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, samples))) > 1:
            raise ValueError(
                f"The samples of a batch hold lists of different lengths: {sorted(lengths)}. Give "
                "the loader a collate_fn that pads them."
            )
        columns = [default_collate(column) for column in zip(*samples, strict=True)]
        return type(first)(*columns) if hasattr(first, "_fields") else columns
    if hasattr(first, "__array__") or hasattr(first, "__array_interface__"):
        return default_collate([np.asarray(sample) for sample in samples])
    if dataclasses.is_dataclass(first):
        record = copy.copy(first)
        for field in dataclasses.fields(first):
            column = default_collate([getattr(sample, field.name) for sample in samples])
            object.__setattr__(record, field.name, column)
        return record
    raise TypeError(
        f"A sample holds a {type(first).__name__}, which cannot be stacked. Return arrays, "
        "numbers, strings, and dicts or lists of them, or give the loader a collate_fn."
    )


def _stack_slowly(samples: Sequence[Any]) -> Any:
    if len(shapes := dict.fromkeys(map(np.shape, samples))) > 1:
        first, second, *_ = shapes
        raise ValueError(
            f"The samples of a batch hold arrays of different shapes, such as {first} and "
            f"{second}. Give the loader a collate_fn that pads them."
        )
    return np.stack(samples)


def keep(sample: Any) -> Any:
    """The collate_fn of a loader that does not batch."""
    return sample
