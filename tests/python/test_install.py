"""install() and `tenure run` reach each library in any order, and children, and import nothing.

The libraries here are stand-ins that have only what installing touches."""

import os
import subprocess
import sys
import venv

import pytest
from support import PATIENCE, TENURE, environment, tenure

STAND_INS = {
    "cupy/__init__.py": """
from cupy import cuda
def get_default_memory_pool(): return cuda.pool
def get_default_pinned_memory_pool(): return cuda.pinned_pool
""",
    "cupy/cuda/__init__.py": """
import ctypes, struct, types
MemoryPointer = PinnedMemoryPointer = get_current_stream = None
# The adapter wants a compiled type of three words, which no class statement can make.
name, no_slots = ctypes.create_string_buffer(b"cupy.BaseMemory"), ctypes.create_string_buffer(16)
SUBCLASSABLE = 1 << 10
ctypes.pythonapi.PyType_FromSpec.restype = ctypes.py_object
BaseMemory = ctypes.pythonapi.PyType_FromSpec(struct.pack(
    "PiiIP", ctypes.addressof(name), object.__basicsize__ + 24, 0, SUBCLASSABLE,
    ctypes.addressof(no_slots)))
BaseMemory.ptr = BaseMemory.size = BaseMemory.device_id = int.real
class Stream:
    def __del__(self): pass
class MemoryHook: __enter__ = None
memory_hook = types.SimpleNamespace(get_memory_hooks=dict)
class PinnedMemoryPool: __slots__ = ()
class MemoryPool:
    __slots__ = ()
    malloc = print
    def free_all_blocks(self): pass
    def total_bytes(self): return 4096
    def used_bytes(self): return 0
pool, pinned_pool = MemoryPool(), PinnedMemoryPool()
allocator = pool.malloc
def get_allocator(): return allocator
def set_allocator(new): globals()["allocator"] = new
def set_pinned_memory_allocator(new): pass
""",
    "cupy_backends/__init__.py": "",
    "cupy_backends/cuda/api/driver.py": "def ctxGetCurrent(): return 1",
    "cupy_backends/cuda/api/runtime.py": "CUDARuntimeError = getDevice = setDevice = 0",
}
REPORT = "print(cupy.cuda.allocator.__module__)"
CHILD = f"import cupy; {REPORT}"


@pytest.fixture
def python(tmp_path):
    for name, text in STAND_INS.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def python(code, *, under=()):
        (tmp_path / "script.py").write_text(code)
        ended = subprocess.run(
            [*under, sys.executable, tmp_path / "script.py"],
            env=environment(PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path])),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert ended.returncode == 0, ended.stderr
        return ended

    return python


@pytest.mark.parametrize(
    "order",
    [
        "import tenure; tenure.install(); import cupy",
        "import cupy, tenure; tenure.install(); tenure.install()",
        "import tenure; tenure.install(); import tenure.cupy, cupy",
        "import tenure.cupy, cupy; tenure.install()",
        "import tenure; tenure.install(); import cupy.cuda",
    ],
)
def test_the_order_of_imports_does_not_matter(python, order):
    ended = python(f"{order}\n{REPORT}\nprint(type(cupy.__loader__).__name__)")
    assert (ended.stdout.split(), ended.stderr) == (["tenure.cupy", "SourceFileLoader"], "")


def test_importing_tenure_installs_nothing(python):
    assert (
        python(f"import tenure; tenure.cupy.allocate; import cupy; {REPORT}").stdout == "builtins\n"
    )


def test_installing_loads_no_library_and_not_even_the_core(python):
    code = """
import sys
before = set(sys.modules)
import tenure
tenure.install()
added = sorted(set(sys.modules) - before)
print(*(name for name in added if name.split(".")[0] not in sys.stdlib_module_names))
"""
    assert python(code, under=["env", "TENURE_INTERCEPT=off"]).stdout.split() == [
        "tenure",
        "tenure._adapters",
        "tenure._adapters.import_hooks",
        "tenure._adapters.jax",
        "tenure._install",
        "tenure._stand_in",
    ]


FIRST_USE = """
import os, signal, sys, threading, time
import tenure

def fork():
    if not (child := os.fork()):
        signal.alarm(20)
        in_child()
        os._exit(0)
    print(os.waitpid(child, 0)[1])

def during_import(action):
    pending = [action]
    modules = ("numpy", "tenure._adapters.backlog")
    sys.addaudithook(
        lambda event, about: event == "import" and about[0] in modules and pending
        and pending.pop()()
    )

def fork_during_first_use(name):
    inside = threading.Event()
    during_import(lambda: (inside.set(), time.sleep(0.3)))
    threading.Thread(target=getattr, args=[tenure, name], daemon=True).start()
    inside.wait()
    fork()
"""


@pytest.mark.parametrize("name", ["shared_empty", "heap", "numba"])
def test_a_child_that_is_forked_during_another_threads_first_use_has_the_name(python, name):
    code = f"""{FIRST_USE}
def in_child():
    (thread := threading.Thread(target=lambda: tenure.Pipeline)).start()
    thread.join()
    tenure.{name}

fork_during_first_use("{name}")
"""
    assert python(code).stdout == "0\n"


def test_a_fork_does_not_wait_for_its_own_threads_first_use(python):
    code = f"""{FIRST_USE}
in_child = lambda: tenure.Stream
tenure._FORK_PATIENCE_SECONDS = {2 * PATIENCE}
during_import(fork)
tenure.shared_empty
"""
    assert python(code).stdout == "0\n"


def test_a_fork_does_not_wait_for_an_adapters_framework(python):
    code = f"""{FIRST_USE}
in_child = lambda: None
tenure._FORK_PATIENCE_SECONDS = {2 * PATIENCE}
inside = threading.Event()
sys.addaudithook(
    lambda event, about: event == "import" and about[0].startswith("distributed")
    and (inside.set(), threading.Event().wait())
)
threading.Thread(target=lambda: tenure.dask, daemon=True).start()
inside.wait()
fork()
"""
    assert python(code).stdout == "0\n"


def test_a_child_that_is_forked_during_an_adapters_first_use_has_the_other_names(python):
    code = f"""{FIRST_USE}
in_child = lambda: tenure.shared_empty
fork_during_first_use("dask")
"""
    assert python(code).stdout == "0\n"


def test_a_first_use_goes_on_beside_a_fork_that_waits_for_its_lock(python):
    code = f"""import logging.config{FIRST_USE}
in_child = lambda: None
tenure._FORK_PATIENCE_SECONDS = 0.5
inside = threading.Event()

def formatter():
    inside.set()
    time.sleep(0.3)
    tenure.stats
    return logging.Formatter()

settings = {{"version": 1, "formatters": {{"plain": {{"()": formatter}}}}}}
threading.Thread(target=logging.config.dictConfig, args=[settings]).start()
inside.wait()
fork()
"""
    assert python(code).stdout == "0\n"


def test_the_imports_that_a_fork_waits_for_take_no_lock_of_a_fork_handler(python):
    code = """
import os, tenure
handlers = []
os.register_at_fork = lambda before=None, **_: before and handlers.append(before)
for name in (*dir(tenure), "clone", "heap", "numba"):
    getattr(tenure, name)
print(handlers)
"""
    assert python(code).stdout == "[]\n"


def test_other_threads_have_the_names_after_a_reload_and_a_fork(python):
    code = f"""{FIRST_USE}
import importlib
in_child = lambda: None
importlib.reload(tenure)
fork()
(thread := threading.Thread(target=lambda: tenure.Stream)).start()
thread.join()
"""
    assert python(code).stdout == "0\n"


def test_a_fork_from_c_that_tells_only_the_child_is_quiet(python):
    code = """
import ctypes, os, tenure
if not (child := ctypes.PyDLL(None).fork()):
    ctypes.pythonapi.PyOS_AfterFork_Child()
    os._exit(0)
os.waitpid(child, 0)
"""
    assert python(code).stderr == ""


@pytest.mark.parametrize("how", ["install", "run"])
def test_children_of_every_kind_are_installed(python, how):
    code = f"""
import multiprocessing, subprocess, sys
if __name__ == "__main__":
    {"import tenure; tenure.install()" if how == "install" else "pass"}
    subprocess.run([sys.executable, "-c", {CHILD!r}])
    for method in "fork", "spawn", "forkserver":
        child = multiprocessing.get_context(method).Process(target=exec, args=[{CHILD!r}])
        child.start()
        child.join()
    exec({CHILD!r})
"""
    ended = python(code, under=[TENURE, "run"] if how == "run" else [])
    assert ended.stdout.split() == ["tenure.cupy"] * 5


def test_a_python_of_another_environment_is_installed_too(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    code = "import sys; print('tenure._install' in sys.modules)"
    assert tenure("run", tmp_path / "bare" / "bin" / "python", "-c", code).stdout == "True\n"


def test_the_users_own_sitecustomize_and_path_are_kept(python, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("mark = 'theirs'")
    code = "import sitecustomize, sys; print(sitecustomize.mark, sys.path)"
    assert python(code, under=[TENURE, "run"]).stdout == python(code).stdout


@pytest.mark.parametrize(
    ("before", "allocator", "warning"),
    [
        (
            "cupy.cuda.MemoryPool.used_bytes = lambda _: 4096",
            "tenure.cupy",
            "had allocated 4,096 bytes",
        ),
        ("cupy.cuda.set_allocator(len)", "builtins", "has been given another allocator"),
        ("del cupy.cuda.BaseMemory", "builtins", "cannot be adapted"),
        ("cupy.cuda.BaseMemory = dict", "builtins", "its BaseMemory has changed"),
    ],
)
def test_what_cannot_be_put_on_the_pool_is_said_once(python, before, allocator, warning):
    ended = python(f"import cupy, tenure\n{before}\ntenure.install()\ntenure.install()\n{REPORT}")
    assert ended.stdout.split() == [allocator]
    assert ended.stderr.count("InstallWarning: CuPy") == 1
    assert warning in ended.stderr


@pytest.mark.parametrize(
    "order", ["tenure.install(); import cupy", "import cupy; tenure.install()"]
)
def test_another_allocator_for_cupy_is_told_of_at_its_line(python, order):
    code = f"""import tenure; {order}
cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)
cupy.cuda.set_allocator(len)
cupy.cuda.set_allocator(repr)
print(cupy.cuda.allocator.__name__)
"""
    ended = python(code, under=["env", "TENURE_INTERCEPT=off"])
    assert (ended.stdout, ended.stderr.count("InstallWarning")) == ("repr\n", 1)
    assert "script.py:3: InstallWarning: CuPy is not on Tenure's pool: set_alloc" in ended.stderr


def test_the_summary_has_the_peak_of_the_whole_run(python):
    code = "import tenure; tenure.Buffer(3 << 20); tenure.reset_peaks()"
    assert "device 0    3.0 MiB" in python(code, under=[TENURE, "run"]).stderr
