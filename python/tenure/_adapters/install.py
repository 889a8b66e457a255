"""Puts each supported library on the pool as it is imported, here and in child processes."""

import importlib
import os
import sys
import warnings

from tenure._adapters.import_hooks import after_import

# Python runs the sitecustomize.py in it at start-up, once it is on the path.
STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")

# The module that must be complete before a library can be adapted: its adapter, and its name.
_LIBRARIES = {
    "cupy": ("tenure.cupy", "CuPy"),
    "numba.cuda.cudadrv.driver": ("tenure.numba", "Numba"),
    "numba_cuda_mlir.numba_cuda.cudadrv.driver": ("tenure.numba", "numba-cuda-mlir"),
    "pycuda.driver": ("tenure.pycuda", "PyCUDA"),
    "torch": ("tenure._adapters.torch", "PyTorch"),
}
_watched: set[str] = set()
_complete: set[str] = set()
_adapted: set[str] = set()


class InstallWarning(RuntimeWarning):
    """A library, or some of its memory, could not be put on the pool."""


def install() -> None:
    """Puts Numba, CuPy, PyCUDA and PyTorch on the pool, here and in Python child processes.

    It imports none of them. Those that are imported later are adapted then.
    """
    os.environ["PYTHONPATH"] = with_startup_folder(os.getenv("PYTHONPATH", ""))
    for library in _LIBRARIES:
        if library not in _watched:
            _watched.add(library)
            _watch(library)


def with_startup_folder(python_path: str) -> str:
    others = [each for each in python_path.split(os.pathsep) if each != STARTUP_FOLDER]
    return os.pathsep.join([STARTUP_FOLDER, *others] if python_path else [STARTUP_FOLDER])


def _watch(library: str) -> None:
    def on_library() -> None:
        _complete.add(library)
        _adapt(library)

    after_import(library, on_library)
    # A script that imports an adapter first has it half loaded when its library is complete.
    after_import(_LIBRARIES[library][0], lambda: _adapt(library))
    if sys.modules.get(library):
        on_library()


def _adapt(library: str) -> None:
    if library not in _complete or library in _adapted:
        return
    adapter, name = _LIBRARIES[library]
    try:
        adapt = getattr(importlib.import_module(adapter), "_install", None)
        if adapt is None or library in _adapted:
            return
        _adapted.add(library)
        trouble = adapt(sys.modules[library])
    # The script worked without Tenure, and must go on working with a release that is not known.
    except (AttributeError, ImportError, TypeError) as error:
        _adapted.add(library)
        trouble = f"is not on Tenure's pool: this version of it cannot be adapted ({error})"
    if trouble:
        warnings.warn(f"{name} {trouble}", InstallWarning, stacklevel=2)
