"""The trainer's orders that compare readers. Each loads from every cache line that it is given."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import feedline
import numpy as np
import tensorflow as tf
from tensorflow.python.data.experimental.ops import testing

from bench.workloads import WARMUP_SECONDS, WORKLOADS

Sample = dict[str, float]
STOCK = tf.data.experimental.service
CACHE_LINE = 64
# TensorFlow's eager iterator costs more than a small element, so those are batched in the trainer.
SMALL_BYTES = 1 << 16
SMALL_BATCH = 100


def touch(array: Any) -> None:
    array.ravel()[:: CACHE_LINE // array.itemsize].max()


def rate_of(arrays: Iterator[Any], seconds: float, elements_in_each: int = 1) -> Sample:
    def read_for(duration: float) -> float:
        began = time.monotonic()
        for count, array in enumerate(arrays, 1):
            touch(array)
            if (elapsed := time.monotonic() - began) > duration:
                return count / elapsed
        raise RuntimeError("the dataset ran out")

    next(arrays)
    read_for(WARMUP_SECONDS)
    return {"rate": read_for(seconds) * elements_in_each}


def sample_element(workload: str) -> Any:
    return np.array(next(iter(WORKLOADS[workload].make())))


def in_tensorflow(
    service: str,
    workload: str,
    seconds: float,
    transport: str = "",
    compress: bool = True,
    **_: int,
) -> Sample:
    """TensorFlow's `distribute`, or Feedline's if there is a transport."""
    distribute = (feedline if transport else STOCK).distribute(
        WORKLOADS[workload].processing_mode,
        service,
        data_transfer_protocol=transport or None,
        compression="AUTO" if compress else None,
    )
    dataset = WORKLOADS[workload].make().apply(distribute)
    batch = SMALL_BATCH if sample_element(workload).nbytes < SMALL_BYTES else 1
    # numpy() would copy.
    arrays = (tensor._numpy() for tensor in (dataset.batch(batch) if batch > 1 else dataset))
    return rate_of(arrays, seconds, batch)


def register(service: str, workload: str, **_: int) -> Sample:
    """Under the workload's name."""
    STOCK.register_dataset(service, WORKLOADS[workload].make(), dataset_id=workload)
    return {"bytes": sample_element(workload).nbytes}


def in_numpy(service: str, workload: str, seconds: float, transport: str, **_: int) -> Sample:
    mode = WORKLOADS[workload].processing_mode
    with feedline.read(service, workload, mode, transport=transport) as reader:
        return rate_of(reader, seconds)


def in_torch(service: str, workload: str, seconds: float, loader_workers: int, **_: int) -> Sample:
    """From Feedline, or else from that many of PyTorch's own processes, which only hand it over."""
    from torch.utils.data import DataLoader, IterableDataset

    element = sample_element(workload)

    class Repeated(IterableDataset[Any]):
        def __iter__(self) -> Iterator[Any]:
            return itertools.repeat(element)

    served = feedline.torch.Dataset(service, workload, "parallel_epochs")
    loader = DataLoader(Repeated() if loader_workers else served, None, num_workers=loader_workers)
    return rate_of((tensor.numpy() for tensor in loader), seconds)


def one_epoch(service: str, dataset: tf.data.Dataset, ours: bool) -> Callable[[], Iterator[Any]]:
    dataset_id = STOCK.register_dataset(service, dataset)
    if ours:
        return lambda: feedline.read(service, dataset_id)
    remote = STOCK.from_dataset_id("distributed_epoch", service, dataset_id, dataset.element_spec)
    return lambda: iter(remote)


def short_epoch(service: str, ours: bool, **_: int) -> Sample:
    begin = one_epoch(service, tf.data.Dataset.range(10), ours)
    times = []
    for _epoch in range(3):
        began = time.monotonic()
        assert [int(number) for number in begin()] == list(range(10))
        times.append(time.monotonic() - began)
    return {"ms": 1000 * float(np.median(times))}


def delay(service: str, ours: bool, **_: int) -> Sample:
    """From the pipeline's last op to the reader, at an element every 10 ms."""
    slow = tf.data.Dataset.range(320).apply(testing.sleep(10_000)).map(lambda _: tf.timestamp())
    delays = [1000 * (time.time() - float(made)) for made in one_epoch(service, slow, ours)()][20:]
    return {"median": float(np.median(delays)), "p99": float(np.percentile(delays, 99))}


ORDERS: dict[str, Callable[..., Sample]] = {
    order.__name__: order
    for order in (in_tensorflow, register, in_numpy, in_torch, short_epoch, delay)
}
