"""Tells whether a batch that was made again is the one that was delivered."""

import collections
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline import _native

_MASK = 2**64 - 1


def extend(digest: int, checksum: int) -> int:
    """A digest stands for a sequence of checksums. That of none is 0."""
    return (digest * 0x9E3779B97F4A7C15 + checksum + 1) & _MASK


def _simplify(value: Any) -> Any:
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return _tensor_values(value, torch)
    if isinstance(value, np.ndarray):
        return value.tolist() if value.dtype.hasobject else value.view(np.ndarray)
    if isinstance(value, np.generic):
        return value.tobytes()
    try:
        # Not other mappings, which may read a file for each item.
        if isinstance(value, collections.UserDict):
            return value.data
        recipe = value.__reduce_ex__(4)
        return [list(part) if isinstance(part, Iterator) else part for part in recipe[1:]]
    except Exception:
        # Classes, functions, and what only a loader with no workers can deliver.
        return getattr(value, "__name__", type(value).__name__)


of: Callable[[Any], int] = functools.partial(_native.checksum, _simplify)


def _tensor_values(tensor: Any, torch: Any) -> Any:
    try:
        return tensor.numpy()
    except (TypeError, RuntimeError):
        pass
    if tensor.is_nested:
        return tensor.unbind()
    if tensor.layout is torch.sparse_coo:
        entries = tensor.coalesce()
        return entries.indices(), entries.values()
    # Reading another device's memory would make the trainer wait for it.
    if not tensor.is_cpu or tensor.layout is not torch.strided:
        return list(tensor.shape)
    dense = (
        tensor.int_repr() if tensor.is_quantized else tensor.detach().resolve_conj().resolve_neg()
    )
    return list(tensor.shape), dense.contiguous().view(-1).view(torch.uint8).numpy()
