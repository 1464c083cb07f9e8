"""The release's programs that take too long for CI. `./run test-install` runs them."""

import re
import shutil

from promises import test_cpp
from promises.release import FILES, ROOT, runs


def accuracies(output):
    return [float(figure) for figure in re.findall(r"Test accuracy: ([\d.]+)%", output)]


@runs("embedding-1", "embedding-2", examples=["examples/embed"])
def test_projects_build_on_the_installed_package(machine, blocks):
    example, cmake = blocks
    shutil.copytree(FILES / "examples", machine.folder / "examples")
    machine.write("build/cmake_install.cmake", f'include("{ROOT}/build/cmake_install.cmake")')
    output = machine.shell(example, HOME=str(machine.folder))
    assert set(re.findall(r"Test +#\d+: (\w+) \.* +Passed", output)) == {"barrier", "catalog"}

    test_cpp.write_sources(machine)
    project = f"""
        cmake_minimum_required(VERSION 3.29)
        project(Mine CXX)
        add_executable(my_server documented.cc)
        {cmake}
        find_package(Protobuf CONFIG REQUIRED)
        find_package(gRPC CONFIG REQUIRED)
        find_library(UV_LIBRARY uv REQUIRED)
        target_link_libraries(my_server PRIVATE gRPC::grpc++ protobuf::libprotobuf ${{UV_LIBRARY}})
        target_compile_definitions(my_server PRIVATE NDEBUG)
    """
    machine.write("CMakeLists.txt", project)
    machine.shell('cmake -B mine -G Ninja -DCMAKE_PREFIX_PATH="$PWD/feedline;$CONDA_PREFIX"')
    machine.shell("cmake --build mine")
    test_cpp.check_program(machine, "mine/my_server")


@runs(
    "clients-2",
    examples=[
        "examples/register_digits.py",
        *(f"examples/train_{framework}.py" for framework in ("keras", "jax", "torch")),
    ],
)
def test_each_framework_learns_the_digits(machine, blocks):
    [commands] = blocks
    shutil.copytree(FILES / "examples", machine.folder / "examples")
    found = accuracies(machine.shell(commands))
    # Keras, JAX, and two ranks of PyTorch.
    assert len(found) == 4
    assert min(found) > 80


@runs(examples=["examples/demo.py"])
def test_the_demo_learns(machine):
    output = machine.run("python", FILES / "examples/demo.py")
    assert accuracies(output)[0] > 90
    assert "(1,600 of 1,600 arrived)" in output


@runs(examples=["deploy/slurm/train.py"])
def test_the_slurm_trainer_learns(machine):
    """With the servers and the variables that today's recipe gives it."""
    script = f"""
        eval "$(feedline credentials secrets)"
        export FEEDLINE_TOKEN_FILE=secrets/token FEEDLINE_ADDRESS_FILE=address SLURM_NTASKS=2
        feedline dispatcher --host=0.0.0.0 --address_file=address --work_dir=journal
        feedline worker --dispatcher_address_file=address
        for i in 0 1; do SLURM_PROCID=$i python "{FILES}/deploy/slurm/train.py" & done
    """
    assert machine.shell(script).count("of 2 found the slope 3.000") == 2
