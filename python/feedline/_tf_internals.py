"""All that the package uses of TensorFlow beyond its public API, each with the reason.

test/python/test_internals.py checks each assumption. The two functions that wrap one of
TensorFlow's leave alone whatever does not come from a Feedline dataset.
"""

import functools
import weakref
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import struct_pb2
from tensorflow.python.data.experimental.ops import compression_ops
from tensorflow.python.data.util import structure
from tensorflow.python.distribute import collective_all_reduce_strategy
from tensorflow.python.saved_model import nested_structure_coder

from feedline._errors import CODES, InvalidArgumentError, code_in_traceback

# The protocol carries an element_spec in this encoding, which has no public coder.
StructuredValue = struct_pb2.StructuredValue
encode_structure = nested_structure_coder.encode_structure
decode_structure = nested_structure_coder.decode_proto
NotEncodableError = nested_structure_coder.NotEncodableError

# A dataset's ops take each ragged or sparse tensor as one variant, and these two do so. The public
# tf.nest.flatten(expand_composites=True) gives their parts instead.
flat_tensor_specs = structure.get_flat_tensor_specs
compress = compression_ops.compress

# Feedline's datasets, and whether each shares its job.
_readers: "weakref.WeakKeyDictionary[tf.data.Dataset, bool]" = weakref.WeakKeyDictionary()


def spec_inside(optional: tf.OptionalSpec) -> Any:
    """An OptionalSpec has no public attribute for what it holds."""
    return optional._element_spec


def with_debug_options(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """TensorFlow's debug mode can be turned on, but has no public way to ask whether it is."""
    return dataset._apply_debug_options()


@functools.cache
def keep_error_codes() -> None:
    """An op that calls Python reports nearly every exception as UNKNOWN, with its traceback.

    No code of Feedline's runs between that op and the trainer, so this wraps the error's class.
    """
    original = tf.errors.UnknownError.__init__

    def initialize(self: Any, node_def: Any, op: Any, message: Any, *rest: Any) -> None:
        original(self, node_def, op, message, *rest)
        code = code_in_traceback(str(message))
        # An iterator would take OUT_OF_RANGE for its end.
        if code not in (None, "UNKNOWN", "OUT_OF_RANGE"):
            tf.errors.OpError.__init__(self, node_def, op, message, CODES.index(code), *rest)
            self.__class__ = _also_unknown(self.error_code)

    tf.errors.UnknownError.__init__ = initialize


@functools.cache
def _also_unknown(code: int) -> type:
    """TensorFlow's class for `code`, but an error must stay of the class that is being raised."""
    kind = tf.compat.v1.errors.exception_type_from_error_code(code)

    def reduce(error: Any) -> tuple[Any, ...]:
        return kind, (error.node_def, error.op, error.message)

    def initialize(error: Any, node_def: Any, op: Any, message: Any, *_: Any) -> None:
        tf.errors.OpError.__init__(error, node_def, op, message, code)

    methods = {"__init__": initialize, "__reduce__": reduce}
    return type(kind.__name__, (kind, tf.errors.UnknownError), methods)


def forbid_autosharding(dataset: tf.data.Dataset, shared: bool) -> None:
    """Autosharding keeps every nth element, which is right only if all ranks get the same ones in
    the same order. From a service they never do.
    """
    _readers[dataset] = shared
    _watch_multi_worker_strategy()


@functools.cache
def _watch_multi_worker_strategy() -> None:
    """A dataset has no public way to learn that it is being sharded, or to list its inputs."""
    extended = collective_all_reduce_strategy.CollectiveAllReduceExtended
    original = extended._experimental_distribute_dataset

    def distribute_dataset(self: Any, dataset: Any, options: Any) -> Any:
        if self._num_workers > 1 and isinstance(dataset, tf.data.Dataset):
            _check_not_autosharded(dataset)
        return original(self, dataset, options)

    extended._experimental_distribute_dataset = distribute_dataset


def _check_not_autosharded(dataset: tf.data.Dataset) -> None:
    policy = dataset.options().experimental_distribute.auto_shard_policy
    if policy == tf.data.experimental.AutoShardPolicy.OFF:
        return
    pending = [dataset]
    seen: set[int] = set()
    while pending:
        stage = pending.pop()
        if (shared := _readers.get(stage)) is not None:
            remedy = (
                "Its job_name divides the data among the ranks already, so leave "
                "auto_shard_policy unset."
                if shared
                else "Give every rank the same job_name in feedline.distribute or "
                "from_dataset_id, and the service divides the data among them."
            )
            raise InvalidArgumentError(
                "MultiWorkerMirroredStrategy would autoshard a dataset that reads from Feedline, "
                f"and so drop some of its elements and repeat others. {remedy}"
            )
        inputs = [source for source in stage._inputs() if id(source) not in seen]
        seen.update(map(id, inputs))
        pending += inputs
