"""Puts each supported library on the pool as it is imported, here and in child processes."""

from __future__ import annotations

import importlib
import os
import sys
import warnings

from tenure import _stand_in
from tenure._adapters import jax
from tenure._adapters.import_hooks import after_import, go_first

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import MutableMapping

# Python runs the sitecustomize.py in it at start-up, once it is on the path.
STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_adapters", "startup")
# tenure.pth reads it, at the start of every Python in whose environment the package is installed.
STARTUP_VARIABLE = "TENURE_INSTALL"

# The module that must be complete before a library can be adapted: its adapter, and its name.
_LIBRARIES = {
    "cupy": ("tenure.cupy", "CuPy"),
    "numba.cuda.cudadrv.driver": ("tenure.numba", "Numba"),
    "numba_cuda_mlir.numba_cuda.cudadrv.driver": ("tenure.numba", "numba-cuda-mlir"),
    "pycuda.driver": ("tenure.pycuda", "PyCUDA"),
    "torch": ("tenure._adapters.torch", "PyTorch"),
}
# Modules that load UCX or MPI.
_TRANSPORTS = ("mpi4py.MPI", "nixl", "nixl._bindings", "ucp", "ucxx")
# How an adapter's answer begins when it has left the library as it was.
_LEFT_OUT = "is not on Tenure's pool: "
_watched: set[str] = set()
_complete: set[str] = set()
_adapted: set[str] = set()


class InstallWarning(RuntimeWarning):
    """A library, or some of its memory, could not be put on the pool."""


def install() -> None:
    """Puts Numba, CuPy, PyCUDA and PyTorch on the pool, here and in Python child processes.

    It imports none of them. Those that are imported later are adapted then. Where the stand-in for
    the driver is wanted, children get it, and so does this process if it has not loaded the driver.
    """
    pass_to_children(os.environ)
    # A core that is in use has read its variables already.
    if (core := sys.modules.get("tenure._core")) and os.environ["TENURE_CONTROL"] == "on":
        core.set_option("control", "on")
    _place_stand_in()
    if "jax" not in _watched:
        _watched.add("jax")
        jax.forget_parents_selection()
        after_import("jax", jax.select_allocator)
        after_import("jax", _follow_python)
        if _is_recorded():
            _follow_python()
    if sys.modules.get("jax"):
        jax.select_allocator()
    for library in _LIBRARIES:
        if library not in _watched:
            _watched.add(library)
            _watch(library)
    for transport in set(_TRANSPORTS) - _watched:
        _watched.add(transport)
        after_import(transport, _look_for_transports)
    go_first()


def pass_to_children(variables: MutableMapping[str, str]) -> None:
    """Has every Python that starts with these variables call install().

    The variable works where a launcher replaces PYTHONPATH or has a sitecustomize of its own. The
    folder works for a Python of another environment, which has no tenure.pth.
    """
    variables[STARTUP_VARIABLE] = "1"
    variables["TENURE_CONTROL"] = variables.get("TENURE_CONTROL") or "on"
    path = variables.get("PYTHONPATH")
    others = [each for each in path.split(os.pathsep) if each != STARTUP_FOLDER] if path else []
    variables["PYTHONPATH"] = os.pathsep.join([STARTUP_FOLDER, *others])


def _is_recorded() -> bool:
    return bool(os.getenv("TENURE_TRACE_FILE")) or os.getenv("TENURE_CHECK", "") not in ("", "off")


def _follow_python() -> None:
    """An adapter does this as it loads. A library that only the stand-in serves has none."""
    if _stand_in.is_on_path(os.environ):
        from tenure._tracing import follow_python

        follow_python(_is_recorded)


def _place_stand_in() -> None:
    try:
        if _stand_in.mode_of(os.environ) == "off":
            _stand_in.take_off_path(os.environ)
        elif not _stand_in.is_on_path(os.environ) and _stand_in.is_wanted(os.environ):
            _stand_in.load(_stand_in.put_on_path(os.environ))
    except _stand_in.NoDriverError:
        pass
    except (_stand_in.StandInError, OSError) as error:
        message = f"The stand-in for the driver is not used: {error}"
        warnings.warn(message, InstallWarning, stacklevel=3)


def _look_for_transports() -> None:
    """The core looks by itself only when it has no idle block to give."""
    if core := sys.modules.get("tenure._core"):
        for option in map(core.get_option, range(core.option_count())):
            if option["name"] == "device_backing":
                core.set_option(option["name"], option["value"])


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
        if not trouble or not trouble.startswith(_LEFT_OUT):
            _watch_for_replacement(library, name)
    # The script worked without Tenure, and must go on working with a release that is not known.
    except (AttributeError, ImportError, TypeError) as error:
        _adapted.add(library)
        trouble = f"{_LEFT_OUT}this version of it cannot be adapted ({error})"
    if trouble:
        warnings.warn(f"{name} {_given_the_stand_in(trouble)}", InstallWarning, stacklevel=2)


def _watch_for_replacement(library: str, name: str) -> None:
    from tenure._adapters import replacement

    def warn(call: str, level: int) -> None:
        trouble = f"{_LEFT_OUT}{call}() has given it another allocator"
        warnings.warn(f"{name} {_given_the_stand_in(trouble)}", InstallWarning, level + 1)

    replacement.watch(library, warn)


def _given_the_stand_in(trouble: str) -> str:
    """Through the stand-in, even a library that could not be adapted is on the pool."""
    cause = trouble.removeprefix(_LEFT_OUT)
    if cause == trouble or not _stand_in.serves_this_process():
        return trouble
    return (
        f"keeps its own allocator: {cause}. Tenure's limit and reports cover what that allocator "
        "takes from the driver, but do not see the arrays within it"
    )
