"""Building PyTorch's allocator, with a stand-in for the compiler."""

import errno
import fcntl
import os
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import PATIENCE

from tenure._adapters import torch as adapter
from tenure._adapters.torch_build import _HEADERS, BuildError, build

COMPILER = """
import pathlib, sys, time
with open(pathlib.Path(__file__).with_name("runs"), "a") as runs:
    print(*sys.argv[1:], file=runs)
if "--broken" in sys.argv:
    sys.exit("note: here\\nallocator.cpp:1: error: no such thing")
with open(sys.argv[-1], "w", buffering=1) as library:
    print("first half", file=library)
    time.sleep(0.2)
    print("second half", file=library)
"""


@pytest.fixture
def torch(tmp_path, monkeypatch):
    for header in _HEADERS:
        (tmp_path / "include" / header).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "include" / header).write_text("virtual void markCaptureBegin(int);")
    (tmp_path / "compiler.py").write_text(COMPILER)
    monkeypatch.setenv("CXX", f"'{sys.executable}' '{tmp_path}/compiler.py'")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
    return types.SimpleNamespace(
        __file__=tmp_path / "__init__.py",
        __version__="2.11.0+cu130",
        version=types.SimpleNamespace(cuda="13.0", git_version="abc"),
        compiled_with_cxx11_abi=lambda: True,
    )


def test_ranks_that_start_together_share_one_whole_build(torch, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        texts = set(pool.map(lambda _: build(torch).read_text(), range(8)))
    (run,) = (tmp_path / "runs").read_text().splitlines()
    assert texts == {"first half\nsecond half\n"}
    assert [word for word in run.split() if "HAS_" in word] == ["-DHAS_markCaptureBegin"]


def test_ranks_that_waited_for_a_failed_build_do_not_repeat_it(torch, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", os.environ["CXX"] + " --broken")
    waiting, lock = threading.Barrier(4), fcntl.flock

    def lock_together(*arguments):
        waiting.wait(PATIENCE)
        lock(*arguments)

    with monkeypatch.context() as patch, ThreadPoolExecutor(4) as pool:
        patch.setattr(fcntl, "flock", lock_together)
        errors = [job.exception() for job in [pool.submit(build, torch) for _ in range(4)]]
    assert all("does not compile" in str(error) for error in errors)
    assert len((tmp_path / "runs").read_text().splitlines()) == 1
    with pytest.raises(BuildError, match="no such thing"):
        build(torch)


def test_a_file_system_without_locks_still_gets_its_build(torch, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert build(torch).read_text() == "first half\nsecond half\n"


def test_another_build_of_pytorch_gets_its_own(torch):
    first = build(torch)
    torch.version.git_version = "def"
    assert build(torch) != first


def test_each_failure_says_why_and_leaves_no_library(torch, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", os.environ["CXX"] + " --broken")
    with pytest.raises(BuildError, match=r"error: no such thing\). The rest is in .*\.log"):
        build(torch)
    monkeypatch.setenv("CXX", "/missing/c++")
    with pytest.raises(BuildError, match=r"needs a C\+\+ compiler"):
        build(torch)
    torch.__version__ = "2.9.1"
    with pytest.raises(BuildError, match=r"needs 2\.11 or later"):
        build(torch)
    assert list(tmp_path.rglob("*.so")) == []


@pytest.mark.parametrize(("value", "warns"), [("1", True), ("0", False), ("", False)])
def test_nccls_hook_for_segments_gets_a_warning(monkeypatch, value, warns):
    cuda = types.SimpleNamespace(is_initialized=lambda: False, memory_allocated=None)
    torch = types.SimpleNamespace(version=types.SimpleNamespace(cuda="13.0"), cuda=cuda)
    library = types.SimpleNamespace(tenure_torch_install=lambda _: None)
    monkeypatch.setattr(adapter, "_has_driver", lambda: True)
    monkeypatch.setattr(adapter, "_load", lambda _: library)
    monkeypatch.setattr(adapter, "cache_emptiers", [])
    monkeypatch.setattr(adapter._stand_in, "is_simulated", lambda _: False)
    monkeypatch.setenv("TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK", value)
    assert ("only its private pools with NCCL" in str(adapter._install(torch))) == warns
