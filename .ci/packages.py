"""Installs and uses an sdist, and a wheel from a git URL, outside the checkout."""

import os
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scikit_build_core.build import build_sdist

ROOT = Path(__file__).resolve().parent.parent
TORCH_SOURCES = ROOT / "python" / "tenure" / "_adapters" / "torch_allocator"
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
    subprocess.run(command, cwd=cwd, env={**os.environ, "TENURE_DRIVER": "cpu"}, check=True)


def install_and_use(package: Path, folder: Path) -> None:
    run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder.parent)
    python = folder / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", str(python)]
    run(*pip, "install", "--no-compile", package, cwd=folder)
    sources = sorted(path.name for path in TORCH_SOURCES.iterdir())
    command = [folder / "bin" / "tenure", "run", python]
    run(*command, "-c", USE, ROOT / "examples" / "quickstart.c", *sources, cwd=folder)


def from_git(sdist: Path, folder: Path) -> None:
    with tarfile.open(sdist) as archive:
        archive.extractall(folder / "git", filter="data")
    (source,) = (folder / "git").iterdir()
    author = ["-c", "user.name=ci", "-c", "user.email=ci@example.invalid"]
    for command in (["init", "--quiet"], ["add", "."], [*author, "commit", "--quiet", "-m", "All"]):
        run("git", *command, cwd=source)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    quickly = "--config-settings=cmake.build-type=Debug"  # the sdist's is built as users get it
    run(*pip, "wheel", "--no-deps", quickly, f"git+{source.as_uri()}", cwd=folder)
    (wheel,) = folder.glob("tenure-*-abi3-*.whl")
    install_and_use(wheel, folder / "from wheel")


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="tenure packages ") as name:
        folder = Path(name)
        os.chdir(ROOT)
        sdist = folder / build_sdist(name)
        with ThreadPoolExecutor() as pool:
            jobs = [
                pool.submit(from_git, sdist, folder),
                pool.submit(install_and_use, sdist, folder / "from sdist"),
            ]
        for job in jobs:
            job.result()
    print("the sdist, the git URL and the wheel all work")


if __name__ == "__main__":
    main()
