"""Half-read epochs whose readers' states are kept. Run it to write this release's to a file."""

import json
import sys
from itertools import islice
from pathlib import Path

import feedline
import tensorflow as tf

from harness.cluster import Cluster

Dataset = tf.data.Dataset
SIZE = 900
ORDERED = {"seed": 3, "ordered": True}


def slices():
    return Dataset.from_tensor_slices(list(range(SIZE))).shuffle(SIZE).batch(16)


def shards():
    """Like files of 30 records, but with no paths to differ between machines."""
    numbers = Dataset.range(SIZE // 30).shuffle(30)
    records = numbers.interleave(lambda n: Dataset.range(30 * n, 30 * n + 30), cycle_length=3)
    return records.shuffle(50).map(lambda n: n + tf.random.uniform([], 0, 1, tf.int64)).batch(16)


CASES = {
    f"{pipeline.__name__}, {way}": (pipeline, options)
    for pipeline in (slices, shards)
    for way, options in {"first come": {}, "ordered": ORDERED}.items()
}


def reader_of(cluster, case):
    pipeline, options = CASES[case]
    feedline.register_dataset(cluster.service, pipeline(), dataset_id=case)
    return feedline.read(cluster.service, case, **options)


def half_read(cluster, case):
    with reader_of(cluster, case) as reader:
        taken = [batch.tolist() for batch in islice(reader, 25)]
        return {"taken": taken, "state": reader.state_dict(), "rest": [b.tolist() for b in reader]}


if __name__ == "__main__":
    with Cluster() as servers:
        servers.add_worker()
        servers.add_worker()
        lines = [json.dumps({"case": case} | half_read(servers, case)) for case in CASES]
    Path(sys.argv[1]).write_text("\n".join(lines) + "\n")
