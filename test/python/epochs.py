"""Reads dynamically sharded epochs with Feedline's reader, and compares them with local ones."""

import json
import subprocess
import uuid
from collections import Counter

import feedline
import numpy as np
import tensorflow as tf


def open_epoch(service, dataset, **options):
    """A reader of a job of its own. Returns the job's name too."""
    name = uuid.uuid4().hex
    feedline.register_dataset(service, dataset, dataset_id=name)
    return name, feedline.read(service, name, job_name=name, **options)


def read_epoch(cluster, dataset, **options):
    _, reader = open_epoch(cluster.service, dataset, **options)
    with reader:
        return list(reader)


def bottleneck_of(cluster, dataset):
    """As the status gives it while the epoch runs. It needs more than one element."""
    name, reader = open_epoch(cluster.service, dataset, buffer_bytes=1)
    with reader:
        next(reader)
        status = subprocess.check_output(["feedline", "status", cluster.address, "--json"])
    (job,) = (job for job in json.loads(status)["jobs"] if job.get("name") == name)
    return job.get("bottleneck", "")


def as_tuple(element):
    """The values of all its components."""
    return tuple(value for part in tf.nest.flatten(element) for value in np.ravel(part).tolist())


def records(elements):
    return Counter(map(as_tuple, elements))


def rows(batches):
    """The records in the batches, each without the zeros that may pad it."""
    parts = (zip(*tf.nest.flatten(batch), strict=True) for batch in batches)
    return Counter(
        tuple(value for value in as_tuple(row) if value != 0) for part in parts for row in part
    )


def batch_sizes(batches):
    return Counter(len(tf.nest.flatten(batch)[0]) for batch in batches)
