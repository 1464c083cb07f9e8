"""Tries something on a copy of this process, where a failure spoils nothing."""

import importlib
import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Callable
from typing import TypeVar

from feedline import _native

Result = TypeVar("Result")

# A trial that is silent for this long may be stuck on a lock that the fork left held.
_PATIENCE_SECONDS = 60


def in_a_fork(trial: Callable[[Callable[[], None]], Result]) -> Result | None:
    """None if it raised, crashed or hung. `trial` is given a function by which to show progress."""
    reader, writer = multiprocessing.Pipe(duplex=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        process = os.fork()
    if process == 0:
        try:
            _native.die_with_parent()
            if "torch" in sys.modules:
                importlib.import_module("feedline._loader.torch_worker").use_one_thread()
            writer.send(trial(lambda: writer.send(None)))
        finally:
            os._exit(0)
    writer.close()
    result: Result | None = None
    try:
        while result is None and reader.poll(_PATIENCE_SECONDS):
            result = reader.recv()
    except EOFError:
        pass
    finally:
        reader.close()
        os.kill(process, signal.SIGKILL)
        os.waitpid(process, 0)
    return result
