"""What a dispatcher keeps and frees, and the commands and functions that list and remove it."""

import gc
import itertools
import json
import subprocess

import feedline
import numpy as np
import pytest
import raw_rpc
import tensorflow as tf
from reading import DYNAMIC, distribute, numbers, start_script, wait_until

from harness.cluster import Cluster

Dataset = tf.data.Dataset


def command(*arguments):
    return subprocess.run(["feedline", *arguments], capture_output=True, text=True)


def test_datasets_and_jobs_are_listed_and_removed(tmp_path):
    with Cluster(work_dir=str(tmp_path), fault_tolerant_mode=True) as cluster:
        cluster.add_worker()
        for name in ("a\x1b[2J", "b"):
            feedline.register_dataset(cluster.service, Dataset.range(5), dataset_id=name)
            assert len(list(feedline.read(cluster.service, name, job_name="train"))) == 5
        first, second = feedline.list_datasets(cluster.service)
        assert (first.kind, first.cardinality, first.temporary) == ("tensorflow", 5, False)
        assert first.fingerprint == second.fingerprint
        text = command("list", cluster.address).stdout
        assert ("2 datasets" in text, "2 jobs" in text, "\x1b" in text) == (True, True, False)

        with pytest.raises(feedline.Error, match="2 datasets have a job named 'train'"):
            feedline.remove_job(cluster.service, "train")
        feedline.remove_job(cluster.service, "train", first.id)
        feedline.remove_dataset(cluster.service, first.id)
        cluster.restart_dispatcher()
        listed = json.loads(command("list", cluster.address, "--json").stdout)
        assert [dataset["id"] for dataset in listed["datasets"]] == ["b"]
        assert [(job["name"], job["finished_epochs"]) for job in listed["jobs"]] == [("train", 1)]

        with feedline.read(cluster.service, "b") as reader:
            seen = [next(reader)]
            refused = command("remove", cluster.address, "--dataset=b")
            assert (refused.returncode, "in use" in refused.stderr) == (1, True)
            assert command("remove", cluster.address, "--dataset= b ", "--force").returncode == 0
            assert sorted(seen + list(reader)) == [*range(5)]
        with pytest.raises(feedline.Error, match="Dataset id b not found"):
            feedline.read(cluster.service, "b")
        assert command("remove", cluster.address).returncode == 2


def test_tensorflows_dispatcher_says_that_it_has_no_catalog(stock):
    with pytest.raises(feedline.Error, match="cannot list or remove"):
        feedline.list_jobs(stock.service)


def test_only_datasets_that_nothing_can_refer_to_make_room():
    def rows(value):
        return Dataset.from_tensor_slices(np.full((2, 1 << 19), value, np.uint8))

    def first_value(dataset):
        return int(next(iter(dataset))[0])

    with Cluster(memory_limit="5MiB") as cluster:
        cluster.add_worker()
        ours = feedline.distribute(DYNAMIC, cluster.service)
        held, by_id = rows(1).apply(ours), feedline.register_dataset(cluster.service, rows(2))
        for _ in range(8):
            assert first_value(distribute(rows(2), cluster, DYNAMIC)) == 2
        for value in range(3, 7):
            assert first_value(rows(value).apply(ours)) == value
            gc.collect()
        assert first_value(held) == 1
        assert first_value(feedline.read(cluster.service, by_id)) == 2


def test_passes_that_are_left_free_their_pipelines_before_the_next_heartbeat():
    with Cluster() as cluster:
        worker = cluster.add_worker(heartbeat_interval_ms=3_600_000)
        feedline.register_dataset(cluster.service, Dataset.range(10).repeat(), dataset_id="rows")
        for epoch in range(10):
            for job_name in (None, "fixed steps"):
                with feedline.read(cluster.service, "rows", DYNAMIC, job_name, epoch=epoch) as rows:
                    assert numbers(itertools.islice(rows, 3)) == [0, 1, 2]
        wait_until(lambda: raw_rpc.task_count(worker) == 2)
        with pytest.raises(feedline.Error, match="garbage collected half read"):
            next(feedline.read(cluster.service, "rows", DYNAMIC, "fixed steps", epoch=0))


def test_trainer_that_is_killed_before_it_reads_is_released():
    script = """
        import sys, feedline
        reader = feedline.read(sys.argv[1], "rows")
        input()
    """
    with Cluster(client_timeout_ms=100, job_gc_check_interval_ms=20) as cluster:
        worker = cluster.add_worker()
        feedline.register_dataset(cluster.service, Dataset.range(10), dataset_id="rows")
        unread = feedline.read(cluster.service, "rows")
        with start_script(script, cluster.service) as victim:
            wait_until(lambda: sum(job.readers for job in feedline.list_jobs(cluster.service)) == 2)
            victim.kill()
        wait_until(lambda: raw_rpc.task_count(worker) == 1)
        assert sorted(unread) == [*range(10)]
