"""The trainer's orders for training_cases.py."""

import itertools
import json
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import feedline
import numpy as np
import tensorflow as tf

from bench.client_orders import Sample, rate_of

RECORDS_IN_A_FILE = 300
BATCH = 32


def in_step(
    service: str, workload: str, seconds: float, readers: int, how: str, **_: int
) -> Sample:
    """Takes an element from each reader of one job in turn."""
    name = uuid.uuid4().hex if readers > 1 else None

    def read(rank: int) -> feedline.Reader:
        if how == "ranks":
            return feedline.read(service, workload, job_name=name, rank=rank, world_size=readers)
        if how == "ordered":
            return feedline.read(service, workload, seed=1, ordered=True)
        return feedline.read(service, workload, job_name=name)

    with ExitStack() as stack:
        opened = [stack.enter_context(read(rank)) for rank in range(readers)]
        return rate_of(map(next, itertools.cycle(opened)), seconds)


def register_files(service: str, folder: str, files: int, **_: int) -> Sample:
    """As "files". Their lengths differ by up to a half."""
    random = np.random.default_rng(0)
    lengths = random.integers(RECORDS_IN_A_FILE * 3 // 4, RECORDS_IN_A_FILE * 5 // 4, files)
    for index, length in enumerate(lengths):
        Path(f"{folder}/{index}").write_text("".join(f"{row}\n" for row in range(length)))
    lines = tf.data.Dataset.list_files(f"{folder}/*").interleave(tf.data.TextLineDataset, 2)
    dataset = lines.shuffle(500).batch(BATCH)
    feedline.register_dataset(service, dataset, dataset_id="files", replace=True)
    return {"batches": -(-int(lengths.sum()) // BATCH)}


def save_and_resume(service: str, early: int, late: int, lanes: int, **_: int) -> Sample:
    """Saves a state at every step, and resumes two of them. With no lanes, it is first come."""

    def read() -> feedline.Reader:
        return feedline.read(service, "files", ordered=lanes > 0, lanes=lanes or None)

    times, sizes, kept = [], [], {}
    with read() as reader:
        for step, _batch in enumerate(itertools.islice(reader, late), 1):
            began = time.monotonic()
            state = reader.state_dict()
            times.append(1000 * (time.monotonic() - began))
            sizes.append(len(json.dumps(state)))
            if step in (early, late):
                kept["early" if step == early else "late"] = state
    sample = {"ms": float(np.median(times)), "kb": max(sizes) / 1000}
    for when, state in kept.items():
        with read() as reader:
            began = time.monotonic()
            reader.load_state_dict(state)
            next(reader)
            sample[when] = 1000 * (time.monotonic() - began)
    return sample


ORDERS: dict[str, Callable[..., Sample]] = {
    order.__name__: order for order in (in_step, register_files, save_and_resume)
}
