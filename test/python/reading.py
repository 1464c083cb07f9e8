"""Reads datasets through the real TensorFlow client, and makes the results comparable."""

import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.data.experimental.ops import data_service_ops

OFF = tf.data.experimental.service.ShardingPolicy.OFF
DYNAMIC = tf.data.experimental.service.ShardingPolicy.DYNAMIC
OP_LIBRARY = str(Path(__file__).parents[2] / "build/test/libcustom_ops.so")


def distribute(dataset, cluster, mode=OFF, heartbeat_ms=10, **arguments):
    """TensorFlow's `distribute`, with quicker heartbeats so that an epoch ends promptly."""
    return dataset.apply(
        data_service_ops._distribute(
            mode, cluster.service, task_refresh_interval_hint_ms=heartbeat_ms, **arguments
        )
    )


def contents(dataset):
    """Each element's structure, and the type, shape and bytes of each of its tensors."""

    def describe(tensor):
        array = np.asarray(tensor.numpy(), object if tensor.dtype == tf.string else None)
        values = array.tolist() if tensor.dtype == tf.string else array.tobytes()
        return tensor.dtype, tensor.shape.as_list(), values

    return [
        (
            tf.nest.map_structure(lambda value: type(value).__name__, element),
            [describe(tensor) for tensor in tf.nest.flatten(element, expand_composites=True)],
        )
        for element in dataset
    ]


def numbers(elements):
    return [int(element) for element in elements]


def wait_until(condition):
    """pytest's time-out ends a wait that would never end."""
    while not condition():
        time.sleep(0.01)


def start_script(script, *arguments, launcher=(), **options):
    """In an interpreter of its own, with pipes for its input and output."""
    command = [*launcher, sys.executable, "-uc", textwrap.dedent(script), *map(str, arguments)]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options
    )


def run_script(script, *arguments, launcher=()):
    """Returns what it printed."""
    with start_script(script, *arguments, launcher=launcher) as process:
        output = process.stdout.read()
    assert process.returncode == 0, output
    return output.strip()
