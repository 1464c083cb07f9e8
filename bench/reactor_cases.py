"""The publish-and-subscribe example, beside the same service on gRPC's own two APIs."""

import subprocess
from dataclasses import asdict, dataclass
from functools import partial

from bench.comparison import Row, Sample, Target, take_turns
from bench.load_tester import Usage
from bench.shared import Bench
from harness.cluster import Server

SERVERS = {
    "feedline": ["pubsub_server", "127.0.0.1:0"],
    "callback": ["pubsub_bench", "--serve=callback"],
    "synchronous": ["pubsub_bench", "--serve=synchronous"],
}


@dataclass(frozen=True)
class Load:
    """The flags of pubsub_bench. A burst must fit a subscriber's backlog of 1 MiB."""

    subscribers: int
    event_bytes: int
    burst: int


LOADS = (Load(1, 100, 100), Load(100, 100, 100), Load(100, 8192, 32), Load(10_000, 100, 4))


def measure(command: list[str], load: Load, seconds: float) -> Sample:
    with Server(command) as server:
        flags = asdict(load) | {"address": server.wait_until_ready().address}
        flags["duration"] = f"{seconds}s"
        arguments = map("--{}={}".format, flags, flags.values())
        with subprocess.Popen(["pubsub_bench", *arguments], stdout=subprocess.PIPE) as clients:
            assert clients.stdout is not None
            clients.stdout.readline()
            before = Usage.of(server)
            result = clients.stdout.readline()
            after = Usage.of(server)
        if clients.returncode != 0:
            raise RuntimeError(f"{load} failed against {command}, which logged:\n{server.log()}")
    deliveries, elapsed = map(float, result.split())
    return {
        "rate": deliveries / elapsed,
        "cpu": (after.cpu_seconds - before.cpu_seconds) / deliveries * 1e6,
        "threads": max(before.threads, after.threads),
    }


def pubsub(bench: Bench) -> list[Row]:
    rows = []
    for load in LOADS:
        turns = {name: partial(measure, run, load, bench.seconds) for name, run in SERVERS.items()}
        row = take_turns(bench.rounds, turns).row
        title = f"{load.event_bytes:,} bytes to {load.subscribers:,}: deliveries/s, callback API"
        rows += [
            row(title, "rate", Target("≥", 0.95), peer="callback"),
            row("The same: server CPU µs for each", "cpu", peer="callback"),
            row("The same: deliveries/s, synchronous API", "rate", peer="synchronous"),
            row("The same: threads", "threads", Target("≤", 40, False), peer="synchronous"),
        ]
    return rows


CASES = {"pubsub": pubsub}
