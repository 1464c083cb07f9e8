"""Values as JSON text, which keeps their types and, unlike a pickle, is safe to load."""

import base64
import collections
import json
import sys
from typing import Any

import numpy as np

_SCALARS = (type(None), bool, int, float, str)
_COLLECTIONS: dict[str, Any] = {
    kind.__name__: kind for kind in (tuple, set, frozenset, collections.deque)
}


def dumps(value: Any) -> str:
    """Raises TypeError for an object of a class that is not known here."""
    return json.dumps(_encode(value), separators=(",", ":"))


def fits(value: Any) -> bool:
    try:
        _encode(value)
    except TypeError:
        return False
    return True


def loads(text: str) -> Any:
    return json.loads(text, object_hook=_decode)


def _encode(value: Any) -> Any:
    """Each JSON object has one key, which names a type."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    if kind is list:
        return [_encode(item) for item in value]
    if kind in (dict, collections.OrderedDict):
        return {"dict": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if kind in (range, slice):
        return {kind.__name__: _encode([value.start, value.stop, value.step])}
    if kind is bytes:
        return {"bytes": base64.b64encode(value).decode()}
    if kind in _COLLECTIONS.values() and getattr(value, "maxlen", None) is None:
        return {kind.__name__: [_encode(item) for item in value]}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcSU":
        name = "array" if isinstance(value, np.ndarray) else "scalar"
        return {name: [value.dtype.str, list(value.shape), _encode(value.tobytes())]}
    if (torch := sys.modules.get("torch")) and kind is torch.Tensor:
        return {"tensor": _encode(value.numpy(force=True))}
    raise TypeError(f"a value of type {kind.__qualname__} cannot be saved in a state")


def _decode(tagged: dict[str, Any]) -> Any:
    ((name, content),) = tagged.items()
    match name:
        case "dict":
            return dict(content)
        case "range":
            return range(*content)
        case "slice":
            return slice(*content)
        case "bytes":
            return base64.b64decode(content)
        case "array" | "scalar":
            dtype, shape, data = content
            array = np.frombuffer(data, dtype).reshape(shape).copy()
            return array if name == "array" else array[()]
        case "tensor":
            return sys.modules["torch"].from_numpy(content)
    return _COLLECTIONS[name](content)
