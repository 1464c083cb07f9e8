"""Brings a sampler to the position that a saved state describes."""

from collections.abc import Callable
from typing import Any

from feedline._errors import Error
from feedline._loader import plain
from feedline._loader.draw import Draw, Record, Sampling
from feedline._loader.maker import try_states
from feedline._loader.variables import Variables

OnTaken = Callable[[int, Any], None]


def load_own_state(sampling: Sampling, states: str | None) -> None:
    """Only if the variables were not enough, since many samplers skip ahead once loaded."""
    samplers = sampling.stateful()
    if states is not None and states != try_states(samplers):
        for sampler, state in zip(samplers, plain.loads(states), strict=False):
            sampler.load_state_dict(state)


def repeat_epochs(sampling: Sampling, variables: Variables, records: list[Record]) -> None:
    epoch = sampling.epoch()
    for record in records:
        _run(Draw(sampling, variables), record, lambda number, indices: None)
    if records and epoch is not None:
        sampling.sampler.set_epoch(epoch)


def resume(draw: Draw, saved: Record, on_taken: OnTaken, *, is_own: bool, must_match: bool) -> Draw:
    """Returns the draw to go on with. Calls `on_taken` with the batches that it passes over.

    Unless the state `is_own`, it is another rank's, whose sampler gave other indices but as many.
    """
    position = saved.get("position") if is_own else None
    try:
        _run(draw, saved, on_taken, saved["state_before"] if is_own else None)
    except Exception:
        if position is None:
            raise
    if is_own and (draw.drawn, draw.digest) != (saved["drawn"], saved["digest"]):
        if position is not None:
            return _from_own_position(Draw(draw.sampling, draw.variables), saved)
        if must_match:
            raise Error(
                "The sampler does not repeat the order that it had when the state was saved, so "
                "going on could skip some samples and repeat others. Resume with a new sampler, "
                "made as before, and the same data. Give a sampler of your own a seeded generator "
                "that nothing else draws from, or else state_dict and load_state_dict methods. To "
                "go on regardless, pass allow_differing_replay=True.",
                "FAILED_PRECONDITION",
            )
    draw.variables.restore(saved["now"])
    return draw


def _run(draw: Draw, record: Record, on_taken: OnTaken, state_before: str | None = None) -> None:
    variables, fresh_starts = draw.variables, record["fresh_starts"]
    untaken = set(record.get("untaken", ()))
    if record["epoch"] is not None:
        draw.sampling.sampler.set_epoch(record["epoch"])
    with variables.sparing_globals():
        for values in record["opens"]:
            variables.own.update(values)
            variables.restore(values)
            load_own_state(draw.sampling, state_before)
            state_before = None
            draw.open()
        for number in range(record["drawn"] + record["exhausted"]):
            if number in fresh_starts:
                draw.disturb(fresh_starts[number])
            if draw.pull() and number not in untaken:
                on_taken(number, draw.untaken.pop(number)[0])


def _from_own_position(draw: Draw, saved: Record) -> Draw:
    """For a sampler that adapts to the training, and so can only be taken at its word."""
    position, samplers = saved["position"], draw.sampling.stateful()
    states = plain.loads(position["states"])
    for sampler, state in zip(samplers, states, strict=False):
        sampler.load_state_dict(state)
    with draw.variables.sparing_globals():
        draw.open()
    for state in states[len(samplers) :]:
        draw.batches.load_state_dict(state)  # type: ignore[attr-defined]
    draw.variables.restore({n: v for n, v in saved["now"].items() if not n.startswith("sampler")})
    draw.drawn, draw.digest, draw.exhausted = saved["drawn"], saved["digest"], position["is_over"]
    pairs = zip(saved["untaken"], position["requests"], strict=True)
    draw.untaken = {number: (indices, 0) for number, indices in pairs}
    return draw
