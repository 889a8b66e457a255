"""Tenure gets in under launchers that have their own PYTHONPATH, or says why it is left out."""

import os
import subprocess
import sys
import textwrap

import pytest
from support import PATIENCE, environment

from tenure._install import STARTUP_FOLDER, pass_to_children

PROBE = "import sys; print(getattr(sys, 'hooks', 0), 'tenure._install' in sys.modules)"
HOOK = "import sys; sys.hooks = getattr(sys, 'hooks', 0) + 1\n"
# As OpenTelemetry's and ddtrace's do, it runs the hook that it hides. It stays on the path.
PASSES_ON = """
import importlib.machinery, os
behind = sys.path[sys.path.index(os.path.dirname(__file__)) + 1 :]
spec = importlib.machinery.PathFinder.find_spec("sitecustomize", behind)
exec(spec.loader.get_code(spec.name), {"__file__": spec.origin, "__name__": spec.name})
"""


def python(code, *options, under_tenure=True, **changes):
    variables = environment(PYTHONPATH=None, TENURE_INTERCEPT="off")
    if under_tenure:
        pass_to_children(variables)
    ended = subprocess.run(
        [sys.executable, *options, "-c", code],
        env=variables | changes,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert ended.returncode == 0, ended.stderr
    return ended


def write_modules(folder, modules):
    for name, text in modules.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return str(folder)


@pytest.mark.parametrize(
    ("hook", "path"),
    [
        (HOOK, "{ours}:{theirs}"),
        (HOOK, "{theirs}:{ours}"),
        (HOOK + PASSES_ON, "{theirs}:{ours}"),
        (HOOK, "{theirs}"),
    ],
    ids=["behind", "in front", "in front and passing on", "alone"],
)
def test_a_launchers_hook_runs_once_and_tenure_is_installed(tmp_path, hook, path):
    theirs = write_modules(tmp_path, {"sitecustomize.py": hook})
    ended = python(PROBE, PYTHONPATH=path.format(ours=STARTUP_FOLDER, theirs=theirs))
    assert (ended.stdout, ended.stderr) == ("1 True\n", "")


def test_children_of_install_get_in_without_the_path():
    child = f"subprocess.run(['env', '-u', 'PYTHONPATH', sys.executable, '-c', {PROBE!r}])"
    code = f"import subprocess, sys, tenure; tenure.install(); {child}"
    assert python(code, under_tenure=False).stdout == "0 True\n"


@pytest.mark.parametrize(("options", "under_tenure"), [([], False), (["-E"], True), (["-I"], True)])
def test_other_pythons_import_nothing_of_the_package(options, under_tenure):
    code = "import sys; print([name for name in sys.modules if name.split('.')[0] == 'tenure'])"
    assert python(code, *options, under_tenure=under_tenure).stdout == "[]\n"


def test_a_finder_that_is_put_first_at_start_up_hides_no_import():
    code = """
import importlib.machinery, sys, tenure
from tenure._adapters.import_hooks import after_import
after_import("colorsys", lambda: print("seen"))
sys.meta_path.insert(0, importlib.machinery.PathFinder)
tenure.install()
import colorsys
"""
    assert python(code).stdout == "seen\n"


def test_a_python_that_is_too_old_says_so_only_to_a_gpu_program(tmp_path):
    start = f"""
import runpy, sys
sys.version_info, sys.version = (3, 10, 4), "3.10.4 (main)"
runpy.run_path({os.path.join(STARTUP_FOLDER, "sitecustomize.py")!r})
"""
    options = {"under_tenure": False, "PYTHONPATH": write_modules(tmp_path, {"pycuda.py": ""})}
    assert python(f"{start}import json", **options).stderr == ""
    said = python(f"{start}import pycuda", **options).stderr
    assert "pycuda is not adapted to Tenure, which needs Python 3.11 or later, not 3.10.4" in said


def test_pytorchs_change_of_allocator_is_told_of_at_its_line(tmp_path):
    """The PyTorch here has only what that call touches, and begins as if it had been adapted."""
    modules = {
        "torch/__init__.py": "from torch import _C, cuda, version",
        "torch/version.py": "cuda = None",
        "torch/_C.py": """
            backend = "tenure"
            def _cuda_changeCurrentAllocator(name):
                if not name: raise RuntimeError("refused")
                globals()["backend"] = name
            """,
        "torch/cuda.py": """
            import torch
            def get_allocator_backend(): return torch._C.backend
            def change_current_allocator(name): torch._C._cuda_changeCurrentAllocator(name)
            """,
    }
    code = """import contextlib
from torch.cuda import change_current_allocator, get_allocator_backend
with contextlib.suppress(RuntimeError): change_current_allocator("")
change_current_allocator("pluggable")
print(get_allocator_backend())
"""
    ended = python(code, PYTHONPATH=write_modules(tmp_path, modules))
    assert ended.stdout == "pluggable\n"
    assert ended.stderr.splitlines()[0] == (
        "<string>:4: InstallWarning: PyTorch is not on Tenure's pool: change_current_allocator() "
        "has given it another allocator"
    )


@pytest.mark.only_on("cpu")
@pytest.mark.parametrize("installed_first", [True, False])
def test_another_memory_manager_for_numba_is_told_of(driver, installed_first):
    import tenure

    if installed_first:
        tenure.install()
    pytest.importorskip("numba_cuda")
    from numba import cuda

    tenure.install()
    cuda.set_memory_manager(tenure.numba.MemoryManager)
    stock = cuda.cudadrv.driver.NumbaCUDAMemoryManager
    with pytest.warns(tenure.InstallWarning, match=r"Numba .* set_memory_manager\(\) has given"):
        cuda.set_memory_manager(stock)
    assert isinstance(cuda.current_context().memory_manager, stock)


def test_numba_without_numba_cuda_is_told_what_to_install(tmp_path):
    packages = ("numba", "numba/cuda", "numba/cuda/cudadrv")
    modules = {f"{each}/__init__.py": "" for each in packages} | {
        "numba/cuda/cudadrv/driver.py": ""
    }
    code = """
import sys
sys.meta_path[:] = [each for each in sys.meta_path if "numba" not in type(each).__module__]
import numba.cuda.cudadrv.driver
"""
    said = python(code, PYTHONPATH=write_modules(tmp_path, modules)).stderr
    assert "Numba is not on Tenure's pool" in said
    assert "pip install numba-cuda" in said
