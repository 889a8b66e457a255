import signal
import sys
import tempfile
from pathlib import Path

import isolation
import pytest
from hypothesis import settings

# The same examples on every run, however busy the machine is.
settings.register_profile("tenure", deadline=None, derandomize=True, database=None)
settings.load_profile("tenure")

# These call the driver themselves or through a library, and are quick enough to run once more.
THROUGH_THE_STAND_IN = {"test_buffer", "test_cuda_core", "test_numba", "test_pool"}

# A background job ignores SIGINT, and so would every program that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def write(tmp_path_factory):
    """Writes text or bytes to a file, and returns its path."""
    folder = tmp_path_factory.mktemp("logs")

    def write(content, name="log.csv"):
        path = folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(scope="session")
def save(write):
    """Writes traces, or the bytes of some, and returns their paths."""

    def save(*traces):
        contents = (bytes(getattr(trace, "data", trace)) for trace in traces)
        return [str(write(content, f"{n}.trace")) for n, content in enumerate(contents)]

    return save


@pytest.fixture
def script(tmp_path):
    def script(*lines):
        """A command that runs these lines, of which the first is line 2."""
        path = tmp_path / "script.py"
        path.write_text("\n".join(["import os, subprocess, sys, threading, tenure", *lines, ""]))
        return sys.executable, path

    return script


@pytest.fixture
def private():
    """A folder that the stand-in's links may go into, which none under /tmp is."""
    home = Path.home().resolve()
    if any(each.stat().st_mode & 0o022 for each in (home, *home.parents)):
        pytest.skip("other users can write to the home folder, or to one above it")
    with tempfile.TemporaryDirectory(prefix=".tenure test ", dir=home) as folder:
        yield Path(folder)


@pytest.fixture
def installed(private):
    """Gives the variables of a machine that has this library for its libcuda.so.1."""

    def installed(library):
        (private / "lib").mkdir()
        (private / "lib" / "libcuda.so.1").symlink_to(library)
        folders = {"LD_LIBRARY_PATH": str(private / "lib"), "XDG_RUNTIME_DIR": str(private)}
        return {"TENURE_DRIVER": None, **folders}

    return installed


@pytest.fixture(params=["cpu", "stand-in", pytest.param("gpu", marks=pytest.mark.gpu)])
def driver(request):
    """Has the test run in a process of its own, on each driver that it is not marked to avoid.

    "stand-in" is the CPU driver behind the stand-in, and a test is told "cpu" for it."""
    if request.param == "gpu" and not isolation.has_gpu():
        pytest.skip("there is no GPU")
    return "gpu" if request.param == "gpu" else "cpu"


def pytest_addoption(parser):
    parser.addoption("--fill-the-card", action="store_true", help="the GPU has no other user")


def pytest_configure(config):
    config.addinivalue_line("markers", "fills_the_card: runs only with --fill-the-card")


def pytest_runtest_setup(item):
    if item.get_closest_marker("fills_the_card") and not item.config.getoption("--fill-the-card"):
        pytest.skip("it needs the card to itself; pass --fill-the-card")


def pytest_collection_modifyitems(items):
    def is_wanted(item):
        only = item.get_closest_marker("only_on")
        driver = item.callspec.params["driver"] if "driver" in item.fixturenames else None
        if driver == "stand-in" and item.path.stem not in THROUGH_THE_STAND_IN:
            return False
        return not only or (driver == "gpu") == (only.args[0] == "gpu")

    items[:] = filter(is_wanted, items)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if "driver" not in pyfuncitem.fixturenames:
        return None
    isolation.run(pyfuncitem)
    return True
