"""A dataset through Python, for a TensorFlow that cannot load the plug-in.

Each call into Python carries a batch of elements, which TensorFlow then takes apart.
"""

import itertools
import time
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import tensorflow as tf

from feedline import _native, _process, _request, _tf_internals, _tf_saved_position
from feedline._request import Description, Request, Service

_LARGEST_BATCH = 1024
_TENSOR_FIELDS = Request._fields.index("dataset_made_at")
# A batch cannot be given back to the job's other readers, so it holds about this much of the
# trainer's time.
_BATCH_SECONDS = 0.01
# The numbers that `unbatch` can take apart.
_STACKABLE_TYPES = {
    *(tf.int8, tf.int16, tf.int32, tf.int64, tf.uint8, tf.uint16, tf.uint32, tf.uint64, tf.bool),
    *(tf.float16, tf.bfloat16, tf.float32, tf.float64, tf.complex64, tf.complex128),
}


def _can_stack(spec: tf.TensorSpec) -> bool:
    # The size must be known, and above zero: TensorFlow 2.15 crashes when it unbatches empty rows.
    return spec.dtype in _STACKABLE_TYPES and bool(spec.shape.num_elements())


def _column_spec(spec: tf.TensorSpec) -> tf.TensorSpec:
    if _can_stack(spec):
        return tf.TensorSpec([None, *spec.shape], spec.dtype)
    return tf.TensorSpec([None], tf.string)


class _Batches:
    """Not a generator, which could not go on after a pipeline's error."""

    def __init__(self, reader: _native.Reader, specs: list[tf.TensorSpec], most: int) -> None:
        self._reader = reader
        self._most = most
        self.state = reader.state
        self._dtypes = [spec.dtype.as_datatype_enum for spec in specs]
        self._stacked = [_can_stack(spec) for spec in specs]
        self._nothing = [
            np.empty([0, *column.shape[1:]], column.dtype.as_numpy_dtype)
            for column in map(_column_spec, specs)
        ]
        self._size = 1
        self._handed_over_at = 0.0
        _process.end_at_exit(self, reader.close)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[Any, ...]:
        quick = time.monotonic() - self._handed_over_at < _BATCH_SECONDS
        columns = self._reader.next_batch(self._size if quick else 1, self._dtypes, self._stacked)
        if columns is None:
            raise StopIteration
        if columns:
            self._size = min(2 * len(columns[0]), self._most)
            self._handed_over_at = time.monotonic()
        # An empty batch lets TensorFlow notice that it has been cancelled.
        return tuple(columns or self._nothing)


def _may_have_states(service: Service, request: Request) -> bool:
    """False also where that shows only when the graph runs."""
    parts = request.dataset_id, request.job_name, request.world_size, request.num_consumers
    known = [
        tf.get_static_value(tf.convert_to_tensor(part)) for part in (*parts, request.transport)
    ]
    if any(value is None for value in known) or _request.POLICIES[request.sharding] != "dynamic":
        return False
    dataset_id, job_name, ranks, consumers, transport = (np.asarray(v).item() for v in known)
    if consumers or (job_name and not ranks) or transport.strip().lower() == b"unary":
        return False
    return Description(*service.client().describe(_request.id_text(dataset_id))).serves_ranks


def dataset(
    service: Service, request: Request, element_spec: Any, cardinality: tf.Tensor, temporary: bool
) -> tf.data.Dataset:
    specs = _tf_internals.flat_tensor_specs(element_spec)
    _tf_internals.keep_error_codes()
    # A graph makes a new dataset each time that it runs, and each counts its own epochs.
    made: list[tuple[float, Iterator[int]]] = []
    holds: list[_native.Hold] = []

    def make(dataset_id: Any) -> np.int64:
        if temporary:
            holds[:] = [service.client().hold(_request.id_text(np.asarray(dataset_id).item()))]
        made.append((time.time(), itertools.count()))
        return np.int64(len(made) - 1)

    this_dataset = tf.numpy_function(make, [request.dataset_id], tf.int64)

    def open_epoch(state: bytes, dataset_number: int, *fields: Any) -> _Batches:
        values = (np.asarray(field).item() for field in fields)
        decoded: list[Any] = [v.decode() if isinstance(v, bytes) else v for v in values]
        known = Request(*decoded)
        made_at, epochs = made[dataset_number]
        if state:
            following = _native.epoch_of_state(state) - known.epoch + 1
            made[dataset_number] = made_at, itertools.count(following)
        begun = 0 if state else next(epochs)
        known = known._replace(
            epoch=known.epoch + begun, dataset_made_at=None if begun else made_at, state=state
        )
        # A checkpoint holds the rest of a batch, which only one rank could be given.
        most = 1 if known.world_size else _LARGEST_BATCH
        return _Batches(service.client().read(known), specs, most)

    def parse(*columns: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return tuple(
            column
            if _can_stack(spec)
            else tf.ensure_shape(tf.io.parse_tensor(column, spec.dtype), spec.shape)
            for column, spec in zip(columns, specs, strict=True)
        )

    arguments = (this_dataset, *request[:_TENSOR_FIELDS])
    columns = tuple(map(_column_spec, specs))
    if _may_have_states(service, request):
        has_rank = bool(tf.get_static_value(tf.convert_to_tensor(request.world_size)))
        batches = _tf_saved_position.dataset(open_epoch, arguments, columns, has_rank)
    else:
        # TensorFlow refuses to save a generator, and closes it as soon as its iterator goes.
        batches = tf.data.Dataset.from_generator(
            open_epoch, args=(b"", *arguments), output_signature=columns
        )
    flat = batches.unbatch()
    if not all(map(_can_stack, specs)):
        flat = flat.map(parse)
    if tf.get_static_value(cardinality) == tf.data.INFINITE_CARDINALITY:
        flat = flat.apply(tf.data.experimental.assert_cardinality(cardinality))
    result = tf.data.experimental.from_variant(tf.data.experimental.to_variant(flat), element_spec)
    # TensorFlow forgets a Python function once the dataset that calls it is garbage.
    result.feedline_source = flat
    return result
