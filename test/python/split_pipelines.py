"""Pipelines that TensorFlow's splits divide rightly, and those that they do not."""

import tensorflow as tf

Dataset = tf.data.Dataset


def parts(n):
    return Dataset.range(10 * n, 10 * n + 10)


def bucketed(dataset, **arguments):
    vectors = dataset.map(lambda n: tf.fill([1 + n % 2], n))
    return vectors.bucket_by_sequence_length(tf.size, [2], [7, 7], **arguments)


def looked_up():
    keys = tf.range(60, dtype=tf.int64)
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, 2 * keys), -1)
    return Dataset.range(60).map(table.lookup)


def counted():
    counter = tf.Variable(0, dtype=tf.int64)
    return Dataset.range(60).map(lambda _: counter.assign_add(1))


def generated():
    generator = tf.random.Generator.from_seed(1)
    return Dataset.range(60).map(lambda _: generator.uniform([], 0, 1 << 40, tf.int64))


def two():
    return [Dataset.range(60), Dataset.range(100, 130)]


SAFE = {
    "slices": lambda: Dataset.from_tensor_slices(range(60)).filter(lambda n: n % 3 > 0),
    "one tensor": lambda: Dataset.from_tensors(tf.range(60)).unbatch(),
    "list": lambda: tf.data.experimental.from_list(list(range(60))),
    "table": looked_up,
    "shuffle and repeat": lambda: Dataset.range(60).shuffle(9, seed=1).repeat(3).prefetch(2),
    "repeat and shuffle": lambda: Dataset.range(60).repeat(2).shuffle(9),
    "batch": lambda: Dataset.range(60).batch(7).map(lambda n: n + 1).repeat(2),
    "batch undone": lambda: Dataset.range(60).batch(7).unbatch().padded_batch(4),
    "buckets": lambda: bucketed(Dataset.range(60)),
    "interleave": lambda: Dataset.range(9).map(lambda n: n + 1).prefetch(1).interleave(parts, 2),
    "shuffled flat_map": lambda: Dataset.range(9).shuffle(9).repeat(2).flat_map(parts),
    "shuffled parallel interleave": lambda: (
        Dataset.range(9).shuffle(9).repeat(2).interleave(parts, 2, num_parallel_calls=2)
    ),
    "take in a function": lambda: Dataset.range(9).flat_map(lambda n: parts(n).take(3)),
    "concatenate": lambda: Dataset.concatenate(*two()).shuffle(9).repeat(2),
    "concatenated repeats": lambda: Dataset.concatenate(*(one.repeat(2) for one in two())),
    "sample": lambda: Dataset.sample_from_datasets(two(), [0.3, 0.7], seed=1).repeat(2),
    "ignore_errors": lambda: (
        Dataset.range(60).map(lambda n: tf.gather(tf.range(50), n)).ignore_errors()
    ),
}

# Each with words from its refusal.
HAZARDOUS = {
    "zip": (lambda: Dataset.zip(*two()).map(lambda a, b: 1000 * a + b), "its zip"),
    "take": (lambda: Dataset.range(60).take(10), "its take"),
    "skip": (lambda: Dataset.range(60).skip(10), "its skip"),
    "shard": (lambda: Dataset.range(60).shard(4, 1), "its shard"),
    "enumerate": (lambda: Dataset.range(60).enumerate().map(lambda i, _: i), "its enumerate"),
    "window": (lambda: Dataset.range(60).window(2, 1).flat_map(lambda w: w), "its window"),
    "cache": (lambda: Dataset.range(60).cache().repeat(2), "its cache"),
    "assert_cardinality": (
        lambda: Dataset.range(60).apply(tf.data.experimental.assert_cardinality(60)),
        "its assert_cardinality",
    ),
    "dropped remainder": (lambda: Dataset.range(60).batch(30, True), "its drop_remainder"),
    "dropped buckets": (
        lambda: bucketed(Dataset.range(70), drop_remainder=True),
        "its drop_remainder",
    ),
    "batch of batches": (
        lambda: Dataset.range(60).batch(3).map(tf.reduce_sum).batch(4),
        "its batch",
    ),
    "seeded draws": (
        lambda: Dataset.range(60).map(lambda _: tf.random.uniform([], 0, 1 << 40, tf.int64, 1)),
        "its seeded RandomUniformInt",
    ),
    "generator": (generated, "its random generator"),
    "counter": (counted, "changes a variable"),
    "shuffled interleave": (
        lambda: Dataset.range(9).shuffle(9).interleave(parts, 2),
        "lacks num_parallel_calls",
    ),
    "repeated interleave": (
        lambda: Dataset.range(9).repeat(2).interleave(parts, 2),
        "lacks num_parallel_calls",
    ),
    "repeated repeat": (lambda: Dataset.range(60).repeat(2).repeat(2), "repeat within a repeat"),
    "choose": (
        lambda: Dataset.choose_from_datasets(two(), Dataset.range(2).repeat(10), False),
        "its choose_from_datasets",
    ),
    "unique": (lambda: Dataset.range(60).map(lambda n: n % 5).unique(), "its unique"),
}
