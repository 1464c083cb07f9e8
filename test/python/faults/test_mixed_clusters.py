"""With TensorFlow's dispatcher or workers, Feedline's reader gets the right data or an error."""

from itertools import islice

import feedline
import numpy as np
import pytest
import tensorflow as tf
from conftest import STOCK, Pairing
from reading import DYNAMIC, distribute, numbers
from split_pipelines import HAZARDOUS, SAFE
from tensorflow.python.data.experimental.ops import testing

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
    with Pairing(dispatcher, ("feedline", "stock")).start(2) as cluster:
        reader, seen = begin(cluster)
        cluster.workers[0].process.terminate()
        assert sorted(seen + numbers(reader)) == list(range(SIZE))


@pytest.mark.parametrize("endless", [False, True])
@pytest.mark.parametrize("victim", [0, 1], ids=["feedline", "stock"])
def test_a_death_on_splits_is_an_error_for_both_kinds_of_reader(victim, endless):
    dataset = slow(Dataset.range(SIZE).repeat(-1 if endless else 1))
    with MIXED.start(2, worker_timeout_ms=500) as cluster:
        ours, _ = begin(cluster, dataset)
        theirs = iter(distribute(dataset, cluster, DYNAMIC))
        numbers(islice(theirs, 100))
        kill(cluster.workers[victim])
        words = f"Worker {cluster.workers[victim].address} .* allow_differing_replay"
        with fails("DATA_LOSS", words):
            numbers(ours)
        with pytest.raises(tf.errors.DataLossError, match=words):
            numbers(theirs)


def test_allow_differing_replay_lets_the_epoch_go_on():
    with MIXED.start(2, worker_timeout_ms=500, allow_differing_replay=True) as cluster:
        reader, seen = begin(cluster)
        kill(cluster.workers[1])
        seen += numbers(reader)
        assert SIZE / 2 < len(set(seen)) == len(seen) < SIZE
        assert "may be lost" in cluster.dispatcher.log()


def test_a_dispatchers_restart_under_a_stock_worker_is_an_error(tmp_path):
    with MIXED.start(2, work_dir=str(tmp_path)) as cluster:
        reader, _ = begin(cluster)
        cluster.restart_dispatcher()
        with fails("DATA_LOSS", "dispatcher restarted"):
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
        with fails("DATA_LOSS", f"worker at {worker.address} stopped"):
            numbers(reader)


@pytest.mark.parametrize("kind", ["feedline", "stock"])
def test_a_death_in_a_coordinated_read_under_tensorflows_dispatcher_is_an_error(kind):
    with Cluster("stock") as cluster:
        worker = cluster.add_worker(kind)
        consumer = {"job_name": "job", "num_consumers": 1, "consumer_index": 0}
        reader, _ = begin(cluster, Dataset.range(SIZE).repeat(), **consumer)
        kill(worker)
        with fails("DATA_LOSS", f"worker at {worker.address} stopped"):
            numbers(reader)
