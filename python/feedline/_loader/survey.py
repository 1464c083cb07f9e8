"""Looks through a dataset or a sampler for what may change while it is read.

It follows attributes and containers and, in the user's own code, closures and global variables.
Each thing is named by its path, such as "dataset.transform.steps[1].rng".
"""

import collections
import dataclasses
import dis
import functools
import io
import itertools
import site
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from feedline._loader import generators
from feedline._loader.generators import Generator

# Past these, the survey says that it may have missed something.
MOST_OBJECTS = 1000
MOST_ITEMS = 64

_LEAVES = (type(None), int, float, complex, str, bytes, range, np.ndarray, np.generic)
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), "<frozen")


class Attributes:
    """An object's attributes as items, for those that have no __dict__ to write to."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> Any:
        return getattr(self._owner, name)

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self._owner, name, value)


@dataclasses.dataclass
class Findings:
    generators: dict[str, Generator] = dataclasses.field(default_factory=dict)
    # Each place that can be assigned to, as a container and a key.
    cells: dict[str, tuple[Any, Any]] = dataclasses.field(default_factory=dict)
    containers: list[Sized] = dataclasses.field(default_factory=list)
    # False if something may change unseen.
    complete: bool = True


def survey(roots: Mapping[str, Any], skipped: Iterable[Any]) -> Findings:
    return _Survey(roots, skipped).run()


class _Survey:
    def __init__(self, roots: Mapping[str, Any], skipped: Iterable[Any]) -> None:
        self._found = Findings()
        self._waiting = collections.deque(roots.items())
        # Each is kept alive, so that no other takes its id.
        self._seen = {id(value): value for value in skipped}
        torch = sys.modules.get("torch")
        self._leaves = (*_LEAVES, types.ModuleType, *([torch.Tensor] if torch else []))

    def run(self) -> Findings:
        budget = MOST_OBJECTS
        while self._waiting and budget:
            path, value = self._waiting.popleft()
            if not issubclass(type(value), self._leaves) and id(value) not in self._seen:
                self._seen[id(value)] = value
                budget -= 1
                self._visit(path, value)
        self._found.complete &= not self._waiting
        return self._found

    def _cell(self, path: str, holder: Any, key: Any) -> None:
        try:
            self._waiting.append((path, holder[key]))
        except (AttributeError, ValueError):
            # A slot or a closure's variable that will be filled later.
            self._found.complete = False
        else:
            self._found.cells[path] = holder, key

    def _visit(self, path: str, value: Any) -> None:
        # Not isinstance, which would wake lazy proxies.
        kind = type(value)
        if generator := generators.wrap(value):
            self._found.generators[path] = generator
        elif issubclass(kind, type):
            self._visit_class(value)
        elif kind is types.FunctionType:
            self._visit_function(path, value)
        elif kind in (types.MethodType, types.BuiltinMethodType):
            self._waiting.append((path, value.__self__))
            self._waiting.append((f"{path}()", getattr(value, "__func__", None)))
        elif kind in (staticmethod, classmethod):
            self._waiting.append((path, value.__func__))
        elif kind is functools.partial:
            self._waiting.append((path, (value.func, value.args, value.keywords)))
        elif issubclass(kind, dict | list | tuple):
            self._visit_items(path, value)
        elif issubclass(kind, set):
            self._found.containers.append(value)
        elif kind.__module__.partition(".")[0] in sys.stdlib_module_names - {"types", "argparse"}:
            moves = issubclass(kind, Iterator | collections.deque)
            self._found.complete &= not moves or issubclass(kind, io.IOBase)
        else:
            self._visit_object(path, value)

    def _visit_items(self, path: str, value: Any) -> None:
        is_dict = isinstance(value, dict)
        if not isinstance(value, tuple):
            self._found.containers.append(value)
        if len(value) > MOST_ITEMS:
            # So many are the data itself, unless they are datasets or generators.
            first = next(iter(value.values() if is_dict else value))
            if not _may_draw(first):
                return
            self._found.complete &= len(value) <= MOST_OBJECTS
        keys = value if is_dict else range(len(value))
        for place, key in enumerate(itertools.islice(keys, MOST_OBJECTS)):
            inner = f"{path}[{key!r}]" if type(key) is str else f"{path}[{place}]"
            if isinstance(value, tuple):
                self._waiting.append((inner, value[key]))
            else:
                self._cell(inner, value, key)

    def _visit_object(self, path: str, value: Any) -> None:
        kind = type(value)
        if kind.__dictoffset__:
            attributes = object.__getattribute__(value, "__dict__")
            self._found.containers.append(attributes)
            for name in list(attributes):
                # Each of PyTorch's modules has a dozen empty tables of hooks.
                if not str(name).endswith(("_hooks", "_with_kwargs", "_always_called")):
                    self._cell(f"{path}.{name}", attributes, name)
        elif issubclass(kind, Iterator):
            self._found.complete = False
        for base in kind.__mro__:
            self._waiting.append((path, base))
            if "__slots__" in vars(base):
                for name, member in vars(base).items():
                    if type(member) is types.MemberDescriptorType:
                        self._cell(f"{path}.{name}", Attributes(value), name)

    def _visit_class(self, kind: type) -> None:
        module = sys.modules.get(kind.__module__)
        file = getattr(module, "__file__", None)
        if file.startswith(_LIBRARY_FOLDERS) if file else kind.__module__ != "__main__":
            return
        for name, member in list(vars(kind).items()):
            path = f"{kind.__qualname__}.{name}"
            if hasattr(type(member), "__get__"):
                if name != "__init__":
                    self._waiting.append((path, member))
            elif not name.startswith(("__", "_abc_")):
                self._cell(path, Attributes(kind), name)

    def _visit_function(self, path: str, function: types.FunctionType) -> None:
        code = function.__code__
        self._waiting.append((f"{path}:defaults", (function.__defaults__, function.__kwdefaults__)))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._cell(f"{path}:{name}", Attributes(cell), "cell_contents")
        if not code.co_filename.startswith(_LIBRARY_FOLDERS):
            for name in _globals_of(code):
                if name in function.__globals__:
                    self._cell(f"{path}:{name}", function.__globals__, name)


def _may_draw(value: Any) -> bool:
    kind = type(value)
    is_plain = issubclass(kind, (*_LEAVES, dict, list, tuple)) or kind.__name__ == "Tensor"
    return not is_plain and (
        callable(value) or hasattr(kind, "__getitem__") or generators.wrap(value) is not None
    )


@functools.lru_cache(maxsize=MOST_OBJECTS)
def _globals_of(code: types.CodeType) -> list[str]:
    steps = dis.get_instructions(code)
    names = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "STORE_GLOBAL")]
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names += _globals_of(constant)
    return list(dict.fromkeys(names))
