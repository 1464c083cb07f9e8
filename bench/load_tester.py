"""Runs the load tester, and follows a server's use of the machine meanwhile."""

import json
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from harness.cluster import DIE_WITH_PARENT, Cluster, Server

LOOK_SECONDS = 0.1
# For --outage_after: under the largest loads a server pauses, and that is part of its figures.
LONG_PAUSE = "5m"


@dataclass(frozen=True)
class Usage:
    """A server's, at one moment."""

    at: float
    cpu_seconds: float
    threads: int
    resident_bytes: int

    @staticmethod
    def of(server: Server) -> "Usage":
        # Linux's clock for a whole process, which is finer than the ticks that psutil reads.
        cpu = time.clock_gettime(~server.process.pid << 3 | 2)
        return Usage(time.time(), cpu, server.stats.num_threads(), server.stats.memory_info().rss)


@dataclass(frozen=True)
class Outcome:
    report: dict[str, Any]
    usage: list[Usage]

    def between(self, figure: str, began: float, seconds: float) -> tuple[float, float]:
        """A field of Usage, at both ends of an interval."""
        first, last = np.interp(
            [began, began + seconds],
            [moment.at for moment in self.usage],
            [getattr(moment, figure) for moment in self.usage],
        )
        return float(first), float(last)


@dataclass(frozen=True)
class RunningTester:
    process: subprocess.Popen[bytes]
    # A file, since the result can be larger than a pipe holds.
    output: IO[bytes]

    def report(self) -> dict[str, Any]:
        """Waits for it."""
        self.process.wait()
        self.output.seek(0)
        return dict(json.load(self.output))


@contextmanager
def running(
    cluster: Cluster, command: str = "bench", launcher: Sequence[str] = (), /, **flags: object
) -> Iterator[RunningTester]:
    """Raises the tester's error, if it has failed by the end."""
    words = [*launcher, "feedline", command, cluster.address, "--json"]
    words += map("--{}={}".format, flags, flags.values())
    with (
        TemporaryFile() as output,
        TemporaryFile() as log,
        subprocess.Popen([*DIE_WITH_PARENT, *words], stdout=output, stderr=log) as process,
    ):
        try:
            yield RunningTester(process, output)
        finally:
            failed = process.poll()
            process.kill()
            if failed:
                log.seek(0)
                raise RuntimeError(log.read().decode()[-1000:])


def load_test(
    cluster: Cluster,
    watched: Server,
    command: str = "bench",
    launcher: Sequence[str] = (),
    /,
    **flags: object,
) -> Outcome:
    usage = []
    with running(cluster, command, launcher, **flags) as tester:
        while tester.process.poll() is None:
            usage.append(Usage.of(watched))
            time.sleep(LOOK_SECONDS)
        usage.append(Usage.of(watched))
        return Outcome(tester.report(), usage)
