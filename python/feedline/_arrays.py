"""Ragged and sparse arrays, and how they are put together from TensorFlow's variants.

A variant arrives as an array of objects, each a tuple of arrays. It has a dimension for each time
that the dataset was batched.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class RaggedArray(NamedTuple):
    """A ragged tensor from `feedline.read`, whose rows have different lengths.

    Row i is values[row_splits[i]:row_splits[i + 1]]. `values` is a NumPy array, or another
    RaggedArray if more dimensions are ragged.
    """

    values: Any
    row_splits: Any

    def tolist(self) -> list[Any]:
        """Returns the rows as nested Python lists."""
        values = self.values.tolist()
        return [values[start:end] for start, end in itertools.pairwise(self.row_splits.tolist())]


class SparseArray(NamedTuple):
    """A sparse tensor from `feedline.read`, as three NumPy arrays.

    It stands for an array of shape `dense_shape` that has values[i] at the position indices[i].
    """

    indices: Any
    values: Any
    dense_shape: Any


def _splits_of(lengths: NDArray[Any] | list[int]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def ragged_parts(variant: NDArray[Any], splits_type: np.dtype[Any]) -> list[NDArray[Any]]:
    """The row splits from the outermost in, and then the values."""
    if variant.ndim == 0:
        return list(variant.item())
    *inner_splits, values = zip(*variant.flat, strict=True)
    splits = [
        np.arange(math.prod(variant.shape[:axis]) + 1) * variant.shape[axis]
        for axis in range(1, variant.ndim)
    ]
    rows = [len(s) - 1 for s in inner_splits[0]] if inner_splits else [len(v) for v in values]
    splits.append(_splits_of(rows))
    splits += [_splits_of(np.concatenate([np.diff(s) for s in level])) for level in inner_splits]
    return [*(level.astype(splits_type) for level in splits), np.concatenate(values)]


def sparse_parts(variant: NDArray[Any]) -> list[NDArray[Any]]:
    """The indices, the values and the dense shape."""
    members = [[part for (part,) in member] for member in variant.reshape(-1, 3)]
    if variant.ndim == 1:
        return members[0]
    indices, values, shapes = zip(*members, strict=True)
    batch_shape = variant.shape[:-1]
    places = np.repeat(list(np.ndindex(batch_shape)), [len(v) for v in values], axis=0)
    return [
        np.hstack([places, np.concatenate(indices)]),
        np.concatenate(values),
        np.concatenate([batch_shape, np.max(shapes, axis=0)]),
    ]
