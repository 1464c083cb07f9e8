"""Brings a new worker to the place of one that has died, or that a saved state describes."""

import dataclasses
import itertools
import pickle
from collections.abc import Callable

from feedline._errors import Error
from feedline._loader import plain
from feedline._loader.fetching import REPLAYED
from feedline._loader.maker import Maker
from feedline._loader.progress import Plan, Stretch
from feedline._loader.recipe import NEXT, Request
from feedline._loader.trials import in_a_fork
from feedline._loader.variables import Doubt, Values, generators_in, only

_REGARDLESS = "To go on regardless, pass allow_differing_replay=True."


def recover(maker: Maker, plan: Plan, *, must_match: bool) -> None:
    """Takes the place of Maker.begin. Raises Error if the batches do not repeat."""
    stretch = _choose(maker, plan, must_match)
    if plan.ended and not stretch.batches:
        maker.variables.restore(stretch.values)
        if stretch.own_state:
            maker.recipe.dataset.load_state_dict(plain.loads(stretch.own_state)[0])
    # A stream can only be moved on by reading it.
    elif (
        not _follow(maker, stretch, to_the_end=not must_match and maker.recipe.iterable)
        and must_match
    ):
        raise Error(
            "The dataset does not repeat itself: made again, its batches differ from those that "
            "were delivered, so going on could skip some samples and repeat others. Seed whatever "
            "takes its randomness from the clock or the system, such as a shuffle with no seed. "
            "When resuming, use the same data, arguments and set_epoch as before, and at least one "
            f"worker if the model draws from the dataset's generator. {_REGARDLESS}",
            "DATA_LOSS",
        )
    if stretch.batches:
        # Numbers are left as the dataset's own code has just made them.
        maker.variables.restore(generators_in(plan.values))
        maker.forget_note()
    elif (
        not plan.doubt
        and (homeless := maker.variables.restore(_missing(maker, plan)))
        and must_match
    ):
        raise Error(
            f"The state has a random generator at {homeless[0]}, and this dataset has none there. "
            f"Resume with the dataset as it was. {_REGARDLESS}",
            "FAILED_PRECONDITION",
        )
    maker.batches = plan.batches


def _missing(maker: Maker, plan: Plan) -> Values:
    return only(plan.values.keys() - maker.variables.now.keys(), plan.values)


def _choose(maker: Maker, plan: Plan, must_match: bool) -> Stretch:
    shortcut, whole = plan.shortcut, plan.whole
    # A shortcut that fails would leave the dataset unfit for the replay.
    if shortcut and (not whole or in_a_fork(lambda tick: _follow(maker, shortcut, tick=tick))):
        return shortcut
    assert whole is not None
    is_suspect = shortcut is not None or plan.doubt >= Doubt.CHANGED
    is_unproven = not whole.batches or plan.carried_state is not None
    if plan.earlier_request is None or not is_suspect or not is_unproven:
        return whole
    carried = _what_a_pass_carries(maker, whole.values, plan.earlier_request)
    if carried is not None:
        return dataclasses.replace(whole, values=carried)
    if plan.carried_state is not None:
        return dataclasses.replace(whole, own_state=plan.carried_state)
    if must_match:
        raise Error(
            "The dataset carries something from one epoch into the next that cannot be restored, "
            "such as an iterator, so its batches would differ from now on. Give it state_dict and "
            f"load_state_dict methods. {_REGARDLESS}",
            "DATA_LOSS",
        )
    return whole


def _what_a_pass_carries(maker: Maker, values: Values, request: Request) -> Values | None:
    """Those of `values` from which a later pass begins as it would have, or None if none do.

    The earlier passes cannot be made again. So this makes two short ones on a copy of the dataset,
    and sees whether another copy gives the second from the variables alone.
    """

    def begin_from(start: Values) -> int | None:
        maker.checks_all = True
        maker.variables.restore(start)
        maker.begin()
        return maker.make(request)[1]

    def two_passes(_: object) -> tuple[int | None, Values, int | None]:
        first = begin_from(generators_in(values))
        between = only(maker.variables.own | values.keys(), maker.variables.now)
        return first, between, begin_from({})

    if (made := in_a_fork(two_passes)) is None:
        return values
    first, between, second = made
    # A stream's number is likely to count epochs. Another dataset's may well describe a cache.
    choices: list[Callable[[Values], Values]] = [generators_in, dict]
    for choose in reversed(choices) if maker.recipe.iterable else choices:
        if in_a_fork(lambda _: begin_from(choose(between))) == second:  # noqa: B023
            return choose(values)
    # One that never gives the same twice has nothing to go on from.
    return values if in_a_fork(lambda _: begin_from(generators_in(values))) != first else None


def _follow(
    maker: Maker,
    stretch: Stretch,
    *,
    to_the_end: bool = False,
    tick: Callable[[], None] | None = None,
) -> bool:
    """Returns whether the stretch comes out the same again."""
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
        _, batch_checksum, note = maker.make(
            pickle.loads(request) if isinstance(request, bytes) else request
        )
        if "ended" in note:
            break
        again.add(batch_checksum if again.batches >= stretch.unchecked else None)
        maker.cursor[REPLAYED] += 1
        if tick:
            tick()
        if again.first not in (None, stretch.first) and not to_the_end:
            break
    maker.checks_all = checked_all
    # Hugging Face's datasets keep a state that was loaded, and would start every later pass there.
    for name, value in attributes.items():
        if own_state and again.batches and vars(dataset).get(name) is own_state[0]:
            setattr(dataset, name, value)
    return (again.batches, again.digest) == (stretch.batches, stretch.digest)
