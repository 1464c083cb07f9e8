"""A dispatcher that is killed and started again, under real trainers."""

import re
import resource
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
import raw_rpc
import tensorflow as tf
from reading import DYNAMIC, OP_LIBRARY, distribute, numbers, wait_until

from harness.cluster import Cluster, command_for

Dataset = tf.data.Dataset
service = tf.data.experimental.service
SIZE = 3000


@pytest.fixture
def journal(tmp_path):
    return {"work_dir": str(tmp_path / "state"), "fault_tolerant_mode": True}


def read_through_restarts(cluster, dataset):
    iterator = iter(distribute(dataset, cluster, DYNAMIC, heartbeat_ms=100))
    seen = []
    for _ in range(2):
        seen += numbers(islice(iterator, SIZE // 4))
        cluster.restart_dispatcher()
    return Counter(seen + numbers(iterator))


@pytest.mark.parametrize(
    "dataset",
    [
        lambda: Dataset.range(5, 5 + 3 * SIZE, 3),
        lambda: Dataset.from_tensor_slices(range(SIZE // 2)).shuffle(10).repeat(2),
        lambda: Dataset.range(SIZE // 3).concatenate(Dataset.range(SIZE // 3, SIZE)),
    ],
    ids=["range", "slices", "concatenate"],
)
def test_epoch_survives_kills_with_every_element_once(journal, dataset):
    with Cluster(**journal) as cluster:
        cluster.add_worker()
        cluster.add_worker()
        assert read_through_restarts(cluster, dataset()) == Counter(numbers(dataset()))


def test_stock_worker_carries_on_if_allowed_and_what_it_may_have_missed_is_counted(journal):
    with Cluster(**journal, allow_differing_replay=True) as cluster:
        cluster.add_worker("stock")
        seen = read_through_restarts(cluster, Dataset.range(SIZE))
        assert set(seen.values()) == {1}
        assert len(seen) >= SIZE - 2
        counted = re.search(r"up to (\d+) splits lost in all", cluster.dispatcher.log())
        assert SIZE - len(seen) <= int(counted[1]) < SIZE


def test_without_a_journal_the_trainer_is_told_and_workers_rejoin():
    with Cluster() as cluster:
        for kind in ("feedline", "stock"):
            cluster.add_worker(kind, heartbeat_interval_ms=100)
        iterator = iter(distribute(Dataset.from_tensors(-1).repeat(), cluster, heartbeat_ms=100))
        next(iterator)
        cluster.restart_dispatcher()
        wait_until(lambda: cluster.dispatcher.log().count(" registered") == 2)
        assert numbers(distribute(Dataset.range(1), cluster)) == [0, 0]
        with pytest.raises(tf.errors.NotFoundError, match="dispatcher restarted"):
            any(element != -1 for element in iterator)


def test_second_dispatcher_on_a_folder_is_refused(journal):
    with Cluster(**journal):
        second = subprocess.run(
            command_for("feedline", "dispatcher", **journal),
            capture_output=True,
            text=True,
            timeout=60,
        )
    assert second.returncode == 1
    assert re.fullmatch("feedline: Another dispatcher is using .*\n", second.stderr)


def test_full_disk_pauses_the_epoch_and_loses_nothing(journal):
    with Cluster(**journal) as cluster, ThreadPoolExecutor() as pool:
        cluster.add_worker()
        iterator = iter(distribute(Dataset.range(SIZE), cluster, DYNAMIC, heartbeat_ms=100))
        first = int(next(iterator))
        # Too little for SQLite's next page, but enough for the log.
        cluster.dispatcher.stats.rlimit(resource.RLIMIT_FSIZE, (4000, resource.RLIM_INFINITY))
        rest = pool.submit(numbers, iterator)
        wait_until(lambda: "cannot write to its work_dir" in cluster.workers[0].log())
        cluster.dispatcher.stats.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert [first, *rest.result()] == list(range(SIZE))
        cluster.restart_dispatcher()
        assert "Restored 1 datasets" in cluster.dispatcher.log()


def test_dataset_that_twice_kills_the_dispatcher_is_quarantined(journal):
    poison = Dataset.range(3)
    graph = tf.compat.v1.GraphDef.FromString(poison._as_serialized_graph().numpy())
    graph.node[0].CopyFrom(tf.compat.v1.NodeDef(name=graph.node[0].name, op="Crash"))
    with Cluster(op_library=OP_LIBRARY, **journal) as cluster, ThreadPoolExecutor() as pool:
        raw_rpc.register_graph(cluster, graph, "poison")
        reading = pool.submit(
            iter, service.from_dataset_id(DYNAMIC, cluster.service, "poison", poison.element_spec)
        )
        for _ in range(2):
            cluster.dispatcher.process.wait()
            cluster.restart_dispatcher()
        with pytest.raises(tf.errors.FailedPreconditionError, match="poison is quarantined"):
            reading.result()
        cluster.add_worker()
        assert numbers(distribute(Dataset.range(3), cluster, DYNAMIC)) == [0, 1, 2]
