"""The tutorials' code runs as printed, and does what their prose says.

Verdicts and times depend on the machine's load, so these tests do not check them.
"""

import re

import pytest
from pages import ROOT
from tutorial import follow

from promises import conftest as promises

pytestmark = pytest.mark.timeout(400)
machine = promises.machine


def test_the_pytorch_tutorial(machine):
    outputs = follow(ROOT / "docs/tutorial-pytorch.md", machine)
    _, switched, more_workers, killed, resumed = outputs
    weights = [re.findall(r"^weights: (\w+)$", output, re.MULTILINE) for output in outputs]
    assert all(len(found) == 1 for found in weights)
    assert weights[0] == weights[1] != weights[2] == weights[3] == weights[4]
    assert re.search("(input|trainer)-bound", switched)
    assert re.search("(input|trainer)-bound", more_workers)
    assert "Another process takes its place" in killed
    assert re.search("stopping at step 30.*resuming at step 30", resumed, re.DOTALL)


def test_the_tensorflow_tutorial(machine):
    outputs = follow(ROOT / "docs/tutorial-tensorflow.md", machine)
    logs = [(machine.folder / name).read_text() for name in ("train.log", "resumed.log")]
    for log in (outputs[0], *logs):
        assert set(re.findall(r"(\d+) of 1280 records arrived once", log)) == {"1280"}
    assert re.match(r"resuming at step \d+\nepoch ", logs[1])
    statuses = [output for output in outputs if "Feedline dispatcher at" in output]
    assert len(statuses) == 3
    assert re.search("presumed dead|disconnected", statuses[-1])
