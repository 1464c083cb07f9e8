"""The two places where Feedline wraps a function of TensorFlow's, for lack of any other way.

Each leaves alone whatever does not come from a Feedline dataset.
"""

import functools
import weakref
from typing import Any

import tensorflow as tf
from tensorflow.python.distribute import collective_all_reduce_strategy
from tensorflow.python.framework import errors_impl

from feedline._errors import CODES, InvalidArgumentError, code_in_traceback

# Feedline's datasets, and whether each shares its job.
_readers: "weakref.WeakKeyDictionary[tf.data.Dataset, bool]" = weakref.WeakKeyDictionary()


@functools.cache
def keep_error_codes() -> None:
    """An op that calls Python reports nearly every exception as UNKNOWN, with its traceback."""
    original = tf.errors.UnknownError.__init__

    def initialize(self: Any, node_def: Any, op: Any, message: Any, *rest: Any) -> None:
        original(self, node_def, op, message, *rest)
        code = code_in_traceback(str(message))
        # An iterator would take OUT_OF_RANGE for its end.
        if code not in (None, "UNKNOWN", "OUT_OF_RANGE"):
            self._error_code = CODES.index(code)
            self.__class__ = _also_unknown(self._error_code)

    tf.errors.UnknownError.__init__ = initialize


@functools.cache
def _also_unknown(code: int) -> type:
    """TensorFlow's class for `code`, but an error must stay of the class that is being raised."""
    kind = errors_impl.exception_type_from_error_code(code)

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
