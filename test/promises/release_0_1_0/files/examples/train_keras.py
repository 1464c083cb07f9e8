"""Trains a Keras model through Feedline's reader. Usage: train_keras.py SERVICE"""

import sys

import feedline
import keras
from register_digits import digits

train, test = digits()
# The one line that differs from a trainer that reads through TensorFlow's own client.
train = train.repeat().apply(feedline.distribute("distributed_epoch", sys.argv[1]))

model = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(10, "softmax")])
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(train, epochs=8, steps_per_epoch=45, shuffle=False, verbose=2)
print(f"Test accuracy: {model.evaluate(test, verbose=0)[1]:.1%}")
