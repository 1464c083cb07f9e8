"""A machine of a test's own, so that documented ports and addresses can be used as they stand."""

import os
import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack

# Its only interface is loopback, and its processes all end with its first.
UNSHARE = ("unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc")

# The docs give each server a terminal of its own. Here the next command begins once it is ready.
FEEDLINE = """#!/bin/bash
PATH=${PATH#*:}
[[ $1 =~ ^(dispatcher|worker|up|server)$ ]] || exec feedline "$@"
read -r ready < <(exec feedline "$@") && [[ $ready == 'listening on '* ]] && echo "$ready"
"""
# The tests are in the environment already, and Feedline is built.
RUN = """#!/bin/bash
export CMAKE_PREFIX_PATH=$CONDA_PREFIX
[[ $1 == build ]] || { [[ $1 == exec ]] && exec "${@:2}"; }
"""


def why_no_machine():
    """Empty if this process can make one."""
    attempt = subprocess.run([*UNSHARE, "ip", "link", "set", "lo", "up"], capture_output=True)
    return "this needs user namespaces and iproute2" if attempt.returncode else ""


class Machine(ExitStack):
    """Runs commands in `folder`. Leaving the context ends them, and whatever they started."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        for name, text in (("terminals/feedline", FEEDLINE), ("run", RUN)):
            self.write(name, text).chmod(0o755)
        self._first = self.enter_context(
            subprocess.Popen(
                [*UNSHARE, "sh", "-c", "ip link set lo up && echo up && exec cat"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        )
        assert self._first.stdout.readline() == b"up\n"

    def write(self, name, text):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def run(self, *command, **variables):
        """Returns what it printed. If it fails, the AssertionError has what it logged."""
        spaces = f"/proc/{self._first.pid}/ns"
        enter = [
            *("nsenter", f"--target={self._first.pid}", "--user", "--net", "--mount"),
            *(f"--pid={spaces}/pid_for_children", "--preserve-credentials"),
            *("env", f"--chdir={self.folder}"),
        ]
        # OpenMP's threads spin, and other tests need the cores.
        environment = os.environ | {"OMP_NUM_THREADS": "1"} | variables
        # Not pipes, which the servers that it leaves running would hold open.
        with tempfile.TemporaryFile("a+") as output, tempfile.TemporaryFile("a+") as log:
            status = subprocess.call(
                [*enter, *map(str, command)], stdout=output, stderr=log, env=environment
            )
            output.seek(0)
            log.seek(0)
            assert status == 0, f"The status was {status}.\n{output.read()}\n{log.read()}"
            return output.read()

    def shell(self, script, **variables):
        """Stops at the first command that fails. Those put in the background must succeed too."""
        ending = '\ntest $? = 0; for job in $(jobs -p); do wait "$job"; done'
        path = f"{self.folder}/terminals:{os.environ['PATH']}"
        return self.run("bash", "-euo", "pipefail", "-c", script + ending, PATH=path, **variables)

    def python(self, *parts, **variables):
        """Runs the parts as one program."""
        return self.run(sys.executable, "-c", "\n".join(map(textwrap.dedent, parts)), **variables)
