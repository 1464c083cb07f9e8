"""A server that suffers one fault after another, and is started again when one ends it."""

import random
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence

from harness.cluster import Server
from harness.hosts import Host

# The default of --drain_timeout_ms.
DRAIN_TIMEOUT_SECONDS = 25


class Victim(threading.Thread):
    """`command` takes a port. `spare_after` is the time from which the process is never ended."""

    def __init__(
        self,
        command: Callable[[int], Sequence[str]],
        host: Host | None,
        faults: Sequence[str],
        seed: str,
        spare_after: float,
    ) -> None:
        super().__init__()
        self._command = command
        self._host = host
        self._faults = [f for f in faults if host is not None or not f.startswith("cut off")]
        self._is_dispatcher = "drain" not in faults
        self._random = random.Random(seed)
        self._spare_after = spare_after
        self._old_logs: list[str] = []
        self.ready = threading.Event()
        self.calm = threading.Event()
        self._dismissed = threading.Event()
        self.suffered = Counter[str]()
        self.problems: list[str] = []

    def log(self) -> str:
        return "".join([*self._old_logs, self.server.log()])

    def dismiss(self) -> None:
        self.calm.set()
        self._dismissed.set()
        # It may be waiting for a worker that has no dispatcher to register with.
        while self.is_alive():
            self.server.process.kill()
            self.join(0.1)

    def run(self) -> None:
        # Servers die with the thread that started them, so this one lasts to the end.
        self.server = Server(self._command(0))
        try:
            self.server.wait_until_ready()
            self.ready.set()
            while not self.calm.wait(self._random.uniform(3, 30)):
                self._strike()
            self._dismissed.wait()
        except Exception as error:
            self.problems.append(repr(error))
        finally:
            self.ready.set()
            self.server.process.kill()
            self.server.process.wait()

    def _strike(self) -> None:
        process = self.server.process
        if process.poll() is not None:
            raise RuntimeError(f"{process.args!r} ended by itself with {process.returncode}")
        spared = time.monotonic() > self._spare_after
        fault = self._random.choice(
            [f for f in self._faults if not (spared and f in ("kill", "drain"))]
        )
        self.suffered[fault] += 1
        # Some are shorter than it takes to presume a worker dead, and some are longer.
        seconds = self._random.uniform(0.1, self._random.choice([6, 6, 30]))
        if fault == "freeze":
            process.send_signal(signal.SIGSTOP)
            time.sleep(seconds)
            process.send_signal(signal.SIGCONT)
        elif self._host is not None and fault.startswith("cut off"):
            with self._host.cut_off(only_from_guarded=fault == "cut off from the dispatcher"):
                time.sleep(seconds)
            self._host.guard(self._is_dispatcher)
        else:
            process.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGTERM)
            if process.wait(DRAIN_TIMEOUT_SECONDS + 15) != 0 and fault == "drain":
                self.problems.append(f"a drain ended with status {process.returncode}")
            time.sleep(seconds * self._random.random())
            self._restart()

    def _restart(self) -> None:
        moves = not self._is_dispatcher and self._random.random() < 0.5
        with self.server as old:
            self.server = Server(self._command(0 if moves else old.port))
            self._old_logs.append(old.log())
        self.server.wait_until_ready()
