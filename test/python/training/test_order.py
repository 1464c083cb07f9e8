"""With a seed and `ordered`, an epoch is the same every time."""

import signal
from itertools import islice

import feedline
import keras
import pytest
import tensorflow as tf
from ranks import EVERY_NUMBER, SHAPES, Ranks, lines_in, numbers_in, register
from tensorflow.python.data.experimental.ops import testing
from watching import await_status

from harness.cluster import Cluster

Dataset = tf.data.Dataset
ORDERED = {"seed": 5, "ordered": True}


def steps_of(cluster, dataset, count=1, **options):
    with Ranks(cluster, register(cluster, dataset), count, **ORDERED | options) as ranks:
        return list(ranks)


@pytest.mark.parametrize("shape", SHAPES)
def test_order_is_the_same_on_any_workers_and_through_resumptions(
    one_worker, two_workers, three_workers, tmp_path, shape
):
    expected = steps_of(one_worker, SHAPES[shape](tmp_path), count=2, lanes=4)
    assert set(numbers_in(expected)) == set(EVERY_NUMBER)
    steps, state = [], None
    # The last ones fall among the closing batches.
    for run, stop in enumerate([1, 40, len(expected) - 3, len(expected) - 1, len(expected) + 1]):
        cluster = (three_workers, two_workers)[run % 2]
        dataset_id = register(cluster, SHAPES[shape](tmp_path))
        with Ranks(cluster, dataset_id, 2, state, lanes=4, **ORDERED) as ranks:
            steps += islice(ranks, stop - len(steps))
            state = ranks.state()
    assert steps == expected


def test_epochs_and_seeds_differ_and_more_ranks_only_cut_the_order_otherwise(two_workers, tmp_path):
    dataset = SHAPES["files"](tmp_path)

    def order(count=1, **options):
        steps = steps_of(two_workers, dataset, count, remainder="keep", **options)
        return [batch for step in steps for batch in step if batch]

    first = order()
    assert order(count=3) == first
    for other in (order(epoch=1), order(seed=6)):
        assert sum(ours == theirs for ours, theirs in zip(first, other, strict=True)) < 3


def augmented():
    """Keras draws a seed for each new layer."""
    noise, shift = keras.layers.GaussianNoise(1.0), keras.layers.GaussianNoise(1.0)
    rows = Dataset.range(200).shuffle(200).map(lambda n: tf.cast([n, n], tf.float32))
    rows = rows.map(lambda row: noise(row, training=True) + tf.random.normal([2]), tf.data.AUTOTUNE)
    return rows.batch(8).map(lambda batch: shift(batch, training=True))


def test_seed_repeats_augmentations_that_have_none(one_worker, three_workers):
    first = steps_of(one_worker, augmented())
    assert steps_of(three_workers, augmented()) == first
    assert steps_of(three_workers, augmented(), seed=6) != first
    values = [value for (batch,) in first for row in batch for value in row]
    assert len(set(values)) == len(values) == 400


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
def test_order_outlasts_a_worker_that_dies_drains_or_stands_still(one_worker, tmp_path, how):
    wide = (
        lines_in(tmp_path).map(lambda n: tf.fill([1 << 13], n)).apply(testing.sleep(100)).batch(8)
    )

    def order(reader):
        return [batch[:, 0].tolist() for batch in reader]

    expected = order(feedline.read(one_worker.service, register(one_worker, wide), **ORDERED))
    # The dispatcher would not presume the worker dead for an hour.
    with Cluster(worker_timeout_ms=3_600_000) as cluster:
        victim, _ = cluster.add_worker(), cluster.add_worker()
        reader = feedline.read(cluster.service, register(cluster, wide), buffer_bytes=1, **ORDERED)
        batches = order(islice(reader, 30))
        victim.process.send_signal(how)
        assert batches + order(reader) == expected
        if how == signal.SIGSTOP:
            assert "holds up" in cluster.dispatcher.log()
            victim.process.kill()


def test_order_outlasts_a_worker_that_freezes_while_it_waits_for_the_ranks(tmp_path):
    """Its last word is that it waits, which must not excuse it for ever."""

    def both_workers_wait(status):
        (job,) = status["jobs"]
        return job["tasks_measured"] == 2 and job["time"]["waiting_for_trainer"] > 0.9

    wide = Dataset.range(400).map(lambda n: tf.fill([1 << 17], n))
    with Cluster(worker_timeout_ms=3_600_000) as cluster:
        victim, _ = cluster.add_worker(), cluster.add_worker()
        reader = feedline.read(cluster.service, register(cluster, wide), buffer_bytes=1, **ORDERED)
        numbers = [int(row[0]) for row in islice(reader, 12)]
        await_status(cluster.address, both_workers_wait)
        victim.process.send_signal(signal.SIGSTOP)
        assert sorted(numbers + [int(row[0]) for row in reader]) == list(range(400))
        assert "holds up" in cluster.dispatcher.log()
        victim.process.kill()
