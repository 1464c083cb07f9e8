"""A TensorFlow trainer that prints what it missed or got twice in each epoch.

Usage: python -m chaos.trainer_process SERVICE ELEMENTS READER
"""

import json
import sys

import feedline
import numpy as np
import tensorflow as tf
from tensorflow.python.data.experimental.ops import testing


def main() -> None:
    elements = int(sys.argv[2])
    api = feedline if sys.argv[3] == "feedline" else tf.data.experimental.service
    # Each element is one split, so the dispatcher's count of lost splits can be checked.
    dataset = (
        tf.data.Dataset.range(elements)
        .apply(testing.sleep(1000))
        .shuffle(50)
        .map(lambda number: (number, tf.fill([1024], number)))
        .apply(api.distribute("distributed_epoch", sys.argv[1], job_name="chaos"))
        .map(lambda number, payload: tf.where(tf.reduce_all(payload == number), number, -1))
        .batch(1000)
    )
    while True:
        numbers = np.concatenate([np.empty(0, np.int64), *dataset.as_numpy_iterator()])
        # This refuses the -1 of a corrupt element.
        times = np.bincount(numbers, minlength=elements)
        lost, repeated = np.sum(times == 0), np.sum(np.maximum(times - 1, 0))
        print(
            json.dumps({"delivered": len(numbers), "lost": int(lost), "repeated": int(repeated)}),
            flush=True,
        )


if __name__ == "__main__":
    main()
