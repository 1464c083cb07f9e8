"""Those who have gone, and what went wrong, as real processes leave them."""

import gc
import json
import subprocess
import sys

import feedline
import pytest
import tensorflow as tf
from reading import DYNAMIC, OFF, distribute
from watching import await_status, await_verdict, get, status, training

from harness.cluster import Cluster
from harness.ports import reserve_port

NUMBERS = tf.data.Dataset.range(10**9)
QUICK = {"heartbeat_interval_ms": 200}
# So that no silence can be what the status goes by.
PATIENT = {"worker_timeout_ms": 3_600_000, "http_port": 0}


def metrics(cluster):
    return get(cluster.dispatcher.http_url() + "/metrics")[1].splitlines()


def states(seen):
    return [worker["state"] for worker in seen["workers"]]


def test_worker_that_stops_without_a_drain_has_left():
    with Cluster(**PATIENT) as cluster:
        worker = cluster.add_worker(drain_timeout_ms=0)
        worker.process.terminate()
        assert worker.process.wait() == 0
        seen = await_status(cluster.address, lambda seen: states(seen) == ["LEFT"])
        assert seen["warnings"] == []


def test_killed_worker_is_down_at_once_and_its_restart_leaves_a_trace():
    with Cluster(**PATIENT) as cluster:
        worker = cluster.add_worker(**QUICK)
        with training(NUMBERS.apply(feedline.distribute(OFF, cluster.service)), step_seconds=0.02):
            await_verdict(cluster.address, "TRAINER_BOUND")
            worker.process.kill()
            worker.process.wait()
            port = reserve_port(worker.port)
            seen = await_status(cluster.address, lambda seen: states(seen) == ["DISCONNECTED"])
            assert seen["headline"] == "The job is waiting for data"
            assert 'feedline_workers{state="disconnected"} 1' in metrics(cluster)

            cluster.add_worker(port=port, **QUICK)
            assert "1 restart, 1 unsharded epoch interrupted" in status(cluster.address)
            assert "feedline_restarted_workers_total 1" in metrics(cluster)


def test_killed_trainer_is_gone():
    script = "import sys, feedline\nfor _ in feedline.read(sys.argv[1], 'numbers'): input()"
    with Cluster(**PATIENT) as cluster:
        cluster.add_worker(**QUICK)
        feedline.register_dataset(cluster.service, NUMBERS, dataset_id="numbers")
        command = [sys.executable, "-c", script, cluster.service]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as trainer:
            await_verdict(cluster.address, "TRAINER_BOUND")
            trainer.kill()
        seen = await_status(cluster.address, lambda seen: seen["totals"]["trainers_gone"] == 1)
        assert (seen["totals"]["trainers"], seen["headline"]) == (0, "No trainer is reading")
        assert "feedline_trainers 0" in metrics(cluster)


def test_error_that_ended_a_trainer_stays():
    with Cluster(**PATIENT) as cluster:
        cluster.add_worker(**QUICK)
        missing = NUMBERS.map(lambda _: tf.io.read_file("/no/such/shard"))
        elements = iter(distribute(missing, cluster))
        with pytest.raises(tf.errors.NotFoundError):
            next(elements)
        del elements
        gc.collect()
        seen = await_status(cluster.address, lambda seen: "failed" in seen["headline"])
        assert seen["totals"]["failed_epochs"] == 1
        [ended] = await_status(cluster.address, lambda seen: seen["ended_epochs"])["ended_epochs"]
        assert "/no/such/shard" in ended["error"]
        assert "epoch 0, failed after" in status(cluster.address)
        assert "feedline_failed_epochs_total 1" in metrics(cluster)


def test_job_of_a_registered_dataset_has_its_own_name_and_counts_epochs_from_zero():
    service = tf.data.experimental.service
    with Cluster() as cluster:
        cluster.add_worker(**QUICK)
        service.register_dataset(cluster.service, NUMBERS, dataset_id="k")
        dataset = service.from_dataset_id(OFF, cluster.service, "k", NUMBERS.element_spec, "kk")
        with training(dataset, step_seconds=0.02):
            [job] = await_status(cluster.address, lambda seen: seen["jobs"])["jobs"]
        assert (job["name"], job["dataset_id"], job["epoch"]) == ("kk", "k", 0)


def test_totals_agree_with_a_restored_job(tmp_path):
    def redone(seen):
        return seen["totals"]["units"]["redone"]

    with Cluster(work_dir=str(tmp_path)) as cluster:
        dead = cluster.add_worker(**QUICK)
        elements = iter(distribute(NUMBERS.shuffle(100), cluster, DYNAMIC))
        next(elements)
        dead.process.kill()
        cluster.add_worker(**QUICK)
        with training(elements, step_seconds=0.01):
            before = await_status(cluster.address, redone)
            [row] = (one for one in before["workers"] if one["state"] == "PRESUMED_DEAD")
            assert row["loss"]["units_redone"] >= redone(before)

            # A status may show what is not yet durable, and this call's reply waits for that.
            feedline.register_dataset(cluster.service, NUMBERS, dataset_id="barrier")
            cluster.restart_dispatcher()
            after = json.loads(status(cluster.address, "--json"))
        assert redone(after) == after["jobs"][0]["units"]["redone"] >= redone(before)
        [row] = (one for one in after["workers"] if one["state"] == "PRESUMED_DEAD")
        assert "seconds_since_heartbeat" not in row
