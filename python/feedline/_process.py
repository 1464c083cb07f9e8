"""What the package must do when its process forks or exits."""

import atexit
import functools
import os
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from feedline import _native
from feedline._errors import Error

_grpc_has_run = False
_grpc_is_inherited = False
_endings: weakref.WeakKeyDictionary[Any, Callable[[], None]] = weakref.WeakKeyDictionary()


class Trainer(NamedTuple):
    """How a dispatcher knows one process that reads, along with the helpers that read for it."""

    id: int
    # As from time.time.
    started: float


def can_use_grpc() -> bool:
    """gRPC's threads do not survive a fork, and a child cannot start them again."""
    return not _grpc_is_inherited


def has_used_grpc() -> bool:
    return _grpc_has_run or _native.grpc_is_running()


@functools.cache
def trainer() -> Trainer:
    return Trainer(*_native.this_trainer())


def claim_grpc() -> None:
    """Call it before making anything that has connections or an event loop."""
    global _grpc_has_run
    if _grpc_is_inherited:
        raise Error(
            "This process was forked from one that had used gRPC, so only feedline.read works "
            "here. Start it with multiprocessing's 'spawn' or 'forkserver'.",
            "FAILED_PRECONDITION",
        )
    _native.check_spare_descriptors()
    _grpc_has_run = True


def end_at_exit(owner: object, end: Callable[[], None]) -> None:
    """Calls `end`, which must not refer to `owner`, if that lives until the interpreter exits."""
    _endings[owner] = end


def _end_all() -> None:
    # Latest first: readers give back before their workers stop, and those before their dispatcher.
    for end in reversed(list(_endings.values())):
        end()


def _before_fork() -> None:
    global _grpc_has_run
    _grpc_has_run = has_used_grpc()


def _after_fork_in_child() -> None:
    global _grpc_is_inherited
    _grpc_is_inherited = _grpc_has_run
    _endings.clear()
    trainer.cache_clear()


atexit.register(_end_all)
os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
