"""One dispatcher with its journal on, through very many runs of a small training script."""

import itertools
import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from feedline import _native, _read, _security, _tf_api

from bench.comparison import Row, Sample, Target, take_turns
from bench.shared import Bench
from harness.cluster import Cluster

FEW_RUNS, MANY_RUNS = 10_000, 100_000
RUNS_AT_ONCE = 8
# Short, so that what is measured is what stays, and not what has yet to time out.
TIMEOUTS = {"client_timeout_ms": 2000, "job_gc_timeout_ms": 2000, "job_gc_check_interval_ms": 500}
SETTLING_SECONDS = 8


def graph_of(seed: int) -> bytes:
    """Four elements from the synthetic engine, in a graph of 10 KB that differs with `seed`."""
    import tensorflow as tf

    graph = tf.compat.v1.GraphDef()
    attributes = graph.node.add(name="dataset", op="FeedlineSyntheticDataset").attr
    attributes["count"].i = 4
    attributes["constants"].s = str(seed).encode().ljust(10_000)
    serialized: bytes = graph.SerializeToString()
    return serialized


def run_script(address: str, number: int) -> None:
    """A new trainer, with connections of its own, reads an epoch under a new job name.

    Even runs register a graph of their own, as `feedline.distribute` does, and leave the
    epoch half read. Odd ones register one graph again, as `register_dataset` does.
    """
    security = _security.to_native(_security.Security())
    client = _native.Client(address, security, 60, secrets.randbits(63) | 1, time.time())
    temporary = number % 2 == 0
    how = _tf_api._TEMPORARY if temporary else _tf_api._LASTING
    dataset_id = client.register(graph_of(number if temporary else -1), b"", 0, 4, "", how)
    most = 2 if temporary else None
    reader = client.read(_read.make_request(dataset_id, "dynamic", f"run {number}"))
    elements = list(itertools.islice(iter(reader.next, None), most))
    reader.close()
    if len(elements) != (most or 4):
        raise RuntimeError(f"Run {number} got {len(elements)} elements.")


def many_runs(_: Bench) -> list[Row]:
    """One round, since it takes many minutes."""
    numbers = itertools.count()
    with (
        TemporaryDirectory() as work_dir,
        Cluster(work_dir=work_dir, **TIMEOUTS) as cluster,  # type: ignore[arg-type]
        ThreadPoolExecutor(RUNS_AT_ONCE) as pool,
    ):
        worker = cluster.add_worker(heartbeat_interval_ms=1000)

        def after(runs: int) -> Sample:
            batch = itertools.islice(numbers, runs)
            list(pool.map(run_script, itertools.repeat(cluster.address), batch))
            time.sleep(SETTLING_SECONDS)
            return {
                "dispatcher": cluster.dispatcher.stats.memory_info().rss / 2**20,
                "worker": worker.stats.memory_info().rss / 2**20,
                "journal": sum(file.stat().st_size for file in Path(work_dir).iterdir()) / 2**20,
            }

        rounds = take_turns(
            1, {"few": lambda: after(FEW_RUNS), "many": lambda: after(MANY_RUNS - FEW_RUNS)}
        )
    title = f"After {MANY_RUNS:,} runs of a script, against {FEW_RUNS:,}: the dispatcher's memory"
    return [
        rounds.row(f"{name}, MiB", key, Target("≤", 1.1), ours="many", peer="few")
        for name, key in [
            (title, "dispatcher"),
            ("The same: its work_dir", "journal"),
            ("The same: the worker's memory", "worker"),
        ]
    ]


CASES: dict[str, Callable[[Bench], list[Row]]] = {"scale_runs": many_runs}
