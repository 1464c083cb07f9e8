"""The release's C++ blocks, against today's public headers and shared libraries."""

import os
import shutil
from pathlib import Path

from promises.release import BLOCKS, ROOT, localize, runs

CPP_BLOCKS = ("clients-6", *(f"embedding-{number}" for number in range(3, 8)))
STAND_INS = {"embedding-4": {"dispatcher:5050": "localhost:5050", "...\n": ""}}


def write_sources(machine):
    for name in CPP_BLOCKS:
        machine.write(f"{name}.cc", localize(BLOCKS[name], STAND_INS.get(name, {})))
    shutil.copy(Path(__file__).with_name("documented.cc"), machine.folder)


def check_program(machine, program):
    machine.shell("feedline dispatcher --port=5050")
    assert machine.run(program).splitlines() == [
        "engine OK my-dataset",
        "read 6 of digits",
        "in process OK 1",
        "guest OK 1",
        "libuv OK 0",
        "reactor 1 7",
    ]


@runs(*CPP_BLOCKS)
def test_the_blocks_compile_and_run(machine):
    write_sources(machine)
    ours, theirs = ROOT / "build/lib", Path(os.environ["CONDA_PREFIX"], "lib")
    machine.run(
        *("g++", "-std=c++20", "-DNDEBUG", "documented.cc", "-odocumented", "-fuse-ld=mold"),
        *(f"-I{ROOT}/include", f"-isystem{theirs.parent}/include"),
        *(f"-L{ours}", f"-L{theirs}", f"-Wl,-rpath,{ours}:{theirs}", "-Wl,--as-needed"),
        *(f"-lfeedline_{name}" for name in ("servers", "client", "reactor")),
        *("-lgrpc++", "-lgrpc", "-lgpr", "-lprotobuf", "-luv", *theirs.glob("libabsl_*.so")),
    )
    check_program(machine, "./documented")
