"""Who is calling, for frameworks that tell a loader nothing of what they do with it."""

import inspect
from collections.abc import Iterator
from typing import Any


def callers_in(*modules: str) -> Iterator[Any]:
    """The `self` of each call on the stack from those modules or packages, innermost first."""
    packages = tuple(f"{module}." for module in modules)
    frame = inspect.currentframe()
    while frame:
        if f"{frame.f_globals.get('__name__')}.".startswith(packages):
            yield frame.f_locals.get("self")
        frame = frame.f_back
