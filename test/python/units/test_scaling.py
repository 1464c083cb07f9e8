"""The usual shapes of pipeline are divided among workers, and the status explains the others."""

import re

import feedline
import keras
import numpy as np
import pytest
import tensorflow as tf
from epochs import bottleneck_of, read_epoch, rows

Dataset = tf.data.Dataset
AUTOTUNE = tf.data.AUTOTUNE
PICTURES = 24


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each picture's pixels and each text hold its number, and its class is that modulo 3."""
    folder = tmp_path_factory.mktemp("classes")
    for number in range(PICTURES):
        pixels = tf.io.encode_png(np.full([4, 4, 3], number, np.uint8))
        tf.io.write_file(f"{folder}/{number % 3}/{number}.png", pixels)
        tf.io.write_file(f"{folder}/{number % 3}/{number}.txt", f"{number}\n")
    return folder


def files(folder):
    return Dataset.list_files(f"{folder}/*/*.txt")


def lines(folder):
    text = files(folder).interleave(tf.data.TextLineDataset, num_parallel_calls=AUTOTUNE)
    return text.map(lambda line: tf.strings.to_number(line, tf.int64))


def pictures(folder):
    return keras.utils.image_dataset_from_directory(folder, image_size=(4, 4), batch_size=5)


def texts(folder):
    return keras.utils.text_dataset_from_directory(folder, batch_size=5)


def series(_):
    values = np.arange(1, 41)
    return keras.utils.timeseries_dataset_from_array(values, -values, 3, batch_size=5, shuffle=True)


def augmented(folder):
    layers = keras.Sequential(
        [keras.layers.RandomFlip(), keras.layers.RandomRotation(0.1), keras.layers.RandomZoom(0.1)]
    )
    return pictures(folder).map(lambda x, y: (layers(x, training=True), y), AUTOTUNE)


def looked_up(folder):
    table = keras.layers.IntegerLookup(vocabulary=[1, 2, 3])
    return lines(folder).map(table).filter(lambda index: index >= 0).batch(4)


def like_tfds(folder):
    counted = lines(folder).apply(tf.data.experimental.assert_cardinality(PICTURES))
    return counted.prefetch(AUTOTUNE).cache().shuffle(9).batch(4).prefetch(AUTOTUNE)


def noisy(number):
    return tf.cast(number, tf.float32) + tf.random.normal([])


USUAL = {
    "files": lambda f: lines(f).shuffle(9).repeat().map(noisy, AUTOTUNE).batch(4).prefetch(2),
    "shard of files": lambda f: files(f).shard(2, 1).flat_map(tf.data.TextLineDataset).batch(4),
    "slices": lambda _: (
        Dataset.from_tensor_slices(np.arange(50)).map(noisy).shuffle(50).repeat().batch(4).take(99)
    ),
    "random filter": lambda f: lines(f).filter(lambda n: noisy(n) > 0).batch(4).repeat(),
    "buckets": lambda f: (
        lines(f).map(tf.range).bucket_by_sequence_length(lambda x: tf.shape(x)[0], [9], [4, 2])
    ),
    "sampling": lambda f: (
        Dataset.sample_from_datasets([lines(f).repeat(), lines(f).repeat()], [0.3, 0.7])
        .shuffle(9)
        .map(noisy)
        .batch(4)
    ),
    "enumerate": lambda f: files(f).map(tf.io.read_file).enumerate().batch(4),
    "clock in the tail": lambda f: lines(f).map(lambda _: tf.timestamp()).batch(4),
    "table": looked_up,
    "TFDS": like_tfds,
    "Keras's pictures": augmented,
    "split of Keras's pictures": lambda f: pictures(f).skip(1),
    "Keras's texts": texts,
    "Keras's series": series,
}


@pytest.mark.parametrize("name", USUAL)
def test_usual_shape_has_no_bottleneck(three_workers, folder, name):
    assert bottleneck_of(three_workers, USUAL[name](folder)) == ""


def counted(folder):
    counter = tf.Variable(0)
    return lines(folder).map(lambda _: counter.assign_add(1))


UNUSUAL = {
    "`skip` cannot be divided.*`interleave`.*list of files": lambda f: lines(f).skip(3),
    "`scan` cannot be divided.*`map`": lambda _: (
        Dataset.range(30).map(noisy).take(20).scan(0.0, lambda total, x: (total + x, total))
    ),
    "`concatenate` cannot be divided.*lists of files": lambda f: lines(f).concatenate(lines(f)),
    "`batch` cannot be divided.*Batch once": lambda f: lines(f).batch(2).batch(2),
    "after the cache": lambda f: lines(f).map(noisy).cache(),
    "`flat_map` cannot be divided.*finite": lambda f: files(f).flat_map(
        lambda name: tf.data.TextLineDataset(name).repeat()
    ),
    "`map` changes state with AssignAddVariableOp.*one worker": counted,
    "`filter` depends on Timestamp.*one worker": lambda f: (
        lines(f).filter(lambda _: tf.timestamp() > 0).batch(2)
    ),
}


@pytest.mark.parametrize("words", UNUSUAL)
def test_bottleneck_names_the_stage_and_the_remedy(three_workers, folder, words):
    assert re.search(words, bottleneck_of(three_workers, UNUSUAL[words](folder)))


@pytest.mark.parametrize("loader", [pictures, texts, series])
def test_keras_loader_keeps_each_label_with_its_input(three_workers, folder, loader):
    dataset = loader(folder)
    assert rows(read_epoch(three_workers, dataset)) == rows(dataset.as_numpy_iterator())


@pytest.mark.parametrize("select", [Dataset.take, Dataset.skip])
def test_split_of_an_order_that_only_the_trainer_knows_is_refused(three_workers, select):
    shuffled = Dataset.range(30).shuffle(30, reshuffle_each_iteration=False)
    with pytest.raises(feedline.Error, match=f"`{select.__name__}` after a `shuffle`.*a seed"):
        read_epoch(three_workers, select(shuffled.batch(2), 3))


def test_coordinated_read_of_a_pipeline_with_state_is_refused(three_workers, folder):
    with pytest.raises(feedline.Error, match=r"needs every worker.*changes state"):
        read_epoch(three_workers, counted(folder).repeat(), consumer_index=0, num_consumers=1)
