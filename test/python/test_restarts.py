"""A dispatcher that is killed and started again, under real trainers."""

import json
import re
import resource
import shutil
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import feedline
import pytest
import raw_rpc
import tensorflow as tf
from reading import DYNAMIC, distribute, numbers, wait_until

from harness.cluster import Cluster, command_for

Dataset = tf.data.Dataset
service = tf.data.experimental.service
OP_LIBRARY = str(Path(__file__).parents[2] / "build/test/libcustom_ops.so")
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


def test_stock_worker_carries_on_and_what_it_may_have_missed_is_counted(journal):
    with Cluster(**journal) as cluster:
        cluster.add_worker("stock")
        seen = read_through_restarts(cluster, Dataset.range(SIZE))
        assert set(seen.values()) == {1}
        assert len(seen) >= SIZE - 2
        assert "up to 2 splits lost in all" in cluster.dispatcher.log()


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


def test_state_of_format_version_1_opens_whole(journal):
    """Every release must pass this with the same files.

    They hold dataset "numbers", range(1000). Job "done" has finished its first epoch. Job "half"
    is part-way through a dynamically sharded one, with a trainer that never left, a worker that
    died with a lease, and splits that another gave back. `expected.json` says what is left of it.
    """
    fixture = Path(__file__).with_name("state_v1")
    expected = json.loads((fixture / "expected.json").read_text())
    shutil.copytree(fixture, journal["work_dir"])

    with Cluster(**journal) as cluster:
        cluster.add_worker()
        jobs = {job.name: job for job in feedline.list_jobs(cluster.service)}
        assert (jobs["done"].finished_epochs, jobs["half"].running_epochs) == (1, 1)
        # This process is older than the dispatcher, as a trainer that outlived the last one is.
        assert sorted(feedline.read(cluster.service, "numbers", job_name="half")) == [
            n for first, last in expected["left"] for n in range(first, last + 1)
        ]
        assert f"up to {expected['at_risk']} splits lost in all" in cluster.dispatcher.log()
        assert (
            raw_rpc.call(
                cluster.address,
                "DispatcherService/ReleaseIterationClient",
                raw_rpc.field(1, expected["client"]),
            )
            == []
        )
