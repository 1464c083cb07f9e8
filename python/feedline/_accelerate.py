"""Finds out whether Accelerate is dividing a dataset among ranks by itself.

It wraps a loader or its dataset, and tells neither, so only the call stack shows that.
"""

import inspect
import sys
from typing import Literal

_MODULE = "accelerate.data_loader"


def division() -> Literal["dispatches", "shards"] | None:
    """It either has rank 0 read for all, or has each rank read all and keep a part."""
    module = sys.modules.get(_MODULE)
    frame = inspect.currentframe() if module else None
    while module and frame:
        owner = frame.f_locals.get("self") if frame.f_globals.get("__name__") == _MODULE else None
        if isinstance(owner, module.DataLoaderDispatcher):
            return "dispatches"
        if isinstance(owner, module.IterableDatasetShard) and owner.num_processes > 1:
            return "shards"
        frame = frame.f_back
    return None
