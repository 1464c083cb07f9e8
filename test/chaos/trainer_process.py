"""A TensorFlow trainer that writes long files, and prints what it misses or gets twice of them.

Usage: python -m chaos.trainer_process SERVICE FOLDER RECORDS READER
"""

import json
import sys

import feedline
import numpy as np
import tensorflow as tf
from tensorflow.python.data.experimental.ops import testing

from chaos import BATCH

FILES = 12


def write_files(folder: str, records: int) -> None:
    for index, numbers in enumerate(np.array_split(np.arange(records), FILES)):
        with tf.io.TFRecordWriter(f"{folder}/{index}.tfrecord") as writer:
            for number in numbers:
                writer.write(np.full(1024, number, np.int64).tobytes())


def parse(record: tf.Tensor) -> tf.Tensor:
    return tf.io.decode_raw(record, tf.int64)


def main() -> None:
    service, folder, records = sys.argv[1], sys.argv[2], int(sys.argv[3])
    api = feedline if sys.argv[4] == "feedline" else tf.data.experimental.service
    write_files(folder, records)
    dataset = (
        tf.data.Dataset.list_files(f"{folder}/*.tfrecord")
        .interleave(tf.data.TFRecordDataset, cycle_length=2)
        .shuffle(500)
        .map(parse, tf.data.AUTOTUNE)
        .apply(testing.sleep(1000))
        .batch(BATCH)
        .apply(api.distribute("distributed_epoch", service, job_name="chaos"))
        .map(lambda rows: tf.where(tf.reduce_all(rows == rows[:, :1], axis=1), rows[:, 0], -1))
    )
    while True:
        batches = list(dataset.as_numpy_iterator())
        numbers = np.concatenate([np.empty(0, np.int64), *batches])
        # This refuses the -1 of a corrupt record.
        times = np.bincount(numbers, minlength=records)
        short = {frozenset(batch.tolist()) for batch in batches if len(batch) < BATCH}
        outcome = {
            "delivered": len(numbers),
            "lost": int(np.sum(times == 0)),
            "repeated": int(np.sum(np.maximum(times - 1, 0))),
            "short": len(short),
        }
        print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    main()
