"""With TensorFlow's dispatcher or workers, Feedline's reader gets the right data or an error."""

import re
import time
from itertools import islice

import feedline
import numpy as np
import pytest
import tensorflow as tf
from conftest import STOCK, Pairing
from reading import DYNAMIC, distribute, numbers
from split_pipelines import HAZARDOUS, SAFE
from tensorflow.python.data.experimental.ops import testing
from watching import get

from harness.cluster import Cluster
from harness.ports import reserve_port

Dataset = tf.data.Dataset
MIXED = Pairing("feedline", ("feedline", "stock", "stock"))
SIZE = 1500


def records(elements):
    return sorted(int(record) for element in elements for record in np.ravel(element))


def read(cluster, dataset, **options):
    dataset_id = feedline.register_dataset(cluster.service, dataset)
    return feedline.read(cluster.service, dataset_id, "distributed_epoch", **options)


def slow(dataset):
    """So that every worker gets a share."""
    return dataset.apply(testing.sleep(1000))


def begin(cluster, dataset=None, **options):
    """Returns a reader that is under way, and what it has given."""
    dataset = Dataset.range(SIZE).shuffle(20) if dataset is None else dataset
    reader = read(cluster, slow(dataset), buffer_bytes=1 << 10, **options)
    return reader, numbers(islice(reader, 100))


def fails(code, words):
    return pytest.raises(feedline.Error, match=words, check=lambda error: error.code == code)


def read_until_served(elements, worker):
    """Feedline's worker loads TensorFlow first, and until then has taken no split."""
    seen = []
    while not re.search(r"\nfeedline_worker_sent_elements_total [1-9]", metrics_of(worker)):
        seen += numbers(islice(elements, 1))
        time.sleep(0.02)
    return seen


def metrics_of(worker):
    return get(f"{worker.http_url()}/metrics")[1]


def start_mixed(dispatcher, **settings):
    """The first worker is Feedline's, and the second TensorFlow's."""
    cluster = Pairing(dispatcher, ("feedline",)).start(1, {"http_port": 0}, **settings)
    cluster.add_worker("stock", heartbeat_interval_ms=200)
    return cluster


def kill(worker):
    worker.process.kill()
    worker.process.wait()


@pytest.mark.parametrize("servers", [STOCK, MIXED], ids=str)
def test_safe_pipelines_give_the_local_records(shared_cluster, servers):
    cluster = shared_cluster(servers, 3)
    got = {name: records(read(cluster, slow(make()))) for name, make in SAFE.items()}
    assert got == {name: records(make()) for name, make in SAFE.items()}


@pytest.mark.parametrize("name", HAZARDOUS)
def test_tensorflows_dispatcher_is_refused_a_hazardous_pipeline(shared_cluster, name):
    make, words = HAZARDOUS[name]
    with fails("FAILED_PRECONDITION", f"is TensorFlow's.*{words}"):
        next(read(shared_cluster(STOCK, 3), make()))


def test_a_serial_interleave_hides_the_splits_from_a_shuffle(shared_cluster):
    """TensorFlow's own reader shows why that pipeline is refused."""
    dataset = HAZARDOUS["shuffled interleave"][0]()
    assert records(distribute(dataset, shared_cluster(STOCK, 3), DYNAMIC)) == sorted(
        3 * records(dataset)
    )


def test_an_endless_pipeline_may_drop_its_remainder(shared_cluster):
    batches = read(shared_cluster(STOCK, 3), Dataset.range(10).repeat().batch(4, True))
    assert [len(batch) for batch in islice(batches, 10)] == [4] * 10


@pytest.mark.parametrize("name", ["zip", "take", "dropped remainder", "shuffled interleave"])
def test_a_hazardous_pipeline_runs_only_on_feedlines_workers(shared_cluster, name):
    dataset = HAZARDOUS[name][0]()
    assert records(read(shared_cluster(MIXED, 3), dataset)) == records(dataset)


def test_a_hazardous_pipeline_is_refused_if_all_workers_are_tensorflows(shared_cluster):
    cluster = shared_cluster(Pairing("feedline", ("stock",)), 1)
    with fails("FAILED_PRECONDITION", "its take"):
        next(read(cluster, Dataset.range(9).take(3)))


@pytest.mark.parametrize("dispatcher", ["feedline", "stock"])
def test_a_drain_loses_nothing(dispatcher):
    with start_mixed(dispatcher) as cluster:
        reader, seen = begin(cluster)
        seen += read_until_served(reader, cluster.workers[0])
        cluster.workers[0].process.terminate()
        assert sorted(seen + numbers(reader)) == list(range(SIZE))


@pytest.mark.parametrize(
    ("victim", "own_reader", "passes"), [(0, True, 1), (0, False, -1), (1, True, -1), (1, False, 1)]
)
def test_a_death_on_splits_is_an_error_for_either_kind_of_reader(victim, own_reader, passes):
    dataset = Dataset.range(SIZE).repeat(passes)
    with start_mixed("feedline", worker_timeout_ms=500) as cluster:
        if own_reader:
            reader, _ = begin(cluster, dataset)
        else:
            reader = iter(distribute(slow(dataset), cluster, DYNAMIC, heartbeat_ms=200))
        read_until_served(reader, cluster.workers[0])
        kill(cluster.workers[victim])
        words = f"Worker localhost:{cluster.workers[victim].port} .* allow_differing_replay"
        with (
            fails("DATA_LOSS", words)
            if own_reader
            else pytest.raises(tf.errors.DataLossError, match=words)
        ):
            numbers(reader)


def test_allow_differing_replay_lets_the_epoch_go_on():
    with MIXED.start(2, worker_timeout_ms=500, allow_differing_replay=True) as cluster:
        reader, seen = begin(cluster)
        kill(cluster.workers[1])
        seen += numbers(reader)
        assert SIZE / 2 < len(set(seen)) == len(seen) < SIZE
        assert "may be lost" in cluster.dispatcher.log()


@pytest.mark.parametrize("servers", [STOCK, MIXED], ids=str)
def test_a_dispatchers_restart_under_a_stock_worker_is_an_error(tmp_path, servers):
    with servers.start(2, work_dir=str(tmp_path), fault_tolerant_mode=True) as cluster:
        reader, _ = begin(cluster)
        cluster.restart_dispatcher()
        with fails("DATA_LOSS", "dispatcher (restarted|at .* stopped)"):
            numbers(reader)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("kind", "transport"), [("feedline", "auto"), ("feedline", "unary"), ("stock", "auto")]
)
def test_a_death_under_tensorflows_dispatcher_is_an_error(kind, transport, restarts):
    with Cluster("stock") as cluster:
        worker = cluster.add_worker(kind)
        reader, _ = begin(cluster, transport=transport)
        kill(worker)
        if restarts:
            cluster.add_worker(kind, port=reserve_port(worker.port))
        with fails("DATA_LOSS", f"worker at .*:{worker.port} stopped"):
            numbers(reader)


@pytest.mark.parametrize("kind", ["feedline", "stock"])
def test_a_death_in_a_coordinated_read_under_tensorflows_dispatcher_is_an_error(kind):
    with Cluster("stock") as cluster:
        worker = cluster.add_worker(kind)
        consumer = {"job_name": "job", "num_consumers": 1, "consumer_index": 0}
        reader, _ = begin(cluster, Dataset.range(SIZE).repeat(), **consumer)
        kill(worker)
        with fails("DATA_LOSS", f"worker at .*:{worker.port} stopped"):
            numbers(reader)
