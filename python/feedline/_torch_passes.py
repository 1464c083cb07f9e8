"""One pass over a PyTorch dataset."""

import weakref
from collections.abc import Callable
from typing import Any, Self

from feedline import _state
from feedline._read import Reader
from feedline._state import State


class Pass:
    """Its dataset keeps it for its state, which outlasts the loop."""

    def __init__(self, opener: Callable[[], Reader | None], epoch: int) -> None:
        """`opener` returns None for a pass that has no elements in this process."""
        self._opener: Callable[[], Reader | None] | None = opener
        self._epoch = epoch
        self._reader: Reader | None = None
        self.ended = False

    def open(self) -> Reader | None:
        if self._opener is not None:
            self._reader = self._opener()
            self._opener = None
        return self._reader

    def state(self) -> State:
        if self._reader is None:
            return _state.at_start_of(self._epoch)
        state = self._reader.state_dict()
        return _state.at_start_of(state["epoch"] + 1) if self.ended else state

    def close(self) -> None:
        self._opener = None
        if self._reader is not None:
            self._reader.close()


class PassIterator:
    """Closes its pass when it is garbage. It has no state for a stateful loader to save too."""

    def __init__(self, the_pass: Pass) -> None:
        self._pass = the_pass
        self.close = weakref.finalize(self, the_pass.close)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        reader = self._pass.open()
        try:
            return next(reader or iter(()))
        except StopIteration:
            self._pass.ended = self.close.alive
            raise
