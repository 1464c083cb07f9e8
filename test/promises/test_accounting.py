"""Nothing that the release documented goes unchecked without a reason."""

import re

import pytest

from promises import slow_examples, test_cpp, test_programs
from promises.release import BLOCKS, FILES, ROOT, UPGRADE_STEPS

PACKAGING = "It builds a package of the checkout, which `./run test-install` does for today's."
LEFT_OUT = {
    "README-1": "It runs the checkout's own demo and tests. The release's demo is run by itself.",
    "deployment-5": "It needs Slurm, and the upgrade step replaces its recipe. Its trainer is run.",
    "deployment-6": "It needs Docker and Kubernetes, and applies the checkout's own manifests.",
    "installing-1": PACKAGING,
    "installing-2": PACKAGING,
    "installing-3": PACKAGING,
    "operations-2": "It is sample output.",
    "operations-4": "It is sample output.",
    "operations-6": "It needs a pip wheel of TensorFlow. `./run test-wheels` makes both calls.",
}


def claimed(kind):
    tests = [test for m in (slow_examples, test_cpp, test_programs) for test in vars(m).values()]
    return {name for test in tests if callable(test) for name in vars(test).get(kind, ())}


def test_each_block_is_either_run_or_left_out_with_a_reason():
    assert sorted([*claimed("blocks"), *LEFT_OUT]) == sorted(BLOCKS)


def test_each_example_is_run():
    paths = [FILES / name for name in claimed("examples")]
    files = [file for file in FILES.rglob("*.*") if "__pycache__" not in file.parts]
    assert files
    assert [file for file in files if not any(map(file.is_relative_to, paths))] == []


@pytest.mark.parametrize("name", UPGRADE_STEPS)
def test_the_changelog_gives_the_upgrade_step(name):
    upgrade = UPGRADE_STEPS[name]
    changelog = (ROOT / "CHANGELOG.md").read_text()
    entries = [" ".join(entry.split()) for entry in re.split(r"^- ", changelog, flags=re.MULTILINE)]
    [entry] = [entry for entry in entries if upgrade.change in entry]
    assert upgrade.step in entry.partition("*Upgrade:*")[2]
