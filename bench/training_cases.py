"""What ranks, an order and a state cost, against the default way of reading."""

from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory

from bench.comparison import Row, Target, take_turns
from bench.shared import Bench
from bench.unit_cases import cluster_of

WORKLOADS = ("tokens", "images", "photographs")
FILES = 2000
MANY_LANES = 100


def rates(bench: Bench) -> list[Row]:
    rows = []
    cluster = bench.clusters["feedline"]
    for name in WORKLOADS:
        bench.trainer.order(cluster, "register", workload=f"shared_{name}")
        read = partial(
            bench.trainer.order,
            cluster,
            "in_step",
            workload=f"shared_{name}",
            seconds=bench.seconds,
        )
        for how, readers, title, bound in (
            ("ranks", 2, "two ranks, against two readers that share a job", 0.9),
            ("ordered", 1, "ordered, against first come", 0.8),
        ):
            turns = {way: partial(read, readers=readers, how=way) for way in ("default", how)}
            rounds = take_turns(bench.rounds, turns)
            rows.append(
                rounds.row(f"{name}/s: {title}", "rate", Target("≥", bound), how, "default")
            )
    return rows


def states(bench: Bench) -> list[Row]:
    with TemporaryDirectory() as folder, cluster_of(2) as cluster:
        files = bench.trainer.order(cluster, "register_files", folder=folder, files=FILES)
        early, late = (int(share * files["batches"]) for share in (0.01, 0.9))
        measure = partial(bench.trainer.order, cluster, "save_and_resume", early=early, late=late)
        turns = {"default": partial(measure, lanes=0), "lanes": partial(measure, lanes=MANY_LANES)}
        rounds = take_turns(bench.few_rounds, turns)
    against = f"in {MANY_LANES} lanes, and first come"
    rows = [
        rounds.row(
            f"Taking a state, {against}: ms", "ms", Target("≤", 1, False), "lanes", "default"
        ),
        rounds.row(
            "The same: its largest size, KB", "kb", Target("≤", 64, False), "lanes", "default"
        ),
    ]
    for way, title in (("default", "first come"), ("lanes", f"in {MANY_LANES} lanes")):
        times = [rounds.values(way, when) for when in ("early", "late")]
        rows.append(Row(f"Resuming at 90% against 1%, {title}: ms", times[0], times[1], None))
    return rows


CASES: dict[str, Callable[[Bench], list[Row]]] = {
    "training_rates": rates,
    "training_states": states,
}
