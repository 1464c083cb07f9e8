"""One task of a MultiWorkerMirroredStrategy job, which finds the others through the rendezvous.

Usage: sbatch --ntasks=2 with-feedline.sbatch python train.py
"""

import os

import feedline
import tensorflow as tf

index, count = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
security = feedline.Security(token_file=os.environ.get("FEEDLINE_TOKEN_FILE", ""))
service = feedline.wait_for_dispatcher(os.environ["FEEDLINE_ADDRESS_FILE"], security=security)
feedline.register_task(service, "worker", index, security=security)
cluster = feedline.cluster_spec(service, {"worker": count}, security=security)
os.environ["TF_CONFIG"] = cluster.tf_config("worker", index)
strategy = tf.distribute.MultiWorkerMirroredStrategy()

with strategy.scope():
    slope = tf.Variable(0.0, aggregation=tf.VariableAggregation.MEAN)


def points(_: tf.distribute.InputContext) -> tf.data.Dataset:
    """Batches from the line y = 3x. The trainers share one job, so each gets its own."""
    xs = tf.data.Dataset.range(1, 101, output_type=tf.float32).repeat().batch(20)
    line = xs.map(lambda x: (x / 100, 3 * x / 100))
    return line.apply(feedline.distribute("parallel_epochs", service, "train", security=security))


def descend(x: tf.Tensor, y: tf.Tensor) -> None:
    slope.assign_sub(tf.reduce_mean((slope * x - y) * x))


batches = iter(strategy.distribute_datasets_from_function(points))
step = tf.function(lambda: strategy.run(descend, args=next(batches)))
for _ in range(100):
    step()
print(f"Trainer {index} of {strategy.num_replicas_in_sync} found the slope {slope.numpy():.3f}")
