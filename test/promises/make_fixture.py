"""Records what a release documents. README.md says how to run it.

Usage: python -m promises.make_fixture SOURCES FIXTURE, in the environment of that release.
"""

import inspect
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import feedline
import feedline.torch

SUFFIXES = {"python": "py", "cpp": "cc", "": "txt"}
# The programs that the docs point to.
EXAMPLES = ("examples/*.py", "examples/embed/**/*.*", "deploy/slurm/train.py")


def copy_blocks(pages, folder):
    """The third block of docs/clients.md becomes clients-3.py."""
    folder.mkdir(parents=True)
    for page in pages:
        text = page.read_text()
        blocks = re.findall(r"^```(\w*)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
        assert text.count("```") == 2 * len(blocks), f"{page} has a fence that was not understood."
        for number, (language, code) in enumerate(blocks, 1):
            (folder / f"{page.stem}-{number}.{SUFFIXES.get(language, language)}").write_text(code)


def copy_examples(sources, folder):
    for pattern in EXAMPLES:
        for file in sources.glob(pattern):
            copy = folder / file.relative_to(sources)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


def help_of(*command):
    return subprocess.check_output(["feedline", *command, "--help"], text=True)


def documented_flags(text):
    """For each command, those of its flags that the docs name, and the kind of value of each."""
    named = set(re.findall(r"--[a-z_]+", text))
    commands = re.findall(r"^  ([a-z-]+)  ", help_of().partition("SUBCOMMANDS")[2], re.MULTILINE)
    option = re.compile(r"^ {13}(--\w+)(?: ([^\sa-z]+)\s)?", re.MULTILINE)
    return {
        command: {flag: kind for flag, kind in option.findall(help_of(command)) if flag in named}
        for command in commands
    }


def python_parameters():
    """For each public name, the parameters that can be given by position, and the rest."""
    public = {name: getattr(feedline, name) for name in feedline.__all__}
    public["torch.Dataset"] = feedline.torch.Dataset
    result = {}
    for name, value in public.items():
        # Only `read` makes a Reader.
        has_parameters = callable(value) and name != "Reader"
        found = inspect.signature(value).parameters.values() if has_parameters else ()
        result[name] = {
            "positional": [p.name for p in found if p.kind == p.POSITIONAL_OR_KEYWORD],
            "keyword": [p.name for p in found if p.kind == p.KEYWORD_ONLY],
        }
    return result


def main(sources, fixture):
    assert Path(shutil.which("feedline")).is_relative_to(sources), "Use the release's ./run exec."
    pages = [sources / "README.md", *sorted(sources.glob("docs/*.md"))]
    text = "\n".join(page.read_text() for page in pages)
    copy_blocks(pages, fixture / "blocks")
    copy_examples(sources, fixture / "files")
    (fixture / ".clang-format").write_text("DisableFormat: true\n")
    names = {
        "run": sorted(set(re.findall(r"\./run ([a-z-]+)", text))),
        "feedline": documented_flags(text),
        "python": python_parameters(),
    }
    (fixture / "names.json").write_text(json.dumps(names, indent=1) + "\n")


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
