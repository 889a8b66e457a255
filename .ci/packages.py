"""Installs and uses a git URL, and a wheel that is made from the sdist, outside the checkout.

The wheel must also be one that auditwheel accepts, and that runs on glibc 2.28.
"""

import json
import os
import platform
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scikit_build_core.build import build_sdist

ROOT = Path(__file__).resolve().parent.parent
TORCH_SOURCES = ROOT / "python" / "tenure" / "_adapters" / "torch_allocator"
UNCHANGED = ROOT / "tests" / "python" / "programs" / "unchanged.c"
QUICKSTART = ROOT / "examples" / "quickstart.c"
SYSROOT = ROOT / ".venv" / "sysroot" / f"{platform.machine()}-conda-linux-gnu" / "sysroot"
ON_CPU = {**os.environ, "TENURE_DRIVER": "cpu"}
PIP = (sys.executable, "-m", "pip", "--quiet")
USE = """
import subprocess, sys, numpy, tenure
assert tenure.__file__.startswith(sys.prefix), tenure.__file__
buffer, back = tenure.Buffer(32), numpy.empty(4)
tenure.copy(buffer, numpy.arange(4.0))
tenure.copy(back, buffer)
assert back.tolist() == [0, 1, 2, 3]
assert "tenure._install" in sys.modules
from tenure._adapters.torch_build import _source_files
assert [path.name for path in _source_files()] == sys.argv[2:], _source_files()
library = tenure.get_library()
flags = ["-I", tenure.get_include(), library, "-Wl,-rpath," + library.rpartition("/")[0]]
subprocess.run(["cc", sys.argv[1], *flags, "-pthread", "-o", "quickstart"], check=True)
subprocess.run(["./quickstart"], check=True)
"""


def run(*command: str | Path, cwd: Path) -> None:
    subprocess.run(command, cwd=cwd, env=ON_CPU, check=True)


def install_and_use(package: str | Path, folder: Path, *options: str) -> None:
    run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder.parent)
    python = folder / "bin" / "python"
    run(*PIP, "--python", python, "install", "--no-compile", *options, package, cwd=folder)
    sources = sorted(path.name for path in TORCH_SOURCES.iterdir())
    run(folder / "bin" / "tenure", "run", python, "-c", USE, QUICKSTART, *sources, cwd=folder)


def from_git(sdist: Path, folder: Path) -> None:
    with tarfile.open(sdist) as archive:
        archive.extractall(folder / "git", filter="data")
    (source,) = (folder / "git").iterdir()
    author = ["-c", "user.name=ci", "-c", "user.email=ci@example.invalid"]
    for command in (["init", "--quiet"], ["add", "."], [*author, "commit", "--quiet", "-m", "All"]):
        run("git", *command, cwd=source)
    quickly = "--config-settings=cmake.build-type=Debug"  # the wheel is built as users get it
    install_and_use(f"git+{source.as_uri()}", folder / "from git", quickly)


def check_tag(wheel: Path) -> None:
    command = [sys.executable, "-m", "auditwheel", "show", "--json", str(wheel)]
    tag = json.loads(subprocess.check_output(command))["overall_tag"]
    assert tag.startswith("manylinux_2_"), tag
    assert int(tag.split("_")[2]) <= 28, tag


def use_on_old_glibc(folder: Path) -> None:
    """Runs a program of Tenure's API, and one of the driver's, on the sysroot's loader and libc."""
    (package,) = folder.glob("lib/*/site-packages/tenure")
    (cuda_header,) = ROOT.glob(".venv/lib/*/site-packages/nvidia/*/include/cuda.h")
    libc = SYSROOT / "lib64"
    compiler: list[str | Path] = ["cc", f"--sysroot={SYSROOT}", f"-B{SYSROOT}/usr/lib64"]
    # Unlike a RUNPATH, an RPATH also holds for the libraries that the program loads.
    compiler += [f"-Wl,--dynamic-linker={libc}/ld-2.28.so,--disable-new-dtags,-rpath,{libc}"]
    core = [f"-I{package}/include", f"{package}/lib/libtenure.so.0", f"-Wl,-rpath,{package}/lib"]
    run(*compiler, QUICKSTART, *core, "-pthread", "-o", "old_quickstart", cwd=folder)
    run(*compiler, UNCHANGED, f"-I{cuda_header.parent}", "-ldl", "-o", "unchanged", cwd=folder)

    tenure = folder / "bin" / "tenure"
    run(tenure, "run", "--check", "-o", "trace", "./old_quickstart", cwd=folder)
    limited = [str(tenure), "run", "--limit", "32MiB", "./unchanged", "copy", "fill"]
    total_and_got = subprocess.check_output(limited, cwd=folder, env=ON_CPU)
    assert total_and_got.split() == [b"32", b"32"], f"the limit does not hold: {total_and_got!r}"


def from_wheel(sdist: Path, folder: Path) -> None:
    run("make", "wheel", f"WHEEL_SOURCE={sdist}", f"WHEEL_FOLDER={folder}", cwd=ROOT)
    (wheel,) = folder.glob("tenure-*.whl")
    assert "-abi3-manylinux_2_28_" in wheel.name, f"{wheel.name} was built without micromamba"
    check_tag(wheel)
    install_and_use(wheel, folder / "from wheel")
    use_on_old_glibc(folder / "from wheel")


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="tenure packages ") as name:
        folder = Path(name)
        os.chdir(ROOT)
        sdist = folder / build_sdist(name)
        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(each, sdist, folder) for each in (from_git, from_wheel)]
        for job in jobs:
            job.result()
    print("the sdist and the git URL work, and so does the wheel, on glibc 2.28 too")


if __name__ == "__main__":
    main()
