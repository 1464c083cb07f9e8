"""A bundle on an emulated processor that is too old for TensorFlow's packages."""

import shutil
import subprocess
from pathlib import Path

import feedline
import pytest
import tensorflow as tf

from harness.cluster import Cluster, Server


def test_old_processor_gets_an_error_in_place_of_a_crash(tmp_path):
    assert shutil.which("qemu-x86_64"), "Install qemu-user."
    subprocess.run([Path(__file__).parents[2] / "deploy/bundle.sh", tmp_path], check=True)
    old_machine = ["qemu-x86_64", "-cpu", "Nehalem", tmp_path / "bin/feedline"]
    with (
        Cluster() as cluster,
        Server([*old_machine, "worker", f"--dispatcher_address={cluster.address}"]) as worker,
    ):
        worker.wait_until_ready()
        feedline.register_dataset(cluster.service, tf.data.Dataset.range(3), dataset_id="three")
        with pytest.raises(feedline.Error, match="need an x86-64-v3 processor"):
            list(feedline.read(cluster.service, "three"))
        assert worker.process.poll() is None
