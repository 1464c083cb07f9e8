"""Every sharding policy, in every pairing."""

import itertools
from collections import Counter

import pytest
import tensorflow as tf
from reading import DYNAMIC, distribute, numbers

Dataset = tf.data.Dataset
Policy = tf.data.experimental.service.ShardingPolicy


def text_files(folder, count):
    for n in range(count):
        (folder / f"{n}.txt").write_text("".join(f"{10 * n + i}\n" for i in range(10)))
    lines = Dataset.list_files(str(folder / "*.txt"), shuffle=False).flat_map(
        tf.data.TextLineDataset
    )
    return lines.map(lambda line: tf.strings.to_number(line, tf.int64))


def test_public_api_without_sharding_gives_each_workers_copy(cluster):
    dataset = Dataset.range(50).apply(
        tf.data.experimental.service.distribute("parallel_epochs", cluster.service)
    )
    assert sorted(numbers(dataset)) == sorted(2 * list(range(50)))


DYNAMIC_PIPELINES = {
    "empty": lambda: Dataset.range(0),
    "empty, repeated": lambda: Dataset.range(0).repeat(3),
    "repeated": lambda: Dataset.range(100).repeat(3),
    "concatenated": lambda: Dataset.range(150).concatenate(Dataset.range(1000, 1150)),
    "concatenated with empty": lambda: Dataset.range(0).concatenate(Dataset.range(40)).repeat(2),
    "sampled": lambda: Dataset.sample_from_datasets([Dataset.range(60), Dataset.range(100, 130)]),
    "shuffled": lambda: Dataset.range(300).shuffle(50).batch(7).unbatch(),
    "by reference": lambda: Dataset.from_tensor_slices(tf.reshape(tf.range(400_000), [40, -1])).map(
        tf.reduce_max
    ),
}


@pytest.mark.parametrize("name", DYNAMIC_PIPELINES)
def test_dynamic_sharding_matches_a_local_run(cluster, name):
    dataset = DYNAMIC_PIPELINES[name]()
    assert sorted(numbers(distribute(dataset, cluster, DYNAMIC))) == sorted(numbers(dataset))


def test_repeat_after_distribute_gives_whole_epochs_in_turn(cluster):
    read = numbers(distribute(Dataset.range(100), cluster, DYNAMIC).repeat(3))
    assert [sorted(read[n : n + 100]) for n in range(0, len(read), 100)] == 3 * [list(range(100))]


def test_endless_source_never_repeats_a_split(cluster):
    assert len(set(numbers(distribute(Dataset.range(1 << 60), cluster, DYNAMIC).take(300)))) == 300


def test_endless_repeat_goes_round_evenly(cluster):
    counts = Counter(numbers(distribute(Dataset.range(5).repeat(), cluster, DYNAMIC).take(500)))
    assert sorted(counts) == list(range(5))


def test_repeated_zip_starts_its_longer_source_over(shared_cluster, pairing):
    zipped = Dataset.zip(Dataset.range(3), Dataset.range(500)).repeat(3)
    read = distribute(zipped, shared_cluster(pairing, 1), DYNAMIC)
    if pairing.dispatcher == "feedline" and pairing.workers == ("stock",):
        with pytest.raises(tf.errors.FailedPreconditionError, match="its zip would pair"):
            list(read)
    else:
        assert list(read.as_numpy_iterator()) == 3 * [(0, 0), (1, 1), (2, 2)]


@pytest.mark.parametrize("policy", [Policy.FILE, Policy.DATA, Policy.FILE_OR_DATA])
def test_static_sharding_reads_each_line_once(cluster, tmp_path, policy):
    assert sorted(numbers(distribute(text_files(tmp_path, 5), cluster, policy))) == list(range(50))


def test_static_sharding_falls_back_to_data_without_files(cluster):
    read = distribute(Dataset.range(21), cluster, Policy.FILE_OR_DATA, compression=None)
    assert sorted(numbers(read)) == list(range(21))


def test_hint_shards_where_the_pipeline_says(cluster):
    hint = tf.data.experimental.SHARD_HINT
    batches = distribute(Dataset.range(8).shard(hint, hint).batch(4), cluster, Policy.HINT)
    assert sorted(map(numbers, batches)) == [[0, 2, 4, 6], [1, 3, 5, 7]]


def test_file_sharding_needs_enough_files(cluster, tmp_path):
    with pytest.raises(tf.errors.NotFoundError, match="unshardable source dataset"):
        list(distribute(Dataset.range(5), cluster, Policy.FILE))
    with pytest.raises(tf.errors.InvalidArgumentError, match="not enough for the required 2"):
        list(distribute(text_files(tmp_path, 1), cluster, Policy.FILE))


def test_static_sharding_needs_worker_addresses(pairing):
    with (
        pairing.start(1) as cluster,
        pytest.raises(tf.errors.NotFoundError, match="is not in the workers list"),
    ):
        list(distribute(Dataset.range(5), cluster, Policy.DATA))


def test_shard_follows_the_place_in_worker_addresses(pairing):
    with pairing.start(1, worker_addresses=["elsewhere", "localhost", "other:%port_x%"]) as cluster:
        iterator = iter(distribute(Dataset.range(1 << 40), cluster, Policy.DATA))
        assert numbers(itertools.islice(iterator, 3)) == [1, 4, 7]
        with pytest.raises(
            RuntimeError, match="other workers are already running at the configured host"
        ):
            pairing.add_worker(cluster)
