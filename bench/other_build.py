"""The headline cases, with another build of Feedline as the peer."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.client_cases import TARGETS, TRANSPORTS
from bench.comparison import Row, Sample, Target, take_turns
from bench.load_tester import load_test
from bench.shared import Bench, start_cluster
from bench.trainer import Trainer, start_trainer
from harness.cluster import Cluster

MANY_READERS = 1000
# Exactly-once epochs may cost this much, against a build that had none.
SHARED_TARGETS = {
    "shared_scalars": Target("≥", 0.9),
    "shared_tokens": Target("≥", 0.95),
    "shared_images": Target("≥", 0.95),
    "shared_photographs": Target("≥", 0.95),
}


@dataclass(frozen=True)
class Build:
    """A cluster, a trainer and a load tester that all come from one build folder."""

    launcher: tuple[str, ...]
    cluster: Cluster
    trainer: Trainer

    @staticmethod
    def start(bench: Bench, folder: Path) -> "Build":
        places = {"PATH": folder / "bin", "PYTHONPATH": folder / "python"}
        launcher = (
            "env",
            *(f"{name}={first}:{os.environ[name]}" for name, first in places.items()),
        )
        cluster = bench.enter_context(start_cluster("feedline", launcher))
        trainer = bench.enter_context(start_trainer(launcher))
        for workload in (*TARGETS, *SHARED_TARGETS):
            trainer.order(cluster, "register", workload=workload)
        return Build(launcher, cluster, trainer)

    def train(self, order: str, **load: str | float) -> Sample:
        return self.trainer.order(self.cluster, order, **load)

    def load(self, **flags: object) -> Sample:
        outcome = load_test(self.cluster, self.cluster.workers[0], "bench", self.launcher, **flags)
        return {"rate": outcome.report["elements_per_second"]}


def headline_cases(seconds: float) -> dict[str, Callable[[Build], Sample]]:
    cases: dict[str, Callable[[Build], Sample]] = {}
    for workload in TARGETS:
        train = partial(Build.train, workload=workload, seconds=seconds)
        cases[f"{workload}/s: an unmodified trainer"] = partial(train, order="measure")
        for reader, order in {"distribute": "in_tensorflow", "read": "in_numpy"}.items():
            for transport in TRANSPORTS:
                title = f"{workload}/s: {reader}, {transport}"
                cases[title] = partial(train, order=order, transport=transport)
    crowd = partial(Build.load, readers=MANY_READERS, duration=seconds)
    return cases | {f"tokens/s: {MANY_READERS:,} readers": crowd}


def shared_cases(seconds: float) -> Iterator[tuple[str, Callable[[Build], Sample], Target]]:
    for workload, target in SHARED_TARGETS.items():
        train = partial(Build.train, workload=workload, seconds=seconds)
        title = f"{workload.removeprefix('shared_')}/s, dynamic sharding"
        yield f"{title}: an unmodified trainer", partial(train, order="measure"), target
        yield f"{title}: read", partial(train, order="in_numpy", transport="auto"), target


def compare(bench: Bench, other: Path, dynamic: bool) -> list[Row]:
    folders = {"other": other.resolve(), "feedline": Path(__file__).parents[1] / "build"}
    builds = {name: Build.start(bench, folder) for name, folder in folders.items()}
    rows = []
    headlines = [(*case, None) for case in headline_cases(bench.seconds).items()]
    for title, measure, target in shared_cases(bench.seconds) if dynamic else headlines:
        turns = {name: partial(measure, build) for name, build in builds.items()}
        rows.append(take_turns(bench.rounds, turns).row(title, "rate", target, peer="other"))
    return rows
