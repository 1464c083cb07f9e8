"""Finds out whether Accelerate is dividing a dataset among ranks by itself.

It wraps a loader or its dataset, and tells neither, so only the call stack shows that.
"""

import sys
from typing import Literal

from feedline._callers import callers_in

_MODULE = "accelerate.data_loader"


def division() -> Literal["dispatches", "shards"] | None:
    """It either has rank 0 read for all, or has each rank read all and keep a part."""
    if (module := sys.modules.get(_MODULE)) is None:
        return None
    for owner in callers_in(_MODULE):
        if isinstance(owner, module.DataLoaderDispatcher):
            return "dispatches"
        if isinstance(owner, module.IterableDatasetShard) and owner.num_processes > 1:
            return "shards"
    return None
