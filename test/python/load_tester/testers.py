"""Runs `feedline bench`, to its end or in the background."""

import json
import subprocess
from contextlib import contextmanager

# A worker can make no more than CEILING of these in a second.
PACED = ["--engine=synthetic", "--production_time=10ms"]
CEILING = 100
# For a test that is not about outages, on a machine that may stall.
PATIENT = "--outage_after=1m"


def run(*words: str) -> subprocess.CompletedProcess:
    return subprocess.run(["feedline", *words], capture_output=True, text=True, timeout=120)


def figures_of(*words: str, status: int = 0) -> dict:
    result = run(*words, "--json")
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


class BackgroundTester(subprocess.Popen):
    def await_line(self, text: str) -> str:
        return next(line for line in self.stderr if text in line)

    def figures(self, status: int = 0) -> dict:
        output, log = self.communicate()
        assert self.returncode == status, log
        return json.loads(output)


@contextmanager
def start_tester(cluster, *flags: str):
    command = ["feedline", "bench", cluster.address, "--json", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with BackgroundTester(command, text=True, **pipes) as tester:
        try:
            yield tester
        finally:
            tester.kill()
