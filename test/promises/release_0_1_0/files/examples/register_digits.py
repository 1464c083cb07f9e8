"""Registers the input pipeline that the PyTorch and JAX examples read. Only this needs TensorFlow.

Usage: register_digits.py SERVICE
"""

import sys

import feedline
import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split


def digits() -> tuple[tf.data.Dataset, tf.data.Dataset]:
    """Batches to train on and to test with, of Alpaydin and Kaynak's handwritten digits."""
    data = load_digits()
    pixels = (data.data / 16).astype("float32")
    x, test_x, y, test_y = train_test_split(pixels, data.target, test_size=0.2, random_state=0)

    def add_noise(batch: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return batch + tf.random.normal(tf.shape(batch), stddev=0.1), labels

    train = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(len(x)).batch(32).map(add_noise)
    return train, tf.data.Dataset.from_tensor_slices((test_x, test_y)).batch(120)


if __name__ == "__main__":
    for name, dataset in zip(("digits-train", "digits-test"), digits(), strict=True):
        feedline.register_dataset(sys.argv[1], dataset, dataset_id=name)
        print("Registered", name)
