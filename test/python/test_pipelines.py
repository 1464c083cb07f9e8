"""Pipelines behave, and fail, as they do locally and on TensorFlow's own worker."""

import re
from contextlib import ExitStack
from pathlib import Path

import feedline
import pytest
import tensorflow as tf
from reading import DYNAMIC, OFF, contents, distribute, numbers, wait_until
from tensorflow.python.data.experimental.ops import compression_ops

from harness.cluster import Cluster

Dataset = tf.data.Dataset


@pytest.fixture
def record_files(tmp_path):
    paths = [str(tmp_path / f"part {n}.tfrecord") for n in range(5)]
    for n, path in enumerate(paths):
        with tf.io.TFRecordWriter(path) as writer:
            for i in range(20):
                writer.write(str(100 * n + i))
    return paths


def test_files_interleave_shuffle_and_batch(one_worker, record_files):
    dataset = (
        Dataset.from_tensor_slices(record_files)
        .interleave(tf.data.TFRecordDataset, cycle_length=3, num_parallel_calls=tf.data.AUTOTUNE)
        .map(lambda text: tf.strings.to_number(text, tf.int64), tf.data.AUTOTUNE)
        .cache()
        .shuffle(30, seed=1, reshuffle_each_iteration=False)
        .window(4)
        .flat_map(lambda window: window.batch(4))
        .prefetch(tf.data.AUTOTUNE)
    )
    assert contents(distribute(dataset, one_worker)) == contents(dataset)


def test_dynamic_sharding_deals_each_file_once(two_workers, record_files):
    dataset = Dataset.from_tensor_slices(record_files).flat_map(tf.data.TFRecordDataset)
    read = distribute(dataset, two_workers, DYNAMIC).as_numpy_iterator()
    assert sorted(read) == sorted(dataset.as_numpy_iterator())


def test_source_with_no_type_attributes_can_end_the_graph(one_worker, record_files):
    dataset = tf.data.TFRecordDataset(record_files[0])._impl
    assert contents(distribute(dataset, one_worker, compression=None)) == contents(dataset)


def test_users_options_are_kept(one_worker):
    worker = one_worker.workers[0]
    options = tf.data.Options()
    options.autotune.ram_budget = 1000
    options.threading.private_threadpool_size = 150
    dataset = Dataset.range(1 << 40).map(lambda i: i + 1, 2).with_options(options)
    iterator = iter(distribute(dataset, one_worker))
    assert int(next(iterator)) == 1
    assert worker.stats.num_threads() > 150


def test_idle_pipelines_give_up_their_op_threads_and_read_on():
    def begin():
        reader = feedline.read(cluster.service, "squares", "parallel_epochs", buffer_bytes=1)
        assert next(readers.enter_context(reader)) == 0
        return reader

    with Cluster() as cluster, ExitStack() as readers:
        worker = cluster.add_worker()
        squares = Dataset.range(1 << 40).map(tf.square, 2)
        feedline.register_dataset(cluster.service, squares, dataset_id="squares")
        first = begin()
        before = worker.stats.num_threads()
        others = [begin() for _ in range(20)]
        # Each keeps the threads of its parallel map and its autotuning.
        wait_until(lambda: worker.stats.num_threads() < before + 2.5 * len(others))
        for reader in (first, others[0]):
            assert [next(reader) for _ in range(1000)] == [i * i for i in range(1, 1001)]


@pytest.mark.parametrize("compression", ["AUTO", None])
def test_compression_inside_the_users_pipeline_is_left_alone(one_worker, compression):
    spec = tf.TensorSpec([], tf.int64)
    dataset = Dataset.range(5).map(compression_ops.compress, tf.data.AUTOTUNE)
    remote = distribute(dataset, one_worker, compression=compression)
    assert numbers(remote.map(lambda x: compression_ops.uncompress(x, spec))) == [0, 1, 2, 3, 4]


def test_reading_from_another_service(one_worker, stock):
    assert numbers(distribute(distribute(Dataset.range(5), stock), one_worker)) == [0, 1, 2, 3, 4]


def test_worker_still_logs_once_tensorflow_is_loaded():
    with Cluster() as cluster:
        worker = cluster.add_worker()
        with pytest.raises(tf.errors.NotFoundError):
            list(distribute(tf.data.TextLineDataset("/no/such/file"), cluster))
        assert "A pipeline failed: NOT_FOUND" in worker.log()


def failure_of(dataset, cluster, mode="distributed_epoch"):
    dataset_id = feedline.register_dataset(cluster.service, dataset)
    with pytest.raises(feedline.Error) as raised:
        list(feedline.read(cluster.service, dataset_id, mode))
    return f"{raised.value.code}: {raised.value}"


@pytest.mark.parametrize(
    "read",
    [
        tf.data.TFRecordDataset,
        lambda files: tf.data.TFRecordDataset(files, num_parallel_reads=3).prefetch(9),
        lambda files: Dataset.from_tensor_slices(files).interleave(
            tf.data.TFRecordDataset, 5, num_parallel_calls=5
        ),
        lambda files: tf.data.TFRecordDataset(files).skip(99),
    ],
)
def test_a_damaged_record_names_its_file_and_worker(one_worker, record_files, read):
    damaged = Path(record_files[3])
    damaged.write_bytes(damaged.read_bytes()[:95] + bytes(200))
    assert re.match(
        f"DATA_LOSS: On worker localhost:{one_worker.workers[0].port}: "
        f"In the file {damaged}: corrupted record at 95",
        failure_of(read(record_files), one_worker),
    )
    tolerant = tf.data.TFRecordDataset(record_files).ignore_errors()
    assert contents(distribute(tolerant, one_worker)) == contents(tolerant)


def test_csv_files_are_read_and_named(one_worker, tmp_path):
    def rows(files):
        return tf.data.experimental.CsvDataset(
            files, [tf.int32, ""], header=True, select_cols=[0, 2]
        )

    files = [str(tmp_path / name) for name in "ab"]
    for number, file in enumerate(files):
        Path(file).write_text(f"x,y,z\n{number},-,one\n{number},-,two\n")
    expected = contents(rows(files))
    assert contents(distribute(rows(files), one_worker)) == expected
    assert contents(distribute(rows(files), one_worker, DYNAMIC)) == expected
    by_file = Dataset.from_tensor_slices(files).flat_map(rows)
    assert contents(distribute(by_file, one_worker, DYNAMIC)) == expected
    Path(files[1]).write_text("x,y,z\nno number,-,one\n")
    assert f"In the file {files[1]}: Field 0" in failure_of(by_file, one_worker)
    assert ", ".join(files) in failure_of(rows(files), one_worker, "parallel_epochs")


def test_what_dataset_save_wrote_is_read_once(two_workers, tmp_path):
    Dataset.range(5).save(str(tmp_path))
    loaded = Dataset.load(str(tmp_path))
    assert sorted(numbers(distribute(loaded, two_workers, DYNAMIC))) == [0, 1, 2, 3, 4]


def test_a_source_that_tensorflow_cannot_split_is_shared(two_workers):
    rows = tf.compat.v1.data.Dataset.from_sparse_tensor_slices(tf.sparse.eye(5))
    columns = rows.map(lambda indices, values, shape: indices[0, 0])
    assert sorted(numbers(distribute(columns, two_workers, DYNAMIC))) == [0, 1, 2, 3, 4]


def test_a_missing_relative_path_says_where_the_server_looked(one_worker, tmp_path, monkeypatch):
    folder = one_worker.workers[0].stats.cwd()
    by_worker = f"The path is relative, so the worker looked in its own folder, {folder}."
    monkeypatch.chdir(tmp_path)
    Path("lines").write_text("here")
    assert by_worker in failure_of(tf.data.TextLineDataset("lines"), one_worker)
    assert by_worker in failure_of(Dataset.from_tensors("lines").map(tf.io.read_file), one_worker)
    assert "relative" not in failure_of(tf.data.TextLineDataset("/no/such/file"), one_worker)

    Dataset.range(5).save("saved")
    assert by_worker in failure_of(Dataset.load("saved"), one_worker)
    with Cluster(work_dir=str(tmp_path / "work"), fault_tolerant_mode=True) as cluster:
        cluster.add_worker(heartbeat_interval_ms=50)
        feedline.save(Dataset.range(5), "snapshot", cluster.service, progress=False)
    assert by_worker in failure_of(Dataset.load("snapshot"), one_worker)
    assert by_worker in failure_of(Dataset.load("snapshot"), one_worker, "parallel_epochs")


def test_a_table_that_is_not_in_the_graph_is_refused_even_if_errors_are_ignored(one_worker):
    table = tf.lookup.experimental.DenseHashTable(tf.int64, tf.int64, -1, -2, -3)
    dataset = Dataset.range(3).map(table.lookup).ignore_errors()
    for mode in ("distributed_epoch", "parallel_epochs"):
        assert re.search("DenseHashTable.* MutableHashTable", failure_of(dataset, one_worker, mode))


def test_a_finite_coordinated_read_is_refused_in_tensorflows_words(one_worker, stock):
    job = {"job_name": "finite", "num_consumers": 1, "consumer_index": 0}
    phrase = r"input dataset has infinite cardinality, but the dataset has cardinality 7\."
    for cluster in (stock, one_worker):
        with pytest.raises(tf.errors.FailedPreconditionError, match=phrase):
            list(distribute(Dataset.range(7), cluster, **job))


def test_an_idle_worker_gives_back_the_memory_of_deleted_pipelines():
    rows = Dataset.range(1 << 40).map(lambda n: tf.fill([25_000], n)).shuffle(1500)
    with Cluster() as cluster:
        worker = cluster.add_worker(heartbeat_interval_ms=50)
        dataset_id = feedline.register_dataset(cluster.service, rows)
        with feedline.read(cluster.service, dataset_id, "parallel_epochs") as read:
            next(read)
            full = worker.stats.memory_info().rss
        wait_until(lambda: worker.stats.memory_info().rss < full - 250e6)


def failed_assertion():
    def check(i):
        tf.debugging.assert_less(i, tf.constant(3, tf.int64), message="too big: 100% ✓")
        return i

    return Dataset.range(10).map(check), OFF, "too big: 100% ✓"


def missing_file():
    return tf.data.TextLineDataset("/no/such/file"), OFF, "/no/such/file"


def very_long_message():
    bad = Dataset.from_tensors("not a number " * 10_000)
    return bad.map(tf.strings.to_number), OFF, "could not correctly convert string"


@pytest.mark.parametrize("case", [failed_assertion, missing_file, very_long_message])
def test_error_has_the_stock_code_and_message(one_worker, stock, case):
    dataset, mode, phrase = case()
    codes = []
    for cluster in (stock, one_worker):
        with pytest.raises(tf.errors.OpError, match=phrase) as raised:
            list(distribute(dataset, cluster, mode))
        codes.append(raised.value.error_code)
    assert codes[0] == codes[1]
    assert numbers(distribute(Dataset.range(2), one_worker)) == [0, 1]
