"""Draws one epoch's requests from the user's sampler, which runs in the trainer's process."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from feedline._errors import Error
from feedline._loader import checksum, plain
from feedline._loader.generators import GLOBAL_NAMES
from feedline._loader.maker import has_state
from feedline._loader.variables import Values, Variables


@dataclasses.dataclass(frozen=True)
class Sampling:
    """A loader's samplers, and what is known of them."""

    # Gives the indices of each batch.
    source: Iterable[Any]
    # The sampler inside it, or the same.
    sampler: Any
    # It draws all its random numbers for its first and last batches, and looks at nothing else. So
    # nobody can tell how early the others are taken from it.
    is_settled: bool = False
    # For a DistributedSampler: its rank, and how many there are.
    ranks: tuple[int, int] | None = None
    # For one of PyTorch's own making: the source of this rank's share from a position in the order
    # of all ranks together.
    share_from: Callable[[int], Iterable[Any]] | None = None

    def stateful(self) -> list[Any]:
        samplers = [self.source] if self.source is self.sampler else [self.source, self.sampler]
        return list(filter(has_state, samplers))


class Draw:
    """Its position is saved as the generators that it began with, and a count. Resuming runs the
    sampler again, reading no sample, and checks that it gives the same indices.
    """

    def __init__(self, sampling: Sampling, variables: Variables, source: Iterable[Any]) -> None:
        self._sampling = sampling
        self._variables = variables
        self._source = source
        self._batches: Iterator[Any] = iter(())
        self._stateful = sampling.stateful()
        self._at_open: Values = {}
        self._at_first: Values = {}
        self._state_after_first: str | None = None
        # The global generators that it goes on drawing from.
        self._shared: set[str] = set()
        self._exhausted = False
        self._digest = 0
        self.drawn = 0
        # Batches with lower numbers may be drawn sooner than PyTorch's loader would.
        self.harmless = 0
        # For each batch that was drawn and not taken: its indices, and the digest before it.
        self.untaken: dict[int, tuple[Any, int]] = {}

    def open(self) -> None:
        self._variables.poll(inside=False)
        self._at_open = self._variables.now
        self._batches = iter(self._source)
        self._variables.poll(inside=True)
        self._stateful = self._sampling.stateful()
        if self._batches is not self._source and has_state(self._batches):
            self._stateful.append(self._batches)
        if self._sampling.is_settled:
            self.harmless = len(self._source) - 1  # type: ignore[arg-type]

    def close(self) -> None:
        """A sampler's iterator may hold a list as long as the dataset."""
        self._batches = self._source = iter(())

    def is_complete(self) -> bool:
        """Whether every batch is known to have been taken."""
        is_last = self._exhausted or (self._sampling.is_settled and self.drawn > self.harmless)
        return is_last and not self.untaken

    def pull(self, count: int = 1) -> range:
        """Adds so many batches to `untaken`, or as many as there are. Returns their numbers."""
        first = self.drawn
        try:
            for number in range(first, first + count):
                indices = (
                    next(self._batches) if 0 < number < self.harmless else self._pull_watched()
                )
                self.untaken[number] = indices, self._digest
                self._digest = checksum.extend(self._digest, checksum.of(indices))
                self.drawn = number + 1
        except StopIteration:
            self._exhausted = True
        return range(first, self.drawn)

    def _pull_watched(self) -> Any:
        if self._exhausted:
            raise StopIteration
        self._variables.poll(inside=False)
        if self.drawn == 0:
            self._at_first = self._variables.now
        try:
            return next(self._batches)
        finally:
            changes = self._variables.poll(inside=True)
            if self.drawn > 0:
                self._shared.update(changes)
            elif self._stateful:
                self._state_after_first = _try_states(self._stateful)

    def to_state(self, ahead: int) -> dict[str, Any]:
        """Of the untaken batches, those past the first `ahead` count as not drawn, if they can."""
        self._variables.poll(inside=False)
        drawn, digest, untaken = self.drawn, self._digest, list(self.untaken)
        while len(untaken) > ahead and untaken[-1] == drawn - 1 and 0 < untaken[-1] < self.harmless:
            drawn = untaken.pop()
            digest = self.untaken[drawn][1]
        own = self._variables.own
        lasting = own.difference(GLOBAL_NAMES) | self._shared
        saved = {
            "drawn": drawn,
            "digest": digest,
            "untaken": untaken,
            "exhausted": self._exhausted,
            "at_open": _only(own if not self._sampling.is_settled else (), self._at_open),
            "at_first": _only(own, self._at_first),
            "now": _only(lasting, self._variables.now),
        }
        if self._stateful and drawn > 1 and (states := _try_states(self._stateful)):
            saved["own_states"] = states
            # One that has not changed since the first batch holds no position.
            if states != self._state_after_first:
                saved["requests"] = [self.untaken[number][0] for number in untaken]
        return saved

    def resume(
        self, saved: dict[str, Any], on_taken: Callable[[int, Any], None], *, must_match: bool
    ) -> None:
        """Takes the place of `open`. Calls `on_taken` with the batches that it passes over."""
        states = plain.loads(saved.get("own_states", "[]"))
        samplers = self._sampling.stateful()
        for sampler, state in zip(samplers, states, strict=False):
            sampler.load_state_dict(state)
        self._variables.own.update(saved["at_open"], saved["at_first"])
        with self._variables.sparing_globals():
            self._variables.restore(saved["at_open"])
            self.open()
            for state in states[len(samplers) :]:
                self._stateful[-1].load_state_dict(state)
            if "requests" in saved:
                self.drawn, self._digest = saved["drawn"], saved["digest"]
                self._exhausted = saved["exhausted"]
                self.untaken = {
                    n: (indices, 0)
                    for n, indices in zip(saved["untaken"], saved["requests"], strict=True)
                }
            else:
                self._variables.restore(saved["at_first"])
                self._draw_again(saved, on_taken)
        self._variables.restore(saved["now"])
        if must_match and (self.drawn, self._digest) != (saved["drawn"], saved["digest"]):
            raise Error(
                "The sampler does not repeat the order that it had when the state was saved, so "
                "going on could skip some samples and repeat others. Resume with the same sampler "
                "and data. Give a sampler of your own a generator that nothing else draws from, "
                "or else state_dict and load_state_dict methods. To go on regardless, pass "
                "allow_differing_replay=True.",
                "FAILED_PRECONDITION",
            )

    def _draw_again(self, saved: dict[str, Any], on_taken: Callable[[int, Any], None]) -> None:
        untaken = set(saved["untaken"])
        for number in range(saved["drawn"]):
            if self.pull() and number not in untaken:
                on_taken(number, self.untaken.pop(number)[0])
        if saved["exhausted"]:
            self.pull()


def _only(names: Iterable[str], values: Values) -> Values:
    return {name: values[name] for name in sorted(names) if name in values}


def _try_states(owners: list[Any]) -> str | None:
    """None if they are not plain values. The sampler is then run again, as one with no state is."""
    try:
        return plain.dumps([owner.state_dict() for owner in owners])
    except TypeError:
        return None
