"""Follows the generators and numbers that a dataset or a sampler changes as it is read."""

import contextlib
import enum
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from feedline._loader import checksum, generators
from feedline._loader.survey import survey

# A generator's state or a number, by its path. Such a dict is replaced, and never changed.
Values = dict[str, Any]

_NUMBERS = (bool, int, float)
# A survey takes a millisecond or so, and some datasets assign to an attribute for every sample.
_MOST_SURVEYS = 4


class Doubt(enum.IntEnum):
    """How far the variables may be from the whole state. The numbers are stored."""

    # Only generators have changed.
    NONE = 0
    # Something else has, which may matter, as a counter does, or not, as an open file does not.
    CHANGED = 1
    # A generator has appeared, which a new process would not have.
    NEW_GENERATOR = 2


class Variables:
    """The process's global generators, and whatever a survey of `roots` finds."""

    def __init__(self, roots: Mapping[str, Any], skipped: Iterable[Any] = ()) -> None:
        self._generators = generators.of_process()
        self._roots = roots
        self._skipped = [*skipped, *(one.source for one in self._generators.values())]
        self._surveys = 1
        found = survey(roots, self._skipped)
        self._generators |= found.generators
        self._salts = {name: checksum.of(name) for name in self._generators}
        self._containers = found.containers
        self._watch(found.cells)
        self.doubt = Doubt.NONE if found.complete else Doubt.CHANGED
        self.now: Values = {name: one.state() for name, one in self._generators.items()}
        self.now |= {
            n: v for n, v in zip(self._cells, self._seen, strict=True) if type(v) in _NUMBERS
        }
        # The variables that belong to the position. Other global generators are the trainer's.
        self.own = set(found.generators)

    def poll(self, *, inside: bool) -> Values:
        """What has changed since the last call. `inside` says that the roots' own code did it."""
        changes = {name: one.state() for name, one in self._generators.items() if one.has_changed()}
        if self._cells_have_changed():
            changes |= self._take_in_cells(inside)
        if changes:
            self.now = self.now | changes
            if inside:
                self.own.update(changes)
        return changes

    def has_new_generator(self) -> bool:
        """For those who reseed, and so need no poll."""
        known = len(self._generators)
        if self._surveys < _MOST_SURVEYS and self._cells_have_changed():
            self._take_in_cells(inside=True)
        return len(self._generators) > known

    def restore(self, values: Values) -> list[str]:
        """Returns the names that it does not know."""
        for name, value in values.items():
            if name in self._generators:
                self._generators[name].restore(value)
            elif name in self._cells:
                holder, key = self._cells[name]
                holder[key] = value
        self.poll(inside=False)
        return [name for name in values if name not in self._generators and name not in self._cells]

    def seed(self, key: int) -> None:
        for name, generator in self._generators.items():
            generator.seed(key ^ self._salts[name])

    @contextlib.contextmanager
    def sparing_globals(self) -> Iterator[None]:
        """Leaves the global generators as they were."""
        self.poll(inside=False)
        before = {name: self.now[name] for name in generators.GLOBAL_NAMES if name in self.now}
        try:
            yield
        finally:
            for name, state in before.items():
                self._generators[name].restore(state)

    def _watch(self, cells: dict[str, tuple[Any, Any]]) -> None:
        self._cells = {name: cell for name, cell in cells.items() if _holds(*cell)}
        self._holders = [holder for holder, _ in self._cells.values()]
        self._keys = [key for _, key in self._cells.values()]
        self._seen: list[Any] = list(map(operator.getitem, self._holders, self._keys))
        self._sizes = list(map(len, self._containers))

    def _cells_have_changed(self) -> bool:
        try:
            contents = map(operator.getitem, self._holders, self._keys)
            return list(map(len, self._containers)) != self._sizes or not all(
                map(operator.is_, contents, self._seen)
            )
        except (LookupError, AttributeError, ValueError):
            return True

    def _take_in_cells(self, inside: bool) -> Values:
        before = dict(zip(self._cells, self._seen, strict=True))
        sizes = self._sizes
        self._watch(self._cells)
        changed = {n: v for n, v in zip(self._cells, self._seen, strict=True) if v is not before[n]}
        numbers = {
            name: value
            for name, value in changed.items()
            if type(value) in _NUMBERS and type(before[name]) in _NUMBERS
        }
        if inside:
            self.doubt = max(self.doubt, Doubt.CHANGED)
            if len(numbers) < len(changed) or sizes != self._sizes:
                self._look_for_new_generators()
        return numbers

    def _look_for_new_generators(self) -> None:
        if self._surveys == _MOST_SURVEYS:
            # Only the numbers can still tell anything new.
            self._containers = []
            self._watch({name: cell for name, cell in self._cells.items() if name in self.now})
            return
        self._surveys += 1
        known = {id(one.source) for one in self._generators.values()}
        for name, generator in survey(self._roots, self._skipped).generators.items():
            if id(generator.source) not in known:
                self.doubt = Doubt.NEW_GENERATOR
                self._generators[name] = generator
                self._salts[name] = checksum.of(name)


def _holds(holder: Any, key: Any) -> bool:
    try:
        holder[key]
    except (LookupError, AttributeError, ValueError):
        return False
    return True
