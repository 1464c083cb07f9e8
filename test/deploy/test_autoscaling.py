"""A controller starts and stops real workers by `feedline_workers_needed`, in real time.

The pipelines sleep, so that two cores can hold ten workers. The machine must be otherwise quiet.
"""

import json
import re
import time
from itertools import chain, repeat

import feedline
import pytest
import tensorflow as tf
from reading import DYNAMIC
from tensorflow.python.data.experimental.ops import testing
from watching import get, status, training

from harness.cluster import Cluster

# A worker takes 240 ms for a batch, so 5.5 of them would just do.
STEP_SECONDS, TRUE_NEED = 0.044, 6


def slow_stage(records):
    return records.map(tf.abs).apply(testing.sleep(30_000))


def slow_function(record):
    """It takes 60 ms, since the end of its dataset has a pause too."""
    return tf.data.Dataset.from_tensors(record).apply(testing.sleep(30_000)).get_single_element()


def numbers(count=10**9):
    return tf.data.Dataset.range(count)


PIPELINES = {
    "synchronous": lambda: slow_stage(numbers()).batch(8),
    "prefetch": lambda: slow_stage(numbers()).batch(8).prefetch(4),
    "parallel map": lambda: numbers().map(slow_function, num_parallel_calls=2).batch(8),
    "epochs of 2 s": lambda: slow_stage(numbers(45 * 8)).batch(8),
}
READERS = {
    "feedline": lambda service: feedline.distribute(DYNAMIC, service, "job"),
    "prefetched": lambda service: (
        lambda dataset: feedline.distribute(DYNAMIC, service)(dataset).prefetch(tf.data.AUTOTUNE)
    ),
    "stock": lambda service: tf.data.experimental.service.distribute(DYNAMIC, service),
}


def workers_needed(cluster):
    text = get(cluster.dispatcher.http_url() + "/metrics")[1]
    return int(re.search(r"^feedline_workers_needed (\d+)", text, re.MULTILINE)[1])


def scale(cluster, count):
    while len(cluster.workers) < count:
        cluster.add_worker(heartbeat_interval_ms=1000, drain_timeout_ms=1000)
    while len(cluster.workers) > count:
        cluster.workers.pop().process.terminate()


@pytest.mark.parametrize("start", [2, 10])
@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_following_the_estimate_settles_and_clears_the_verdict(pipeline, reader, start):
    with Cluster(http_port=0) as cluster:
        scale(cluster, start)
        dataset = PIPELINES[pipeline]().apply(READERS[reader](cluster.service))
        with training(chain.from_iterable(repeat(dataset)), STEP_SECONDS):
            counts = [start]
            while counts[-1] == 0 or counts[-3:] != counts[-1:] * 3:
                assert len(counts) < 20, counts
                time.sleep(5)
                counts.append(workers_needed(cluster))
                scale(cluster, counts[-1] or len(cluster.workers))
            seen = []
            for _ in range(20):
                time.sleep(0.5)
                now = json.loads(status(cluster.address, "--json"))
                seen.append((now["headline"], workers_needed(cluster)))
    print(counts, seen, now["jobs"])
    assert abs(counts[-1] - TRUE_NEED) <= 1
    assert set(seen) == {("Training is not waiting for data", counts[-1])}
    assert now["jobs"][0]["time"]["producing"] > 0.5
