"""Follows the generators and plain values that a dataset or a sampler changes as it is read."""

import contextlib
import enum
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from feedline._loader import checksum, generators
from feedline._loader.survey import MOST_ITEMS, survey

# By its path: a generator's state, a number, or a list of numbers or strings. Such a dict is
# replaced, and never changed.
Values = dict[str, Any]

_NUMBERS = (bool, int, float)
# A survey takes a millisecond or so, and some datasets assign to an attribute for every sample.
_MOST_SURVEYS = 4
_GONE = object()


class Doubt(enum.IntEnum):
    """How far the generators may be from the whole state. The numbers are stored."""

    NONE = 0
    # Numbers or lists have changed too, which are followed.
    VALUES = 1
    # Something else has. It may matter, as an iterator does, or not, as an open file does not.
    CHANGED = 2
    # A generator has appeared inside a new object, which a new process would not have.
    NEW_GENERATOR = 3


def generators_in(values: Values) -> Values:
    return {name: value for name, value in values.items() if isinstance(value, tuple | dict)}


def only(names: Iterable[str], values: Values) -> Values:
    return {name: values[name] for name in sorted(names) if name in values}


class Variables:
    """The process's global generators, and whatever a survey of `roots` finds."""

    def __init__(self, roots: Mapping[str, Any], skipped: Iterable[Any] = ()) -> None:
        self._generators = generators.of_process()
        self._roots = roots
        self._skipped = [*skipped, *(one.source for one in self._generators.values())]
        self._surveys = 1
        found = self._found = survey(roots, self._skipped)
        self._generators |= found.generators
        self._salts: dict[str, int] = {}
        self._watch(found.cells)
        self.doubt = Doubt.NONE if found.complete else Doubt.CHANGED
        # Whether a list or an array that is not among the variables has been changed in place.
        self.has_shuffled = False
        self.now: Values = {name: one.state() for name, one in self._generators.items()}
        self.now |= {
            n: v for n, v in zip(self._cells, self._seen, strict=True) if type(v) in _NUMBERS
        }
        self.now |= {name: items.copy() for name, items in found.lists.items()}
        # The variables that belong to the position. Other global generators are the trainer's.
        self.own = set(found.generators)

    def poll(self, *, inside: bool) -> Values:
        """What has changed since the last call. `inside` says that the roots' own code did it."""
        changes = {name: one.state() for name, one in self._generators.items() if one.has_changed()}
        if self._has_changed():
            changes |= self._take_in(inside)
        if changes:
            self.now = self.now | changes
            if inside:
                self.own.update(changes)
        return changes

    def has_new_generator(self) -> bool:
        """For those who reseed, and so need no poll."""
        known = len(self._generators)
        if self._surveys < _MOST_SURVEYS and self._has_changed():
            self._take_in(inside=True)
        return len(self._generators) > known

    def restore(self, values: Values) -> list[str]:
        """Returns the names of the generators that have no place here."""
        homeless = []
        for name, value in values.items():
            if isinstance(value, list):
                self._found.lists.get(name, [])[:] = value
            elif isinstance(value, _NUMBERS):
                if name in self._cells:
                    holder, key = self._cells[name]
                    holder[key] = value
            elif name in self._generators or self._plant(name, value):
                self._generators[name].restore(value)
            else:
                homeless.append(name)
        self.poll(inside=False)
        return homeless

    def seed(self, key: int) -> None:
        for name, generator in self._generators.items():
            if name not in self._salts:
                self._salts[name] = checksum.of(name)
            generator.seed(key ^ self._salts[name])

    @contextlib.contextmanager
    def sparing_globals(self) -> Iterator[None]:
        """Leaves the global generators as they were."""
        self.poll(inside=False)
        before = only(generators.GLOBAL_NAMES, self.now)
        try:
            yield
        finally:
            for name, state in before.items():
                self._generators[name].restore(state)

    def _place_of(self, name: str) -> tuple[Any, Any] | None:
        owner, _, attribute = name.rpartition(".")
        if name not in self._cells and owner in self._found.owners and attribute.isidentifier():
            return self._found.owners[owner], attribute
        return self._cells.get(name)

    def _plant(self, name: str, state: Any) -> bool:
        """Makes a generator that the dataset would have made at its first sample."""
        if (place := self._place_of(name)) is None:
            return False
        holder, key = place
        holder[key] = generators.build(state)
        planted = generators.wrap(holder[key])
        assert planted is not None
        self._generators[name] = planted
        self.now = self.now | {name: state}
        return True

    def _watch(self, cells: dict[str, tuple[Any, Any]]) -> None:
        self._cells = {name: cell for name, cell in cells.items() if _read(*cell) is not _GONE}
        self._holders = [holder for holder, _ in self._cells.values()]
        self._keys = [key for _, key in self._cells.values()]
        self._seen: list[Any] = list(map(operator.getitem, self._holders, self._keys))
        self._sizes = list(map(len, self._found.containers))
        self._signs = list(map(operator.call, self._found.signs))
        self._heads = [items[:MOST_ITEMS] for items in self._found.lists.values()]

    def _has_changed(self) -> bool:
        found = self._found
        try:
            contents = map(operator.getitem, self._holders, self._keys)
            return (
                list(map(len, found.containers)) != self._sizes
                or not all(map(operator.is_, contents, self._seen))
                or list(map(operator.call, found.signs)) != self._signs
                or [items[:MOST_ITEMS] for items in found.lists.values()] != self._heads
            )
        except Exception:
            return True

    def _take_in(self, inside: bool) -> Values:
        before = dict(zip(self._cells, self._seen, strict=True))
        sizes, signs = self._sizes, self._signs
        self._watch(self._cells)
        changed = {n: v for n, v in zip(self._cells, self._seen, strict=True) if v is not before[n]}
        values = {
            n: v for n, v in changed.items() if type(v) in _NUMBERS and type(before[n]) in _NUMBERS
        }
        others = changed.keys() - values.keys()
        for name, items in self._found.lists.items():
            # One that grows is a log or a cache, and too large to be copied for each batch.
            if len(items) == len(self.now[name]) and items != self.now[name]:
                values[name] = items.copy()
        if not inside:
            return values
        moved = signs != self._signs or any(type(self._cells[name][0]) is list for name in others)
        self.has_shuffled |= moved
        if not others and not moved and sizes == self._sizes:
            self.doubt = max(self.doubt, Doubt.VALUES)
            return values
        self.doubt = max(self.doubt, Doubt.CHANGED)
        return values | self._new_generators()

    def _new_generators(self) -> Values:
        if self._surveys == _MOST_SURVEYS:
            # Only the variables can still tell anything new.
            self._found.containers = []
            self._watch({name: cell for name, cell in self._cells.items() if name in self.now})
            return {}
        self._surveys += 1
        known = {id(one.source) for one in self._generators.values()}
        found = survey(self._roots, self._skipped).generators
        new = {name: one for name, one in found.items() if id(one.source) not in known}
        self._generators |= new
        if not all(map(self._place_of, new)):
            self.doubt = Doubt.NEW_GENERATOR
        return {name: one.state() for name, one in new.items()}


def _read(holder: Any, key: Any) -> Any:
    try:
        return holder[key]
    except (LookupError, AttributeError, ValueError):
        return _GONE


class Snapshot:
    """What the attributes of `roots` were assigned at one moment."""

    def __init__(self, roots: Mapping[str, Any]) -> None:
        cells = survey(roots, ()).cells.values()
        self._assigned = [(holder, key, holder[key]) for holder, key in cells]

    @contextlib.contextmanager
    def put_back(self) -> Iterator[None]:
        """For the length of a fork."""
        now = [(holder, key, _read(holder, key), old) for holder, key, old in self._assigned]
        changed = [cell for cell in now if cell[2] is not cell[3] and cell[2] is not _GONE]
        for holder, key, _, old in changed:
            holder[key] = old
        try:
            yield
        finally:
            for holder, key, new, _ in changed:
                holder[key] = new
