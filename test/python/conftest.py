import functools
import itertools
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from harness.cluster import Cluster


@dataclass(frozen=True)
class Pairing:
    """A kind of dispatcher, and the kinds that its workers take in turn."""

    dispatcher: str
    workers: tuple[str, ...]

    def __str__(self):
        return f"{self.dispatcher}-{'+'.join(self.workers)}"

    def start(self, workers=2, worker_settings=None, **dispatcher_settings):
        with ExitStack() as on_failure:
            cluster = on_failure.enter_context(Cluster(self.dispatcher, **dispatcher_settings))
            for _ in range(workers):
                self.add_worker(cluster, **worker_settings or {})
            on_failure.pop_all()
        return cluster

    def add_worker(self, cluster, **settings):
        kind = self.workers[len(cluster.workers) % len(self.workers)]
        return cluster.add_worker(kind, heartbeat_interval_ms=200, **settings)


FEEDLINE = Pairing("feedline", ("feedline",))
STOCK = Pairing("stock", ("stock",))
# STOCK is the oracle: a scenario that it fails expects the wrong thing.
PAIRINGS = [
    Pairing(dispatcher, workers)
    for dispatcher, workers in itertools.product(
        ["feedline", "stock"], [("feedline",), ("stock",), ("feedline", "stock")]
    )
]


def pytest_addoption(parser):
    parser.addoption("--feedline-only", action="store_true", help="start no stock server")


def pytest_generate_tests(metafunc):
    if "pairing" in metafunc.fixturenames:
        pairings = [FEEDLINE] if metafunc.config.getoption("feedline_only") else PAIRINGS
        metafunc.parametrize("pairing", pairings, ids=str)


@pytest.fixture(scope="session")
def shared_cluster():
    """Starts each pairing once for each number of workers, with static sharding possible."""
    with ExitStack() as stack:

        @functools.cache
        def get(pairing, workers):
            addresses = ["localhost:%port%"] * workers
            return stack.enter_context(pairing.start(workers, worker_addresses=addresses))

        yield get


@pytest.fixture
def cluster(shared_cluster, pairing):
    """Two workers, in every pairing."""
    return shared_cluster(pairing, 2)


@pytest.fixture
def one_worker(shared_cluster):
    return shared_cluster(FEEDLINE, 1)


@pytest.fixture
def two_workers(shared_cluster):
    return shared_cluster(FEEDLINE, 2)


@pytest.fixture
def three_workers(shared_cluster):
    return shared_cluster(FEEDLINE, 3)


@pytest.fixture
def stock(shared_cluster):
    return shared_cluster(STOCK, 1)
