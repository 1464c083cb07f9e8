"""`./run`, the demo and the benchmark driver."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from watching import get

from bench.comparison import Row, Target

ROOT = Path(__file__).parents[2]


def test_exec_runs_in_the_callers_folder_with_the_built_program(tmp_path):
    script = 'pwd; command -v feedline; echo "$1"; exit 7'
    command = [ROOT / "run", "exec", "sh", "-c", script, "sh", "two  words"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.splitlines() == [str(tmp_path), f"{ROOT}/build/bin/feedline", "two  words"]
    assert result.returncode == 7


def test_run_without_conda_says_what_to_install(tmp_path):
    for tool in ("bash", "dirname", "sha256sum", "cut", "nproc"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    environment = {"PATH": str(tmp_path), "FEEDLINE_CACHE": str(tmp_path / "cache")}
    result = subprocess.run([ROOT / "run", "demo"], env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1
    assert "install micromamba, mamba or conda" in result.stderr


@pytest.mark.timeout(400)
def test_demo_learns_and_leaves_no_process():
    command = [sys.executable, ROOT / "examples/demo.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        ready = [demo.stdout.readline() for _ in range(4)]
        assert get(demo.stdout.readline().split()[-1])[0] == 200
        servers = psutil.Process(demo.pid).children()
        output = demo.stdout.read()
    assert demo.returncode == 0
    assert all("listening on" in line for line in ready)
    assert len(servers) == 4
    assert not any(server.is_running() for server in servers)
    assert float(re.search(r"Test accuracy: ([\d.]+)%", output)[1]) > 90
    assert "Killed a worker" in output
    assert output.count("1,437 records arrived once, 0 lost, 0 repeated") == 8
    assert "(1,600 of 1,600 arrived)" in output


def test_benchmark_driver_prints_a_row_for_each_case():
    command = [sys.executable, "-m", "bench", "tokens", "readers16", "--rounds=1", "--seconds=0.5"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    titles = [line.split("|")[1].split(",")[0].strip() for line in result.stdout.splitlines()[2:]]
    assert titles == ["One trainer", "16 readers"]


@pytest.mark.parametrize(
    ("feedline", "target", "verdict"),
    [
        ([19, 20, 30], Target("≥", 2), "met"),
        ([10, 19, 30], Target("≥", 2), "missed, within the spread"),
        ([10, 19, 19], Target("≥", 2), "MISSED"),
        ([50, 50, 50], Target("≤", 40, of_ratio=False), "MISSED"),
    ],
)
def test_verdict_follows_the_median(feedline, target, verdict):
    assert Row("case", [10, 10, 10], feedline, target).verdict == verdict
