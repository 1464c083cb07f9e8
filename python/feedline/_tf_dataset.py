"""Registers TensorFlow datasets, and makes datasets that read them, eagerly or in a graph."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from feedline import _request, _tf_batches, _tf_build, _tf_internals, _tf_plugin, _tf_spec
from feedline._errors import CODES, Error, InvalidArgumentError, WrongKindError
from feedline._request import DatasetId, Description, Request, Service
from feedline._security import Security


def call_stock_api(name: str, arguments: dict[str, Any]) -> Any:
    """Calls TensorFlow's function of that name, with those of `arguments` that it takes."""
    if arguments["security"] not in (None, Security()):
        raise InvalidArgumentError(
            "target_workers='LOCAL' reads through TensorFlow's client, which has no TLS or token. "
            "Use 'AUTO', which reads this machine's workers through shared memory."
        )
    function = getattr(tf.data.experimental.service, name)
    taken = inspect.signature(function).parameters
    return function(**{key: value for key, value in arguments.items() if key in taken})


def integer_or_tensor(name: str, value: Any) -> Any:
    return (
        value if tf.is_tensor(value) and value.dtype.is_integer else _request.integer(name, value)
    )


def text_or_tensor(name: str, value: Any) -> Any:
    return value if tf.is_tensor(value) and value.dtype == tf.string else _request.text(name, value)


def _run(function: Callable[..., Any], inputs: list[Any], result_type: tf.DType) -> tf.Tensor:
    """Calls `function` on the inputs' values: now if they are known, or when the graph runs."""
    values = [tf.get_static_value(tf.convert_to_tensor(value)) for value in inputs]
    if any(value is None for value in values):
        _tf_internals.keep_error_codes()
        return tf.ensure_shape(tf.numpy_function(function, inputs, result_type), [])
    return tf.constant(_with_tf_errors(function, *values), result_type)


def _with_tf_errors(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Error as error:
        kind = tf.compat.v1.errors.exception_type_from_error_code(CODES.index(error.code))
        raise kind(None, None, str(error)) from None


def _text(value: Any) -> str:
    return _request.id_text(np.asarray(value, object).item())


def serialize(dataset: tf.data.Dataset) -> tf.Tensor:
    policy = dataset.options().experimental_external_state_policy
    return tf.raw_ops.DatasetToGraphV2(
        input_dataset=tf.data.experimental.to_variant(dataset),
        external_state_policy=(policy or tf.data.experimental.ExternalStatePolicy.WARN).value,
        strip_device_assignment=True,
    )


def register(
    service: Service, dataset: tf.data.Dataset, compression: int, name: str, how: int
) -> tf.Tensor:
    if not isinstance(dataset, tf.data.Dataset):
        raise WrongKindError.of("dataset", dataset, "a tf.data.Dataset")
    element_spec = _tf_spec.encode(dataset.element_spec)
    if compression:
        dataset = dataset.map(
            lambda *element: _tf_internals.compress(element), num_parallel_calls=tf.data.AUTOTUNE
        )
    graph = serialize(_tf_internals.with_debug_options(dataset))

    def send(graph: bytes, cardinality: np.int64) -> str:
        return service.client().register(
            graph, element_spec, compression, int(cardinality), name, how
        )

    return _run(send, [graph, dataset.cardinality()], tf.string)


def with_dataset_id(request: Request, dataset_id: DatasetId) -> Request:
    """Also names the job as TensorFlow's from_dataset_id does."""
    text = tf.convert_to_tensor(
        dataset_id if tf.is_tensor(dataset_id) else _request.id_text(dataset_id)
    )
    if text.dtype != tf.string:
        text = tf.strings.as_string(text)
    job_name = request.job_name
    if _is_named(request):
        job_name = tf.strings.join(_request.job_name_parts(text, job_name), "/")
    return request._replace(dataset_id=text, job_name=job_name)


def _is_named(request: Request) -> bool:
    return tf.is_tensor(request.job_name) or bool(request.job_name)


def _registered_spec(service: Service, dataset_id: tf.Tensor) -> Any:
    known_id = tf.get_static_value(dataset_id)
    if known_id is None:
        raise InvalidArgumentError("In a graph that computes dataset_id, pass element_spec too.")
    encoded, *_ = _with_tf_errors(lambda: service.client().describe(_text(known_id)))
    if not encoded:
        raise InvalidArgumentError(
            f"The dataset {_text(known_id)} was registered without its element_spec. Pass that too."
        )
    return _tf_spec.decode(encoded)


def _cardinality(service: Service, sharding: int, dataset_id: Any, num_consumers: Any) -> np.int64:
    registered = Description(*service.client().describe(_text(dataset_id))).cardinality
    # A static shard of an endless dataset may be empty.
    not_static = _request.POLICIES[sharding] in ("off", "dynamic")
    if num_consumers or (registered == tf.data.INFINITE_CARDINALITY and not_static):
        return np.int64(tf.data.INFINITE_CARDINALITY)
    return np.int64(0 if registered == 0 else tf.data.UNKNOWN_CARDINALITY)


def read(
    service: Service, request: Request, element_spec: Any, temporary: bool = False
) -> tf.data.Dataset:
    if element_spec is None:
        element_spec = _registered_spec(service, request.dataset_id)
    cardinality = _run(
        functools.partial(_cardinality, service, request.sharding),
        [request.dataset_id, request.num_consumers],
        tf.int64,
    )
    request = request._replace(buffer_elements=tf.maximum(request.buffer_elements, 0))
    source = _tf_plugin if _tf_build.matches() else _tf_batches
    dataset = source.dataset(service, request, element_spec, cardinality, temporary)
    # Every element of an endless, unsharded epoch is as good as another.
    endless = tf.get_static_value(cardinality) == tf.data.INFINITE_CARDINALITY
    if not endless or _is_named(request) or _request.POLICIES[request.sharding] != "off":
        _tf_internals.forbid_autosharding(dataset, shared=_is_named(request))
    options = tf.data.Options()
    if _is_named(request):
        # The service divides a shared job already.
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    # The reader fetches ahead by itself. A prefetch after it would hide the training loop's pace
    # from the status, and what it holds cannot be given back to the job's other readers.
    options.experimental_optimization.inject_prefetch = False
    if tf.is_tensor(request.world_size) or request.world_size > 0:
        # A checkpoint would give each rank a copy of what a parallel map holds.
        options.experimental_optimization.map_parallelization = False
    return dataset.with_options(options)
