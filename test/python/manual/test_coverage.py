"""The manual names every command, flag, public name and metric, and the source explains itself."""

import inspect
import operator
import re
import subprocess

import feedline
import feedline.torch
import pytest
from pages import ROOT, code_spans

# The page that has a command's flags, where that is not command-line.md.
FLAG_PAGES = {
    **dict.fromkeys(("server", "register", "cluster-spec"), "deployment.md"),
    **dict.fromkeys(("bench", "bench-dispatcher", "bench-report"), "load-testing.md"),
}
PUBLIC_NAMES = [*feedline.__all__, *(f"torch.{name}" for name in feedline.torch.__all__)]


def missing(names, text):
    assert names
    return [name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text)]


def help_of(*command):
    return subprocess.check_output([*command, "--help"], text=True)


def public_members(value):
    """Yields the name and value of each attribute that one of Feedline's own classes defines."""
    for base in inspect.getmro(value) if inspect.isclass(value) else ():
        if base.__module__.startswith("feedline"):
            members = dict.fromkeys(inspect.get_annotations(base)) | vars(base)
            yield from ((name, member) for name, member in members.items() if name[0] != "_")


def test_the_manual_has_each_command_and_its_flags():
    commands = re.findall(r"^  ([a-z-]+)  ", help_of("feedline"), re.MULTILINE)
    assert missing([f"feedline {name}" for name in commands], code_spans("command-line.md")) == []
    lacking = {}
    for command in commands:
        usage = help_of("feedline", command)
        flags = re.findall(r"^ {2,13}(?:-\w, +)?(--\w+)", usage, re.MULTILINE)
        pages = "command-line.md", FLAG_PAGES.get(command, "command-line.md")
        lacking[command] = missing(flags, code_spans(*pages))
    assert {command: flags for command, flags in lacking.items() if flags} == {}


def test_the_contributing_page_has_each_command_of_run():
    commands = re.findall(r"^  ([a-z-]+)", help_of(ROOT / "run"), re.MULTILINE)
    assert missing([f"./run {name}" for name in commands], code_spans("../CONTRIBUTING.md")) == []


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_the_reference_has_the_python_name_with_its_members_and_arguments(name):
    value = operator.attrgetter(name)(feedline)
    members = dict(public_members(value))
    # Users get a Reader from `read`, and never call its constructor.
    constructor = None if value is feedline.Reader else value
    callables = [each for each in (constructor, *members.values()) if callable(each)]
    arguments = {word for each in callables for word in inspect.signature(each).parameters}
    words = [f"feedline.{name}", *members, *sorted(arguments - {"self"})]
    assert missing(words, code_spans("python-api.md")) == []


@pytest.mark.parametrize("name", [name for name in PUBLIC_NAMES if name != "__version__"])
def test_the_python_name_and_its_methods_have_docstrings(name):
    value = operator.attrgetter(name)(feedline)
    parts = {name: value} | {
        key: member
        for key, member in public_members(value)
        if inspect.isfunction(member) or isinstance(member, property)
    }
    # A named tuple or a dataclass that has no docstring gets its signature as one.
    bare = [key for key, part in parts.items() if re.match(r"$|\w+\(", part.__doc__ or "")]
    assert bare == []


def test_the_manual_has_each_metric():
    source = (ROOT / "src/services/admin/metrics.cc").read_text()
    metrics = sorted(set(re.findall(r'"((?:feedline|process)_\w*[a-z])"', source)))
    assert missing(metrics, code_spans("metrics.md")) == []


def test_each_header_has_a_comment_on_what_it_declares():
    headers = [*ROOT.glob("include/**/*.h"), *ROOT.glob("src/**/*.h")]
    assert headers
    bare = [file for file in headers if not re.search("^// ", file.read_text(), re.MULTILINE)]
    assert [str(file.relative_to(ROOT)) for file in bare] == []
