"""Runs each test that takes the `driver` fixture in a process of its own, once on each driver.

The CPU driver is loaded as libcuda.so.1, so the frameworks use it too, as far as they can. So is
the stand-in, with the CPU driver behind it.
"""

import ctypes
import functools
import importlib
import multiprocessing
import os
import reprlib
import subprocess
import sys
import traceback
import warnings
from pathlib import Path

import pytest
from support import PATIENCE, ROOT

from tenure import _stand_in

SIMULATED = ROOT / "build" / "cpu_driver" / "libcuda.so.1"

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["hypothesis", "numpy", "pytest"])


@functools.cache
def has_gpu():
    code = "import ctypes; exit(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    return subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def run(item):
    arguments = {name: item.funcargs[name] for name in item._fixtureinfo.argnames}
    receiver, sender = _forks.Pipe(duplex=False)
    driver = item.callspec.params["driver"]
    job = item.module.__name__, item.originalname, driver, arguments, sender
    child = _forks.Process(target=_in_child, args=job)
    child.start()
    sender.close()
    try:
        outcome, text = receiver.recv() if receiver.poll(5 * PATIENCE) else ("fail", "it hangs")
    except EOFError:
        child.join()
        outcome, text = "fail", f"its process ended with {child.exitcode}"
    child.join(PATIENCE)
    child.kill()
    if outcome == "skip":
        pytest.skip(text)
    if outcome == "fail":
        pytest.fail(text, pytrace=False)


def _in_child(module, name, driver, arguments, sender):
    for variable in [each for each in os.environ if each.startswith(("TENURE_", "NUMBA_"))]:
        del os.environ[variable]
    simulated = None
    if driver == "cpu":
        os.environ["LD_LIBRARY_PATH"] = f"{SIMULATED.parent}:{os.getenv('LD_LIBRARY_PATH', '')}"
        simulated = ctypes.CDLL(SIMULATED)
    elif driver == "stand-in":
        os.environ["TENURE_DRIVER"] = "cpu"
        simulated = ctypes.CDLL(f"{_stand_in.put_on_path(os.environ)}/libcuda.so.1")
    unraisable = []
    sys.unraisablehook = unraisable.append
    warnings.filterwarnings("error", module=r"tenure\b")
    try:
        importlib.import_module("conftest")
        getattr(importlib.import_module(module), name)(**arguments)
        importlib.import_module("tenure._core").check()
        assert [repr(each.exc_value) for each in unraisable] == []
        assert not simulated or simulated.tenure_cpu_violations() == 0
        sender.send(("pass", ""))
    except pytest.skip.Exception as skipped:
        sender.send(("skip", str(skipped)))
    except BaseException as error:
        sender.send(("fail", "".join(traceback.format_exception(error)) + _test_locals(error)))


def _test_locals(error):
    """No assertion is rewritten here, so the values in the tests' frames stand in for that."""
    return "".join(
        f"{name} = {reprlib.repr(value)}\n"
        for frame, _ in traceback.walk_tb(error.__traceback__)
        if Path(frame.f_code.co_filename).name.startswith("test_")
        for name, value in frame.f_locals.items()
    )
