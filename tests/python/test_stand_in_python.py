"""Python and its libraries over the stand-in, on the CPU driver.

JAX and PyTorch are imitations that have only what installing touches."""

import importlib.util
import os
import subprocess
import sys

import pytest
from support import CPU_DRIVER, PATIENCE, TENURE, environment

PRELUDE = """
import ctypes, os, subprocess, sys, tenure
def served():
    '''The bytes that Tenure counts for a block of the driver's.'''
    driver, made = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(made), 0) == 0
    assert driver.cuCtxSetCurrent(made) == 0
    before = tenure.stats().live_bytes
    assert driver.cuMemAlloc_v2(ctypes.byref(made), ctypes.c_size_t(4096)) == 0
    return tenure.stats().live_bytes - before
def in_child(code, **changes):
    prelude = open(__file__).read().partition("\\n# end")[0]
    code = f"__file__ = {__file__!r}\\n{prelude}\\n{code}"
    subprocess.run([sys.executable, "-c", code], env=os.environ | changes, check=True)
# end
"""
IMITATIONS = {
    "jax.py": "",
    "torch.py": """
from types import SimpleNamespace
__version__, version = "2.5.0", SimpleNamespace(cuda="12.4")
cuda = SimpleNamespace(get_allocator_backend=lambda: "native")
""",
}
SHOW_XLA = """
print(*(os.getenv(f"XLA_PYTHON_CLIENT_{name}") for name in ("ALLOCATOR", "PREALLOCATE")))
"""
SELECTED, LEFT_ALONE = ["cuda_async", "false"], ["None", "None"]


@pytest.fixture
def python(tmp_path, installed):
    """On a machine whose libcuda.so.1 is the CPU driver, with the stand-in on."""
    for name, text in IMITATIONS.items():
        (tmp_path / name).write_text(text)
    machine = installed(CPU_DRIVER) | {"TENURE_INTERCEPT": "on", "PYTHONPATH": str(tmp_path)}
    machine |= {name: None for name in os.environ if "XLA_" in name}

    def python(code, *, under=(), warns="", **changes):
        (tmp_path / "script.py").write_text(PRELUDE + code)
        ended = subprocess.run(
            [*under, sys.executable, "-u", tmp_path / "script.py"],
            env=environment(**machine | changes),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert ended.returncode == 0, ended.stderr
        assert warns in ended.stderr if warns else "Warning" not in ended.stderr, ended.stderr
        return ended.stdout.split()

    return python


@pytest.mark.parametrize("driver_name", ["cuda", "cpu"])
def test_an_early_install_serves_this_process_and_its_children(python, driver_name):
    code = "tenure.install(); tenure.install(); print(served()); in_child('print(served())')"
    assert python(code, TENURE_DRIVER=driver_name) == ["4096", "4096"]


@pytest.mark.parametrize("before", ["served()", "kept = tenure.Buffer(512)"])
def test_a_late_install_serves_only_the_children_and_the_pool_still_works(python, before):
    code = f"""
{before}
tenure.install()
print(served(), tenure.Buffer(100).nbytes, "stand_in" in open("/proc/self/maps").read())
in_child("print(served())")
"""
    assert python(code) == ["0", "100", "False", "4096"]


WHILE_LIBRARIES_ARE_LISTED = """
import threading, time
tenure.install()
served()
kept = tenure.Buffer(8 << 20)
with_gil, listing = ctypes.PyDLL("libcuda.so.1"), threading.Event()

@ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)
def visit(*_):
    listing.set()
    time.sleep(0.5)
    return 1

threading.Thread(target=ctypes.CDLL(None).dl_iterate_phdr, args=(visit, None)).start()
listing.wait()
block, size = ctypes.c_uint64(), ctypes.c_size_t()
print(with_gil.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(64 << 20)))
print(with_gil.cuMemGetAddressRange_v2(None, ctypes.byref(size), block), size.value >> 20)
"""


@pytest.mark.parametrize("stand_in", ["on", "off"])
def test_a_call_with_the_gil_does_not_wait_for_a_thread_that_lists_the_libraries(python, stand_in):
    assert python(WHILE_LIBRARIES_ARE_LISTED, TENURE_INTERCEPT=stand_in) == ["0", "0", "64"]


def test_a_process_whose_first_library_loads_the_driver_by_path_stays_on_it(python, tmp_path):
    own_name = b"libtenure_cpu_driver.so\0"
    driver = tmp_path / "real" / "libcuda.so.1"
    driver.parent.mkdir()
    driver.write_bytes(
        CPU_DRIVER.read_bytes().replace(own_name, b"libcuda.so.1".ljust(len(own_name), b"\0"))
    )
    code = f"ctypes.CDLL('{driver}'); ctypes.CDLL('libcuda.so'); print(served())"
    variables = {"LD_LIBRARY_PATH": str(driver.parent), "TENURE_DRIVER": "cuda"}
    assert python(code, under=[TENURE, "run"], warns="by its path", **variables) == ["0"]


def test_a_python_that_inherits_the_folder_loads_nothing_until_it_needs_the_driver(python):
    code = """
print("libtenure" in open("/proc/self/maps").read(), "tenure._stand_in.folder" in sys.modules)
print(served())
"""
    assert python(code, under=[TENURE, "run"]) == ["False", "False", "4096"]


def test_a_python_on_another_machine_makes_the_folder_that_is_missing_there(python):
    code = """
path = "/tenure/tenure-stand-in-0:" + os.environ["LD_LIBRARY_PATH"].partition(":")[2]
in_child("print(served(), os.environ['LD_LIBRARY_PATH'].count(':'))", LD_LIBRARY_PATH=path)
"""
    under = [TENURE, "run", "--limit", "1GiB"]
    assert python(code, under=under, TENURE_INTERCEPT=None) == ["4096", "1"]


def test_install_leaves_the_driver_alone_if_the_stand_in_is_off(python):
    code = """
path = os.environ["LD_LIBRARY_PATH"]
tenure.install()
print("libtenure" in open("/proc/self/maps").read(), path == os.environ["LD_LIBRARY_PATH"])
print(served())
"""
    assert python(code, TENURE_INTERCEPT="off") == ["False", "True", "0"]


def test_install_warns_of_a_bad_mode_and_goes_on(python):
    warning = 'InstallWarning: The stand-in for the driver is not used: TENURE_INTERCEPT is "yes"'
    assert python("tenure.install(); print(1)", warns=warning, TENURE_INTERCEPT="yes") == ["1"]


def test_install_works_in_a_program_that_ignores_its_children(python):
    code = "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN); tenure.install()"
    assert python(f"{code}; print(served())") == ["4096"]


@pytest.mark.parametrize("order", ["tenure.install(); import jax", "import jax; tenure.install()"])
def test_jax_gets_its_stream_ordered_allocator_only_over_the_stand_in(python, order):
    assert python(order + SHOW_XLA) == SELECTED
    assert python(order + SHOW_XLA, TENURE_INTERCEPT="off") == LEFT_ALONE
    assert python(f"served(); {order}{SHOW_XLA}") == LEFT_ALONE


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("XLA_PYTHON_CLIENT_ALLOCATOR", "platform", ["platform", "None"]),
        ("XLA_PYTHON_CLIENT_PREALLOCATE", "true", ["None", "true"]),
        ("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.3", LEFT_ALONE),
        ("XLA_CLIENT_MEM_FRACTION", "0.3", LEFT_ALONE),
    ],
)
def test_the_users_choice_for_jax_stands_in_a_child_of_one_that_made_none(
    python, name, value, shown
):
    choosing = f"os.environ.setdefault({name!r}, {value!r}); import jax{SHOW_XLA}"
    code = f"import jax{SHOW_XLA}in_child({choosing!r})"
    assert python(code, under=[TENURE, "run"]) == SELECTED + shown
    assert python(f"import jax{SHOW_XLA}", under=[TENURE, "run"], **{name: value}) == shown


@pytest.mark.parametrize(
    ("mode", "warning"),
    [
        ("on", "PyTorch keeps its own allocator: it is version 2.5.0"),
        ("off", "PyTorch is not on Tenure's pool: it is version 2.5.0"),
    ],
)
def test_the_warning_for_an_old_pytorch_says_what_it_still_gets(python, mode, warning):
    code = "tenure.install(); import torch; print(served())"
    assert python(code, warns=warning, TENURE_INTERCEPT=mode) == ["4096" if mode == "on" else "0"]


@pytest.mark.parametrize("mode", ["on", "off"])
@pytest.mark.parametrize(("limit", "free"), [("none", 56), ("50%", 24), ("16MiB", 8)])
def test_numba_counts_idle_memory_as_free_once(python, mode, limit, free):
    if not importlib.util.find_spec("numba_cuda"):
        pytest.skip("numba_cuda is not installed")
    code = """
tenure.install()
from numba import cuda
kept, dropped = cuda.device_array(8 << 20, "u1"), cuda.device_array(4 << 20, "u1")
tenure.Buffer(4 << 20).close()
del dropped
print(cuda.current_context().get_memory_info().free / 2**20)
"""
    card = {"TENURE_CPU_MEMORY": "64MiB", "TENURE_DEVICE_LIMIT": limit}
    assert python(code, TENURE_INTERCEPT=mode, **card) == [f"{free}.0"]
