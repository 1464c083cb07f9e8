"""Builds the reader's self-contained wheel for each Python that is given, into dist/.

`./run package reader` runs this in the environment of packaging/environment.yml.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import licences
import private_libraries

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = Path(sys.prefix)
# Under the full package's name, so that pip replaces one with the other, and mixes no files.
VERSION_LABEL = "+reader"


def compile_wheel(python: Path, folder: Path) -> Path:
    settings = {
        "build-dir": "build/reader-{cache_tag}",
        "build.targets": "_native",
        "install.components": "python",
        "cmake.define.CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "cmake.define.FEEDLINE_ENVIRONMENT": ENVIRONMENT,
        "cmake.define.FEEDLINE_PROGRAM": "OFF",
        "cmake.define.FEEDLINE_READER_ONLY": "ON",
        "cmake.define.FEEDLINE_TENSORFLOW": "OFF",
    }
    options = [f"--config-settings={name}={value}" for name, value in settings.items()]
    pip = [str(python), "-m", "pip", "wheel", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, *options, f"--wheel-dir={folder}", str(ROOT)], check=True)
    (wheel,) = folder.glob("*.whl")
    return wheel


def relabel(metadata: Path, platform: str) -> None:
    """`metadata` is the wheel's .dist-info folder."""
    version = metadata.stem.removeprefix("feedline-")
    for name, old, new in (
        ("METADATA", f"\nVersion: {version}\n", f"\nVersion: {version}{VERSION_LABEL}\n"),
        ("WHEEL", "-linux_x86_64", f"-{platform}"),
    ):
        file = metadata / name
        file.write_bytes(file.read_bytes().replace(old.encode(), new.encode(), 1))
    metadata.rename(metadata.with_stem(metadata.stem + VERSION_LABEL))


def glibc_version() -> str:
    """That of the compiler's sysroot, which conda's solver has fitted the libraries to."""
    return licences.Packages(ENVIRONMENT).named("sysroot_linux-64").version


def build(python: Path, scratch: Path, output: Path) -> None:
    tree = scratch / "tree"
    shutil.unpack_archive(compile_wheel(python, scratch), tree, "zip")
    (module,) = tree.glob("feedline/_native*.so")
    (metadata,) = tree.glob("*.dist-info")
    originals = private_libraries.bundle(module, tree / "feedline.libs", ENVIRONMENT)

    packages = licences.Packages(ENVIRONMENT)
    bundled = {packages.owner_of(library) for library in originals}
    compiled_in = {
        packages.named("nlohmann_json"),
        packages.named("xxhash"),
        licences.Packages(python.parents[1]).named("nanobind"),
    }
    licences.write(bundled | compiled_in, packages, metadata / "licenses")

    relabel(metadata, f"manylinux_{glibc_version().replace('.', '_')}_x86_64")
    output.mkdir(exist_ok=True)
    subprocess.run(["wheel", "pack", f"--dest-dir={output}", str(tree)], check=True)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as name:
            build(Path(argument), Path(name), ROOT / "dist")
