"""The last release's fixture, and the only two ways in which a test may change its programs."""

from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
FIXTURE = Path(__file__).with_name("release_0_1_0")
FILES = FIXTURE / "files"
BLOCKS = {file.stem: file.read_text() for file in sorted((FIXTURE / "blocks").iterdir())}


def runs(*blocks, examples=()):
    """Accounts for these blocks, which the test gets as `blocks`, and these paths below FILES."""

    def mark(test):
        test.blocks, test.examples = blocks, examples
        return test

    return mark


def localize(code, stand_ins):
    """Fills in what the docs leave to the reader, such as a host's name or a folder."""
    for placeholder, value in stand_ins.items():
        assert placeholder in code, f"{placeholder!r} is not in:\n{code}"
        code = code.replace(placeholder, value)
    return code


@dataclass(frozen=True)
class UpgradeStep:
    """An edit, and the words of CHANGELOG.md that say what has changed and ask for that edit."""

    change: str
    step: str
    old: str
    new: str

    def apply(self, code):
        return localize(code, {self.old: self.new})


ADMIT_BY_ADDRESS = UpgradeStep(
    change="A server does not listen beyond loopback until it is told whom to admit.",
    step="give the dispatcher `--allow_from=CIDR,…`",
    old="feedline dispatcher ",
    new="feedline dispatcher --allow_from=127.0.0.0/8 ",
)
ADMIT_BY_CREDENTIALS = UpgradeStep(
    change=ADMIT_BY_ADDRESS.change,
    step="run `feedline credentials FOLDER` and set `FEEDLINE_CREDENTIALS` everywhere",
    old="feedline dispatcher ",
    new="feedline credentials secrets\nexport FEEDLINE_CREDENTIALS=secrets\nfeedline dispatcher ",
)
UPGRADE_STEPS = {
    name: value for name, value in dict(globals()).items() if isinstance(value, UpgradeStep)
}
