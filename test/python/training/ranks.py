"""Pipelines as people write them, and ranks that read them in step."""

import json
import uuid
from contextlib import ExitStack
from itertools import count

import feedline
import tensorflow as tf

Dataset = tf.data.Dataset
FILES, BATCH = 20, 8
# The files differ in length.
SIZE = sum(30 + 7 * file for file in range(FILES))


def lines_in(folder):
    numbers = count(1)
    for file in range(FILES):
        rows = (f"{next(numbers)}\n" for _ in range(30 + 7 * file))
        (folder / f"{file:02}.txt").write_text("".join(rows))
    lines = Dataset.list_files(f"{folder}/*.txt").interleave(tf.data.TextLineDataset, 2)
    return lines.shuffle(50).map(lambda line: tf.strings.to_number(line, tf.int64))


def slices():
    return Dataset.from_tensor_slices(tf.range(1, SIZE + 1, dtype=tf.int64))


def buckets(numbers):
    sequences = numbers.map(lambda n: tf.fill([n % 5 + 1], n))
    return sequences.bucket_by_sequence_length(lambda x: tf.shape(x)[0], [2, 4], [3, 5, 7]).map(
        lambda batch: batch[:, 0]
    )


def sampled(folder):
    odd, even = Dataset.range(1, SIZE + 1, 2), lines_in(folder).filter(lambda n: n % 2 == 0)
    return Dataset.sample_from_datasets([odd, even], [0.7, 0.3])


def tiny_files():
    return Dataset.range(1, SIZE + 1).flat_map(Dataset.from_tensors)


# Each gives the numbers from 1 to SIZE, in batches.
SHAPES = {
    "files": lambda folder: lines_in(folder).batch(BATCH),
    "slices": lambda _: slices().shuffle(SIZE).map(tf.identity, tf.data.AUTOTUNE).batch(BATCH),
    "tiny files": lambda _: tiny_files().batch(BATCH),
    "unknown size": lambda folder: slices().filter(lambda n: n > 0).skip(0).batch(BATCH),
    "sampled": lambda folder: sampled(folder).batch(BATCH),
    "buckets": lambda folder: buckets(lines_in(folder)),
    "shuffled batches": lambda folder: lines_in(folder).batch(BATCH).shuffle(5),
    "sampled buckets": lambda folder: buckets(sampled(folder)),
}
EVERY_NUMBER = list(range(1, SIZE + 1))


def register(cluster, dataset):
    name = uuid.uuid4().hex
    feedline.register_dataset(cluster.service, dataset, dataset_id=name)
    return name


class Ranks(ExitStack):
    """One job's readers. Each step is a list with an element of each."""

    def __init__(self, cluster, dataset_id, count, state=None, job_name=None, **options):
        super().__init__()
        job_name = job_name or uuid.uuid4().hex
        self.readers = [
            self.enter_context(
                feedline.read(
                    cluster.service,
                    dataset_id,
                    job_name=job_name,
                    rank=rank,
                    world_size=count,
                    **options,
                )
            )
            for rank in range(count)
        ]
        for reader in self.readers if state else ():
            reader.load_state_dict(json.loads(json.dumps(state)))

    def __iter__(self):
        return self

    def __next__(self):
        step = [next(reader, None) for reader in self.readers]
        if all(element is None for element in step):
            raise StopIteration
        return [None if element is None else element.tolist() for element in step]

    def state(self):
        """Which must be the same on all ranks."""
        first, *others = (reader.state_dict() for reader in self.readers)
        assert all(other == first for other in others)
        return first


def numbers_in(steps):
    return sorted(n for step in steps for batch in step if batch is not None for n in batch)
