"""A reader's state resumes its epoch anywhere, with nothing lost or repeated."""

import base64
import json
import signal
from itertools import islice

import feedline
import pytest
import tensorflow as tf
from ranks import BATCH, EVERY_NUMBER, SHAPES, SIZE, Ranks, lines_in, numbers_in, register, slices
from reading import run_script

from harness.cluster import Cluster

Dataset = tf.data.Dataset


@pytest.mark.parametrize("shape", [name for name in SHAPES if name != "sampled buckets"])
def test_any_state_resumes_any_number_of_ranks_on_another_cluster(
    two_workers, three_workers, tmp_path, shape
):
    steps, state = [], None
    for run, count in enumerate([1, 3, 1, 2, 1, 1, 2]):
        cluster = (two_workers, three_workers)[run % 2]
        dataset_id = register(cluster, SHAPES[shape](tmp_path))
        with Ranks(cluster, dataset_id, count, state, remainder="keep") as ranks:
            steps += islice(ranks, 15 if run < 6 else None)
            state = ranks.state() if run < 6 else None
    assert numbers_in(steps) == EVERY_NUMBER
    if shape != "buckets":
        assert sum(len(batch) < BATCH for step in steps for batch in step if batch) == 1


@pytest.mark.parametrize("count", [1, 2])
def test_repeats_resume_within_their_passes(three_workers, tmp_path, count):
    for dataset in (lines_in(tmp_path).repeat(3).batch(50), lines_in(tmp_path).batch(50).repeat(3)):
        dataset_id, steps, state = register(three_workers, dataset), [], None
        while True:
            with Ranks(three_workers, dataset_id, count, state) as ranks:
                steps += (taken := list(islice(ranks, 17)))
                state = ranks.state()
            if not taken:
                break
        assert numbers_in(steps) == sorted(3 * EVERY_NUMBER)


def test_state_is_exact_through_a_workers_death_and_after_closing(tmp_path):
    with Cluster() as cluster:
        victim = cluster.add_worker()
        dataset_id = register(
            cluster,
            lines_in(tmp_path).apply(tf.data.experimental.assert_cardinality(SIZE)).batch(BATCH),
        )
        with feedline.read(cluster.service, dataset_id, epoch=4, buffer_bytes=4096) as reader:
            batches = list(islice(reader, 40))
            victim.process.send_signal(signal.SIGKILL)
            cluster.add_worker()
            batches += islice(reader, 40)
        state = reader.state_dict()
        assert (state["version"], state["epoch"]) == (1, 4)
        with feedline.read(cluster.service, dataset_id) as reader:
            reader.load_state_dict(state)
            assert reader.state_dict() == state
            batches += reader
        assert numbers_in([batches]) == EVERY_NUMBER
        reader.load_state_dict(reader.state_dict())
        assert list(reader) == []


@pytest.mark.parametrize("options", [{}, {"ordered": True}], ids=["first come", "ordered"])
def test_state_does_not_grow_and_resuming_reads_nothing_that_is_done(
    three_workers, tmp_path, options
):
    for file in range(200):
        (tmp_path / f"{file:03}.txt").write_text(f"{file}\n" * 300)
    files = Dataset.list_files(f"{tmp_path}/*.txt", shuffle=False)
    lines = files.interleave(tf.data.TextLineDataset, 2).map(tf.strings.to_number).batch(100)
    dataset_id = register(three_workers, lines)
    with feedline.read(
        three_workers.service, dataset_id, buffer_bytes=1 << 14, **options
    ) as reader:
        taken = list(islice(reader, 540))
        state = reader.state_dict()
    assert len(json.dumps(state)) < 2000
    with feedline.read(three_workers.service, dataset_id, **options) as reader:
        for file in range(10):
            (tmp_path / f"{file:03}.txt").unlink()
        reader.load_state_dict(state)
        taken += reader
    assert numbers_in([taken]) == sorted(300 * list(range(200)))


def test_ranks_go_back_to_an_earlier_state_in_the_same_job(two_workers):
    dataset_id = register(two_workers, slices().shuffle(SIZE).batch(50))
    with Ranks(two_workers, dataset_id, 2, job_name="back") as ranks:
        first = list(islice(ranks, 5))
        state = ranks.state()
        list(ranks)
    with Ranks(two_workers, dataset_id, 2, job_name="back", epoch=1) as ranks:
        list(ranks)
    for _ in range(2):
        with Ranks(two_workers, dataset_id, 2, state, job_name="back") as ranks:
            assert numbers_in([*first, *ranks]) == EVERY_NUMBER
    with Ranks(two_workers, dataset_id, 2, job_name="back", epoch=1) as ranks:
        assert numbers_in(ranks) == EVERY_NUMBER


def test_a_rank_without_the_state_is_refused(two_workers):
    dataset_id = register(two_workers, slices().batch(BATCH))
    with Ranks(two_workers, dataset_id, 2) as ranks:
        next(ranks)
        state = ranks.state()
    with Ranks(two_workers, dataset_id, 2) as ranks:
        ranks.readers[0].load_state_dict(state)
        with pytest.raises(feedline.Error, match="state is none, but"):
            next(ranks)


def state_after_a_step(cluster, dataset, **options):
    with feedline.read(cluster.service, register(cluster, dataset), **options) as reader:
        next(reader)
        return reader.state_dict()


def resume(cluster, dataset, state, **options):
    with feedline.read(cluster.service, register(cluster, dataset), **options) as reader:
        reader.load_state_dict(state)
        return list(reader)


@pytest.mark.parametrize("options", [{}, {"ordered": True}], ids=["first come", "ordered"])
def test_other_datasets_seeds_and_files_are_found_out(one_worker, tmp_path, options):
    state = state_after_a_step(one_worker, slices().shuffle(9, seed=1).batch(4), seed=3, **options)
    for dataset, other_options, words in [
        (slices().shuffle(9, seed=1).batch(5), {}, "from another dataset"),
        (slices().shuffle(9, seed=2).batch(4), {}, "other seeds"),
        (slices().shuffle(9, seed=1).batch(4), {"seed": 4}, "seed is 4, but .* with 3"),
    ]:
        with pytest.raises(ValueError, match=words):
            resume(one_worker, dataset, state, **options, **other_options)

    dataset = SHAPES["files"](tmp_path)
    state = state_after_a_step(one_worker, dataset, **options)
    for file in tmp_path.iterdir():
        file.write_text(file.read_text().replace("\n", "0\n"))
    with pytest.raises(feedline.Error, match="gave other records when it was read again"):
        resume(one_worker, dataset, state, **options)


def test_damaged_states_are_refused(one_worker):
    state = state_after_a_step(one_worker, slices())
    data = base64.b64decode(state["data"])
    flipped = [data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :] for at in range(len(data))]
    damaged = [
        state | {"data": base64.b64encode(bad).decode()} for bad in (*flipped, data[:-1], b"")
    ]
    damaged += [{}, state | {"data": "?"}, state | {"data": 3}, state | {"epoch": 1}]
    with feedline.read(one_worker.service, register(one_worker, slices())) as reader:
        for bad in damaged:
            with pytest.raises(feedline.Error, match="The state is damaged") as error:
                reader.load_state_dict(bad)
            assert error.value.code == "DATA_LOSS"
        with pytest.raises(TypeError, match="the dict that state_dict returned"):
            reader.load_state_dict(json.dumps(state))
        assert len(list(reader)) == SIZE


def counted():
    counter = tf.Variable(0, dtype=tf.int64)
    return Dataset.range(9).map(lambda _: counter.assign_add(1))


@pytest.mark.parametrize(
    ("dataset", "options", "words"),
    [
        (slices, {"job_name": "shared"}, "shares its job first come"),
        (slices, {"processing_mode": "parallel_epochs"}, "takes 'distributed_epoch'"),
        (slices, {"transport": "unary"}, "carries no labels"),
        (counted, {}, "might not repeat itself"),
    ],
)
def test_a_state_that_could_not_be_exact_is_refused(one_worker, dataset, options, words):
    with pytest.raises(feedline.Error, match=f"No exact state can be saved.*{words}"):
        state_after_a_step(one_worker, dataset(), **options)


def test_tensorflows_servers_give_no_state(stock):
    with pytest.raises(feedline.Error, match="as with TensorFlow's servers"):
        state_after_a_step(stock, slices())


@pytest.mark.parametrize("plug_in", [True, False])
def test_checkpoint_saves_an_iterator_with_what_it_has_prefetched(
    two_workers, three_workers, tmp_path, plug_in
):
    """The second process makes other datasets first, so its shuffle has another name."""
    script = f"""
        import sys, feedline, tensorflow as tf
        from itertools import islice

        if not {plug_in}:
            feedline._tf_build.matches = lambda: False
        service, folder, steps = sys.argv[1:]
        others = [tf.data.Dataset.range(3).shuffle(2) for _ in range(int(steps) % 7)]
        dataset = tf.data.Dataset.range(500).shuffle(500).batch(8)
        dataset = dataset.apply(feedline.distribute("distributed_epoch", service, epoch=2))
        dataset = dataset.repeat(2).map(lambda batch: batch + 1).prefetch(3)
        checkpoint = tf.train.Checkpoint(iterator=iter(dataset))
        checkpoint.restore(tf.train.latest_checkpoint(folder))
        print([batch.numpy().tolist() for batch in islice(checkpoint.iterator, int(steps))])
        checkpoint.save(folder + "/step")
    """
    batches = json.loads(run_script(script, two_workers.service, tmp_path, 20))
    batches += json.loads(run_script(script, three_workers.service, tmp_path, 1000))
    assert numbers_in([batches[:63]]) == numbers_in([batches[63:]]) == list(range(1, 501))


def test_checkpoint_of_a_shared_job_names_the_remedy(one_worker, tmp_path):
    distribute = feedline.distribute("distributed_epoch", one_worker.service, job_name="unsaved")
    iterator = iter(slices().apply(distribute))
    next(iterator)
    with pytest.raises(tf.errors.OpError, match=r"Give each reader a rank|does not support"):
        tf.train.Checkpoint(iterator=iterator).save(tmp_path / "step")
