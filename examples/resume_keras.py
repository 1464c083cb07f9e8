"""Trains a Keras model twice, and ends with the same weights, bit for bit.

The first run has two workers, and nothing disturbs it. The second has three. Halfway through, its
trainer is killed along with a worker, and a new one goes on from the last checkpoint, on a new
cluster with one worker.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack

EPOCHS = 4
STEPS_IN_A_CHECKPOINT = 25
# In the third epoch, and between two checkpoints.
KILLED_AT_STEP = 135


def train(service: str, folder: str) -> None:
    """Goes on from the folder's last checkpoint, if it has one. Prints each step."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    import feedline
    import keras
    import tensorflow as tf
    from sklearn.datasets import load_digits

    # These two make the model repeatable. The data needs only `seed` and `ordered`.
    keras.utils.set_random_seed(0)
    tf.config.experimental.enable_op_determinism()

    def add_noise(image: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return image + tf.random.normal([64], stddev=0.1), label

    digits = load_digits()
    pixels = (digits.data / 16).astype("float32")
    dataset = tf.data.Dataset.from_tensor_slices((pixels, digits.target)).shuffle(len(pixels))
    dataset = dataset.map(add_noise, tf.data.AUTOTUNE).batch(32)
    dataset = dataset.apply(feedline.distribute("distributed_epoch", service, seed=1, ordered=True))

    model = keras.Sequential(
        [keras.Input([64]), keras.layers.Dense(64, "relu"), keras.layers.Dense(10, "softmax")]
    )
    model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy")
    model.optimizer.build(model.trainable_variables)
    batches = iter(dataset.repeat(EPOCHS))
    checkpoint = tf.train.Checkpoint(model=model, optimizer=model.optimizer, batches=batches)
    checkpoint.restore(tf.train.latest_checkpoint(folder))

    for images, labels in batches:
        model.train_on_batch(images, labels)
        step = int(model.optimizer.iterations)
        if step % STEPS_IN_A_CHECKPOINT == 0:
            checkpoint.save(f"{folder}/step")
        print(step, flush=True)
    accuracy = (model(pixels).numpy().argmax(1) == digits.target).mean()
    digest = hashlib.sha256(b"".join(weight.tobytes() for weight in model.get_weights()))
    print(f"training accuracy {accuracy:.1%}, weights {digest.hexdigest()[:16]}")


def start(stack: ExitStack, *command: str) -> subprocess.Popen[str]:
    """Runs it until `stack` closes, or this process dies."""
    process = subprocess.Popen(
        ["setpriv", "--pdeathsig", "KILL", *command], stdout=subprocess.PIPE, text=True
    )
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def address_of(server: subprocess.Popen[str]) -> str:
    assert server.stdout is not None
    return server.stdout.readline().split()[-1]


def run(workers: int, folder: str, kill_at: int | None = None) -> str:
    """One trainer, on a new cluster. Returns the last thing that it says."""
    with ExitStack() as stack:
        address = address_of(start(stack, "feedline", "dispatcher"))
        pool = [
            start(stack, "feedline", "worker", f"--dispatcher_address={address}")
            for _ in range(workers)
        ]
        trainer = start(stack, sys.executable, __file__, address, folder)
        lines = []
        for line in trainer.stdout or ():
            lines.append(line.strip())
            if lines[-1] == str(kill_at):
                pool[0].kill()
                trainer.kill()
                print(f"{workers} workers: killed the trainer and a worker at step {kill_at}")
                return ""
        if trainer.wait() != 0:
            sys.exit("The trainer failed")
        print(
            f"{workers} worker{'s' * (workers > 1)}: steps {lines[0]} to {lines[-2]}, {lines[-1]}"
        )
        return lines[-1]


def main() -> None:
    with tempfile.TemporaryDirectory() as calm, tempfile.TemporaryDirectory() as stormy:
        undisturbed = run(2, calm)
        run(3, stormy, kill_at=KILLED_AT_STEP)
        resumed = run(1, stormy)
    if resumed != undisturbed:
        sys.exit("The weights differ")
    print("The weights are the same, bit for bit")


if __name__ == "__main__":
    if sys.argv[1:]:
        train(*sys.argv[1:])
    else:
        main()
