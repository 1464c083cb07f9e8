"""Follows a tutorial as its reader would, in one shell on a machine of its own.

A `python` block is saved under the name in its first line. A `diff` block edits the file that was
saved last. An `sh` block is run. A comment on the line before a block says what the prose asks the
reader to do:

    <!-- test: skip -->
    <!-- test: wait for 2 epochs in train.log -->
"""

import re
import shlex

from pages import FENCE

BLOCK = re.compile(r"(?:^<!-- test: (?P<order>[^\n]*) -->\n)?" + FENCE.pattern, FENCE.flags)
END_OF_BLOCK = "--- end of block ---"
# It waits for that many more epochs than the log has now, and fails if the trainer has died.
WAIT_FOR_EPOCHS = """
count_epochs() { grep -sc '^epoch ' "$1" || true; }
wait_for_epochs() {
  local wanted=$(($(count_epochs "$2") + $1))
  until (($(count_epochs "$2") + 0 >= wanted)); do
    jobs -r | grep 'python train.py' >/dev/null
    sleep 0.1
  done
}
"""


def apply_diff(diff, program):
    lines = diff.splitlines(keepends=True)
    old = "".join(line[1:] for line in lines if line[0] != "+")
    new = "".join(line[1:] for line in lines if line[0] != "-")
    assert program.count("\n" + old) == 1, f"A reader could not tell where this goes:\n{diff}"
    return program.replace("\n" + old, "\n" + new)


def commands_of(page):
    name = program = ""
    for block in BLOCK.finditer(page.read_text()):
        order, language, code = block["order"], block["language"], block["code"]
        if order == "skip" or language == "text":
            continue
        if order:
            count, log = re.fullmatch(r"wait for (\d+) epochs? in (\S+)", order).groups()
            yield f"wait_for_epochs {count} {log}"
        if language == "sh":
            yield f"{code}echo {shlex.quote(END_OF_BLOCK)}"
            continue
        if language == "python":
            name, program = re.match(r"# (\S+)\n", code)[1], code
        else:
            assert language == "diff"
            program = apply_diff(code, program)
        yield f"printf %s {shlex.quote(program)} > {name}"


def follow(page, machine):
    """Returns what each `sh` block printed. The first command that fails is an AssertionError."""
    script = "\n".join(["exec 2>&1", WAIT_FOR_EPOCHS, *commands_of(page)])
    return machine.run("bash", "-euo", "pipefail", "-c", script).split(END_OF_BLOCK)[:-1]
