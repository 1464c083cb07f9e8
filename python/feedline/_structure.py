"""Puts an element's flat arrays into the dataset's own structure, without TensorFlow."""

import ast
import collections
import functools
import itertools
import json
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from feedline import _native
from feedline._arrays import RaggedArray, SparseArray, ragged_parts, sparse_parts
from feedline._dtypes import numpy_type
from feedline._errors import Error, InvalidArgumentError

Flat = tuple[Any, ...]
Build = Callable[[Flat], Any]
Convert = Callable[[Any], Any]
# A StructuredValue, in protobuf's JSON mapping.
Spec = dict[str, Any]

# Two made-up types stand in for a spec that a StructuredValue cannot hold. The state of the first
# is an outline and the leaves' specs, and that of the second says why there is not even that.
OUTLINED = "feedline.OutlinedSpec"
UNDESCRIBED = "feedline.UndescribedSpec"
# An outline is the repr of a list of steps, with each container before what it holds. A step is
# ("tuple", length), ("dict", keys), ("named", type's name, fields), or None for a leaf.
Step = tuple[Any, ...] | None


@functools.lru_cache(maxsize=256)
def builder(element_spec: bytes, convert: Convert | None = None) -> Build:
    """`convert` is applied to each array. With no spec, elements stay flat tuples."""
    if not element_spec:
        return tuple if convert is None else lambda flat: tuple(map(convert, flat))
    spec = json.loads(_native.element_spec_as_json(element_spec))
    return _Compiler(convert).compile(spec)


def from_outline(outline: str, leaves: Iterable[Build]) -> Build:
    steps: Iterator[Step] = iter(ast.literal_eval(outline))
    remaining = iter(leaves)

    def build_next() -> Build:
        match next(steps):
            case ("tuple", length):
                return _tuple_of([build_next() for _ in range(length)])
            case ("dict", keys):
                return _dict_of({key: build_next() for key in keys})
            case ("named", name, fields):
                return _named_tuple_of(name, {field: build_next() for field in fields})
        return next(remaining)

    return build_next()


def undescribed(reason: str) -> Error:
    return InvalidArgumentError(
        f"The dispatcher cannot tell this reader the structure of the dataset's elements, since "
        f"{reason}. Map them to tuples, or to dicts with plain keys, before registering the "
        "dataset. Or pass element_spec to from_dataset_id."
    )


def _tuple_of(parts: list[Build]) -> Build:
    return lambda flat: tuple([part(flat) for part in parts])


def _dict_of(parts: dict[Any, Build]) -> Build:
    items = list(parts.items())
    return lambda flat: {key: part(flat) for key, part in items}


def _named_tuple_of(name: str, parts: dict[str, Build]) -> Build:
    fields, values = tuple(parts), _tuple_of(list(parts.values()))
    return lambda flat: _named_tuple(name, fields, values(flat))


@functools.cache
def _named_tuple_class(name: str, fields: tuple[str, ...]) -> Any:
    # No module has the class, and a DataLoader's workers pickle their elements.
    def reduce(values: Flat) -> tuple[Any, ...]:
        return _named_tuple, (name, fields, tuple(values))

    plain = collections.namedtuple(name, fields, rename=True)  # type: ignore[misc]
    return type(name, (plain,), {"__slots__": (), "__reduce__": reduce})


def _named_tuple(name: str, fields: tuple[str, ...], values: Any) -> Any:
    return _named_tuple_class(name, fields)._make(values)


class _Compiler:
    """Visits a spec in the order in which TensorFlow flattens it."""

    def __init__(self, convert: Convert | None) -> None:
        self._convert = convert
        self._positions: Iterator[int] = itertools.count()

    def compile(self, spec: Spec) -> Build:
        match spec:
            case {"tuple_value": sequence} | {"list_value": sequence}:
                return _tuple_of([self.compile(value) for value in sequence.get("values", [])])
            case {"dict_value": mapping}:
                fields = mapping.get("fields", {})
                return _dict_of({key: self.compile(fields[key]) for key in sorted(fields)})
            case {"named_tuple_value": named}:
                pairs = named.get("values", [])
                parts = {pair["key"]: self.compile(pair["value"]) for pair in pairs}
                return _named_tuple_of(named["name"], parts)
            case {"type_spec_value": composite}:
                return self._composite(composite)
        take = operator.itemgetter(next(self._positions))
        convert = self._convert
        return take if convert is None else lambda flat: convert(take(flat))

    def _composite(self, spec: Spec) -> Build:
        full_name = spec.get("type_spec_class_name", "")
        state = spec.get("type_state", {}).get("tuple_value", {}).get("values", [])
        if full_name == UNDESCRIBED:
            raise undescribed(state[0]["string_value"])
        if full_name == OUTLINED:
            leaves = state[1]["tuple_value"].get("values", [])
            return from_outline(state[0]["string_value"], map(self.compile, leaves))
        name = full_name.rpartition(".")[2]
        if name == "NoneTensorSpec":
            return lambda _: None
        position = next(self._positions)
        convert = self._convert or (lambda array: array)
        if name == "SparseTensorSpec":
            return lambda flat: SparseArray(*map(convert, sparse_parts(flat[position])))
        if name != "RaggedTensorSpec":
            raise Error(
                f"The dataset's elements hold a {name}, which only TensorFlow can read. "
                "Map it to dense, ragged or sparse tensors.",
                "UNIMPLEMENTED",
            )
        splits_type = numpy_type(state[3]["tensor_dtype_value"])

        def ragged(flat: Flat) -> Any:
            *splits, values = map(convert, ragged_parts(flat[position], splits_type))
            return functools.reduce(RaggedArray, reversed(splits), values)

        return ragged
