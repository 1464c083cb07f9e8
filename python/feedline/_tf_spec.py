"""A TensorFlow dataset's element_spec, as the bytes that a dispatcher keeps.

They are a StructuredValue, as TensorFlow's own client writes it, whenever that keeps the spec
whole. Otherwise they are one of the two stand-ins that `_structure` names.
"""

import ast
import enum
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from feedline import _structure
from feedline._errors import InvalidArgumentError
from feedline._tf_internals import (
    NotEncodableError,
    StructuredValue,
    decode_structure,
    encode_structure,
    spec_inside,
)

_TOO_DEEP = "they are nested too deeply"


class _UndescribableError(Exception):
    """Its text completes a sentence about the elements."""


def encode(element_spec: Any) -> bytes:
    """For a dataset that is to be registered."""
    _check_can_leave_the_worker(element_spec)
    if encoded := _as_tensorflow_does(element_spec):
        return encoded
    try:
        nodes = list(_walk(element_spec))
        outline = repr([step for step, _ in nodes])
        leaves = tuple(part for step, part in nodes if step is None)
        return _stand_in(_structure.OUTLINED, (outline, leaves))
    except _UndescribableError as reason:
        # A reader that is given the spec needs none from the dispatcher.
        return _stand_in(_structure.UNDESCRIBED, (str(reason),))


def encode_for_load(element_spec: Any) -> bytes:
    """For a snapshot, which TensorFlow must be able to read by itself."""
    _check_can_leave_the_worker(element_spec)
    if encoded := _as_tensorflow_does(element_spec):
        return encoded
    try:
        dicts = [part for _, part in _walk(element_spec) if isinstance(part, Mapping)]
        keys = [key for part in dicts for key in part if not isinstance(key, str)]
        reason = f"they hold a dict with the key {keys[0]!r}" if keys else _TOO_DEEP
    except _UndescribableError as error:
        reason = str(error)
    raise InvalidArgumentError(
        f"Dataset.load could not read these elements back, since {reason}. Before saving, map them "
        "to tensors in a few levels of tuples, or of dicts whose keys are strings."
    )


def decode(encoded: bytes) -> Any:
    try:
        spec = StructuredValue.FromString(encoded)
    except DecodeError:
        raise _structure.undescribed(_TOO_DEEP) from None
    name = spec.type_spec_value.type_spec_class_name
    if name not in (_structure.OUTLINED, _structure.UNDESCRIBED):
        return decode_structure(spec)
    state = decode_structure(spec.type_spec_value.type_state)
    if name == _structure.UNDESCRIBED:
        raise _structure.undescribed(*state)
    outline, leaves = state
    return _structure.from_outline(outline, map(operator.itemgetter, range(len(leaves))))(leaves)


def _check_can_leave_the_worker(element_spec: Any) -> None:
    for leaf in tf.nest.flatten(element_spec):
        if isinstance(leaf, tf.OptionalSpec):
            _check_can_leave_the_worker(spec_inside(leaf))
        elif isinstance(leaf, tf.data.DatasetSpec | tf.data.IteratorSpec):
            raise InvalidArgumentError(
                f"The dataset's elements hold a dataset, {leaf}, which cannot be sent or saved. "
                "Turn each into tensors first, as window(n).flat_map(lambda w: w.batch(n)) does, "
                "or make them after reading."
            )


def _as_tensorflow_does(spec: Any) -> bytes:
    """Empty unless the same spec comes back. A key of bytes, for one, would return as text."""
    try:
        encoded: bytes = encode_structure(spec).SerializeToString(deterministic=True)
        back = decode_structure(StructuredValue.FromString(encoded))
    except (NotEncodableError, DecodeError, TypeError, ValueError, RecursionError):
        return b""
    return encoded if back == spec else b""


def _stand_in(name: str, state: tuple[Any, ...]) -> bytes:
    """TensorFlow's own client refuses it, as a type that it does not know."""
    kind = {"type_spec_class": "REGISTERED_TYPE_SPEC", "type_spec_class_name": name}
    spec = StructuredValue(type_spec_value=kind)
    spec.type_spec_value.type_state.CopyFrom(encode_structure(state))
    encoded: bytes = spec.SerializeToString(deterministic=True)
    return encoded


def _walk(element_spec: Any) -> Iterator[tuple[_structure.Step, Any]]:
    """Each part with its step of the outline, in the order in which TensorFlow flattens them."""
    pending = [element_spec]
    while pending:
        part = pending.pop()
        if isinstance(part, Mapping):
            keys = sorted(part)
            yield ("dict", tuple(map(_as_literal, keys))), part
            pending += [part[key] for key in reversed(keys)]
        elif isinstance(part, tuple | list):
            fields = getattr(part, "_fields", None)
            named = fields is not None
            yield ("named", type(part).__name__, fields) if named else ("tuple", len(part)), part
            pending += reversed(part)
        # As deep as it will lie in the stand-in.
        elif _as_tensorflow_does((((part,),),)):
            yield None, part
        else:
            kind = type(part).__name__
            raise _UndescribableError(f"they hold a {kind}, which TensorFlow cannot describe")


def _as_literal(key: Any) -> Any:
    """An equal key that any process can make."""
    if isinstance(key, tuple):
        return tuple(map(_as_literal, key))
    plain = key.item() if isinstance(key, np.generic) else key
    plain = plain.value if isinstance(plain, enum.Enum) else plain
    try:
        if ast.literal_eval(repr(plain)) == key:
            return plain
    except (SyntaxError, ValueError):
        pass
    raise _UndescribableError(f"they hold a dict with the key {key!r}")
