"""The commands, flags and Python names that the release documented are still accepted."""

import inspect
import json
import operator
import re
import subprocess

import feedline
import pytest

from promises.release import FIXTURE, ROOT

NAMES = json.loads((FIXTURE / "names.json").read_text())
ADDRESS = "localhost:5050"
# By a flag's name, or else by the kind of its value.
SAMPLES = {
    "--protocol": "grpc",
    "--deployment_mode": "HYBRID",
    "--transport": "raw_stream",
    "--compression": "none",
    "--engine": "synthetic",
    "": "true",
    "A,B,...": "a,b",
    "FIRST-LAST": "5050-5099",
    "FRACTION": "0.5",
    "HOST": "localhost",
    "HOST:PORT": ADDRESS,
    "ID": "ten",
    "JOB": "worker",
    "JOB=N,...": "worker=2,ps=1",
    "N": "1",
    "NAME": "name",
    "PATH": "path",
    "SIZE": "64MiB",
    "SPEC": f"dispatcher|{ADDRESS}",
    "TIME": "5s",
    "[TIME]": "5s",
}
DISPATCHER = f"--dispatcher_address={ADDRESS}"
REQUIRED = {
    "worker": [DISPATCHER],
    "register": [DISPATCHER, "--tf_job=worker", "--tf_task=0"],
    "cluster-spec": [DISPATCHER, "--tf_job=worker"],
    "status": [ADDRESS],
    "profile": [ADDRESS],
    "bench": [DISPATCHER],
    "bench-dispatcher": [DISPATCHER],
}


def complaint(command, flag, kind):
    """The unknown flag at the end is refused after all others are parsed, so nothing starts."""
    required = REQUIRED.get(command, [])
    if flag == "--dispatcher_address_file":
        required = [argument for argument in required if argument != DISPATCHER]
    if flag == "--production_time":
        required = [*required, "--engine=synthetic"]
    given = f"{flag}={SAMPLES.get(flag) or SAMPLES[kind]}"
    line = ["feedline", command, *required, given, "--unknown"]
    return subprocess.run(line, capture_output=True, text=True).stderr


@pytest.mark.parametrize("command", NAMES["feedline"])
def test_the_command_accepts_its_flags(command):
    flags = NAMES["feedline"][command]
    complaints = {flag: complaint(command, flag, kind) for flag, kind in flags.items()}
    assert complaints
    only_the_last = "argument was not expected: --unknown."
    assert {flag: text for flag, text in complaints.items() if only_the_last not in text} == {}


def test_run_has_its_commands():
    usage = subprocess.check_output([ROOT / "run", "help"], text=True)
    assert set(NAMES["run"]) <= set(re.findall(r"^  ([a-z-]+)", usage, re.MULTILINE))


@pytest.mark.parametrize("name", NAMES["python"])
def test_the_python_name_takes_its_arguments(name):
    assert name in (*feedline.__all__, "torch.Dataset")
    value = operator.attrgetter(name)(feedline)
    positional, keyword = NAMES["python"][name].values()
    if positional or keyword:
        signature = inspect.signature(value)
        bound = signature.bind(*positional, **{word: word for word in keyword})
        assert bound.arguments == {word: word for word in positional + keyword}
