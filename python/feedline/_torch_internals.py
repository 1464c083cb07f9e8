"""All that the package uses of PyTorch beyond its public API, each with the reason.

test/python/test_internals.py checks each assumption.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed
from torch.utils.data._utils import collate, pin_memory, worker


def shared_storage(size: int) -> torch.UntypedStorage:
    """The public share_memory_ starts OpenMP's threads, without which a forked child would hang."""
    memory: torch.UntypedStorage = torch.UntypedStorage._new_shared(size)  # type: ignore[no-untyped-call]
    return memory


def default_store() -> Any:
    """Older releases have no public way to the default process group's store."""
    return torch.distributed.distributed_c10d._get_default_store()


def set_worker_info(**fields: Any) -> None:
    """Datasets divide themselves by get_worker_info, which nothing public can set."""
    worker._worker_info = worker.WorkerInfo(**fields)


def collate_table() -> tuple[dict[Any, Any], Callable[..., Any], Callable[..., Any]]:
    """The table that default_collate follows, and its own entries for tensors and for arrays."""
    return collate.default_collate_fn_map, collate.collate_tensor_fn, collate.collate_numpy_array_fn


def pin_batch(batch: Any) -> Any:
    """Pins whatever in it is not pinned yet, by the rules of PyTorch's loader."""
    return pin_memory.pin_memory(batch)  # type: ignore[no-untyped-call]
