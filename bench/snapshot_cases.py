"""How fast distributed_save writes, and how fast the disk and the compressor alone could."""

import ctypes
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.comparison import KINDS, Row, Sample, Target, alternate, take_turns
from bench.shared import Bench, start_cluster
from harness.cluster import Cluster, Kind

TARGET = Target("≥", 1.5)
MB = 1e6
# As Feedline and TensorFlow cut a chunk for Snappy.
BLOCK_BYTES = 256 << 10
# What a turn saves, for each of its seconds.
BULK_BYTES = 400e6
SPLITS = 3000
SYNC_FILE_RANGE_WRITE = 2


def _blocks(element: bytes) -> list[bytes]:
    data = element * (BLOCK_BYTES // len(element) + 1)
    return [
        data[at : at + BLOCK_BYTES] for at in range(0, len(data) - BLOCK_BYTES + 1, BLOCK_BYTES)
    ]


def disk(size: int) -> Sample:
    """Plain writes to one file, which is synced and dropped from the cache as it grows."""
    block = os.urandom(4 << 20)
    write_behind = ctypes.CDLL(None).sync_file_range
    write_behind.argtypes = [ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint]
    with (
        TemporaryDirectory() as folder,
        open(Path(folder, "data"), "wb", buffering=0) as file,
        ThreadPoolExecutor(1) as pool,
    ):

        def settle(size: int) -> None:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, size, os.POSIX_FADV_DONTNEED)

        os.sync()
        began = time.monotonic()
        syncing = pool.submit(settle, 0)
        while (offset := file.tell()) < size:
            write_behind(file.fileno(), offset, file.write(block), SYNC_FILE_RANGE_WRITE)
            if syncing.done():
                syncing = pool.submit(settle, file.tell())
        os.fdatasync(file.fileno())
        return {"rate": file.tell() / MB / (time.monotonic() - began)}


def snappy(blocks: list[bytes], seconds: float) -> Sample:
    """On every core, with nothing else to do."""
    compress = ctypes.CDLL(str(Path(sys.prefix, "lib/libsnappy.so"))).snappy_compress
    compress.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p, ctypes.c_void_p]
    began = time.monotonic()

    def work(_: int) -> int:
        output = ctypes.create_string_buffer(2 * BLOCK_BYTES)
        done = 0
        while time.monotonic() - began < seconds:
            for block in blocks:
                if compress(block, len(block), output, ctypes.byref(ctypes.c_size_t(len(output)))):
                    raise RuntimeError("Snappy failed")
                done += len(block)
        return done

    cores = len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(cores) as pool:
        return {"rate": sum(pool.map(work, range(cores))) / MB / (time.monotonic() - began)}


def snapshot(workload: str, per_split: int, compression: str | None, bench: Bench) -> list[Row]:
    """From the request until DONE. Feedline has synced its data by then, and stock has not."""
    import numpy as np
    import tensorflow as tf

    from bench.workloads import WORKLOADS

    element = next(iter(WORKLOADS[workload].make())).numpy()
    # Enough different ones to fill a block, or Snappy would find the repeats.
    variety = BLOCK_BYTES // element.nbytes + 1
    random = np.random.default_rng(0)
    elements = np.stack([element, *(random.permutation(element) for _ in range(variety - 1))])
    splits = min(BULK_BYTES / (per_split * element.nbytes), SPLITS) * bench.seconds

    def dataset(count: int) -> tf.data.Dataset:
        if variety == 1:
            return tf.data.Dataset.range(count).map(lambda _: element)
        rows = tf.data.Dataset.from_tensor_slices(elements).repeat().take(per_split)
        if per_split > 1:
            return tf.data.Dataset.range(count).flat_map(lambda _: rows)
        return tf.data.Dataset.range(count).map(lambda i: tf.gather(elements, i % variety))

    def save(cluster: Cluster, count: int) -> Sample:
        data = dataset(count)
        size = count * per_split * element.nbytes
        # So that no turn pays for the last one's writes.
        os.sync()
        with TemporaryDirectory() as folder:
            path = Path(folder, "snapshot")
            began = time.monotonic()
            tf.data.experimental.distributed_save(data, str(path), cluster.address, compression)
            while not (path / "DONE").exists():
                if (path / "ERROR").exists():
                    raise RuntimeError((path / "ERROR").read_text())
                time.sleep(0.005)
            done = time.monotonic()
            os.sync()
            return {
                "rate": size / MB / (done - began),
                "synced": size / MB / (time.monotonic() - began),
                "on_disk": sum(chunk.stat().st_size for chunk in path.glob("chunks/*")) / size,
            }

    with ExitStack() as stack:
        contenders: dict[str, Callable[[], Sample]] = {}
        for kind in KINDS:
            work_dir = stack.enter_context(TemporaryDirectory())
            cluster = stack.enter_context(
                Cluster(kind, work_dir=work_dir, fault_tolerant_mode=True)
            )
            cluster.add_worker(heartbeat_interval_ms=20)
            save(cluster, 1)
            contenders[kind] = partial(save, cluster, round(splits))
        contenders["disk"] = partial(disk, round(splits * per_split * element.nbytes))
        if compression:
            contenders["snappy"] = partial(snappy, _blocks(elements.tobytes()), bench.seconds / 3)
        rounds = take_turns(bench.rounds, contenders)
    for sample, saved in zip(rounds.samples["disk"], rounds.samples["feedline"], strict=True):
        sample["rate"] /= saved["on_disk"]

    title = f"Snapshot, {workload}, {per_split:,} to a split, compression {compression}: MB/s"
    rows = [
        rounds.row(title, "rate", TARGET),
        rounds.row("The same, until stock's are on the disk too", "synced"),
        rounds.row("The same, against the disk alone", "rate", peer="disk"),
    ]
    if compression:
        rows.append(rounds.row("The same, against Snappy alone", "rate", peer="snappy"))
    return rows


def beside_a_trainer(bench: Bench) -> list[Row]:
    """One worker decodes photographs for a trainer, and then for an endless snapshot as well."""
    import tensorflow as tf

    from bench.workloads import photographs

    batches = photographs().take(100)
    endless = tf.data.Dataset.range(1 << 40).flat_map(lambda _: batches)
    train = partial(bench.trainer.order, workload="photographs", seconds=bench.seconds)

    def measure(kind: Kind) -> Sample:
        with TemporaryDirectory() as folder, start_cluster(kind, work_dir=folder) as cluster:
            alone = train(cluster)["rate"]
            path = Path(folder, "snapshot")
            tf.data.experimental.distributed_save(endless, str(path), cluster.address)
            while not any(path.glob("streams/*/uncommitted_chunks")):
                time.sleep(0.01)
            beside = train(cluster)["rate"]
            if (path / "ERROR").exists():
                raise RuntimeError((path / "ERROR").read_text())
            return {"kept": 100 * beside / alone}

    rounds = alternate(min(bench.rounds, 3), measure)
    return [rounds.row("A trainer beside a snapshot, photographs: % of its rate alone", "kept")]


CASES: dict[str, Callable[[Bench], list[Row]]] = {
    "snapshot_tokens": partial(snapshot, "tokens", 1, "AUTO"),
    "snapshot_token_files": partial(snapshot, "tokens", 1000, "AUTO"),
    "snapshot_images": partial(snapshot, "images", 1, "AUTO"),
    "snapshot_raw_images": partial(snapshot, "images", 1, None),
    "snapshot_beside_trainer": beside_a_trainer,
}
