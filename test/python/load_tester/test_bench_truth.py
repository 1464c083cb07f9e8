"""The figures, against servers whose rate and stalls are known. A slow machine only adds stalls."""

import re
import signal
import subprocess

import pytest
from reading import wait_until
from testers import CEILING, PACED, PATIENT, BackgroundTester, figures_of, start_tester
from watching import get

from harness.cluster import Cluster

TRANSPORTS = ["raw", "raw_stream", "stream"]
UNTIL_INTERRUPTED = ["--warmup=0", "--duration=1h"]


@pytest.fixture
def own():
    with Cluster() as cluster:
        cluster.add_worker()
        yield cluster


def elements_served_by(worker):
    _, page = get(f"{worker.http_url()}/metrics")
    return float(re.findall(r"\nfeedline_worker_sent_elements_total (\S+)", page)[0])


def interrupt(tester, status=0):
    tester.send_signal(signal.SIGINT)
    return tester.figures(status)


def test_dispatcher_that_stops_in_the_warm_up_adds_no_elements(own):
    with start_tester(own, *PACED, "--warmup=2", "--duration=0.5", PATIENT) as tester:
        tester.await_line("warming up")
        own.dispatcher.stats.suspend()
        tester.await_line("measuring")
        own.dispatcher.stats.resume()
        figures = tester.figures()
    assert figures["seconds"] == 0.5
    # A few that were made in the warm-up can arrive after it: those in flight, or made ahead.
    assert figures["elements"] <= CEILING * 0.5 + 2 * figures["readers"]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_rate_is_never_above_the_ceiling_and_no_latency_is_a_buffers(one_worker, transport):
    job = ["--readers=1", "--elements=15", "--epochs=2", f"--transport={transport}"]
    figures = figures_of("bench", one_worker.address, *PACED, *job, PATIENT)
    assert (figures["elements"], figures["epochs"]) == (30, 2)
    assert figures["elements_per_second"] <= CEILING
    assert sum(part["elements"] for part in figures["series"]) == 30
    # A reader's waits add up to the time that its elements took to make.
    assert figures["latency_ms"]["max"] >= 1000 / CEILING


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("fault", [signal.SIGSTOP, signal.SIGKILL], ids=["frozen", "killed"])
def test_worker_that_never_answers_again_fails_the_run_with_a_result(own, transport, fault):
    load = ["--readers=1", f"--transport={transport}", "--outage_after=200ms"]
    with start_tester(own, *PACED, *load, *UNTIL_INTERRUPTED) as tester:
        tester.await_line("measuring")
        own.workers[0].process.send_signal(fault)
        tester.await_line("outage of the service")
        tester.await_line(" 0 elements/s")
        figures = interrupt(tester, status=1)
    assert not figures["passed"]
    assert figures["unanswered"] == 1
    assert figures["latency_ms"]["max"] >= 1000
    assert figures["latency_ms"]["p99"] >= 500
    assert figures["outages"][-1]["seconds"] >= 0.9
    assert figures["series"][-1]["elements"] == 0


def test_freeze_that_ends_is_in_the_tail_of_both_loops(own):
    job = [*PACED, "--readers=1", "--outage_after=200ms", *UNTIL_INTERRUPTED]
    with start_tester(own, *job) as closed, start_tester(own, *job, "--rate=50") as opened:
        for tester in (closed, opened):
            tester.await_line("measuring")
        own.workers[0].stats.suspend()
        for tester in (closed, opened):
            tester.await_line("outage of the service")
            tester.await_line(" 0 elements/s")
        own.workers[0].stats.resume()
        for tester in (closed, opened):
            while " 0 elements/s" in tester.await_line("elements/s"):
                pass
        for figures in (interrupt(tester, status=1) for tester in (closed, opened)):
            assert figures["latency_ms"]["p99"] >= 500
            assert figures["series"][-1]["at"] > figures["outages"][0]["at"]


def test_one_frozen_worker_of_two_is_named(own):
    frozen = own.add_worker()
    with start_tester(own, *PACED, "--outage_after=200ms", *UNTIL_INTERRUPTED) as tester:
        tester.await_line("measuring")
        frozen.stats.suspend()
        tester.await_line(f"outage of localhost:{frozen.port}")
        figures = interrupt(tester, status=1)
    assert f"localhost:{frozen.port}" in [outage["worker"] for outage in figures["outages"]]


@pytest.mark.parametrize(("transport", "readers"), [("raw", 1), ("raw_stream", 4), ("stream", 2)])
def test_worker_that_joins_is_read(own, transport, readers):
    load = [f"--transport={transport}", f"--readers={readers}", PATIENT]
    with start_tester(own, *PACED, *load, *UNTIL_INTERRUPTED) as tester:
        tester.await_line("measuring")
        late = own.add_worker(http_port=0)
        wait_until(lambda: elements_served_by(late) >= 10)
        tester.await_line("elements/s")
        figures = interrupt(tester)
    assert figures["workers"] == 2
    assert figures["elements_by_worker"][f"localhost:{late.port}"] > 0


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_open_loop_asks_for_its_rate_and_no_more(one_worker, transport):
    load = ["--engine=synthetic", "--rate=200", "--readers=7", "--threads=2", "--duration=0.5"]
    job = ["--elements=1000000", "--epochs=1", f"--transport={transport}"]
    figures = figures_of("bench", one_worker.address, *load, *job, PATIENT)
    assert figures["elements"] + figures["unanswered"] == 100


def test_overload_is_counted_from_when_requests_were_due(one_worker):
    load = ["--rate=1000", "--duration=0.5", "--elements=1000000", "--epochs=1"]
    figures = figures_of("bench", one_worker.address, *PACED, *load, PATIENT)
    assert figures["unanswered"] >= 450
    assert figures["latency_ms"]["p50"] >= 190
    assert "fell behind" in figures["notes"][0]


def test_dispatcher_that_freezes_fails_its_load_test():
    load = ["--workers=3", "--trainers=2", "--heartbeat_interval=20ms", "--outage_after=200ms"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with Cluster() as cluster:
        command = ["feedline", "bench-dispatcher", cluster.address, *load, "--duration=4", "--json"]
        with BackgroundTester(command, **pipes) as tester:
            tester.await_line("ms measured")
            cluster.dispatcher.stats.suspend()
            tester.await_line("ms measured")
            cluster.dispatcher.stats.resume()
            figures = tester.figures(status=1)
    assert figures["outages"]
    assert figures["worker_latency_ms"]["max"] >= 200
