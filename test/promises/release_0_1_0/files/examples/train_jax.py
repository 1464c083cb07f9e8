"""Trains a model in JAX. Usage: train_jax.py SERVICE

Run register_digits.py first.
"""

import sys

import feedline
import jax
import jax.numpy as jnp

Weights = list[jax.Array]


def predict(weights: Weights, pixels: jax.Array) -> jax.Array:
    return jax.nn.log_softmax(jax.nn.relu(pixels @ weights[0]) @ weights[1])


def loss(weights: Weights, pixels: jax.Array, labels: jax.Array) -> jax.Array:
    return -jnp.take_along_axis(predict(weights, pixels), labels[:, None], axis=1).mean()


@jax.jit
def step(weights: Weights, pixels: jax.Array, labels: jax.Array) -> Weights:
    gradients = jax.grad(loss)(weights, pixels, labels)
    return [weight - 0.3 * gradient for weight, gradient in zip(weights, gradients, strict=True)]


service = sys.argv[1]
weights = [jax.random.normal(jax.random.key(size), (64, size)) / 8 for size in (64, 10)]
for epoch in range(12):
    with feedline.read(service, "digits-train") as batches:
        for pixels, labels in batches:
            weights = step(weights, pixels, labels)
    print(f"Epoch {epoch + 1}: loss {loss(weights, pixels, labels):.3f}")

test = feedline.read(service, "digits-test")
hits = jnp.concatenate([predict(weights, x).argmax(1) == y for x, y in test])
print(f"Test accuracy: {hits.mean():.1%}")
