"""Feedline's datasets for TensorFlow, through the plug-in and through batched Python calls."""

import itertools
import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import feedline
import numpy as np
import pytest
import tensorflow as tf
from feedline import _tf_build
from pipelines import PIPELINES
from reading import DYNAMIC, OFF, contents, numbers, run_script

from harness.cluster import Cluster
from harness.ports import reserve_port

Dataset = tf.data.Dataset
STOCK_API = tf.data.experimental.service


@pytest.fixture(params=["plug-in", "batches"] if _tf_build.matches() else ["batches"])
def both_ways(request, monkeypatch):
    monkeypatch.setattr(_tf_build, "matches", lambda: request.param == "plug-in")


@pytest.mark.usefixtures("both_ways")
class TestBothWays:
    @pytest.mark.parametrize("pipeline", PIPELINES)
    def test_matches_a_local_run(self, one_worker, pipeline):
        dataset = pipeline()
        remote = dataset.apply(feedline.distribute(OFF, one_worker.service))
        assert remote.element_spec == dataset.element_spec
        assert contents(remote) == contents(dataset)

    def test_each_iterator_of_a_named_job_is_its_next_epoch(self, two_workers):
        shared = feedline.distribute(DYNAMIC, two_workers.service, job_name=str(uuid.uuid4()))
        first, second = Dataset.range(3000).apply(shared), Dataset.range(3000).apply(shared)
        for _ in range(3):
            with ThreadPoolExecutor() as pool:
                shares = pool.map(numbers, [first.batch(1).unbatch(), second])
            assert sorted(itertools.chain(*shares)) == list(range(3000))

    def test_works_inside_a_function_and_under_repeat(self, two_workers):
        @tf.function
        def total(count):
            remote = Dataset.range(count).apply(feedline.distribute(DYNAMIC, two_workers.service))
            return remote.repeat(2).reduce(tf.constant(0, tf.int64), tf.add)

        assert [int(total(tf.constant(count, tf.int64))) for count in (5, 101)] == [20, 10100]

    def test_pipelines_error_takes_the_place_of_one_element(self, one_worker):
        dataset = Dataset.from_tensor_slices(["1", "two", "3"]).map(tf.strings.to_number)
        iterator = iter(dataset.apply(feedline.distribute(OFF, one_worker.service)))
        assert next(iterator) == 1
        with pytest.raises(tf.errors.InvalidArgumentError, match="two"):
            next(iterator)
        assert numbers(iterator) == [3]

    def test_error_keeps_its_code(self, one_worker, tmp_path):
        dataset = Dataset.from_tensors(str(tmp_path / "absent")).map(tf.io.read_file)
        remote = dataset.apply(feedline.distribute(OFF, one_worker.service))
        for read in (next, tf.function(lambda iterator: next(iterator))):
            with pytest.raises(tf.errors.NotFoundError, match="absent"):
                read(iter(remote.prefetch(1)))

    def test_epoch_chooses_the_first_iterators_epoch(self, two_workers):
        service = two_workers.service
        dataset_id = feedline.register_dataset(service, Dataset.range(20))
        resumed = feedline.from_dataset_id(DYNAMIC, service, dataset_id, job_name="job", epoch=3)
        assert [len(list(resumed)) for _ in range(2)] == [20, 20]
        left = [
            len(list(feedline.read(service, dataset_id, DYNAMIC, "job", epoch=n)))
            for n in range(2, 6)
        ]
        assert left == [20, 0, 0, 20]

    @pytest.mark.parametrize("mode", [OFF, DYNAMIC])
    def test_endless_dataset_says_so_and_can_be_left(self, two_workers, mode):
        remote = Dataset.range(5).repeat().apply(feedline.distribute(mode, two_workers.service))
        assert remote.cardinality() == tf.data.INFINITE_CARDINALITY
        assert len(list(remote.prefetch(2).take(20))) == 20

    def test_one_ranks_checkpoint_resumes_more_ranks(self, two_workers, tmp_path):
        dataset_id = feedline.register_dataset(two_workers.service, Dataset.range(90).batch(3))

        def ranks(count):
            where = "distributed_epoch", two_workers.service, dataset_id
            name = f"{tmp_path}/{count}"
            shares = [
                feedline.from_dataset_id(*where, job_name=name, rank=rank, world_size=count)
                for rank in range(count)
            ]
            # By default, TensorFlow would make this map a parallel one, which reads ahead.
            return [iter(share.map(tf.abs)) for share in shares]

        before = ranks(2)
        seen = [next(iterator) for _ in range(6) for iterator in before]
        saved = tf.train.Checkpoint(iterator=before[1]).save(tmp_path / "step")
        after = ranks(3)
        for iterator in after:
            tf.train.Checkpoint(iterator=iterator).restore(saved)
        seen += [batch for step in zip(*after, strict=True) for batch in step]
        assert sorted(tf.concat(seen, 0).numpy()) == list(range(90))

    def test_iterator_goes_back_to_its_own_checkpoint(self, two_workers, tmp_path):
        distribute = feedline.distribute("distributed_epoch", two_workers.service)
        checkpoint = tf.train.Checkpoint(iterator=iter(Dataset.range(300).apply(distribute)))
        seen = [int(next(checkpoint.iterator)) for _ in range(100)]
        saved = checkpoint.save(tmp_path / "step")
        for _ in range(50):
            next(checkpoint.iterator)
        checkpoint.restore(saved)
        assert sorted([*seen, *map(int, checkpoint.iterator)]) == list(range(300))

    def test_dropped_iterator_leaves_its_job(self):
        with Cluster() as cluster:
            cluster.add_worker()
            remote = Dataset.range(9).repeat().apply(feedline.distribute(DYNAMIC, cluster.service))
            iterator = iter(remote)
            next(iterator)
            assert sum(job.readers for job in feedline.list_jobs(cluster.service)) == 1
            del iterator
            # TensorFlow lets go of the arrays that Python gave it when it is next given one.
            tf.constant(np.zeros(3))
            while any(job.readers for job in feedline.list_jobs(cluster.service)):
                time.sleep(0.02)

    def test_iterator_that_waits_can_be_dropped(self, one_worker):
        dataset = Dataset.range(1 << 62).filter(lambda number: number == 0)
        iterator = iter(dataset.apply(feedline.distribute(OFF, one_worker.service)).prefetch(1))
        assert next(iterator) == 0
        del iterator

    @pytest.mark.parametrize("dtypes", [(tf.int64,), (tf.int64, tf.int32), (tf.int64,) * 3])
    def test_wrong_element_spec_is_an_error(self, one_worker, dtypes):
        dataset_id = feedline.register_dataset(one_worker.service, Dataset.range(3).enumerate())
        spec = tuple(tf.TensorSpec([], dtype) for dtype in dtypes)
        with pytest.raises(tf.errors.InvalidArgumentError, match="element_spec"):
            list(feedline.from_dataset_id(OFF, one_worker.service, dataset_id, spec))

    def test_coordinated_consumers_stay_in_step(self, two_workers):
        job = {"job_name": str(uuid.uuid4()), "num_consumers": 2}

        @tf.function
        def share(index):
            remote = feedline.distribute(OFF, two_workers.service, consumer_index=index, **job)
            return Dataset.range(100).repeat().apply(remote).take(30)

        shares = [share(tf.constant(index, tf.int64)) for index in range(2)]
        with ThreadPoolExecutor() as pool:
            even, odd = pool.map(numbers, shares)
        assert odd == [number + 1 for number in even]


@pytest.mark.parametrize("compression", ["AUTO", None])
def test_reads_every_kind_of_service(cluster, compression):
    def read(mode):
        remote = feedline.distribute(mode, cluster.service, compression=compression)
        return sorted(numbers(Dataset.range(200).apply(remote)))

    assert read("distributed_epoch") == list(range(200))
    assert read("parallel_epochs") == sorted([*range(200)] * 2)
    assert read(STOCK_API.ShardingPolicy.DATA) == list(range(200))


def test_coordinated_read_and_cache_in_every_kind_of_service(cluster):
    endless = Dataset.range(1000).repeat()

    def take(**job):
        return numbers(endless.apply(feedline.distribute(OFF, cluster.service, **job)).take(20))

    job = {"job_name": str(uuid.uuid4()), "num_consumers": 2}
    with ThreadPoolExecutor() as pool:
        even, odd = pool.map(lambda index: take(consumer_index=index, **job), range(2))
    assert odd == [number + 1 for number in even]
    for trainer in "ab":
        cache = STOCK_API.CrossTrainerCache(trainer)
        assert 0 in take(job_name=f"cached {job['job_name']}", cross_trainer_cache=cache)


def test_shares_ids_and_jobs_with_tensorflows_own_functions(two_workers):
    service, dataset = two_workers.service, Dataset.range(500).map(lambda number: {"n": number})
    for api in (feedline, STOCK_API):
        dataset_id = api.register_dataset(service, dataset, dataset_id=f"by {uuid.uuid4()}")
        readers = [
            reader.from_dataset_id(DYNAMIC, service, dataset_id, job_name="both").map(
                lambda x: x["n"]
            )
            for reader in (feedline, STOCK_API)
        ]
        with ThreadPoolExecutor() as pool:
            assert sorted(itertools.chain(*pool.map(numbers, readers))) == list(range(500))


def test_feeds_a_distribution_strategy(two_workers):
    remote = Dataset.range(40).batch(4).apply(feedline.distribute(DYNAMIC, two_workers.service))
    batches = tf.distribute.MirroredStrategy(["CPU:0"]).experimental_distribute_dataset(remote)
    assert sorted(number for batch in batches for number in numbers(batch)) == list(range(40))


def test_multi_worker_strategy_does_not_autoshard_in_silence(two_workers):
    script = """
        import json, os, sys
        service, index, *addresses = sys.argv[1:]
        task = {"type": "worker", "index": int(index)}
        os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": addresses}, "task": task})
        import feedline, tensorflow as tf

        strategy = tf.distribute.MultiWorkerMirroredStrategy()

        def make(**job):
            served = feedline.distribute("distributed_epoch", service, **job)
            return tf.data.Dataset.range(100).apply(served).batch(10)

        try:
            strategy.experimental_distribute_dataset(make())
        except ValueError as error:
            print(error)
        strategy.distribute_datasets_from_function(lambda _: make())
        shared = strategy.experimental_distribute_dataset(make(job_name=addresses[0]))
        print([int(n) for batch in shared for n in strategy.experimental_local_results(batch)[0]])
    """
    addresses = [f"localhost:{reserve_port()}" for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        ranks = pool.map(lambda i: run_script(script, two_workers.service, i, *addresses), range(2))
    errors, shares = zip(*map(str.splitlines, ranks), strict=True)
    assert all("the same job_name" in error for error in errors)
    assert sorted(itertools.chain(*map(json.loads, shares))) == list(range(100))


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_local_workers_are_left_to_tensorflows_client(one_worker, wrap):
    service, dataset = one_worker.service, tf.data.Dataset.range(3)
    dataset_id = feedline.register_dataset(service, dataset)

    def distributed():
        return dataset.apply(feedline.distribute(OFF, service, target_workers="LOCAL"))

    def by_id():
        spec = dataset.element_spec
        return feedline.from_dataset_id(OFF, service, dataset_id, spec, target_workers="LOCAL")

    for make in (distributed, by_id):
        with pytest.raises(tf.errors.InvalidArgumentError, match="no local worker is found"):
            next(iter(wrap(make)()))


def test_what_is_no_dataset_is_named():
    with pytest.raises(
        TypeError, match=r"dataset is \[1, 2\], of type list. Give a tf.data.Dataset"
    ):
        feedline.register_dataset("localhost:1", [1, 2])


def test_transport_that_a_worker_lacks_is_named(stock):
    remote = feedline.distribute(OFF, stock.service, data_transfer_protocol="shm")
    with pytest.raises(tf.errors.OpError, match="has no transport 'shm'"):
        list(Dataset.range(3).apply(remote))


def test_unknown_id_is_tensorflows_error(one_worker):
    with pytest.raises(tf.errors.NotFoundError, match="absent"):
        feedline.from_dataset_id(OFF, one_worker.service, "absent")


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ({"processing_mode": "dinamic"}, "processing_mode is 'dinamic'"),
        ({"job_name": ""}, "job_name must not be empty"),
        ({"consumer_index": 0}, "Set both"),
        ({"compression": "zip"}, "compression is 'zip'"),
        ({"max_outstanding_requests": 0}, "max_outstanding_requests is 0"),
        ({"job_name": 7}, "job_name is 7, of type int. Give a string"),
        ({"epoch": "1"}, "epoch is '1', of type str. Give a whole number"),
        ({"service": 5050}, "service is 5050, of type int. Give it as 'grpc://HOST:PORT'"),
        ({"security": {"token_file": "x"}}, "Give a feedline.Security"),
        ({"cross_trainer_cache": "me"}, "Give a tf.data.experimental.service.CrossTrainerCache"),
    ],
)
def test_bad_argument_is_a_value_error(arguments, phrase):
    with pytest.raises(ValueError, match=phrase):
        feedline.distribute(**{"processing_mode": OFF, "service": "localhost:1"} | arguments)
