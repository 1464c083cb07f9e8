"""Datasets, jobs and epochs, with trainers and workers coming and going, in every pairing."""

import itertools
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import raw_rpc
import tensorflow as tf
from reading import DYNAMIC, OFF, distribute, numbers, wait_until

Dataset = tf.data.Dataset
service = tf.data.experimental.service
ENDLESS = Dataset.range(1 << 40)
QUICK_GC = {"job_gc_check_interval_ms": 20, "job_gc_timeout_ms": 20}


@pytest.mark.parametrize("job_name", [None, "three epochs"])
def test_every_epoch_is_whole(cluster, job_name):
    dataset = distribute(Dataset.range(200), cluster, DYNAMIC, job_name=job_name)
    for _ in range(3):
        assert sorted(numbers(dataset)) == list(range(200))


def test_readers_of_a_named_job_share_one_epoch(cluster):
    def reader():
        return distribute(Dataset.range(500), cluster, DYNAMIC, job_name="shared")

    *readers, slow = [reader() for _ in range(4)]
    with ThreadPoolExecutor() as pool:
        shares = list(pool.map(numbers, readers))
    assert sorted(itertools.chain(*shares)) == list(range(500))
    assert numbers(slow) == []


def test_named_job_refuses_other_parameters(cluster):
    assert numbers(distribute(Dataset.range(1), cluster, job_name="fixed")) == [0, 0]
    with pytest.raises(tf.errors.InvalidArgumentError, match="with different parameters: "):
        list(distribute(Dataset.range(1), cluster, DYNAMIC, job_name="fixed"))
    with pytest.raises(tf.errors.InvalidArgumentError, match="Existing target workers: <AUTO>"):
        list(distribute(Dataset.range(1), cluster, job_name="fixed", target_workers="ANY"))


def test_dataset_registered_once_is_read_by_id(cluster):
    def register(dataset):
        return service.register_dataset(cluster.service, dataset, dataset_id="../a b/✓")

    def features(i):
        return {name: i for name in "abcdefgh"}

    register(Dataset.range(3).map(features))
    dataset_id = register(Dataset.range(3).map(features))
    read = service.from_dataset_id(DYNAMIC, cluster.service, dataset_id)
    assert sorted(int(element["h"]) for element in read.take(3)) == [0, 1, 2]
    with pytest.raises(tf.errors.InvalidArgumentError, match="should have the same structure"):
        register(Dataset.range(3))


def test_unknown_dataset_id_is_not_found(cluster):
    with pytest.raises(tf.errors.NotFoundError, match="Dataset id nope not found"):
        list(service.from_dataset_id(OFF, cluster.service, "nope", tf.TensorSpec([], tf.int64)))


def test_everyone_obeys_a_decision_to_disable_compression(cluster):
    name = str(uuid.uuid4())
    service.register_dataset(cluster.service, Dataset.range(30), dataset_id=name)
    wish = raw_rpc.field(1, name.encode()) + raw_rpc.field(4, 1)
    assert raw_rpc.call(cluster.address, "DispatcherService/DisableCompressionAtRuntime", wish) == [
        (1, 1)
    ]
    read = service.from_dataset_id(DYNAMIC, cluster.service, name)
    assert sorted(numbers(read.take(30))) == list(range(30))


def test_reading_inside_a_tf_function(cluster):
    @tf.function
    def total():
        dataset = distribute(Dataset.range(100), cluster, DYNAMIC)
        return dataset.reduce(tf.constant(0, tf.int64), tf.add)

    assert int(total()) == 4950


def test_trainer_waits_for_the_first_worker_and_adopts_a_later_one(pairing):
    with pairing.start(0) as cluster, ThreadPoolExecutor() as pool:
        iterator = iter(distribute(ENDLESS, cluster))
        first = pool.submit(next, iterator)
        pairing.add_worker(cluster)
        assert int(first.result()) == 0
        pairing.add_worker(cluster)
        assert 0 in map(int, iterator)


def test_worker_joining_a_dynamic_epoch_loses_and_repeats_nothing(pairing):
    with pairing.start(1) as cluster:
        iterator = iter(distribute(Dataset.range(600), cluster, DYNAMIC))
        seen = numbers(itertools.islice(iterator, 10))
        pairing.add_worker(cluster)
        assert sorted(seen + numbers(iterator)) == list(range(600))


def test_worker_restarted_on_its_port_replays_its_task(pairing):
    with pairing.start(1) as cluster:
        iterator = iter(distribute(ENDLESS, cluster))
        assert int(next(iterator)) == 0
        cluster.workers[0].process.kill()
        cluster.workers[0].process.wait()
        pairing.add_worker(cluster, port=cluster.workers[0].port)
        assert 0 in map(int, iterator)


def test_idle_job_is_collected_but_not_one_that_is_held(pairing):
    with pairing.start(1, client_timeout_ms=60_000, **QUICK_GC) as cluster:
        endless = Dataset.range(10).repeat()
        idle = iter(distribute(endless, cluster, job_name="idle"))
        unread = iter(distribute(endless, cluster, job_name="unread"))
        assert raw_rpc.task_count(cluster.workers[0]) == 2
        assert int(next(idle)) == 0
        del idle
        wait_until(lambda: raw_rpc.task_count(cluster.workers[0]) == 1)
        assert int(next(unread)) == 0
        assert int(next(iter(distribute(endless, cluster, job_name="idle")))) == 0


def test_silent_trainer_is_released_but_not_one_that_has_yet_to_read(pairing):
    with pairing.start(1, client_timeout_ms=1000, **QUICK_GC) as cluster:
        unread = iter(distribute(ENDLESS, cluster))
        dataset_id = tf.data.experimental.service.register_dataset(cluster.service, ENDLESS)
        client = raw_rpc.begin_epoch(cluster, dataset_id.numpy())
        assert raw_rpc.task_count(cluster.workers[0]) == 2
        raw_rpc.call(cluster.address, "DispatcherService/ClientHeartbeat", raw_rpc.field(1, client))
        wait_until(lambda: raw_rpc.task_count(cluster.workers[0]) == 1)
        assert int(next(unread)) == 0


def test_colocated_workers_are_read_only_on_request(pairing):
    with pairing.start(1, deployment_mode="DEPLOYMENT_MODE_HYBRID") as cluster:
        pairing.add_worker(cluster, worker_tags=["Colocated", "other"])
        assert numbers(distribute(Dataset.range(1), cluster)) == [0]
        assert numbers(distribute(Dataset.range(1), cluster, target_workers="ANY")) == [0, 0]
        assert raw_rpc.call(cluster.address, "DispatcherService/GetDataServiceConfig") == [
            (1, raw_rpc.field(1, 3))
        ]


def test_worker_serves_grpc_when_its_extra_transfer_protocol_does_not_exist(pairing):
    with pairing.start(1, {"data_transfer_protocol": "pigeon"}) as cluster:
        assert numbers(distribute(Dataset.range(2), cluster)) == [0, 1]
        with pytest.raises(tf.errors.NotFoundError, match="is not available for worker"):
            list(distribute(Dataset.range(2), cluster, data_transfer_protocol="pigeon"))
