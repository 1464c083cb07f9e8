"""Stores state and snapshots with one release's servers, and opens them with another's.

Each function runs on a Machine, in its folder, with whichever Feedline is on the path. The ports
are fixed and the paths are relative, so what is stored can be opened anywhere.

Usage: python -m promises.stored FIXTURE, in the environment of the release.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import feedline
import raw_rpc
from raw_rpc import field

from harness.cluster import Cluster
from promises.machine import Machine

SERVICE = "localhost:5050"
WORKER_PORTS = (5051, 5052)
# The dataset of the job that is named after each kind of sharding.
SHARDED = {
    "OFF": "small",
    "FILE": "files",
    "DATA": "small",
    "FILE_OR_DATA": "files",
    "HINT": "hinted",
}
SMALL, LARGE, RECORDS = 20, 1000, 300


def start(**settings):
    return Cluster(port=5050, work_dir="work_dir", fault_tolerant_mode=True, **settings)


def add_workers(cluster, **settings):
    for port in WORKER_PORTS:
        cluster.add_worker(port=port, heartbeat_interval_ms=100, **settings)


def start_with_roster():
    return start(worker_addresses=[f"localhost:{port}" for port in WORKER_PORTS])


def wait_until(condition):
    while not condition():
        time.sleep(0.01)


def numbers(elements):
    return sorted(map(int, elements))


# The next five make the calls of TensorFlow's client. A trainer that outlives a dispatcher comes
# back with the client's id that it had, and no reader can be given one.


def call(method, request):
    return raw_rpc.call(SERVICE, f"DispatcherService/{method}", request)


def join(dataset_id, job_fields=b""):
    """Returns the client's id."""
    [(_, job)] = call("GetOrCreateJob", field(1, dataset_id) + job_fields)
    [(_, client)] = call("GetOrCreateIteration", field(1, job) + field(2, 1))
    tasks_of(client)
    return client


def tasks_of(client):
    """Each task's worker and id."""
    reply = call("ClientHeartbeat", field(1, client))
    tasks = [dict(raw_rpc.fields_of(task)) for number, task in reply if number == 1]
    return [[task[1].decode(), task[2]] for task in tasks]


def get_number(task, request_fields=b""):
    """None at the end."""
    address, task_id = task
    request = field(1, task_id) + request_fields
    reply = dict(raw_rpc.call(address, "WorkerService/GetElement", request))
    if reply.get(2):
        return None
    [(_, tensor)] = raw_rpc.fields_of(reply[5])
    return int.from_bytes(dict(raw_rpc.fields_of(tensor))[4], "little")


def get_round(task, round_index):
    """Both consumers' numbers."""
    requests = [field(2, consumer) + field(3, round_index) for consumer in range(2)]
    with ThreadPoolExecutor() as pool:
        return list(pool.map(get_number, [task, task], requests))


def store_state():
    """Leaves every job under way. Its trainers and the dispatcher die without a word."""
    import tensorflow as tf
    from tensorflow.python.data.experimental.ops.testing import sleep

    Dataset = tf.data.Dataset
    names = [f"part-{part}.txt" for part in range(2)]
    for part, name in enumerate(names):
        Path(name).write_text("".join(f"{n}\n" for n in range(part, SMALL, 2)))
    hint = tf.data.experimental.SHARD_HINT
    datasets = {
        "small": Dataset.range(SMALL),
        "large": Dataset.range(LARGE).apply(sleep(2000)),
        "files": Dataset.from_tensor_slices(names).flat_map(tf.data.TextLineDataset),
        "hinted": Dataset.range(SMALL).shard(hint, hint),
        "endless": Dataset.range(SMALL).repeat(),
        "rows": Dataset.from_tensor_slices({"id": [1, 2], "text": ["ode", "élégie"]}),
    }
    cluster = start_with_roster()
    add_workers(cluster, drain_timeout_ms=500)
    for name, dataset in datasets.items():
        compression = None if name == "endless" else "AUTO"
        feedline.register_dataset(SERVICE, dataset, compression, name)
    generated_id = feedline.register_dataset(SERVICE, Dataset.range(7), compression=None).numpy()

    feedline.register_task(SERVICE, "ps", 0, address="localhost:2222")
    # The last replaces the first, which raises the generation.
    for index, port in ((0, 3000), (1, 3001), (0, 3002)):
        feedline.register_task(SERVICE, "worker", index, address=f"localhost:{port}")

    for epoch in range(2):
        list(feedline.read(SERVICE, "small", "DYNAMIC", "done", epoch=epoch))
    readers = [feedline.read(SERVICE, name, policy, policy) for policy, name in SHARDED.items()]
    readers.append(feedline.read(SERVICE, "endless", "OFF", "cached", trainer_id="first"))
    for reader in readers:
        next(reader)
    unnamed = join(generated_id)
    consumers = [join(b"endless", field(3, b"coordinated") + field(4, 2)) for _ in range(2)]
    coordinated_tasks = tasks_of(consumers[0])
    for round_index, task in enumerate(coordinated_tasks):
        assert get_round(task, round_index) == [0, 1]

    half = feedline.read(SERVICE, "large", "DYNAMIC", "half", buffer_bytes=1)
    read = numbers(islice(half, LARGE // 2))
    # One worker dies with a lease, and the other gives its lease back.
    cluster.workers[0].process.kill()
    cluster.workers[1].process.terminate()
    cluster.workers[1].process.wait()
    status = json.loads(subprocess.check_output(["feedline", "status", SERVICE, "--json"]))
    assert status["totals"]["splits"]["returned"] > 0, "The lease was used up. Run this again."
    cluster.close()
    facts = {
        "generated_id": generated_id.decode(),
        "unnamed_client": unnamed,
        "consumers": consumers,
        "coordinated_tasks": coordinated_tasks,
        "read_of_half": read,
    }
    Path("facts.json").write_text(json.dumps(facts))
    # Readers would otherwise try to take their leave.
    os._exit(0)


def open_state():
    """Prints what trainers get. Being older than the dispatcher, this process is of their run."""
    facts = json.loads(Path("facts.json").read_text())
    with start_with_roster() as cluster:
        seen = {
            "datasets": [dataset.id for dataset in feedline.list_datasets(SERVICE)],
            "jobs": {
                job.name: [job.finished_epochs, job.running_epochs, job.readers]
                for job in feedline.list_jobs(SERVICE)
            },
            "coordinated_tasks": [tasks_of(client) for client in facts["consumers"]],
        }
        add_workers(cluster)
        for policy, name in SHARDED.items():
            seen[policy] = numbers(feedline.read(SERVICE, name, policy, policy))
        seen["half"] = numbers(feedline.read(SERVICE, "large", "DYNAMIC", "half"))
        seen["done"] = numbers(feedline.read(SERVICE, "small", "DYNAMIC", "done", epoch=2))
        cached = feedline.read(SERVICE, "endless", "OFF", "cached", trainer_id="second")
        seen["cached"] = int(next(cached))
        seen["next_round"] = get_round(facts["coordinated_tasks"][0], 2)
        seen["unnamed"] = [
            list(iter(partial(get_number, task), None))
            for task in tasks_of(facts["unnamed_client"])
        ]
        seen["rows"] = sorted(
            [int(row["id"]), row["text"].decode()] for row in feedline.read(SERVICE, "rows")
        )
        spec = feedline.cluster_spec(SERVICE)
        seen["rendezvous"] = [spec.jobs, spec.generation]
        seen["log"] = cluster.dispatcher.log()
    print(json.dumps(seen))


def store_snapshots():
    """Finishes one, and kills the servers once each worker has committed a part of another."""
    import tensorflow as tf
    from tensorflow.python.data.experimental.ops.testing import sleep

    records = tf.data.Dataset.range(RECORDS).map(lambda n: {"n": n, "text": tf.as_string(n)})
    with start() as cluster:
        add_workers(cluster)
        # Unlike feedline.save, this leaves a path relative.
        tf.data.experimental.distributed_save(records, "finished", SERVICE, "GZIP")
        wait_until(Path("finished/DONE").exists)
        tf.data.experimental.distributed_save(records.apply(sleep(20_000)), "half", SERVICE)
        half = Path("half")
        wait_until(lambda: all(any(half.glob(f"chunks/chunk_{n}_*")) for n in range(2)))
        dealt = len(list(half.glob("streams/*/splits/*/*/*")))
        wait_until(lambda: len(list(half.glob("streams/*/splits/*/*/*"))) > dealt + 10)
    assert not Path("half/DONE").exists()


def finish_snapshot(resume):
    """With `resume`, the dispatcher has no journal that tells it of the snapshot."""
    with start() as cluster:
        add_workers(cluster)
        if resume:
            feedline.save(None, "half", SERVICE, resume=True, progress=False)
        wait_until(lambda: Path("half/DONE").exists() or Path("half/ERROR").exists())
        subprocess.run(["feedline", "status", SERVICE, "--json"], check=True)


def run(machine, function):
    """Calls one of the functions above on the machine, and returns what it printed."""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    return machine.python(f"from promises import stored; stored.{function}", PYTHONPATH=path)


def pack(folder, archive):
    """Git would drop the empty folders, and a snapshot has a file for each split."""

    def anonymous(entry):
        return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(archive, "w:xz") as tar:
        for entry in sorted(folder.iterdir()):
            if entry.name not in ("run", "terminals"):
                tar.add(entry, entry.name, filter=anonymous)


def main(fixture):
    for name in ("state", "snapshots"):
        with tempfile.TemporaryDirectory() as folder:
            with Machine(Path(folder)) as machine:
                run(machine, f"store_{name}()")
            pack(Path(folder), fixture / f"{name}.tar.xz")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
