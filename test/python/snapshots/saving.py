"""Saves datasets through the real TensorFlow client, and looks at what comes of it."""

import contextlib
import functools
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import tensorflow as tf
from reading import numbers, wait_until
from tensorflow.python.data.experimental.ops import testing

from harness.cluster import Cluster, Server, command_for
from harness.ports import reserve_port

Dataset = tf.data.Dataset


def journalled(work_dir, kind="feedline", **settings):
    return Cluster(kind, work_dir=str(work_dir), fault_tolerant_mode=True, **settings)


def begin(dataset, path, cluster, compression="AUTO"):
    tf.data.experimental.distributed_save(dataset, str(path), cluster.address, compression)


def await_done(path):
    wait_until(lambda: (path / "DONE").exists() or (path / "ERROR").exists())
    assert (path / "DONE").exists(), (path / "ERROR").read_text()


def await_error(path):
    wait_until(lambda: (path / "DONE").exists() or (path / "ERROR").exists())
    return (path / "ERROR").read_text()


def saved_numbers(path):
    await_done(path)
    return sorted(numbers(Dataset.load(str(path))))


def chunks(path, stream="*"):
    return list(path.glob(f"chunks/chunk_{stream}_*"))


def elements_in(chunk):
    return int(chunk.name.rpartition("_")[2])


def owners(path):
    return [file.read_text() for file in sorted(path.glob("streams/*/owner_worker"))]


def has_units(path):
    """For a snapshot that is being written."""
    return (path / "units/ledger").exists()


def paced(dataset, milliseconds):
    return dataset.apply(testing.sleep(1000 * milliseconds))


def held_at_the_end(count, gate):
    """A slow range, whose last number waits until the file `gate` exists."""

    def may_pass(i):
        # The pattern depends on `i`, or TensorFlow would look once and keep the answer.
        pattern = tf.where(i < 0, "", str(gate))
        return (i < count - 1) | (tf.size(tf.io.matching_files(pattern)) > 0)

    def wait(i):
        return paced(Dataset.from_tensors(i).repeat(), 20).filter(may_pass).take(1)

    return Dataset.range(count).flat_map(wait)


def threads_of(server):
    """Each one's name and niceness."""
    for thread in Path(f"/proc/{server.process.pid}/task").iterdir():
        with contextlib.suppress(OSError):
            name = (thread / "comm").read_text().strip()
            yield name, os.getpriority(os.PRIO_PROCESS, int(thread.name))


@functools.cache
def _trap_library():
    """The file, which lasts as long as this process."""
    library = tempfile.NamedTemporaryFile(suffix=".so")  # noqa: SIM115
    source = Path(__file__).with_name("trap.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library.name, source], check=True)
    return library


def trap(pattern, skip=0, sent=signal.SIGKILL, hurry=0):
    """A launcher, whose process gets a signal before a file operation. trap.c has the details."""
    settings = {"PATTERN": pattern, "SKIP": skip, "SIGNAL": int(sent), "HURRY": hurry}
    variables = [f"TRAP_{name}={value}" for name, value in settings.items()]
    return ["env", f"LD_PRELOAD={_trap_library().name}", *variables]


def start_worker(cluster, kind="feedline", launcher=(), port=0, **settings):
    """Does not wait for it, since it may be killed at once."""
    settings |= {"dispatcher_address": cluster.address, "worker_address": "localhost:%port%"}
    command = command_for(kind, "worker", port=port, heartbeat_interval_ms=50, **settings)
    return cluster.enter_context(Server([*launcher, *command]))


def replace_dispatcher(cluster, work_dir, kind="feedline", launcher=(), **settings):
    """Kills it, and starts another at its address without waiting for that."""
    cluster.dispatcher.process.kill()
    cluster.dispatcher.process.wait()
    port = reserve_port(int(cluster.address.rpartition(":")[2]))
    command = command_for(
        kind, "dispatcher", port=port, work_dir=str(work_dir), fault_tolerant_mode=True, **settings
    )
    cluster.dispatcher = cluster.enter_context(Server([*launcher, *command]))
    return cluster.dispatcher
