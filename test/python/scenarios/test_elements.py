"""Whatever a pipeline yields reaches the trainer exactly as a local run yields it."""

import pytest
import tensorflow as tf
from pipelines import PIPELINES
from reading import contents, distribute
from tensorflow.python.data.experimental.ops import data_service_ops

from harness.cluster import Cluster

Dataset = tf.data.Dataset

# Older releases cannot ask for it by name.
SNAPPY = ["SNAPPY"] if hasattr(data_service_ops, "COMPRESSION_SNAPPY") else []


@pytest.mark.parametrize("compression", ["AUTO", *SNAPPY, None])
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_matches_a_local_run(one_worker, pipeline, compression):
    dataset = pipeline()
    assert contents(distribute(dataset, one_worker, compression=compression)) == contents(dataset)


@pytest.mark.parametrize("compression", ["AUTO", None])
def test_optionals_and_tensor_arrays_pass_as_variants(one_worker, compression):
    def wrap(i):
        return tf.experimental.Optional.from_value(i), tf.TensorArray(tf.int64, 1).write(0, i)

    dataset = distribute(Dataset.range(3).map(wrap), one_worker, compression=compression)
    assert [(int(a.get_value()), int(b.read(0))) for a, b in dataset] == [(0, 0), (1, 1), (2, 2)]


@pytest.mark.parametrize("compression", ["AUTO", *SNAPPY, None])
def test_rows_of_a_ragged_tensor_pass(one_worker, compression):
    rows = Dataset.from_tensor_slices((tf.ragged.range(tf.range(5)), tf.range(5)))
    assert contents(distribute(rows, one_worker, compression=compression)) == contents(rows)


@pytest.mark.parametrize("compression", ["AUTO", *SNAPPY, None])
def test_what_could_not_be_read_back_is_not_sent(one_worker, compression):
    variable = tf.Variable(1)
    windows = Dataset.range(4).window(2)
    cases = [
        (windows, "hold a dataset"),
        (windows.batch(2), "hold a dataset"),
        (windows.map(tf.experimental.Optional.from_value), "hold a dataset"),
        (Dataset.range(2).map(lambda _: variable.handle), "handle of a resource"),
    ]
    for dataset, phrase in cases:
        with pytest.raises(tf.errors.InvalidArgumentError, match=phrase):
            next(iter(distribute(dataset, one_worker, compression=compression)))


def test_elements_above_the_memory_limit_still_pass():
    dataset = Dataset.range(5).map(lambda i: tf.fill([1_000_000], i), tf.data.AUTOTUNE)
    with Cluster() as cluster:
        cluster.add_worker(memory_limit="1MB")
        assert contents(distribute(dataset, cluster)) == contents(dataset)
