"""A reader that cannot go on says so, ends or can be interrupted. It never hangs or aborts."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import feedline
import pytest
import tensorflow as tf
from reading import DYNAMIC, distribute, numbers, run_script

from harness.cluster import Cluster
from harness.ports import reserve_port

Dataset = tf.data.Dataset


def test_worker_that_nobody_can_dial_does_not_hold_an_epoch_open():
    with Cluster() as cluster, ThreadPoolExecutor() as pool:
        cluster.add_worker()
        nowhere = f"127.0.0.1:{reserve_port()}"
        cluster.add_worker(worker_address=nowhere, heartbeat_interval_ms=200)
        ours = Dataset.range(100).apply(feedline.distribute(DYNAMIC, cluster.service))
        whole = pool.map(numbers, [ours, distribute(Dataset.range(100), cluster, DYNAMIC)])
        with pytest.raises(tf.errors.FailedPreconditionError, match=f"Worker {nowhere} sends"):
            list(distribute(Dataset.range(100), cluster))
        assert [*map(sorted, whole)] == [[*range(100)]] * 2


def test_new_pass_waits_out_an_outage_that_is_longer_than_the_connect_timeout(tmp_path):
    with Cluster(work_dir=str(tmp_path), fault_tolerant_mode=True) as cluster:
        cluster.add_worker()
        feedline.register_dataset(cluster.service, Dataset.range(5), dataset_id="five")

        def one_pass():
            return sorted(feedline.read(cluster.service, "five", connect_timeout=0))

        assert one_pass() == [*range(5)]
        cluster.dispatcher.process.kill()
        cluster.dispatcher.process.wait()
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(one_pass)
            with pytest.raises(TimeoutError):
                waiting.result(timeout=1)
            cluster.restart_dispatcher()
            assert waiting.result() == [*range(5)]


@pytest.mark.parametrize("plug_in", [True, False])
def test_trainer_without_a_worker_says_so_and_obeys_ctrl_c(plug_in):
    script = f"""if True:
        import signal, sys, feedline
        signal.signal(signal.SIGINT, signal.default_int_handler)
        feedline._tf_build.matches = lambda: {plug_in}
        dataset = feedline.from_dataset_id("distributed_epoch", sys.argv[1], "ten")
        try:
            next(iter(dataset.prefetch(1)))
        except KeyboardInterrupt:
            sys.exit(42)
    """
    with Cluster() as cluster:
        feedline.register_dataset(cluster.service, Dataset.range(10), dataset_id="ten")
        command = [sys.executable, "-c", script, cluster.service]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as trainer:
            assert any("Waiting for a worker" in line for line in trainer.stderr)
            trainer.send_signal(signal.SIGINT)
            log = trainer.stderr.read()
        assert trainer.returncode == 42, log


def test_few_descriptors_are_an_error_and_not_an_abort(one_worker):
    script = """
        import contextlib, os, resource, sys, feedline
        address = sys.argv[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        held = []
        with contextlib.suppress(OSError):
            while True:
                held.append(os.open(os.devnull, os.O_RDONLY))
        while True:
            os.close(held.pop())
            try:
                print(len(list(feedline.read(address, "ten"))))
                break
            except feedline.Error as error:
                assert error.code == "RESOURCE_EXHAUSTED" and "ulimit -n" in str(error), error
    """
    feedline.register_dataset(one_worker.service, Dataset.range(10), dataset_id="ten")
    assert run_script(script, one_worker.service) == "10"
