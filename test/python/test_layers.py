"""The check of the source's layers fails on each kind of fault, and only on faults."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECK = Path(__file__).parents[1] / "lint/layers.py"
HEADERS = [
    "reactor/macros.h",
    "client/client.h",
    "engine/graph.h",
    "services/worker/production/producer.h",
    "services/worker/task/task.h",
]


def check(root, file, line):
    for name, text in [*((f"src/{header}", "") for header in HEADERS), (file, line)]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return subprocess.run([sys.executable, CHECK, root], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("file", "line", "complaint"),
    [
        ("src/reactor/rpc/a.cc", '#include "client/client.h"', "lower layer"),
        ("src/client/a.cc", '#include "engine/graph.h"', "lower layer"),
        ("src/client/links/a.cc", '#include "client/client.h"', "lower layer"),
        ("src/services/worker/feeds/a.h", '#include "services/worker/task/task.h"', "lower layer"),
        ("src/services/worker/misc/a.h", "", "'misc' has no layer"),
        ("src/services/worker/a.h", "", "'.' has no layer"),
        ("src/services/dispatcher/state/a.cc", '#include "feedline/mutex.h"', "state machine"),
        ("src/services/dispatcher/policy/a.cc", '#include "absl/time/clock.h"', "state machine"),
        ("include/feedline/a.h", '#include "reactor/macros.h"', "not installed"),
        ("src/cli/a.cc", '#include "tensorflow/core/public/version.h"', "without TensorFlow"),
        ("src/client/a.h", "std::mutex mutex_;", "Use Mutex"),
        ("src/client/a.cc", "grpc::internal::Call call;", "private to gRPC"),
        ("python/feedline/a.py", "import tensorflow.python.ops", "private to TensorFlow"),
    ],
)
def test_a_fault_is_named(tmp_path, file, line, complaint):
    result = check(tmp_path, file, line)
    assert result.returncode == 1
    assert result.stderr.startswith(file)
    assert complaint in result.stderr


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("src/services/worker/task/a.cc", "services/worker/production/producer.h"),
        ("src/services/worker/task/a.cc", "services/worker/task/task.h"),
        ("src/services/dispatcher/state/a.cc", "reactor/macros.h"),
        ("src/engine/tensorflow/a.cc", "tensorflow/core/public/version.h"),
    ],
)
def test_an_include_that_points_down_passes(tmp_path, file, header):
    result = check(tmp_path, file, f'#include "{header}"')
    assert (result.returncode, result.stderr) == (0, "")
