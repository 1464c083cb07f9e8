"""Carries an exception from a child process to the trainer."""

import contextlib
import dataclasses
import pickle
import traceback
from collections.abc import Iterator
from typing import Any, Self


class _Verbatim(str):
    """A KeyError prints the repr of its message, which would put a traceback on one line."""

    def __repr__(self) -> str:
        return str(self)


@dataclasses.dataclass(frozen=True)
class Failure:
    # The module and name of its class, which may be one that cannot be pickled.
    kind: tuple[str, str]
    # That class and its bases, as far as they can be.
    pickled_kinds: list[bytes]
    message: str
    arguments: bytes | None
    attributes: dict[str, bytes]

    @classmethod
    def of(cls, error: BaseException, worker: int, doing: str) -> Self:
        kind = type(error)
        # The first two lines begin as PyTorch's do, for code that reads them.
        message = (
            f"Caught {kind.__name__} in DataLoader worker process {worker}.\n"
            f"Original {''.join(traceback.format_exception(error))}It was raised {doing}."
        )
        named = dict(vars(error))
        if isinstance(error, OSError):
            named["errno"] = error.errno
        return cls(
            (kind.__module__, kind.__qualname__),
            [data for base in kind.__mro__[:-1] if (data := _pickled(base))],
            message,
            _pickled(error.args),
            {name: data for name, value in named.items() if (data := _pickled(value))},
        )

    def to_exception(self) -> BaseException:
        kind = self._find_kind()
        if issubclass(kind, StopIteration):
            return stopped_by_dataset(self.message)
        error = self._build(kind)
        for name, data in self.attributes.items():
            with contextlib.suppress(Exception):
                setattr(error, name, pickle.loads(data))
        with contextlib.suppress(Exception):
            if self.message in str(error):
                return error
        error.add_note(self.message)
        return error

    def _build(self, kind: type[BaseException]) -> BaseException:
        with contextlib.suppress(Exception):
            return kind(_Verbatim(self.message))
        arguments: Any = (self.message,)
        with contextlib.suppress(Exception):
            arguments = pickle.loads(self.arguments or b"")
            return kind(*arguments)
        with contextlib.suppress(Exception):
            return kind.__new__(kind, *arguments)
        return RuntimeError(self.message)

    def _find_kind(self) -> type[BaseException]:
        kinds = []
        for data in self.pickled_kinds:
            with contextlib.suppress(Exception):
                kinds.append(pickle.loads(data))
        base = next(kind for kind in kinds if issubclass(kind, BaseException))
        # After a fork, a class from inside a function is here too.
        return next((k for k in _family(base) if (k.__module__, k.__qualname__) == self.kind), base)


def stopped_by_dataset(details: str) -> RuntimeError:
    return RuntimeError(
        "The dataset raised StopIteration, which would end the epoch early and in silence. Raise "
        f"another exception there, or give the loader a shorter sampler.\n{details}"
    )


def _family(kind: type[BaseException]) -> Iterator[type[BaseException]]:
    """Of several classes with one name, the latest comes first."""
    yield kind
    for subclass in reversed(kind.__subclasses__()):
        yield from _family(subclass)


def _pickled(value: Any) -> bytes | None:
    try:
        return pickle.dumps(value)
    except Exception:
        return None
