"""The iterator of a loader with no workers, which reads in the trainer's own process."""

import contextlib
import time
import weakref
from typing import Any

from feedline._loader import failures, recovery
from feedline._loader.epoch import Epoch
from feedline._loader.generators import GLOBAL_NAMES
from feedline._loader.iterators import LoaderIterator, Options
from feedline._loader.maker import Maker
from feedline._loader.progress import Note
from feedline._loader.recipe import NEXT, Request


class TrainerIterator(LoaderIterator):
    def __init__(self, epoch: Epoch, options: Options, *, resumed: bool) -> None:
        super().__init__(epoch, options)
        (self._progress,) = epoch.progress
        self._maker = Maker(epoch.recipe, [0, -1, 0], self._progress.doubt)
        # Followed only at the first next(), since frameworks make iterators that they never read.
        self._plan = self._progress.plan(may_trust=True, may_replay=True) if resumed else None
        if self._plan is None:
            self._maker.begin()
        if not epoch.recipe.seeds_batches:
            epoch.dataset_variables = self._maker.variables
        weakref.finalize(self, epoch.draw.close)

    def __next__(self) -> Any:
        asked, cpu = time.perf_counter(), time.thread_time()
        epoch = self.epoch
        if self._is_fresh:
            self._recover()
            self._move_on()
        request = self._next_request()
        if request is None:
            epoch.finished = True
            raise StopIteration
        batch, checksum, note = self._make(request)
        self._progress.advance(request, checksum, note)
        if "ended" in note:
            epoch.finished = True
            raise StopIteration
        epoch.taken += 1
        if "error" in note:
            raise _with_sample(*note.pop("error"))
        if pinner := self._options.pinner:
            batch = pinner.pin(batch)
        self._check_length()
        now = time.perf_counter()
        self._pace.deliver(asked, now, now - asked, time.thread_time() - cpu)
        return batch

    def _recover(self) -> None:
        if self._plan is not None:
            variables = self._maker.variables
            with variables.sparing_globals():
                recovery.recover(self._maker, self._plan, must_match=self._options.must_match)
            variables.restore({n: v for n, v in self._plan.values.items() if n in GLOBAL_NAMES})
            self._plan = None

    def _next_request(self) -> Request | None:
        epoch, draw = self.epoch, self.epoch.draw
        if epoch.recipe.iterable:
            return None if epoch.finished else NEXT
        if not draw.untaken and not draw.pull():
            return None
        number = next(iter(draw.untaken))
        return epoch.request(number, draw.untaken.pop(number)[0])

    def _make(self, request: Request) -> tuple[Any, int | None, Note]:
        if not self.epoch.recipe.seeds_batches:
            return self._maker.make(request)
        with self._maker.variables.sparing_globals():
            return self._maker.make(request)


def _with_sample(error: Exception, sample: str) -> Exception:
    with contextlib.suppress(Exception):
        error.add_note(f"It was raised for {sample}.")
    if isinstance(error, StopIteration):
        stopped = failures.stopped_by_dataset(f"It was raised for {sample}.")
        stopped.__cause__ = error
        return stopped
    return error
