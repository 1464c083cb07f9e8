"""How far one worker has come, as of the last batch that the trainer took from it."""

import dataclasses
from typing import Any, Self

from feedline._loader import checksum
from feedline._loader.generators import GLOBAL_NAMES
from feedline._loader.recipe import Recipe, Request
from feedline._loader.variables import Doubt, Values

# What a worker says beside a batch. Maker.make lists the keys.
Note = dict[str, Any]

# How many of an epoch's indices are kept for a replay, for all workers together. The first is for
# datasets that show no sign of needing one.
_INDICES_KEPT = 1 << 15
_INDICES_KEPT_IN_DOUBT = 1 << 24


@dataclasses.dataclass(slots=True)
class Stretch:
    """A worker's latest batches, and the point from which they can be made again."""

    values: Values
    # What the dataset's own state_dict gave, as text.
    own_state: str | None = None
    # Those of a map-style dataset, or None once they are too many to keep.
    requests: list[Request] | None = dataclasses.field(default_factory=list)
    batches: int = 0
    # So many of the first batches have no checksum. The next has `first`.
    unchecked: int = 0
    first: int | None = None
    digest: int = 0

    def add(self, batch_checksum: int | None) -> None:
        self.batches += 1
        if batch_checksum is None:
            self.unchecked += 1
            return
        if self.first is None:
            self.first = batch_checksum
        self.digest = checksum.extend(self.digest, batch_checksum)


@dataclasses.dataclass(frozen=True)
class Plan:
    """How a new process gets to where a worker was."""

    # The first that comes out as it did before is the one to follow.
    stretches: list[Stretch]
    # The variables at the end.
    values: Values
    batches: int
    ended: bool


class Progress:
    def __init__(self, recipe: Recipe) -> None:
        self._iterable = recipe.iterable
        self._workers = max(recipe.num_workers, 1)
        self._indices_per_request = recipe.batch_size or 1
        self.now: Values = {}
        self.own: set[str] = set()
        self.doubt = Doubt.NONE
        self.ended = False
        self.whole = Stretch({})
        self._since_own_state: Stretch | None = None
        # A map-style dataset's: the variables before it, its request and its checksum.
        self._last_batch: tuple[Values, Request, int | None] | None = None

    def begin_epoch(self) -> None:
        self.ended = False
        self.whole = Stretch(self.now)
        if self._iterable:
            self._since_own_state = None

    def advance(self, request: Request, batch_checksum: int | None, note: Note | None) -> None:
        if note:
            self._before_batch(note)
        if not self.ended:
            if (since := self._since_own_state) is not None:
                since.add(batch_checksum)
                if not self._iterable and since.requests is not None:
                    since.requests.append(request)
            self.whole.add(batch_checksum)
            if not self._iterable:
                self._last_batch = self.now, request, batch_checksum
                if self.whole.requests is not None:
                    self.remember(request)
        if note and "inside" in note:
            self.now = self.now | note["inside"]
            self.own.update(note["inside"])

    def _recent(self) -> Stretch | None:
        """The shortest stretch that can be made again. It may reach into the epoch before."""
        if self._since_own_state is not None or self._last_batch is None:
            return self._since_own_state
        values, request, batch_checksum = self._last_batch
        stretch = Stretch(values, requests=[request])
        stretch.add(batch_checksum)
        return stretch

    def remember(self, request: Request) -> None:
        if (requests := self.whole.requests) is None:
            return
        requests.append(request)
        size = len(request[0]) if type(request[0]) is list else self._indices_per_request
        most = _INDICES_KEPT_IN_DOUBT if self.doubt else _INDICES_KEPT
        if len(requests) * size * self._workers > most:
            self.whole.requests = None

    def _before_batch(self, note: Note) -> None:
        if "origin" in note:
            self.now, own = note["origin"]
            self.whole.values = self.now
            self.own |= own
        if "outside" in note:
            self.now = self.now | note["outside"]
        self.doubt = max(self.doubt, note.get("doubt", self.doubt))
        self.ended = "ended" in note
        if "own_state" in note and not self.ended:
            self._since_own_state = Stretch(self.now, note["own_state"])

    def plan(self, *, may_trust: bool, may_replay: bool) -> Plan | None:
        """None if the worker had done nothing.

        With `may_trust`, a map-style dataset that raised no doubt has nothing read again.
        `may_replay` says that the worker's batches follow from the epoch's start.
        """
        recent, whole = self._recent(), self.whole
        if not (self.now or recent or whole.batches or self.ended):
            return None
        can_replay = may_replay and whole.batches > 0 and whole.requests is not None
        if self._iterable:
            can_replay = whole.batches > 0
        stretches = [whole] if can_replay else []
        if recent and (recent.own_state or self.doubt < Doubt.NEW_GENERATOR or not can_replay):
            stretches.insert(0, recent)
        if self.ended or not stretches or (may_trust and not self.doubt and not self._iterable):
            stretches = [Stretch(self.now)]
        narrowed = [dataclasses.replace(one, values=self._own(one.values)) for one in stretches]
        return Plan(narrowed, self._own(self.now), whole.batches, self.ended)

    def _own(self, values: Values) -> Values:
        return {name: value for name, value in values.items() if name in self.own}

    def to_state(self, *, with_globals: bool = False) -> dict[str, Any]:
        """`with_globals` keeps all global generators, where nothing shows yet which are used."""
        saved = {
            "now": {
                n: v
                for n, v in self.now.items()
                if n in self.own or (with_globals and n in GLOBAL_NAMES)
            },
            "doubt": int(self.doubt),
            "ended": self.ended,
        }
        if self.doubt or self._iterable:
            saved["whole"] = self._stretch_state(self.whole) | {"requests": []}
            if recent := self._recent():
                saved["recent"] = self._stretch_state(recent)
        return saved

    def _stretch_state(self, stretch: Stretch) -> dict[str, Any]:
        fields = {field.name: getattr(stretch, field.name) for field in dataclasses.fields(stretch)}
        return fields | {"values": self._own(stretch.values)}

    @classmethod
    def from_state(cls, recipe: Recipe, saved: dict[str, Any]) -> Self:
        """A map-style dataset's earlier requests are to be given to `remember`."""
        progress = cls(recipe)
        progress.now = saved["now"]
        progress.own = set(progress.now)
        progress.doubt = Doubt(saved["doubt"])
        progress.ended = saved["ended"]
        if "whole" in saved:
            progress.whole = Stretch(**saved["whole"])
        else:
            # Should a replay be needed after all, it can start from here.
            progress.whole = Stretch(progress.now)
        if "recent" in saved:
            recent = Stretch(**saved["recent"])
            if recent.own_state is not None:
                progress._since_own_state = recent
            elif recent.requests:
                progress._last_batch = recent.values, recent.requests[0], recent.first
        return progress
