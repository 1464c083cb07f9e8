"""Where Feedline departs from TensorFlow's service on purpose: see docs/compatibility.md."""

import itertools
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import raw_rpc
import tensorflow as tf
from reading import DYNAMIC, OP_LIBRARY, distribute, numbers, wait_until

from harness.cluster import Cluster

Dataset = tf.data.Dataset
service = tf.data.experimental.service
NUMBER = tf.TensorSpec([], tf.int64)

CALLS_PYTHON = {
    "EagerPyFunc": lambda: Dataset.range(3).map(lambda x: tf.py_function(abs, [x], tf.int64)),
    "PyFuncStateless": lambda: Dataset.range(3).map(
        lambda x: tf.numpy_function(abs, [x], tf.int64, stateful=False)
    ),
    "PyFunc": lambda: Dataset.from_generator(lambda: range(3), output_signature=NUMBER),
}


@pytest.mark.parametrize("op", CALLS_PYTHON)
def test_python_op_is_refused_at_registration(one_worker, op):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"op {op} .*move it after distribute"):
        service.register_dataset(one_worker.service, CALLS_PYTHON[op]())


@pytest.mark.parametrize("dispatcher", ["feedline", "stock"])
def test_python_op_that_got_registered_is_refused_by_the_worker(dispatcher):
    with Cluster(dispatcher) as cluster:
        dataset = distribute(CALLS_PYTHON["EagerPyFunc"](), cluster)
        cluster.add_worker("feedline")
        with pytest.raises(tf.errors.InvalidArgumentError, match="op EagerPyFunc"):
            list(dataset)


def test_local_reads_need_a_stock_worker_in_the_trainer():
    # In a process of its own, since TensorFlow keeps its local workers in a global.
    trainer = """
        import sys, pytest, tensorflow as tf
        service, address = tf.data.experimental.service, sys.argv[1]

        def read(dataset):
            local = service.distribute("parallel_epochs", address, target_workers="LOCAL")
            return list(dataset.apply(local).as_numpy_iterator())

        with pytest.raises(tf.errors.InvalidArgumentError, match="local tf.data workers"):
            read(tf.data.Dataset.range(3))

        other = service.DispatchServer()
        stranger = service.WorkerServer(service.WorkerConfig(other.target.split("://")[1]))
        with pytest.raises(tf.errors.InvalidArgumentError, match="are Feedline's"):
            read(tf.data.Dataset.range(3))

        worker = service.WorkerServer(service.WorkerConfig(address))
        negate = lambda x: tf.py_function(tf.negative, [x], tf.int64)
        print(*read(tf.data.Dataset.range(3).map(negate)))
    """
    with Cluster() as cluster:
        cluster.add_worker()
        command = [sys.executable, "-c", textwrap.dedent(trainer), cluster.address]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.stdout == "0 -1 -2\n", result.stderr


def test_op_library_brings_ops_and_file_systems(one_worker):
    tripled = Dataset.range(4).map(tf.load_op_library(OP_LIBRARY).triple)
    with pytest.raises(tf.errors.NotFoundError, match=r"not registered 'Triple'.*--op_library"):
        list(distribute(tripled, one_worker))
    with Cluster(op_library=OP_LIBRARY) as cluster:
        cluster.add_worker(op_library=OP_LIBRARY)
        assert numbers(distribute(tripled, cluster, DYNAMIC)) == [0, 3, 6, 9]
        lines = distribute(tf.data.TextLineDataset("echo://hello"), cluster)
        assert list(lines.as_numpy_iterator()) == [b"hello"]


def test_deepest_graph_that_is_allowed_runs_and_a_deeper_one_is_refused(one_worker):
    def read(depth):
        graph = tf.compat.v1.GraphDef.FromString(
            Dataset.range(3).skip(0)._as_serialized_graph().numpy()
        )
        skip = next(node for node in graph.node if node.op == "SkipDataset")
        for i in range(depth - 2):
            inner = graph.node.add()
            inner.CopyFrom(skip)
            inner.name = skip.input[0] = f"skip{i}"
        raw_rpc.register_graph(one_worker, graph, f"depth {depth}")
        return numbers(
            service.from_dataset_id(DYNAMIC, one_worker.service, f"depth {depth}", NUMBER).take(3)
        )

    assert read(2000) == [0, 1, 2]
    with pytest.raises(grpc.RpcError, match="nests 2001"):
        read(2001)


def test_bad_job_harms_neither_other_jobs_nor_new_workers():
    with Cluster() as cluster:
        cluster.add_worker(heartbeat_interval_ms=20)
        with pytest.raises(tf.errors.NotFoundError, match="worker_addresses"):
            list(distribute(Dataset.range(3), cluster, service.ShardingPolicy.DATA))
        cluster.add_worker("stock")
        assert numbers(distribute(Dataset.range(1), cluster)) == [0, 0]
        assert "A heartbeat failed" not in cluster.workers[0].log()


def test_pipeline_of_a_collected_job_stops_in_the_middle_of_an_element():
    never = Dataset.range(1 << 62).filter(lambda number: number == 0)
    with Cluster(job_gc_check_interval_ms=20, job_gc_timeout_ms=20) as cluster:
        worker = cluster.add_worker(heartbeat_interval_ms=100)
        iterator = iter(distribute(never, cluster))
        assert int(next(iterator)) == 0
        wait_until(lambda: worker.stats.cpu_percent(interval=0.3) > 10)
        del iterator
        wait_until(lambda: worker.stats.cpu_percent(interval=1) < 5)
        assert raw_rpc.task_count(worker) == 0
        assert "A pipeline failed" not in worker.log()


def test_frozen_worker_delays_an_epochs_start_only_briefly():
    with Cluster() as cluster:
        cluster.add_worker().stats.suspend()
        healthy = cluster.add_worker()
        iterator = iter(distribute(Dataset.range(1 << 40), cluster))
        assert raw_rpc.task_count(healthy) == 1
        cluster.workers[0].stats.resume()
        assert numbers(itertools.islice(filter(lambda x: x == 0, iterator), 2)) == [0, 0]


def test_log_names_the_consumer_that_a_round_waits_for(one_worker):
    def consumer(index):
        shared = {"job_name": "straggler", "num_consumers": 3, "consumer_index": index}
        return iter(distribute(Dataset.range(9).repeat(), one_worker, **shared))

    with ThreadPoolExecutor() as pool:
        early = [pool.submit(next, consumer(index)) for index in (0, 2)]
        wait_until(lambda: "waits for consumer 1 (2 of 3" in one_worker.workers[0].log())
        assert numbers([next(consumer(1)), *(read.result() for read in early)]) == [1, 0, 2]


def test_dispatcher_estimates_workers_for_an_ordinary_job():
    with Cluster(job_gc_check_interval_ms=50) as cluster:
        cluster.add_worker(heartbeat_interval_ms=50)
        for _ in distribute(Dataset.range(1 << 40), cluster):
            if "Estimated number of workers needed" in cluster.dispatcher.log():
                break
        assert "(1 registered)" in cluster.dispatcher.log()
