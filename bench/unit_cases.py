"""What exactly-once epochs cost: how they scale, how soon they recover, and how well they mix."""

import itertools
import re
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from tempfile import TemporaryDirectory

from bench.comparison import Row, Sample, Target, take_turns
from bench.shared import Bench, start_cluster
from harness.cluster import Cluster

# As in unit_orders.py, which only the trainer's process imports.
SHAPES = (
    "files",
    "slices",
    "repeat",
    "filter",
    "padded batches",
    "buckets",
    "sampling",
    "Keras's loader",
    "assert_cardinality",
)
MANY_WORKERS = 16


def cluster_of(workers: int) -> Cluster:
    cluster = start_cluster("feedline")
    for _ in range(workers - 1):
        cluster.add_worker()
    return cluster


def scaling(bench: Bench) -> list[Row]:
    """Each worker gets the same amount of sleeping to do, so linear means the same time."""
    rows = []
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory())
        clusters = {count: stack.enter_context(cluster_of(count)) for count in (1, MANY_WORKERS)}

        def measure(shape: str, workers: int) -> Sample:
            order: dict[str, str | float] = {"shape": shape, "folder": folder, "workers": workers}
            sample = bench.trainer.order(
                clusters[workers], "read_shape", seconds=4 * bench.seconds, **order
            )
            return {"rate": sample["rate"] / workers}

        for count, cluster in clusters.items():
            bench.trainer.order(cluster, "warm_up", workers=count)
        for shape in SHAPES:
            turns = {
                "one": partial(measure, shape, 1),
                "many": partial(measure, shape, MANY_WORKERS),
            }
            title = f"{shape}: records/s for each of {MANY_WORKERS} workers, against one"
            rounds = take_turns(bench.few_rounds, turns)
            rows.append(rounds.row(title, "rate", Target("≥", 0.9), "many", "one"))
    return rows


def recovery(bench: Bench) -> list[Row]:
    """A late death is the worst, since the survivors' tasks have ended by then."""
    rows = []
    for reader in ("feedline", "stock"):
        moments = itertools.cycle([0.995, 0.5, 0.9])

        def measure(kill_at: Callable[[], float], reader: str = reader) -> Sample:
            with cluster_of(3) as cluster:
                bench.trainer.order(cluster, "warm_up", workers=3)
                share = kill_at()
                sample = bench.trainer.order(cluster, "lose_worker", reader=reader, kill_at=share)
                status = subprocess.check_output(["feedline", "status", cluster.address], text=True)
                return sample | {"redone": int(re.findall(r"(\d+) redone", status)[0])}

        turns = {"none": partial(measure, lambda: 2), "kill": partial(measure, moments.__next__)}
        title = f"Longest wait for an element, {reader} reader: s, with a worker killed and without"
        target = Target("≤", 2, of_ratio=False)
        rows.append(take_turns(bench.rounds, turns).row(title, "gap", target, "kill", "none"))
    return rows


def mixing(bench: Bench) -> list[Row]:
    rows = []
    for workers, files in ((1, 40), (4, 40), (4, 10)):
        with TemporaryDirectory() as folder, cluster_of(workers) as cluster:
            bench.trainer.order(cluster, "warm_up", workers=workers)
            learn = partial(
                bench.trainer.order, cluster, "learn_digits", folder=folder, files=files
            )
            seeds = {"local": itertools.count(1), "served": itertools.count(1)}
            turns = {
                where: partial(
                    lambda run, at, seed: run(where=at, seed=next(seed)), learn, where, seed
                )
                for where, seed in seeds.items()
            }
            title = (
                f"Accuracy from {files} files sorted by class, on {workers} workers and locally: %"
            )
            rounds = take_turns(2 * bench.rounds, turns)
            rows.append(rounds.row(title, "accuracy", None, "served", "local"))
    return rows


CASES: dict[str, Callable[[Bench], list[Row]]] = {
    "unit_scaling": scaling,
    "unit_recovery": recovery,
    "unit_mixing": mixing,
}
