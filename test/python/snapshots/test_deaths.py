"""Snapshots whose processes are killed or frozen at chosen steps, and that change hands.

FEEDLINE_EVERY_STEP=1 adds a kill at every file operation, which takes some minutes.
"""

import itertools
import os
import select
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import feedline
import psutil
import pytest
import tensorflow as tf
from raw_rpc import field
from reading import OP_LIBRARY, numbers, wait_until
from saving import (
    Dataset,
    await_error,
    begin,
    chunks,
    journalled,
    owners,
    paced,
    replace_dispatcher,
    saved_numbers,
    start_worker,
    threads_of,
    trap,
)

from harness.ports import reserve_port

# Each stops a writer in its first commit, or as it recovers from the one before. Those that commit
# nothing are apart, since three deaths in a row at one record fail the snapshot.
COMMIT_STEPS = [
    ("sync */writer_*/chunk_*", 0),
    ("rename */chunks/*", 0),
    ("rename */chunks/*", 1),
    ("rename */uncommitted_chunks/*", 1),
    ("remove */checkpoints/*", 0),
    ("rename */checkpoints/*", 0),
    ("sync */chunks", 1),
]
LAST_STEPS = [("rename */stream_0/DONE", 0), ("remove */checkpoints", 0)]


def intricate(count):
    """Has state of every kind: two sources, a buffer that drains them, and repetitions."""
    sources = Dataset.range(count // 6).concatenate(Dataset.range(1000, 1000 + count // 6))
    return sources.shuffle(count, seed=1).repeat(3).map(lambda i: i * 2, num_parallel_calls=2)


def assert_killed(server):
    assert server.process.wait() == -signal.SIGKILL, server.log()


def test_a_worker_is_killed_at_each_step_of_a_commit(tmp_path):
    path, port, dataset = tmp_path / "snapshot", reserve_port(), intricate(600)
    with journalled(tmp_path / "work") as cluster:
        begin(paced(dataset, 10), path, cluster, "GZIP")
        seen = {}
        for pattern, skip in COMMIT_STEPS + LAST_STEPS:
            launcher = trap(pattern, skip)
            assert_killed(
                start_worker(cluster, "feedline", launcher, port, snapshot_max_chunk_size_bytes=40)
            )
            now = {chunk: chunk.read_bytes() for chunk in chunks(path)}
            assert seen.items() <= now.items()
            seen = now
        start_worker(cluster, port=port)
        assert saved_numbers(path) == sorted(numbers(dataset))
    assert sorted(os.listdir(path / "streams/stream_0")) == [
        *("DONE", "owner_worker", "uncommitted_chunks")
    ]


@pytest.mark.parametrize("second_worker", ["feedline", "stock"])
def test_the_dispatcher_is_killed_at_each_step(tmp_path, second_worker):
    path, work = tmp_path / "snapshot", tmp_path / "work"
    of_units = [("rename */units/ledger", 5), ("sync */units", 4)]
    of_splits = [("rename */split_*", 30), ("rename */deals_*", 1), ("mkdir */repetition_1", 0)]
    steps = [
        ("rename */dataset_def.proto", 0),
        ("rename */owner_worker", 0),
        *(of_splits if second_worker == "stock" else of_units),
        ("rename */snapshot/DONE", 0),
    ]
    dataset = Dataset.range(200).repeat(2)
    with journalled(work) as cluster, ThreadPoolExecutor() as pool:
        start_worker(cluster).wait_until_ready()
        cluster.add_worker(second_worker, heartbeat_interval_ms=50)
        begun = None
        for pattern, skip in steps:
            dispatcher = replace_dispatcher(cluster, work, launcher=trap(pattern, skip))
            # One call, which retries until a dispatcher lives to answer it.
            begun = begun or pool.submit(begin, dataset, path, cluster)
            assert_killed(dispatcher)
        replace_dispatcher(cluster, work)
        begun.result()
        assert saved_numbers(path) == sorted(numbers(dataset))


def test_a_request_whose_reply_is_lost_succeeds(tmp_path):
    path, work = tmp_path / "snapshot", tmp_path / "work"
    dataset = Dataset.range(5).map(lambda i: i + 1)
    with (
        journalled(work) as cluster,
        ThreadPoolExecutor() as pool,
        socket.create_server(("127.0.0.1", 0)) as proxy,
    ):

        def relay(cut_when):
            with (
                proxy.accept()[0] as client,
                socket.create_connection(("127.0.0.1", cluster.dispatcher.port)) as server,
            ):
                while True:
                    for source in select.select([client, server], [], [])[0]:
                        data = source.recv(65536)
                        if not data or (source is server and cut_when()):
                            return
                        (client if source is server else server).sendall(data)

        address = f"127.0.0.1:{proxy.getsockname()[1]}"
        begun = pool.submit(tf.data.experimental.distributed_save, dataset, str(path), address)
        relay(cut_when=(path / "prefetched_splits").exists)
        assert not begun.done()
        relay(cut_when=lambda: False)
        begun.result()


def test_splits_of_dead_and_frozen_workers_are_adopted(tmp_path):
    path, dataset = tmp_path / "snapshot", Dataset.range(1500)
    with journalled(tmp_path / "work", worker_timeout_ms=100) as cluster:
        stock = cluster.add_worker("stock", heartbeat_interval_ms=50)
        killed = start_worker(cluster, launcher=trap("rename */chunks/*")).wait_until_ready()
        freeze = trap("rename */checkpoints/*", sent=signal.SIGSTOP)
        frozen = start_worker(cluster, launcher=freeze).wait_until_ready()
        begin(paced(dataset, 5), path, cluster)
        wait_until(lambda: len(list(path.glob("streams/*/splits/*/*/split_0_*"))) == 3)
        stock.process.kill()
        assert_killed(killed)
        wait_until(lambda: frozen.stats.status() == psutil.STATUS_STOPPED)
        heir = cluster.add_worker(heartbeat_interval_ms=50)
        assert saved_numbers(path) == numbers(dataset)
        assert owners(path)[:3] == [f"localhost:{heir.port}#{stream}" for stream in range(3)]

        frozen.process.send_signal(signal.SIGCONT)
        wait_until(lambda: "fl-chunks" not in dict(threads_of(frozen)))
        assert saved_numbers(path) == numbers(dataset)


@pytest.mark.parametrize("compression", ["AUTO", "GZIP"])
def test_each_kind_of_worker_resumes_the_others_checkpoint(tmp_path, compression):
    path, port = tmp_path / "snapshot", reserve_port()
    source = Dataset.range(200)
    if compression == "GZIP":
        # Feedline puts a stage of its own after a reader of files.
        (tmp_path / "lines").write_text("\n".join(map(str, range(200))))
        lines = tf.data.TextLineDataset(str(tmp_path / "lines"))
        source = lines.map(lambda line: tf.strings.to_number(line, tf.int64))
    dataset = source.shuffle(20, seed=1).repeat(2).map(lambda i: i * 2)
    with journalled(tmp_path / "work") as cluster:
        # It is divided into splits, since the first worker to come is TensorFlow's.
        begin(paced(dataset, 10), path, cluster, compression)
        # Each dies between a checkpoint and the end of its renames.
        assert_killed(start_worker(cluster, "stock", trap("rename */chunks/*", hurry=1000), port))
        assert not chunks(path)
        assert_killed(start_worker(cluster, "feedline", trap("remove */checkpoints/*"), port))
        assert chunks(path)
        start_worker(cluster, "stock", port=port)
        assert saved_numbers(path) == sorted(numbers(dataset))


def test_each_kind_of_dispatcher_resumes_what_the_other_began(tmp_path):
    path, dataset = tmp_path / "snapshot", Dataset.range(300).repeat(2)

    def await_more_splits():
        before = len(list(path.rglob("streams/**/split_*")))
        wait_until(lambda: len(list(path.rglob("streams/**/split_*"))) > before + 30)

    with journalled(tmp_path / "stock", "stock") as cluster, ThreadPoolExecutor() as pool:
        for kind in ("feedline", "stock"):
            cluster.add_worker(kind, heartbeat_interval_ms=50)
        slow = paced(dataset, 20)
        begin(slow, path, cluster)
        await_more_splits()
        cluster.workers[1].process.send_signal(signal.SIGSTOP)

        replace_dispatcher(cluster, tmp_path / "feedline").wait_until_ready()
        awaited = pool.submit(
            feedline.save, slow, path, cluster.service, resume=True, progress=False
        )
        wait_until(lambda: "Resuming the snapshot" in cluster.dispatcher.log())
        cluster.workers[1].process.send_signal(signal.SIGCONT)
        await_more_splits()

        # TensorFlow's dispatcher learns of a snapshot only from its journal.
        journal = tmp_path / "new/tf_data_dispatcher_journal"
        journal.mkdir(parents=True)
        with tf.io.TFRecordWriter(str(journal / "journal_0")) as writer:
            writer.write(field(15, field(1, bytes(path))))
        replace_dispatcher(cluster, journal.parent, "stock").wait_until_ready()
        assert not (path / "DONE").exists()
        assert not list(path.glob("prefetched_splits/*/deals_*"))
        awaited.result()
        assert saved_numbers(path) == sorted(numbers(dataset))


def test_a_dataset_that_crashes_the_dispatcher_fails_alone(tmp_path):
    path = tmp_path / "poison"
    with journalled(tmp_path / "work", op_library=OP_LIBRARY) as cluster:
        # Its stream makes this a snapshot of splits, whose dataset each dispatcher builds.
        worker = cluster.add_worker("stock", heartbeat_interval_ms=50)
        begin(paced(Dataset.range(10_000), 100), path, cluster)
        wait_until(lambda: owners(path))
        worker.process.kill()
        graph = tf.compat.v1.GraphDef.FromString(Dataset.range(3)._as_serialized_graph().numpy())
        graph.node[0].CopyFrom(tf.compat.v1.NodeDef(name=graph.node[0].name, op="Crash"))
        (path / "dataset_def.proto").write_bytes(field(1, graph.SerializeToString()))
        for _ in range(3):
            assert_killed(replace_dispatcher(cluster, tmp_path / "work", op_library=OP_LIBRARY))
        replace_dispatcher(cluster, tmp_path / "work", op_library=OP_LIBRARY)
        assert "died 3 times" in await_error(path)
        assert cluster.dispatcher.process.poll() is None


@pytest.mark.skipif(not os.environ.get("FEEDLINE_EVERY_STEP"), reason="takes minutes")
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("victim", ["worker", "dispatcher"])
def test_a_kill_at_every_file_operation(tmp_path, victim):
    work, port, dataset = tmp_path / "work", reserve_port(), intricate(6)
    with journalled(work) as cluster, ThreadPoolExecutor() as pool:
        for step in itertools.count():
            path = tmp_path / f"snapshot{step}"
            launcher = trap(f"* {path}*", step)
            small = {"port": port, "snapshot_max_chunk_size_bytes": 40}
            worker = start_worker(cluster, launcher=launcher * (victim == "worker"), **small)
            if victim == "dispatcher":
                replace_dispatcher(cluster, work, launcher=launcher)
            process = (worker if victim == "worker" else cluster.dispatcher).process
            begun = pool.submit(begin, paced(dataset, 250 * (victim == "worker")), path, cluster)
            wait_until(lambda: process.poll() or (path / "DONE").exists())  # noqa: B023
            killed = process.poll()
            if killed and victim == "worker":
                worker = start_worker(cluster, **small)
            elif killed:
                replace_dispatcher(cluster, work)
            begun.result()
            assert saved_numbers(path) == sorted(numbers(dataset)), step
            worker.process.kill()
            worker.process.wait()
            if not killed:
                break
    assert step > 20
