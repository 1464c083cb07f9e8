"""Trains a Keras model from Feedline, and then streams photographs through it.

Nothing here imports Feedline: the trainer uses TensorFlow's own `distribute`.
"""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from importlib.resources import files

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import keras
import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

EPOCHS = 8
STEPS_PER_EPOCH = 300
BATCH = 64
PHOTOGRAPHS = ("rocket.jpg", "hubble_deep_field.jpg", "astronaut.png", "coffee.png", "chelsea.png")
CROPS_PER_PHOTOGRAPH = 320


def start(stack: ExitStack, *arguments: str) -> str:
    """Runs a server until `stack` closes, or this process dies. Returns its address."""
    command = ["setpriv", "--pdeathsig", "TERM", "feedline", *arguments]
    process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    stack.callback(process.terminate)
    assert process.stdout is not None
    ready = process.stdout.readline()
    if not ready:
        sys.exit(f"feedline {arguments[0]} did not start")
    print(f"{arguments[0]:10} {ready}", end="", flush=True)
    return ready.split()[-1]


def train_on_digits(service: str) -> None:
    digits = load_digits()
    images = (digits.images[..., None] / 16).astype("float32")
    x, test_x, y, test_y = train_test_split(images, digits.target, test_size=0.2, random_state=0)
    print(f"\nTraining on {len(x):,} handwritten digits, which the workers shuffle and augment")

    def add_noise(batch: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return batch + tf.random.normal(tf.shape(batch), stddev=0.1), labels

    dataset = tf.data.Dataset.from_tensor_slices((x, y)).repeat().shuffle(len(x))
    dataset = dataset.batch(BATCH).map(add_noise)
    # Everything above this line runs on the workers.
    dataset = dataset.apply(tf.data.experimental.service.distribute("parallel_epochs", service))

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            keras.layers.Conv2D(16, 3, activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    began = time.monotonic()
    model.fit(
        dataset.prefetch(tf.data.AUTOTUNE),
        epochs=EPOCHS,
        steps_per_epoch=STEPS_PER_EPOCH,
        shuffle=False,
        verbose=1 if sys.stdout.isatty() else 2,
    )
    rate = EPOCHS * STEPS_PER_EPOCH * BATCH / (time.monotonic() - began)
    _, accuracy = model.evaluate(test_x, test_y, verbose=0)
    print(f"Test accuracy: {accuracy:.1%} on {len(test_x)} unseen digits")
    print(f"Training throughput: {rate:,.0f} examples/s")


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
        dispatcher = start(stack, "dispatcher", f"--http_port={http_port}")
        for _ in range(2):
            start(stack, "worker", f"--dispatcher_address={dispatcher}")
        print(f"Watch it live at http://127.0.0.1:{http_port}", flush=True)
        train_on_digits(f"grpc://{dispatcher}")
        stream_photographs(f"grpc://{dispatcher}")


if __name__ == "__main__":
    main()
