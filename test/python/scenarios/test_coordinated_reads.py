"""Consumers get elements of the same round from the same worker, whatever the workers do."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf
from reading import distribute

from harness.cluster import Cluster
from harness.ports import reserve_port

Dataset = tf.data.Dataset
CONSUMERS = 3
# Each run of the pipeline tags its elements with a random number.
TAGGED = Dataset.range(1).flat_map(
    lambda _: Dataset.zip(
        Dataset.from_tensors(tf.random.uniform([], maxval=1 << 60, dtype=tf.int64)).repeat(),
        Dataset.range(1 << 60),
    )
)


class Consumers:
    def __init__(self, cluster, dataset=TAGGED):
        shared = {"job_name": str(uuid.uuid4()), "num_consumers": CONSUMERS}
        self.iterators = [
            iter(distribute(dataset, cluster, consumer_index=i, **shared)) for i in range(CONSUMERS)
        ]

    def step(self):
        """Reads one element for each consumer."""
        with ThreadPoolExecutor(CONSUMERS) as pool:
            return list(pool.map(next, self.iterators))

    def tag_of_next_round(self):
        """Checks that the consumers are in step."""
        tags, positions = zip(
            *[(int(tag), int(position)) for tag, position in self.step()], strict=True
        )
        assert len(set(tags)) == 1
        assert positions[0] % CONSUMERS == 0
        assert positions == tuple(range(positions[0], positions[0] + CONSUMERS))
        return tags[0]

    def read_until_tags(self, count):
        seen = set()
        while len(seen) < count:
            seen.add(self.tag_of_next_round())
        return seen


def test_consumers_stay_in_step_over_all_workers(cluster):
    consumers = Consumers(cluster)
    tags = consumers.read_until_tags(2)
    assert {consumers.tag_of_next_round() for _ in range(50)} <= tags


def test_workers_join_mid_job(pairing):
    with pairing.start(1) as cluster:
        consumers = Consumers(cluster)
        first = consumers.read_until_tags(1)
        pairing.add_worker(cluster)
        pairing.add_worker(cluster)
        assert consumers.read_until_tags(3) > first


def test_dead_worker_is_removed_and_rejoins_after_a_restart(pairing):
    with pairing.start(2) as cluster:
        consumers = Consumers(cluster)
        before = consumers.read_until_tags(2)
        leaver = cluster.workers[0]
        # With the trainers paused, no round is half delivered.
        wait_until_idle(leaver)
        leaver.process.kill()
        leaver.process.wait()
        recent = []
        while len(recent) < 60 or len(set(recent[-60:])) > 1:
            recent.append(consumers.tag_of_next_round())
        pairing.add_worker(cluster, port=reserve_port(leaver.port))
        assert len(consumers.read_until_tags(2) - before) == 1


def test_consumers_stay_in_step_through_a_dispatchers_crash_and_a_drain(tmp_path):
    with Cluster(work_dir=str(tmp_path), fault_tolerant_mode=True) as cluster:
        leaver = cluster.add_worker(drain_timeout_ms=600_000)
        consumers = Consumers(cluster)
        first = consumers.read_until_tags(1)
        cluster.restart_dispatcher()
        cluster.add_worker()
        second = consumers.read_until_tags(2) - first
        leaver.process.terminate()
        while leaver.process.poll() is None:
            consumers.tag_of_next_round()
        assert leaver.process.returncode == 0
        while {consumers.tag_of_next_round() for _ in range(20)} != second:
            pass
        assert "go on without worker" in cluster.dispatcher.log()


def wait_until_idle(worker):
    while worker.stats.cpu_percent(interval=0.3) > 10:
        pass


def test_finite_dataset_is_refused(cluster):
    with pytest.raises(tf.errors.FailedPreconditionError, match="has infinite cardinality"):
        Consumers(cluster, Dataset.range(100)).step()


def test_running_out_is_an_error_for_every_consumer(two_workers):
    """Not in every pairing: a stock worker tells one consumer, and leaves the others waiting."""
    consumers = Consumers(two_workers, Dataset.range(2).filter(lambda _: True))
    with pytest.raises(tf.errors.FailedPreconditionError, match="Encountered end of sequence"):
        consumers.step()
