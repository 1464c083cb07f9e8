"""The trainer's orders for unit_cases.py."""

import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

import feedline
import numpy as np
import tensorflow as tf
from tensorflow.data import Dataset
from tensorflow.python.data.experimental.ops import testing

Sample = dict[str, float]
SLEEP_SECONDS = 0.02
RECORDS_IN_A_FILE = 25
BATCH = 8


def slow(dataset: Dataset) -> Dataset:
    return dataset.apply(testing.sleep(round(SLEEP_SECONDS * 1e6)))


def records_from_files(folder: Path, records: int) -> Dataset:
    if not folder.exists():
        folder.mkdir()
        for first in range(0, records, RECORDS_IN_A_FILE):
            lines = range(first, min(first + RECORDS_IN_A_FILE, records))
            (folder / f"{first}.txt").write_text("".join(f"{line}\n" for line in lines))
    lines = Dataset.list_files(f"{folder}/*").interleave(tf.data.TextLineDataset, cycle_length=4)
    return lines.map(lambda line: tf.strings.to_number(line, tf.int64))


def pictures(folder: Path, records: int) -> Dataset:
    import keras

    if not folder.exists():
        png = tf.io.encode_png(tf.zeros([4, 4, 3], tf.uint8)).numpy()
        for number in range(records):
            (folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
            (folder / str(number % 2) / f"{number}.png").write_bytes(png)
    load = keras.utils.image_dataset_from_directory
    return load(folder, image_size=(4, 4), batch_size=None, verbose=False)


def make_shape(shape: str, folder: Path, records: int) -> Dataset:
    """Each sleeps once for each of `records` records."""

    def files() -> Dataset:
        return records_from_files(folder / f"files-{records}", records)

    def slices(count: int = records) -> Dataset:
        return Dataset.from_tensor_slices(np.arange(count)).shuffle(count)

    def sequences() -> Dataset:
        return slow(slices().map(lambda number: tf.range(number % 30 + 1)))

    def augment(number: tf.Tensor) -> tf.Tensor:
        return tf.cast(number, tf.float32) + tf.random.uniform([])

    halves = [slices(records // 2), slices(records // 2)]
    shapes: dict[str, Callable[[], Dataset]] = {
        "files": lambda: slow(files().shuffle(100)).batch(BATCH),
        "slices": lambda: slow(slices().map(augment, tf.data.AUTOTUNE)).batch(BATCH),
        "repeat": lambda: slow(slices(records // 4)).batch(BATCH).repeat(4),
        "filter": lambda: slow(slices()).filter(lambda number: number % 3 > 0).batch(BATCH),
        "padded batches": lambda: sequences().padded_batch(BATCH),
        "buckets": lambda: sequences().bucket_by_sequence_length(tf.size, [10, 20], [BATCH] * 3),
        "sampling": lambda: slow(Dataset.sample_from_datasets(halves)).batch(BATCH),
        "Keras's loader": lambda: slow(pictures(folder / f"png-{records}", records)).batch(BATCH),
        "assert_cardinality": lambda: slow(
            files().apply(tf.data.experimental.assert_cardinality(records))
        ).batch(BATCH),
    }
    return shapes[shape]()


def warm_up(service: str, workers: int, **_: int) -> Sample:
    """Makes every server load TensorFlow."""
    for mode in ("distributed_epoch", "parallel_epochs"):
        count = len(list(Dataset.range(1).apply(feedline.distribute(mode, service))))
    assert count == workers
    return {}


def read_shape(
    service: str, shape: str, folder: str, workers: int, seconds: float, **_: int
) -> Sample:
    """Times a whole epoch, from the making of its iterator to its end."""
    records = workers * 4 * round(seconds / SLEEP_SECONDS / 4)
    dataset = make_shape(shape, Path(folder), records)
    dataset = dataset.apply(feedline.distribute("distributed_epoch", service))
    began = time.monotonic()
    for _element in dataset:
        pass
    return {"rate": records / (time.monotonic() - began)}


def lose_worker(service: str, reader: str, kill_at: float, worker_pid: int) -> Sample:
    """Kills the first worker when that share of three long files has arrived."""
    records = 1000
    api = feedline if reader == "feedline" else tf.data.experimental.service
    files = Dataset.range(3).flat_map(lambda i: Dataset.range(i * records, (i + 1) * records))
    dataset = files.apply(testing.sleep(2000)).apply(api.distribute("distributed_epoch", service))
    arrivals, seen = [], set()
    for number in dataset:
        arrivals.append(time.monotonic())
        seen.add(int(number))
        if len(arrivals) == round(kill_at * 3 * records):
            os.kill(worker_pid, signal.SIGKILL)
    assert len(seen) == 3 * records
    return {"gap": float(np.diff(arrivals).max())}


def learn_digits(service: str, folder: str, files: int, where: str, seed: int, **_: int) -> Sample:
    """Fits a linear classifier by plain gradient descent, which shows any lack of mixing."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    rows = np.column_stack([digits.target, digits.data / 16]).astype(np.float32)
    test, train = rows[::5], np.delete(rows, np.s_[::5], axis=0)
    by_class = train[np.argsort(train[:, 0], kind="stable")]
    for index, part in enumerate(np.array_split(by_class, files)):
        Path(folder, f"{index}.bin").write_bytes(part.tobytes())
    dataset = (
        Dataset.list_files(f"{folder}/*.bin", seed=seed)
        .interleave(lambda file: tf.data.FixedLengthRecordDataset(file, rows[0].nbytes), 16)
        .shuffle(200, seed=seed)
        .map(lambda record: tf.io.decode_raw(record, tf.float32))
        .batch(32)
    )
    if where == "served":
        dataset = dataset.apply(feedline.distribute("distributed_epoch", service))
    weights = np.zeros((64, 10))
    for _epoch in range(5):
        for batch in dataset.as_numpy_iterator():
            scores = np.exp(batch[:, 1:] @ weights)
            errors = scores / scores.sum(1, keepdims=True) - np.eye(10)[batch[:, 0].astype(int)]
            weights -= 0.3 * batch[:, 1:].T @ errors / 32
            # A real model's step takes time, during which every worker has a batch ready.
            time.sleep(0.002)
    return {"accuracy": 100 * float(np.mean((test[:, 1:] @ weights).argmax(1) == test[:, 0]))}


ORDERS: dict[str, Callable[..., Sample]] = {
    "warm_up": warm_up,
    "read_shape": read_shape,
    "lose_worker": lose_worker,
    "learn_digits": learn_digits,
}
