"""Brings a new worker to the place of one that has died, or that a saved state describes."""

import importlib
import itertools
import multiprocessing.connection
import os
import signal
import warnings

from feedline import _native
from feedline._errors import Error
from feedline._loader import plain
from feedline._loader.fetching import REPLAYED
from feedline._loader.maker import Maker
from feedline._loader.progress import Plan, Stretch
from feedline._loader.recipe import NEXT

# A trial that makes no batch for this long may be stuck on a lock that the fork left held.
_TRIAL_SECONDS = 60


def recover(maker: Maker, plan: Plan, *, must_match: bool) -> None:
    """Takes the place of Maker.begin. Raises Error if the batches do not repeat."""
    *shortcuts, last = plan.stretches
    stretch = next((one for one in shortcuts if _succeeds_in_a_fork(maker, one)), last)
    # A stream can only be moved on by reading it.
    matches = _follow(maker, stretch, to_the_end=not must_match and maker.recipe.iterable)
    if must_match and not matches:
        raise Error(
            "The dataset does not repeat itself: made again, its batches differ from those that "
            "were delivered, so going on could skip some samples and repeat others. Seed whatever "
            "takes its randomness from the clock or the system, such as a shuffle with no seed. "
            "When resuming, use the same data, arguments and set_epoch as before, and at least one "
            "worker if the model draws from the dataset's generator. To go on regardless, pass "
            "allow_differing_replay=True.",
            "DATA_LOSS",
        )
    # Numbers are left as the dataset's own code has just made them.
    unknown = maker.variables.restore(
        {n: v for n, v in plan.values.items() if not isinstance(v, int | float)}
    )
    if must_match and unknown and not stretch.batches and not maker.recipe.iterable:
        raise Error(
            f"The state has a random generator at {unknown[0]}, and this dataset has none there. "
            "Resume with the dataset as it was, or pass allow_differing_replay=True.",
            "FAILED_PRECONDITION",
        )
    if plan.ended:
        maker.end()
    if stretch.batches:
        maker.forget_note()
    maker.batches = plan.batches


def _follow(
    maker: Maker, stretch: Stretch, *, to_the_end: bool = False, ticks: int | None = None
) -> bool:
    """Returns whether the stretch comes out the same again. Each batch writes a byte to `ticks`."""
    dataset = maker.recipe.dataset
    attributes = dict(getattr(dataset, "__dict__", {}))
    own_state = plain.loads(stretch.own_state) if stretch.own_state else None
    maker.variables.restore(stretch.values)
    maker.begin(own_state)
    again = Stretch({})
    checked_all, maker.checks_all = maker.checks_all, True
    requests = (
        itertools.repeat(NEXT, stretch.batches) if maker.recipe.iterable else stretch.requests
    )
    for request in requests or ():
        _, batch_checksum, note = maker.make(request)
        if "ended" in note:
            break
        again.add(batch_checksum if again.batches >= stretch.unchecked else None)
        maker.cursor[REPLAYED] += 1
        if ticks is not None:
            os.write(ticks, b".")
        if again.first not in (None, stretch.first) and not to_the_end:
            break
    maker.checks_all = checked_all
    # Hugging Face's datasets keep a state that was loaded, and would start every later pass there.
    for name, value in attributes.items():
        if own_state and vars(dataset).get(name) is own_state[0]:
            setattr(dataset, name, value)
    return (again.batches, again.digest) == (stretch.batches, stretch.digest)


def _succeeds_in_a_fork(maker: Maker, stretch: Stretch) -> bool:
    """A try that fails would leave the dataset unfit for the next, so it is made on a copy."""
    reader, writer = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        trial = os.fork()
    if trial == 0:
        try:
            _native.die_with_parent()
            if maker.recipe.uses_torch:
                importlib.import_module("feedline._loader.torch_worker").use_one_thread()
            if _follow(maker, stretch, ticks=writer):
                os.write(writer, b"!")
        finally:
            os._exit(0)
    os.close(writer)
    try:
        while multiprocessing.connection.wait([reader], _TRIAL_SECONDS):
            if (said := os.read(reader, 1 << 16))[-1:] != b".":
                return bool(said)
        return False
    finally:
        os.close(reader)
        os.kill(trial, signal.SIGKILL)
        os.waitpid(trial, 0)
