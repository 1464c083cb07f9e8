"""How far one worker has come, as of the last batch that the trainer took from it."""

import dataclasses
from typing import Any, Self

from feedline._loader import checksum, plain
from feedline._loader.generators import GLOBAL_NAMES
from feedline._loader.packing import pack_request
from feedline._loader.recipe import NEXT, Recipe, Request
from feedline._loader.variables import Doubt, Values, only

# What a worker says beside a batch. Maker.make lists the keys.
Note = dict[str, Any]

# How much of an epoch's indices is kept for a replay, for all workers together. The first is for
# datasets that show no sign of needing one. An index takes about five bytes.
_BYTES_KEPT = 256 << 10
_BYTES_KEPT_IN_DOUBT = 64 << 20
_BYTES_AROUND_A_REQUEST = 48


@dataclasses.dataclass(slots=True)
class Stretch:
    """A worker's latest batches, and the point from which they can be made again."""

    values: Values
    # What the dataset's own state_dict gave, as text.
    own_state: str | None = None
    # Those of a map-style dataset, perhaps pickled, or None if they are not all kept.
    requests: list[Request | bytes] | None = dataclasses.field(default_factory=list)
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
    """How a new process gets to where a worker was. It has at least one of the stretches."""

    # A short one, which is enough if it comes out as it did before.
    shortcut: Stretch | None
    # From the start of the pass. With no batches, there is nothing to make again.
    whole: Stretch | None
    # The variables at the end.
    values: Values
    doubt: Doubt
    batches: int
    # No pass is to begin.
    ended: bool
    # If the worker had an earlier pass: a request from it, and the dataset's own state after it.
    earlier_request: Request | None
    carried_state: str | None


class Progress:
    def __init__(self, recipe: Recipe) -> None:
        self._iterable = recipe.iterable
        self._workers = recipe.num_workers
        self.now: Values = {}
        self.own: set[str] = set()
        self.doubt = Doubt.NONE
        self.ended = False
        self._since_own_state: Stretch | None = None
        # A map-style dataset's: the variables before it, its request and its checksum.
        self._last_batch: tuple[Values, Request, int | None] | None = None
        self._earlier_request: Request | None = None
        self._carried_state: str | None = None
        self._start_whole()

    def _start_whole(self) -> None:
        # Without workers nothing dies, and a resume draws the requests again.
        self.whole = Stretch(self.now, requests=[] if self._workers else None)
        self._kept_bytes = 0

    def begin_epoch(self) -> None:
        if self._iterable and self.whole.batches:
            self._earlier_request, self._since_own_state = NEXT, None
            self._carried_state = self._carried_state if self.ended else None
        elif (recent := self._recent()) and recent.requests:
            self._earlier_request = recent.requests[-1]  # type: ignore[assignment]
        self.ended = False
        self._start_whole()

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
                # An error may well pass, so it is nothing to check against.
                if not note or not ("error" in note or "failure" in note):
                    self._last_batch = self.now, request, batch_checksum
                if self.whole.requests is not None:
                    self.remember(request)
        if note and "inside" in note:
            self.now = self.now | note["inside"]
            self.own.update(note["inside"])

    def remember(self, request: Request) -> None:
        if (requests := self.whole.requests) is None:
            return
        requests.append(packed := pack_request(request))
        self._kept_bytes += (len(packed) + _BYTES_AROUND_A_REQUEST) * self._workers
        if self._kept_bytes > (_BYTES_KEPT_IN_DOUBT if self.doubt else _BYTES_KEPT):
            self.whole.requests = None

    def _before_batch(self, note: Note) -> None:
        if "origin" in note:
            self.now, own = note["origin"]
            self.whole.values = self.now
            self.own |= own
        if "outside" in note:
            self.now = self.now | note["outside"]
        self.doubt = max(self.doubt, note.get("doubt", self.doubt))
        self._carried_state = note.get("carried_state", self._carried_state)
        self.ended = "ended" in note
        if "own_state" in note and not self.ended:
            self._since_own_state = Stretch(self.now, note["own_state"])

    def _recent(self) -> Stretch | None:
        """The shortest stretch that can be made again. It may reach into the epoch before."""
        if self._since_own_state is not None or self._last_batch is None:
            return self._since_own_state
        values, request, batch_checksum = self._last_batch
        stretch = Stretch(values, requests=[request])
        stretch.add(batch_checksum)
        return stretch

    def plan(self, *, may_trust: bool, may_replay: bool, goes_on: bool) -> Plan | None:
        """None if the worker had done nothing.

        With `may_trust`, a map-style dataset that raised no doubt has nothing read again.
        `may_replay` says that the worker's batches follow from the epoch's start, and `goes_on`
        that its copy of the dataset will serve later epochs too.
        """
        recent, whole, earlier = self._recent(), self.whole, self._earlier_request
        if not (self.now or recent or whole.batches or self.ended or earlier):
            return None
        can_replay = self._iterable or not whole.batches or (may_replay and whole.requests)
        stretches: tuple[Stretch | None, Stretch | None]
        if self.ended and self._iterable:
            stretches, earlier = (None, Stretch(self.now)), NEXT if goes_on else None
        elif may_trust and not self.doubt and not self._iterable:
            stretches = None, Stretch(self.now)
        elif not can_replay:
            stretches = (recent, None) if recent else (None, Stretch(self.now))
        elif self.doubt == Doubt.NEW_GENERATOR and recent and not recent.own_state:
            # The last batch could match by chance.
            stretches = None, whole
        else:
            stretches = recent, whole
        shortcut, replay = (one and self._narrowed(one) for one in stretches)
        values, carried = only(self.own, self.now), self._carried_state
        return Plan(
            shortcut, replay, values, self.doubt, whole.batches, self.ended, earlier, carried
        )

    def _narrowed(self, stretch: Stretch) -> Stretch:
        return dataclasses.replace(stretch, values=only(self.own, stretch.values))

    def to_state(self, *, with_globals: bool = False) -> dict[str, Any]:
        """`with_globals` keeps all global generators, where nothing shows yet which are used."""
        saved = {
            "now": only(self.own.union(GLOBAL_NAMES if with_globals else ()), self.now),
            "doubt": int(self.doubt),
            "ended": self.ended,
        }
        if not self.doubt and not self._iterable:
            return saved
        saved["whole"] = self._stretch_state(self.whole) | {"requests": []}
        saved["carried_state"] = self._carried_state
        recent = self._recent()
        # Without these, a resume replays the pass.
        extras = {
            "recent": recent and self._stretch_state(recent),
            "earlier": self._earlier_request,
        }
        return saved | {
            name: value for name, value in extras.items() if value and plain.fits(value)
        }

    def _stretch_state(self, stretch: Stretch) -> dict[str, Any]:
        narrowed = self._narrowed(stretch)
        return {field.name: getattr(narrowed, field.name) for field in dataclasses.fields(Stretch)}

    @classmethod
    def from_state(cls, recipe: Recipe, saved: dict[str, Any]) -> Self:
        """A map-style dataset's earlier requests are to be given to `remember`."""
        progress = cls(recipe)
        progress.now = saved["now"]
        progress.own = set(progress.now)
        progress.doubt = Doubt(saved["doubt"])
        progress.ended = saved["ended"]
        progress._earlier_request = saved.get("earlier")
        progress._carried_state = saved.get("carried_state")
        # Without one, a replay that is needed after all can start from here.
        progress._start_whole()
        if "whole" in saved:
            progress.whole = Stretch(**saved["whole"])
        if "recent" in saved:
            recent = Stretch(**saved["recent"])
            if recent.own_state is not None:
                progress._since_own_state = recent
            else:
                progress._last_batch = recent.values, saved["recent"]["requests"][0], recent.first
        return progress
