"""Thresholds, baselines, sweeps, merging and the HTML report."""

import json
import time

import pytest
from live_page import start_browser
from testers import CEILING, PACED, PATIENT, figures_of, run, start_tester

MARKUP = """"'></script><img src=x onerror="document.title='run'"><!--/*SCRIPT*/&amp;"""
SHORT_JOB = ["--readers=2", "--elements=30", "--epochs=1", PATIENT]


@pytest.fixture(scope="module")
def page():
    with start_browser() as browser:
        yield browser


def save(path, figures):
    path.write_text(json.dumps(figures))
    return str(path)


def test_thresholds_set_the_status_and_the_result_is_printed_either_way(one_worker, tmp_path):
    bounds = ["--threshold", "rate<=100", "--threshold=MAX < 5 ms"]
    figures = figures_of("bench", one_worker.address, *PACED, *SHORT_JOB, *bounds, status=1)
    outcomes = {check["condition"]: check["passed"] for check in figures["checks"]}
    assert outcomes == {
        **{"outages <= 0": True, "errors <= 0": True, "rate <= 100": True, "max < 5 ms": False}
    }

    saved = tmp_path / "from windows.json"
    saved.write_text(json.dumps(figures, indent=1), encoding="utf-8-sig", newline="\r\n")
    assert figures_of("bench-report", str(saved))["latency_ms"] == figures["latency_ms"]
    missed = run("bench-report", str(saved), "--threshold=rate>100")
    assert missed.returncode == 1
    assert "Latency p99" in missed.stdout
    assert "missed: rate > 100" in missed.stderr


def test_baseline_passes_its_equal_and_fails_a_slower_run(one_worker, tmp_path):
    figures = figures_of("bench", one_worker.address, *PACED, *SHORT_JOB)
    slow = save(tmp_path / "slow.json", figures)
    assert figures_of("bench-report", slow, f"--baseline={slow}", "--tolerance=0%")["passed"]

    # The same run, with a thousand elements for each.
    for part in (figures, *figures["series"]):
        part["elements"] *= 1000
    fast = f"--baseline={save(tmp_path / 'fast.json', figures)}"
    failed = figures_of("bench-report", slow, fast, status=1)["checks"]
    assert [check["condition"][:4] for check in failed if not check["passed"]] == ["rate"]


def test_bad_file_is_refused_before_anything_runs(tmp_path):
    (tmp_path / "empty.json").touch()
    for flag, phrase in {
        f"--baseline={tmp_path}/empty.json": "empty.json': It is not the whole",
        f"--baseline={tmp_path}/none.json": "No such file",
        f"--html={tmp_path}/no/report.html": "cannot be written",
    }.items():
        assert phrase in run("bench", "localhost:1", flag).stderr


def test_testers_share_a_job_and_their_results_merge(one_worker, tmp_path):
    job = [*PACED, "--elements=40", "--epochs=2", "--job_name=shared by testers", PATIENT]
    job += ["--sharding=dynamic", "--readers=2"]
    with start_tester(one_worker, *job) as first, start_tester(one_worker, *job) as second:
        parts = [first.figures(), second.figures()]
    files = [save(tmp_path / f"{i}.json", part) for i, part in enumerate(parts)]
    merged = figures_of("bench-report", *files)
    # One that began after the other had exited is a new run of the job.
    assert merged["elements"] == 80 or (merged["elements"], merged["seconds_together"]) == (160, 0)
    assert (merged["readers"], len(merged["testers"])) == (4, 2)
    assert merged["elements_per_second"] <= CEILING * 1.01
    assert merged["latency_ms"]["max"] == max(part["latency_ms"]["max"] for part in parts)
    assert "Give each run once" in run("bench-report", files[0], files[0]).stderr


def test_window_begins_at_the_given_moment_or_not_at_all(one_worker):
    start = round(time.time() + 1.5, 1)
    flags = [*PACED, "--readers=1", f"--start_at={start}", "--duration=0.1", PATIENT, "--json"]
    result = run("bench", one_worker.address, *flags)
    if result.returncode == 0:
        assert json.loads(result.stdout)["began_at"] == pytest.approx(start, abs=1e-3)
        assert time.time() > start
    else:
        assert "--start_at" in result.stderr


def test_sweep_stays_under_the_ceiling_and_its_report_plots_each_step(one_worker, page, tmp_path):
    report = tmp_path / "sweep.html"
    flags = ["--sweep", "--rate=400", "--threshold=p99<1m", "--warmup=0", "--duration=0.4"]
    flags += ["--readers=1", f"--html={report}", PATIENT, "--json"]
    result = run("bench", one_worker.address, *PACED, *flags)
    sweep = json.loads(result.stdout)["sweep"]
    assert result.returncode == (0 if sweep["highest_rate"] else 1)
    assert [step["target_rate"] for step in sweep["steps"][:3]] == [400, 200, 100]
    assert (sweep["highest_rate"] or 0) < 1.2 * CEILING

    page.open(report.as_uri())
    assert len(page.texts("#latency-against-rate .p99 circle")) == len(sweep["steps"])
    assert len(page.texts("#steps tbody tr")) == len(sweep["steps"])
    assert page.console() == []


def test_report_stands_alone_and_shows_text_as_text(one_worker, page, tmp_path):
    figures = figures_of("bench", one_worker.address, *PACED, *SHORT_JOB, f"--job_name={MARKUP}")
    figures["errors"] = {"DATA_LOSS": {"count": 2, "retried": 0, "first_message": MARKUP}}
    figures["outages"] = [{"worker": MARKUP, "at": 0.1, "seconds": 0.1}]
    report = tmp_path / "report.html"
    run("bench-report", save(tmp_path / "saved.json", figures), f"--html={report}")

    page.close()
    page.open(report.as_uri())
    assert page.texts("h1") == ["Load test failed"]
    for table in ("#load", "#errors", "#outages"):
        assert MARKUP in page.texts(f"{table} td")
    assert page.texts("img") == []
    assert len(page.texts("#rate-over-time circle")) == len(figures["series"])
    assert len(page.texts("#rate-over-time .outage")) == 1
    assert page.console() == []
    assert {url for url in page.requests() if not url.startswith("data:")} == {report.as_uri()}
