"""A program that is run again gets its own data or an error, and a slow rank sees its epoch end."""

import itertools
import json
import uuid

import feedline
import numpy as np
import pytest
import tensorflow as tf
from reading import DYNAMIC, distribute, numbers, run_script, start_script

Dataset = tf.data.Dataset
STOCK_API = tf.data.experimental.service

READER = """
    import json, sys, feedline
    service, dataset_id = sys.argv[1:]
    for line in sys.stdin:
        epoch, most = map(int, line.split())
        reader = feedline.read(service, dataset_id, job_name="train", epoch=epoch)
        print(json.dumps(sorted(int(n) for _, n in zip(range(most), reader))))
"""


@pytest.fixture
def name():
    return str(uuid.uuid4())


def ask(process, epoch, most=1000):
    print(epoch, most, file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


def test_restarted_reader_gets_whole_epochs_and_a_late_one_sees_the_end(two_workers, name):
    feedline.register_dataset(two_workers.service, Dataset.range(100), dataset_id=name)
    with start_script(READER, two_workers.service, name) as killed:
        assert ask(killed, 0) == [*range(100)]
        assert len(ask(killed, 1, most=10)) == 10
        killed.kill()
    with start_script(READER, two_workers.service, name) as restarted:
        assert ask(restarted, 0) == [*range(100)]
        with start_script(READER, two_workers.service, name) as late:
            assert ask(late, 0) == []
        assert ask(restarted, 1) == [*range(100)]


def test_dataset_that_is_made_again_begins_a_new_run(two_workers, name):
    for first in (0, 0, 100):
        shared = feedline.distribute(DYNAMIC, two_workers.service, job_name=name)
        dataset = Dataset.range(first, first + 3).apply(shared)
        assert [sorted(numbers(dataset)) for _ in range(2)] == [[*range(first, first + 3)]] * 2


def test_unmodified_trainer_gets_its_own_pipeline_or_an_error(two_workers, name):
    def make(first):
        return distribute(Dataset.range(first, first + 3), two_workers, DYNAMIC, job_name=name)

    assert sorted(numbers(make(0))) == [0, 1, 2]
    with pytest.raises(tf.errors.FailedPreconditionError, match=f"{name}.*another job_name"):
        list(make(0))
    feedline.remove_job(two_workers.service, name)
    assert sorted(numbers(make(0))) == [0, 1, 2]

    reading = iter(make(100))
    assert 100 <= int(next(reading)) < 103
    with pytest.raises(tf.errors.InvalidArgumentError, match="being read with another pipeline"):
        list(make(200))


def test_unmodified_readers_by_id_are_told_apart_by_when_they_were_made(two_workers, name):
    def make():
        return STOCK_API.from_dataset_id(DYNAMIC, two_workers.service, name, job_name="train")

    STOCK_API.register_dataset(two_workers.service, Dataset.range(3), dataset_id=name)
    fast, slow = make(), make()
    assert [sorted(numbers(rank)) for rank in (fast, slow)] == [[0, 1, 2], []]
    with pytest.raises(tf.errors.FailedPreconditionError, match="another job_name"):
        list(make())


def test_programs_that_register_equal_pipelines_do_not_share_a_job(two_workers):
    service = two_workers.service
    readers = [
        STOCK_API.from_dataset_id(
            DYNAMIC,
            service,
            STOCK_API.register_dataset(service, Dataset.range(7)),
            job_name="train",
        )
        for _ in range(2)
    ]
    assert [sorted(numbers(reader.take(7))) for reader in readers] == [[*range(7)]] * 2


def test_replacing_a_dataset_spares_the_epoch_under_way(two_workers, name):
    def register(value, **arguments):
        # So large that a worker fetches the graph, and only at its task's first read.
        rows = Dataset.from_tensor_slices(np.full((4, 1 << 19), value, np.uint8))
        feedline.register_dataset(two_workers.service, rows, None, name, **arguments)

    def read():
        return iter(STOCK_API.from_dataset_id(DYNAMIC, two_workers.service, name))

    register(1)
    begun = read()
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"another pipeline.*replace=True"):
        register(2)
    register(2, replace=True)
    assert [int(row[0]) for row in itertools.islice(begun, 4)] == [1] * 4
    assert [int(row[0]) for row in itertools.islice(read(), 4)] == [2] * 4


def test_tensorflows_dispatcher_cannot_keep_an_old_pipeline_in_silence(stock, name):
    def register(step):
        dataset = Dataset.range(3).shuffle(3).map(lambda n: n + step)
        feedline.register_dataset(stock.service, dataset, dataset_id=name, replace=True)

    register(1)
    register(1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="cannot replace"):
        register(2)


def test_pipeline_is_the_same_in_another_process(one_worker, name, tmp_path):
    script = """
        import sys, feedline, tensorflow as tf
        service, name, pattern, warm_up = sys.argv[1:]

        def pipeline(scale=2.0, seed=None, augments=False):
            words = tf.lookup.KeyValueTensorInitializer(["a", "b"], [1.0, 2.0])
            table, factor = tf.lookup.StaticHashTable(words, -1.0), tf.Variable(scale)
            clip = tf.function(lambda x: tf.cond(x > 1, lambda: x, lambda: tf.random.uniform([])))
            dataset = tf.data.Dataset.list_files(pattern).interleave(tf.data.TextLineDataset)
            dataset = dataset.map(lambda word: tf.fill([2, 2, 3], clip(table[word] * factor)))
            if augments:
                flip = tf.keras.layers.RandomFlip()
                dataset = dataset.map(lambda picture: flip(picture))
            return dataset.cache().shuffle(10, seed).batch(2)

        def register(suffix, **arguments):
            feedline.register_dataset(service, pipeline(**arguments), dataset_id=name + suffix)
            return {d.id: d.fingerprint for d in feedline.list_datasets(service)}[name + suffix]

        for _ in range(int(warm_up)):
            pipeline(augments=True)
        print(register("plain"), register("seeded", seed=int(warm_up), augments=True))
        try:
            register("plain", scale=3.0)
        except tf.errors.InvalidArgumentError:
            print("refused")
    """
    (tmp_path / "words.txt").write_text("a\nb\n")
    first, second = (
        run_script(script, one_worker.service, name, tmp_path / "*.txt", warm_up).split()
        for warm_up in (0, 2)
    )
    assert first[0] == second[0]
    assert first[1] != second[1], "the second run must get its own seeds"
    assert first[2:] == second[2:] == ["refused"]
