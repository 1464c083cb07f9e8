import pytest

from promises.machine import Machine, why_no_machine
from promises.release import BLOCKS


@pytest.fixture
def machine(tmp_path):
    if reason := why_no_machine():
        pytest.skip(reason)
    with Machine(tmp_path) as machine:
        yield machine


@pytest.fixture
def blocks(request):
    """The code of those that the test's `runs` names."""
    return [BLOCKS[name] for name in request.function.blocks]
