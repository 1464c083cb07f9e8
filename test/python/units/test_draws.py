"""Random draws under dynamic sharding follow from the seed, the epoch and the record."""

from collections import Counter

import feedline
import keras
import numpy as np
import pytest
import tensorflow as tf
from epochs import as_tuple, open_epoch, read_epoch
from tensorflow.python.data.experimental.ops import testing

Dataset = tf.data.Dataset
SIZE = 40
NUMBERS = Dataset.range(SIZE).apply(testing.sleep(300))
IMAGE = tf.reshape(tf.range(64.0), [8, 8, 1])


def draw(seed=None):
    return tf.random.uniform([], 0, 1 << 62, tf.int64, seed=seed)


def with_draw(seed):
    return lambda number: (number, draw(seed))


def pair(number):
    return Dataset.range(2 * number, 2 * number + 2)


def in_branch(seed):
    return lambda number: (
        number,
        tf.cond(number % 2 == 0, lambda: draw(seed), lambda: -draw(seed)),
    )


def in_call(seed):
    called = tf.function(lambda: draw(seed))
    return lambda number: (number, called())


def with_generator(seed):
    generator = tf.random.Generator.from_seed(seed or 1)
    return lambda number: (number, generator.uniform_full_int([], tf.int64))


def with_layer(seed):
    layer = keras.layers.GaussianNoise(1.0, seed=seed)
    return lambda number: (number, layer(tf.zeros([2]), training=True))


def with_crop(seed):
    def crop(number):
        boxes = [[[0.0, 0.0, 1.0, 1.0]]]
        begin, size, _ = tf.image.sample_distorted_bounding_box([9999, 9999, 3], boxes, seed=seed)
        return number, begin, size

    return crop


# Each gives SIZE records, of a number and its draws.
PLACES = {
    "parallel map": lambda seed: NUMBERS.map(with_draw(seed), 4, deterministic=False),
    "fused with a batch": lambda seed: NUMBERS.map(with_draw(seed), 4).batch(4).unbatch(),
    "before a filter": lambda seed: NUMBERS.map(with_draw(seed)).filter(lambda n, _: n >= 0),
    "after a shuffle of records": lambda seed: (
        NUMBERS.take(SIZE // 2).interleave(pair, 2).shuffle(9).map(with_draw(seed))
    ),
    "after an unbatch": lambda seed: (
        NUMBERS.take(SIZE // 2).map(lambda n: 2 * n + [0, 1]).unbatch().map(with_draw(seed))
    ),
    "inner dataset": lambda seed: NUMBERS.take(SIZE // 2).flat_map(
        lambda number: pair(number).map(with_draw(seed))
    ),
    "source": lambda seed: NUMBERS.map(with_draw(seed)).take_while(lambda n, _: n >= 0),
    "branch": lambda seed: NUMBERS.map(in_branch(seed)),
    "call": lambda seed: NUMBERS.map(in_call(seed)),
    "op with several outputs": lambda seed: NUMBERS.map(with_crop(seed)),
    "generator": lambda seed: NUMBERS.map(with_generator(seed)),
    "Keras layer": lambda seed: NUMBERS.map(with_layer(seed), 4),
}


def draws_by_number(elements):
    return {values[0]: values[1:] for values in map(as_tuple, elements)}


def two_epochs(cluster, dataset):
    name, first = open_epoch(cluster.service, dataset)
    elements = list(first)
    return elements, list(feedline.read(cluster.service, name, job_name=name, epoch=1))


@pytest.mark.parametrize("seed", [None, 7])
@pytest.mark.parametrize("place", PLACES)
def test_draws_differ_between_records_and_epochs(three_workers, place, seed):
    first, second = map(draws_by_number, two_epochs(three_workers, PLACES[place](seed)))
    assert sorted(first) == sorted(second) == list(range(SIZE))
    assert len({*first.values(), *second.values()}) == 2 * SIZE


@pytest.mark.parametrize("place", PLACES)
def test_seed_gives_the_same_draws_on_any_number_of_workers(one_worker, three_workers, place):
    dataset = PLACES[place](7)
    alone, shared = (read_epoch(cluster, dataset) for cluster in (one_worker, three_workers))
    assert draws_by_number(alone) == draws_by_number(shared)


def test_draws_without_a_seed_differ_between_jobs(three_workers):
    dataset = NUMBERS.map(lambda _: draw())
    assert set(map(int, read_epoch(three_workers, dataset))).isdisjoint(
        map(int, read_epoch(three_workers, dataset))
    )


def test_draws_before_and_after_the_batch_repeat_with_their_seeds(one_worker, three_workers):
    dataset = NUMBERS.map(with_draw(1), 2).batch(4).map(lambda n, drawn: (n, drawn, draw(2)))
    alone, shared = (
        draws_by_number(read_epoch(cluster, dataset)) for cluster in (one_worker, three_workers)
    )
    assert alone == shared
    assert len({values[-1] for values in alone.values()}) == SIZE // 4


def test_each_pass_call_and_iteration_draws_anew(three_workers):
    called = tf.function(draw)
    generator = tf.random.Generator.from_seed(1)

    def many(_):
        looped = tf.map_fn(lambda _: draw(3), tf.range(3, dtype=tf.int64))
        generated = [generator.uniform_full_int([], tf.int64) for _ in range(2)]
        return tf.concat([looped, [called(), called(), *generated]], 0)

    drawn = np.concatenate(read_epoch(three_workers, NUMBERS.map(many).repeat(2)))
    assert len(set(drawn)) == 2 * SIZE * 7


def test_generator_that_two_maps_share_draws_anew_in_each(three_workers):
    generator = tf.random.Generator.from_seed(1)
    dataset = NUMBERS.map(lambda _: generator.normal([2]))
    dataset = dataset.map(lambda first: (first, generator.uniform([]), generator.normal([2])))
    assert all((a != b).any() for a, _, b in read_epoch(three_workers, dataset))


def flip_op():
    return lambda image: tf.image.random_flip_left_right(image, seed=1)


def flip_layer():
    return keras.layers.RandomFlip("horizontal", seed=1)


@pytest.mark.parametrize("new_flip", [flip_op, flip_layer])
@pytest.mark.parametrize("zipped", [False, True])
def test_image_and_mask_with_one_seed_are_flipped_alike(three_workers, new_flip, zipped):
    images = NUMBERS.map(lambda _: IMAGE)
    flip_image, flip_mask = new_flip(), new_flip()
    if zipped:
        dataset = Dataset.zip(images.map(flip_image), images.map(flip_mask))
    else:
        dataset = images.map(lambda image: (flip_image(image), flip_mask(image)), 4)
    corners = {(a[0, 0, 0], b[0, 0, 0]) for a, b in read_epoch(three_workers, dataset)}
    assert corners == {(0, 0), (7, 7)}


def test_shuffle_in_a_function_differs_between_calls(three_workers):
    dataset = NUMBERS.flat_map(lambda _: Dataset.range(30).shuffle(30).batch(30))
    orders = set(map(as_tuple, read_epoch(three_workers, dataset)))
    assert len(orders) == SIZE
    assert {tuple(sorted(order)) for order in orders} == {tuple(range(30))}


@pytest.mark.parametrize("reshuffles", [False, True])
def test_seeded_shuffle_has_the_local_order_in_each_epoch(one_worker, reshuffles):
    dataset = Dataset.range(SIZE).shuffle(9, seed=1, reshuffle_each_iteration=reshuffles)
    local = tuple(list(dataset.as_numpy_iterator()) for _ in range(2))
    assert two_epochs(one_worker, dataset) == local


def test_branches_of_one_fixed_shuffle_stay_in_step(three_workers):
    shuffled = NUMBERS.shuffle(SIZE, reshuffle_each_iteration=False)
    pairs = read_epoch(three_workers, Dataset.zip(shuffled, shuffled.map(tf.negative)))
    assert sorted(map(as_tuple, pairs)) == [(number, -number) for number in range(SIZE)]


def test_cache_keeps_earlier_draws_through_passes_and_epochs(three_workers):
    dataset = NUMBERS.map(lambda _: draw()).cache().shuffle(9).map(with_draw(None)).repeat(2)
    elements = [
        as_tuple(element) for epoch in two_epochs(three_workers, dataset) for element in epoch
    ]
    assert list(Counter(cached for cached, _ in elements).values()) == [4] * SIZE
    assert len({later for _, later in elements}) == 4 * SIZE
