"""Whether training waits for a loader, and what to change if it does."""

import dataclasses
import math
import os

# Waiting for less of the time than this is not worth a change.
_TOLERATED_WAIT = 0.05
# Workers that are busy all the time could never catch up after a slow batch.
_HEADROOM = 1.1
_LEAST_BATCHES = 4
# The figures are halved once they cover this long, so they follow changes.
_WINDOW_SECONDS = 20


@dataclasses.dataclass(frozen=True)
class LoaderStatus:
    """What `loader.status()` returns. Printing it gives the summary and the remedy.

    `verdict` has the names of `feedline status --json`: "STARTING", "TRAINER_BOUND" (the loader
    keeps up), "INPUT_BOUND", "STALLED" or "FAILING". `waiting` is the share of the loop's recent
    time that went on waiting for batches. `workers_needed` is None while it is unknown, and if no
    number would be enough on this machine. `restarts` counts the workers that were replaced.
    """

    verdict: str
    summary: str
    remedy: str
    waiting: float
    batches_per_second: float
    workers_needed: int | None
    restarts: int

    def __str__(self) -> str:
        return f"{self.summary}\n{self.remedy}"


@dataclasses.dataclass(slots=True)
class Pace:
    """Seconds, summed over the recent batches."""

    batches: float = 0
    # The trainer's time: between batches, inside next(), and until an epoch's first batch.
    stepping: float = 0
    waiting: float = 0
    starting: float = 0
    # The workers' time on their batches, and on a core.
    busy: float = 0
    cpu: float = 0
    epochs: int = 0
    restarts: int = 0
    # What the trainer has long been waiting for, and what ended the epoch.
    stall: str = ""
    failure: str = ""
    _has_restarted: bool = False
    _began: float = 0
    _delivered: float | None = None

    def begin_epoch(self, now: float) -> None:
        self._began, self._delivered = now, None
        self.epochs += 1
        self.stall = self.failure = ""

    def started(self, now: float) -> None:
        self.starting += now - self._began

    def restart(self) -> None:
        """A worker is being replaced. The wait for that says nothing about the loader's speed."""
        self.restarts += 1
        self._has_restarted = True

    def deliver(self, asked: float, now: float, busy: float, cpu: float) -> None:
        if self._has_restarted:
            self._has_restarted = False
        elif self._delivered is None:
            self.starting += now - asked
        else:
            self.stepping += asked - self._delivered
            self.waiting += now - asked
            self.batches += 1
            self.busy += busy
            self.cpu += cpu
        self._delivered = now
        if (
            self.stepping + self.waiting + self.starting > _WINDOW_SECONDS
            and self.batches > 8 * _LEAST_BATCHES
        ):
            for name in ("batches", "stepping", "waiting", "starting", "busy", "cpu"):
                setattr(self, name, getattr(self, name) / 2)

    def status(self, workers: int, persistent: bool) -> LoaderStatus:
        total = self.stepping + self.waiting + self.starting
        share = (self.waiting + self.starting) / total if total else 0.0
        verdict, summary, remedy, needed = self._judge(share, workers, persistent)
        rate = self.batches / total if total else 0.0
        return LoaderStatus(verdict, summary, remedy, share, rate, needed, self.restarts)

    def _judge(
        self, share: float, workers: int, persistent: bool
    ) -> tuple[str, str, str, int | None]:
        if self.failure:
            return "FAILING", "failing: the epoch has ended with an error", self.failure, None
        if self.stall:
            return "STALLED", f"stalled: {self.stall}", "See what that code waits for.", None
        if self.batches < _LEAST_BATCHES or not self.stepping:
            return "STARTING", "starting", "Too few batches have been taken to tell.", None
        needed = math.ceil(_HEADROOM * self.busy / self.stepping)
        # One long epoch's start says nothing about the rest of it.
        steady = self.waiting / (self.waiting + self.stepping)
        restarts_often = workers and not persistent and self.epochs > 1
        if steady <= _TOLERATED_WAIT and (share <= _TOLERATED_WAIT or not restarts_often):
            remedy = "The loader keeps up, so more workers would not help."
            return "TRAINER_BOUND", "trainer-bound", remedy, min(needed, workers)
        summary = f"input-bound: training waits for data {share:.0%} of the time"
        cores, cores_needed = len(os.sched_getaffinity(0)), math.ceil(self.cpu / self.stepping)
        if restarts_often and self.starting > self.waiting:
            remedy = "Most of that is at the start of epochs. Set persistent_workers=True."
        elif cores_needed > cores:
            more = f"set num_workers={cores}, " if workers < cores else ""
            remedy = (
                f"Keeping up would take about {cores_needed} cores, and this process may use "
                f"{cores}. Give it more, {more}or make the dataset cheaper to read."
            )
            return "INPUT_BOUND", summary, remedy, None
        elif needed > workers:
            remedy = f"About {needed} workers would keep up. Set num_workers={needed}."
        else:
            remedy = (
                "The workers are quick enough on average, but some batches are slow. Raise "
                "prefetch_factor, or set seeding='batch' so that any free worker takes the next."
            )
        return "INPUT_BOUND", summary, remedy, needed
