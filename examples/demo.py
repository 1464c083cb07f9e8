"""Trains a Keras model from Feedline while a worker is killed, and then streams photographs.

The model reads with `feedline.distribute`, and the photographs with TensorFlow's own client.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from importlib.resources import files

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import feedline
import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

EPOCHS = 8
FILES = 24
BATCH = 32
PHOTOGRAPHS = ("rocket.jpg", "hubble_deep_field.jpg", "astronaut.png", "coffee.png", "chelsea.png")
CROPS_PER_PHOTOGRAPH = 320


def start(stack: ExitStack, *arguments: str) -> tuple[subprocess.Popen[str], str]:
    """Runs a server until `stack` closes, or this process dies. Returns it and its address."""
    command = ["setpriv", "--pdeathsig", "TERM", "feedline", *arguments]
    process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    stack.callback(process.terminate)
    assert process.stdout is not None
    ready = process.stdout.readline()
    if not ready:
        sys.exit(f"feedline {arguments[0]} did not start")
    print(f"{arguments[0]:10} {ready}", end="", flush=True)
    return process, ready.split()[-1]


def write_files(folder: str, images: np.ndarray, labels: np.ndarray) -> None:
    """Each record holds its own number, its label and its pixels."""
    rows = np.column_stack([np.arange(len(images)), labels, images]).astype("float32")
    for index, part in enumerate(np.array_split(rows, FILES)):
        with tf.io.TFRecordWriter(f"{folder}/{index}.tfrecord") as writer:
            for row in part:
                writer.write(row.tobytes())


def parse_and_add_noise(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    row = tf.io.decode_raw(record, tf.float32)
    image = tf.reshape(row[2:], (8, 8, 1)) + tf.random.normal((8, 8, 1), stddev=0.1)
    return tf.cast(row[0], tf.int32), image, row[1]


def train_on_digits(service: str, folder: str, victim: subprocess.Popen[str]) -> None:
    digits = load_digits()
    x, test_x, y, test_y = train_test_split(
        digits.data / 16, digits.target, test_size=0.2, random_state=0
    )
    write_files(folder, x, y)
    print(f"\nTraining on {len(x):,} handwritten digits in {FILES} files")

    dataset = tf.data.Dataset.list_files(f"{folder}/*.tfrecord")
    dataset = dataset.interleave(tf.data.TFRecordDataset, cycle_length=4).shuffle(500)
    dataset = dataset.map(parse_and_add_noise, tf.data.AUTOTUNE).batch(BATCH)
    # Everything above this line runs on the workers.
    dataset = dataset.apply(feedline.distribute("distributed_epoch", service))

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            keras.layers.Conv2D(16, 3, activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile(
        keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    for epoch in range(1, EPOCHS + 1):
        arrivals = np.zeros(len(x), int)
        for step, (numbers, images, labels) in enumerate(dataset):
            np.add.at(arrivals, numbers, 1)
            model.train_on_batch(images, labels)
            if (epoch, step) == (EPOCHS // 2, 5):
                victim.kill()
                print("Killed a worker, in the middle of the epoch")
        once, lost, repeated = (arrivals == 1).sum(), (arrivals == 0).sum(), (arrivals > 1).sum()
        print(f"Epoch {epoch}: {once:,} records arrived once, {lost} lost, {repeated} repeated")
        if lost or repeated:
            sys.exit("The epoch was not whole")
    _, accuracy = model.evaluate(test_x.reshape(-1, 8, 8, 1), test_y, verbose=0)
    print(f"Test accuracy: {accuracy:.1%} on {len(test_x)} unseen digits")


def stream_photographs(service: str) -> None:
    paths = [str(files("skimage") / "data" / name) for name in PHOTOGRAPHS] * CROPS_PER_PHOTOGRAPH
    print(
        f"\nDecoding, cropping and batching {len(paths):,} photographs, split between the workers"
    )

    def load(path: tf.Tensor) -> tf.Tensor:
        image = tf.io.decode_image(tf.io.read_file(path), channels=3, expand_animations=False)
        return tf.image.random_crop(image, (224, 224, 3))

    dataset = tf.data.Dataset.from_tensor_slices(paths).map(load, tf.data.AUTOTUNE).batch(32)
    dataset = dataset.apply(tf.data.experimental.service.distribute("distributed_epoch", service))

    progress = keras.utils.Progbar(
        len(paths), unit_name="crop", verbose=1 if sys.stdout.isatty() else 2
    )
    crops = 0
    began = last_batch = time.monotonic()
    for batch in dataset:
        crops += len(batch)
        last_batch = time.monotonic()
        progress.update(crops)
    rate = crops / (last_batch - began)
    print(f"Photograph throughput: {rate:,.0f} crops/s ({crops:,} of {len(paths):,} arrived)")


def main() -> None:
    with ExitStack() as stack:
        with socket.create_server(("127.0.0.1", 0)) as free:
            http_port = free.getsockname()[1]
        _, dispatcher = start(stack, "dispatcher", f"--http_port={http_port}")
        workers = [
            start(stack, "worker", f"--dispatcher_address={dispatcher}")[0] for _ in range(3)
        ]
        print(f"Watch it live at http://127.0.0.1:{http_port}", flush=True)
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        train_on_digits(f"grpc://{dispatcher}", folder, victim=workers[0])
        stream_photographs(f"grpc://{dispatcher}")


if __name__ == "__main__":
    main()
