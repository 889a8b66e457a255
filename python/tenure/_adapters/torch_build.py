"""Compiles the allocator against the PyTorch in use, once for each of its builds."""

import contextlib
import fcntl
import hashlib
import importlib.util
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from tenure._pool import get_include, get_library

_SOURCES = Path(__file__).with_name("torch_allocator")
# They declare the classes that the allocators derive from.
_HEADERS = (
    "c10/core/Allocator.h",
    "c10/core/CachingDeviceAllocator.h",
    "c10/cuda/CUDACachingAllocator.h",
    "ATen/core/CachingHostAllocator.h",
)
_OLDEST = (2, 11)


class BuildError(Exception):
    pass


def build(torch: Any) -> Path:
    """Returns the library, from the cache if it is there. Ranks that start together take turns."""
    version = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
    if version < _OLDEST:
        raise BuildError(f"it is version {torch.__version__}, and Tenure needs 2.11 or later")
    try:
        command = _command(torch)
        folder = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache", "tenure")
        library = folder / f"torch-{torch.__version__}-{_fingerprint(torch, command)}.so"
        if not library.exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            _compile_in_turn(command, library)
    except (OSError, RuntimeError) as error:
        raise BuildError(
            f"its allocator cannot be built ({error}). That needs a C++ compiler, which CXX can "
            "name, and a folder to write to, which XDG_CACHE_HOME can"
        ) from None
    return library


def _command(torch: Any) -> list[str]:
    home = Path(torch.__file__).parent
    declared = "".join((home / "include" / name).read_text() for name in _HEADERS)
    optional = re.findall(r"#ifdef HAS_(\w+)", "".join(map(Path.read_text, _source_files())))
    return [
        *shlex.split(os.getenv("CXX") or "c++"),
        *("-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-DHAS_{name}" for name in optional if re.search(rf"\b{name}\(", declared)),
        f"-I{get_include()}",
        f"-isystem{home / 'include'}",
        *(f"-isystem{folder}" for folder in _cuda_headers(torch.version.cuda.partition(".")[0])),
        str(_SOURCES / "allocator.cpp"),
        # All of these have been loaded by the time that the result is, so it needs no search path.
        get_library(),
        *(f"-L{home / 'lib'}", "-lc10", "-lc10_cuda", "-ltorch_cpu"),
    ]


def _cuda_headers(major: str) -> list[Path]:
    """NVIDIA's wheels lack a few that only Triton's copy or a toolkit has."""
    packages = {
        "nvidia": (f"cu{major}/include", "cuda_runtime/include", "cuda_nvcc/include"),
        "triton": ("backends/nvidia/include",),
    }
    folders = [
        Path(root, folder)
        for name, within in packages.items()
        for root in getattr(importlib.util.find_spec(name), "submodule_search_locations", ())
        for folder in within
    ]
    toolkits = (os.getenv("CUDA_HOME"), os.getenv("CUDA_PATH"), "/usr/local/cuda")
    folders += [Path(each, "include") for each in toolkits if each]
    return [each for each in folders if each.is_dir()]


def _source_files() -> list[Path]:
    return sorted(_SOURCES.glob("*.?pp"))


def _fingerprint(torch: Any, command: list[str]) -> str:
    digest = hashlib.sha256(repr((torch.version.git_version, os.uname().machine, command)).encode())
    for path in (*_source_files(), Path(get_include(), "tenure", "tenure.h")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _compile_in_turn(command: list[str], library: Path) -> None:
    """A process that has waited for another's build shares its result, a failure too."""
    log = library.with_suffix(".log")
    earlier_failure = _written_at(log)
    with open(library.with_suffix(".lock"), "w") as lock:
        # Some network file systems have no locks.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        if library.exists():
            return
        if _written_at(log) != earlier_failure:
            raise BuildError(f"its allocator does not compile. The cause is in {log}")
        _compile(command, library)


def _written_at(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


def _compile(command: list[str], library: Path) -> None:
    """The library appears whole or not at all, also where the file system ignores the lock."""
    print(f"tenure: building {library}, which is done once", file=sys.stderr)
    unfinished = library.with_suffix(f".{os.uname().nodename}.{os.getpid()}")
    try:
        ended = subprocess.run([*command, "-o", unfinished], capture_output=True, errors="replace")
        if ended.returncode:
            log = library.with_suffix(".log")
            log.write_text(f"{shlex.join(command)}\n{ended.stderr}")
            first = next((line for line in ended.stderr.splitlines() if "error" in line), "")
            raise BuildError(f"its allocator does not compile ({first}). The rest is in {log}")
        unfinished.replace(library)
    finally:
        unfinished.unlink(missing_ok=True)
