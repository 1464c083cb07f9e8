"""All that the package uses of PyTorch beyond its public API, each with the reason.

test/python/test_internals.py checks each assumption.
"""

from typing import Any

import torch
import torch.distributed


def shared_storage(size: int) -> torch.UntypedStorage:
    """The public share_memory_ starts OpenMP's threads, without which a forked child would hang."""
    memory: torch.UntypedStorage = torch.UntypedStorage._new_shared(size)  # type: ignore[no-untyped-call]
    return memory


def default_store() -> Any:
    """Older releases have no public way to the default process group's store."""
    return torch.distributed.distributed_c10d._get_default_store()
