"""distributed_save and feedline.save, when no process dies."""

import functools
import gzip
import re
import subprocess
import textwrap
import zlib
from concurrent.futures import ThreadPoolExecutor

import feedline
import pipelines
import pytest
import tensorflow as tf
from raw_rpc import call
from reading import DYNAMIC, contents, distribute, numbers, run_script, wait_until
from saving import (
    Dataset,
    await_done,
    await_error,
    begin,
    chunks,
    elements_in,
    held_at_the_end,
    journalled,
    owners,
    paced,
    saved_numbers,
    threads_of,
)
from watching import await_status, get, status

COMPRESSIONS = [None, "AUTO", "GZIP", "ZLIB"]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    root = str(tmp_path_factory.getbasetemp())
    with journalled(tmp_path_factory.mktemp("work"), snapshot_root=root, http_port=0) as cluster:
        for _ in range(2):
            cluster.add_worker(heartbeat_interval_ms=50)
        yield cluster


def test_every_kind_of_element_comes_back_under_every_compression(service, tmp_path):
    skipped = pipelines.large_graph_and_elements
    datasets = {make.__name__: make() for make in pipelines.PIPELINES if make is not skipped}
    for number, (name, dataset) in enumerate(datasets.items()):
        begin(dataset, tmp_path / name, service, COMPRESSIONS[number % len(COMPRESSIONS)])
    for name, dataset in datasets.items():
        await_done(tmp_path / name)
        loaded = contents(Dataset.load(str(tmp_path / name)))
        assert sorted(loaded, key=repr) == sorted(contents(dataset), key=repr), name


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_elements_span_blocks(service, tmp_path, compression):
    dataset = Dataset.range(5).map(lambda i: tf.range(i, i + 100_000) // 7)
    path = tmp_path / "snapshot"
    feedline.save(dataset, path, service.service, compression, progress=False)
    assert sorted(contents(Dataset.load(str(path)))) == sorted(contents(dataset))
    if decompress := {"GZIP": gzip.decompress, "ZLIB": zlib.decompress}.get(compression):
        assert sum(len(decompress(chunk.read_bytes())) for chunk in chunks(path)) > 4_000_000


def test_sources_and_repetitions_give_what_a_local_run_does(pairing, tmp_path):
    datasets = {
        "plain": paced(Dataset.range(300), 2),
        "empty": Dataset.range(0),
        "filtered": Dataset.range(20).filter(lambda i: i < 0),
        "repeated": Dataset.range(40).shuffle(8).repeat(3),
        "joined": Dataset.range(10).concatenate(Dataset.range(50, 70)).repeat(2),
        "nested": Dataset.range(9).interleave(Dataset.range, num_parallel_calls=2),
    }
    settings = {"work_dir": str(tmp_path / "work"), "fault_tolerant_mode": True}
    with pairing.start(2, {"snapshot_max_chunk_size_bytes": 1000}, **settings) as cluster:
        for name, dataset in datasets.items():
            begin(dataset, tmp_path / name, cluster)
        for name, dataset in datasets.items():
            assert saved_numbers(tmp_path / name) == sorted(numbers(dataset)), name
        # How many chunks there are depends on each worker's share, but their size does not.
        assert max(map(elements_in, chunks(tmp_path / "plain"))) <= 1000 // 8
        with pytest.raises(tf.errors.AlreadyExistsError, match="already started or completed"):
            begin(datasets["plain"], tmp_path / "plain", cluster)
        with pytest.raises(tf.errors.AlreadyExistsError, match="already exists"):
            begin(datasets["plain"], tmp_path, cluster)

        feedline.save(Dataset.range(3), tmp_path / "awaited", cluster.service, progress=False)
        assert (tmp_path / "awaited/DONE").exists()
        failing = Dataset.range(3).map(lambda i: tf.debugging.check_numerics(1 / (i - 1), "oops"))
        with pytest.raises(feedline.Error, match="oops") as failure:
            feedline.save(failing, tmp_path / "failed", cluster.service, progress=False)
        assert failure.value.code == "INVALID_ARGUMENT"
        with pytest.raises(ValueError, match="The save job failed"):
            Dataset.load(str(tmp_path / "failed"))

        # Only Feedline's servers can divide this one.
        taken = Dataset.range(100).take(30)
        if pairing.dispatcher == "feedline" and "feedline" in pairing.workers:
            feedline.save(taken, tmp_path / "taken", cluster.service, progress=False)
            assert saved_numbers(tmp_path / "taken") == list(range(30))
        else:
            with pytest.raises(feedline.Error, match=r"TensorFlow's.* its take would count"):
                feedline.save(taken, tmp_path / "taken", cluster.service, progress=False)
            assert not (tmp_path / "taken").exists()


def test_readers_follow_a_snapshot_as_it_grows(service, tmp_path):
    path = tmp_path / "snapshot"
    begin(held_at_the_end(300, tmp_path / "gate"), path, service)
    # The default reader would first wait for a few chunks for each core.
    growing = Dataset.load(
        str(path), reader_func=lambda each: each.flat_map(lambda x: x), wait=True
    )
    readers = [iter(growing), iter(distribute(growing, service, DYNAMIC))]
    firsts = [int(next(reader)) for reader in readers]
    assert not (path / "DONE").exists()
    (tmp_path / "gate").touch()
    for first, reader in zip(firsts, readers, strict=True):
        assert sorted([first, *numbers(reader)]) == list(range(300))
    assert sorted(owners(path)) == sorted(f"localhost:{worker.port}" for worker in service.workers)


def test_progress_shows_in_the_status_and_the_metrics(service, tmp_path):
    path = tmp_path / "shown"

    def metric(name):
        text = get(service.dispatcher.http_url() + "/metrics")[1]
        found = re.search(rf'^feedline_snapshot_{name}{{path="{path}"}} (.+)', text, re.MULTILINE)
        return float(found[1]) if found else None

    begin(held_at_the_end(150, tmp_path / "gate"), path, service)
    wait_until(lambda: metric("dealt_splits") == 150 and metric("committed_elements"))
    assert metric("splits") == 150
    assert metric("committed_elements") <= sum(map(elements_in, chunks(path)))
    assert 0 < metric("committed_bytes") <= sum(chunk.stat().st_size for chunk in chunks(path))
    assert metric("committed_splits") < 150
    assert re.search(
        rf"{path}: \w+, begun \w+ ago; \d+ of 150 splits committed", status(service.address)
    )
    (tmp_path / "gate").touch()
    done = rf"{path}: done \w+ ago; 150 of 150 splits committed, 150 elements"
    wait_until(lambda: re.search(done, status(service.address)))
    assert metric("splits") is None


def test_a_pipeline_whose_iterator_has_no_checkpoints_completes(service, tmp_path, capsys):
    registered = tf.data.experimental.service.register_dataset(service.service, Dataset.range(150))
    read = functools.partial(tf.data.experimental.service.from_dataset_id, DYNAMIC, service.service)
    spec = tf.TensorSpec([], tf.int64)
    dataset = paced(Dataset.from_tensors(registered).flat_map(lambda name: read(name, spec)), 15)
    feedline.save(dataset, tmp_path / "snapshot", service.service)
    assert saved_numbers(tmp_path / "snapshot") == list(range(150))
    bar = capsys.readouterr().err
    assert "1/1" in bar
    assert "150 elements" in bar


def test_an_error_that_quotes_raw_bytes_reaches_a_reader_and_frees_the_slots(service, tmp_path):
    dataset = Dataset.from_tensors(b"\xff\xfe").map(tf.strings.to_number)
    for number in range(4):
        begin(dataset, tmp_path / str(number), service)
    for number in range(4):
        assert "could not correctly convert" in await_error(tmp_path / str(number))
    with pytest.raises(ValueError, match="The save job failed"):
        Dataset.load(str(tmp_path / "0"))
    for worker in service.workers:
        wait_until(lambda w=worker: not call(w.address, "WorkerService/GetSnapshotTaskProgresses"))


def test_bad_arguments_are_named(service, tmp_path):
    dataset = Dataset.range(3)
    with pytest.raises(tf.errors.PermissionDeniedError, match="snapshot_root"):
        begin(dataset, tmp_path.parent.with_name(tmp_path.parent.name + "-beside"), service)
    with pytest.raises(ValueError, match="infinite"):
        feedline.save(dataset.repeat(), tmp_path / "a", service.service)
    with pytest.raises(ValueError, match="compression is 'lz4'"):
        feedline.save(dataset, tmp_path / "a", service.service, "lz4")
    calling = dataset.map(lambda i: tf.numpy_function(abs, [i], tf.int64))
    with pytest.raises(feedline.Error, match="calls Python"):
        feedline.save(calling, tmp_path / "a", service.service, progress=False)


def test_elements_that_could_not_be_loaded_are_refused(service, tmp_path):
    episodes = Dataset.range(3).map(lambda n: {"steps": Dataset.range(n)})
    deep = Dataset.from_tensors(functools.reduce(lambda inner, _: {"k": inner}, range(40), 1))
    for dataset, phrase in [(episodes, "hold a dataset"), (deep, "too deeply")]:
        with pytest.raises(feedline.Error, match=phrase):
            feedline.save(dataset, tmp_path / "a", service.service)
        with pytest.raises(tf.errors.InvalidArgumentError, match=phrase):
            begin(dataset, tmp_path / "a", service)
    for key in (1, b"a"):
        with pytest.raises(feedline.Error, match=f"the key {key!r}"):
            feedline.save(Dataset.from_tensors({key: 1}), tmp_path / "a", service.service)
    assert not (tmp_path / "a").exists()
    # Its spec says only that it is a variant, so it takes a worker to find out.
    begin(Dataset.range(4).window(2).map(tf.data.experimental.to_variant), tmp_path / "a", service)
    assert "hold a dataset" in await_error(tmp_path / "a")


def test_resuming_takes_the_same_pipeline_from_another_process_and_no_other(service, tmp_path):
    recipe = """
        import tensorflow as tf

        def make(factor=2, seed=None):
            initializer = tf.lookup.KeyValueTensorInitializer(["0"], tf.constant([5], tf.int64))
            table = tf.lookup.StaticHashTable(initializer, 0)
            return (
                tf.data.Dataset.range(4)
                .shuffle(4, seed)
                .interleave(tf.data.Dataset.from_tensors, num_parallel_calls=tf.data.AUTOTUNE)
                .map(lambda i: factor * i + table.lookup(tf.as_string(i)))
                .cache()
            )
    """
    path = tmp_path / "snapshot"
    saving = "    import sys; tf.data.experimental.distributed_save(make(), *sys.argv[1:])"
    run_script(recipe + saving, path, service.address)
    exec(textwrap.dedent(recipe), names := {})
    make = names["make"]

    def resume(dataset):
        feedline.save(dataset, path, service.service, resume=True, progress=False)

    resume(make())
    with pytest.raises(feedline.Error, match=r"another pipeline\. "):
        resume(make(factor=3))
    with pytest.raises(feedline.Error, match="differs in a seed"):
        resume(make(seed=1))
    resume(None)
    assert saved_numbers(path) == [2, 4, 5, 6]


def test_cancelling_stops_the_save_and_the_readers(service, stock, tmp_path):
    path = tmp_path / "snapshot"
    with ThreadPoolExecutor(1) as threads:
        dataset = held_at_the_end(2, tmp_path / "gate")
        saving = threads.submit(feedline.save, dataset, path, service.service, progress=False)
        wait_until(lambda: owners(path))
        growing = Dataset.load(str(path))
        command = ["feedline", "cancel-snapshot", service.address, "snapshot/"]
        subprocess.run(command, cwd=tmp_path, check=True)
        assert saving.exception().code == "CANCELLED"
    feedline.cancel_snapshot(service.service, path)
    with pytest.raises(tf.errors.FailedPreconditionError, match="was cancelled"):
        list(growing)
    with pytest.raises(feedline.Error, match="may be TensorFlow's"):
        feedline.cancel_snapshot(stock.service, path)


def test_writers_keep_to_num_cpus_and_yield_to_trainers(tmp_path):
    greedy = tf.data.Options()
    greedy.threading.private_threadpool_size = 50
    dataset = held_at_the_end(2, tmp_path / "gate").map(tf.square, 8).with_options(greedy)
    with journalled(tmp_path / "work") as cluster:
        worker = cluster.add_worker(heartbeat_interval_ms=50, num_cpus=3)
        usual = worker.stats.nice()
        low = min(usual + 10, 19)

        def niceness(prefix):
            return [value for name, value in threads_of(worker) if name.startswith(prefix)]

        begin(dataset, tmp_path / "snapshot", cluster)
        await_status(cluster.address, lambda seen: seen["snapshots"][0]["splits_dealt"] == 2)
        wait_until(lambda: niceness("fl-chunks") == [low] * 4)
        # TensorFlow's threads take the name of the one that started them.
        assert 3 < len(niceness("fl-snapshot")) < 15
        assert set(niceness("fl-snapshot")) == {low}

        trainer = iter(distribute(Dataset.range(1 << 40).map(tf.square, 8), cluster))
        assert int(next(trainer)) == 0
        assert len(niceness("fl-pool")) > 3
        assert set(niceness("fl-pool")) == {usual}
        del trainer

        (tmp_path / "gate").touch()
        assert saved_numbers(tmp_path / "snapshot") == [0, 1]
        # Only TensorFlow's memory logger and constant folder, and the engine's sweeper, stay low.
        wait_until(lambda: sum(value != usual for value in niceness("")) <= 3)


def test_tensorflows_file_systems_serve(tmp_path):
    config = tf.data.experimental.service.DispatcherConfig(
        work_dir=str(tmp_path), fault_tolerant_mode=True
    )
    # In this process, since the file system is its memory.
    with (
        feedline.DispatchServer(config) as dispatcher,
        feedline.WorkerServer(
            tf.data.experimental.service.WorkerConfig(dispatcher.target, heartbeat_interval_ms=50)
        ),
    ):
        feedline.save(Dataset.range(50), "ram://saved/a", dispatcher.target, progress=False)
    assert sorted(numbers(Dataset.load("ram://saved/a"))) == list(range(50))
