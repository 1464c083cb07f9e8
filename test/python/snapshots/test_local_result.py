"""A snapshot holds the pipeline's local records and short batches, whatever dies."""

import signal
from concurrent.futures import ThreadPoolExecutor

import feedline
import psutil
import pytest
import tensorflow as tf
from epochs import batch_sizes, records, rows
from raw_rpc import field
from reading import wait_until
from saving import (
    Dataset,
    await_done,
    await_error,
    begin,
    chunks,
    has_units,
    journalled,
    owners,
    paced,
    replace_dispatcher,
    start_worker,
    trap,
)
from watching import status


def lines_in_files(folder, files, each):
    """The numbers from 1."""
    for file in range(files):
        text = "".join(f"{file * each + line + 1}\n" for line in range(each))
        (folder / f"{file}.txt").write_text(text)
    lines = Dataset.list_files(f"{folder}/*.txt").interleave(tf.data.TextLineDataset, 2)
    return lines.map(lambda line: tf.strings.to_number(line, tf.int64))


def load(path):
    await_done(path)
    return list(Dataset.load(str(path)))


def test_three_workers_share_each_stage(tmp_path):
    slow = paced(Dataset.range(1, 301), 2)
    of_records = {
        "zip": Dataset.zip(slow, Dataset.range(300)),
        "enumerate": slow.enumerate(),
        "take and skip": slow.skip(50).take(200),
    }
    of_batches = {
        "files": paced(lines_in_files(tmp_path, 20, 30), 5).shuffle(10).batch(64),
        "dropped": slow.batch(100, drop_remainder=True),
        "passes": slow.batch(32).repeat(2),
        "buckets": slow.map(lambda i: tf.fill([i % 5 + 1], i)).bucket_by_sequence_length(
            lambda row: tf.shape(row)[0], [3], [16, 7]
        ),
    }
    with journalled(tmp_path / "work", worker_max_concurrent_snapshots=7) as cluster:
        for _ in range(3):
            cluster.add_worker(heartbeat_interval_ms=50)
        for name, dataset in (of_records | of_batches).items():
            begin(dataset, tmp_path / name, cluster)
        for name, dataset in of_records.items():
            assert records(load(tmp_path / name)) == records(dataset), name
        for name, dataset in of_batches.items():
            saved, local = load(tmp_path / name), list(dataset)
            assert (rows(saved), batch_sizes(saved)) == (rows(local), batch_sizes(local)), name
    assert sum(bool(chunks(tmp_path / "files", stream)) for stream in range(3)) > 1


def test_workers_are_killed_frozen_and_drained_and_the_dispatcher_loses_its_state(tmp_path):
    path, lines = tmp_path / "snapshot", lines_in_files(tmp_path, 40, 50)
    dataset = paced(lines, 5).shuffle(30).batch(7)
    with journalled(tmp_path / "work", worker_timeout_ms=300) as cluster:
        # The first dies with a commit that it has not reported, and the second wakes in one.
        killed = start_worker(cluster, launcher=trap("rename */chunks/*"))
        frozen = start_worker(cluster, launcher=trap("rename */checkpoints/*", sent=signal.SIGSTOP))
        drained = start_worker(cluster)
        for worker in (killed, frozen, drained):
            worker.wait_until_ready()
        begin(dataset, path, cluster)
        assert killed.process.wait() == -signal.SIGKILL
        wait_until(lambda: frozen.stats.status() == psutil.STATUS_STOPPED and chunks(path))
        drained.process.terminate()
        assert drained.process.wait() == 0
        assert has_units(path)

        replace_dispatcher(cluster, tmp_path / "empty", worker_timeout_ms=300).wait_until_ready()
        with ThreadPoolExecutor() as pool:
            saving = pool.submit(feedline.save, None, path, cluster.service, resume=True)
            for _ in range(3):
                start_worker(cluster)
            wait_until(lambda: all("#" in owner for owner in owners(path)[:3]))
            frozen.process.send_signal(signal.SIGCONT)
            saving.result()
        assert " redone" in status(cluster.address).partition(str(path))[2]
        saved = load(path)
    assert rows(saved) == records(lines)
    assert batch_sizes(saved) == {7: 285, 5: 1}


def test_a_file_that_changes_before_it_is_read_again_fails_the_snapshot(tmp_path):
    path = tmp_path / "snapshot"
    with journalled(tmp_path / "work", worker_timeout_ms=300) as cluster:
        begin(paced(lines_in_files(tmp_path, 1, 2000), 5), path, cluster)
        assert start_worker(cluster, launcher=trap("sync */chunks", 1)).process.wait() < 0
        assert chunks(path)
        (tmp_path / "0.txt").write_text("7\n" * 2000)
        start_worker(cluster)
        assert "gave other records when it was read again" in await_error(path)


def test_tensorflows_servers_do_not_take_up_a_snapshot_of_units(tmp_path):
    path, dataset = tmp_path / "snapshot", Dataset.range(600)
    with journalled(tmp_path / "work") as cluster:
        worker = cluster.add_worker(heartbeat_interval_ms=50)
        begin(paced(dataset, 4), path, cluster)
        wait_until(lambda: chunks(path))
        worker.process.send_signal(signal.SIGSTOP)

        journal = tmp_path / "stock/tf_data_dispatcher_journal"
        journal.mkdir(parents=True)
        with tf.io.TFRecordWriter(str(journal / "journal_0")) as writer:
            writer.write(field(15, field(1, bytes(path))))
        config = tf.data.experimental.service.DispatcherConfig(
            work_dir=str(journal.parent), fault_tolerant_mode=True
        )
        cluster.dispatcher.process.kill()
        with pytest.raises(RuntimeError, match="stream_0/splits not found"):
            tf.data.experimental.service.DispatchServer(config)

        replace_dispatcher(cluster, tmp_path / "work").wait_until_ready()
        worker.process.send_signal(signal.SIGCONT)
        assert records(load(path)) == records(dataset)
