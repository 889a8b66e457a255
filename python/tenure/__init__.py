"""Tenure: one owner for a CUDA program's memory.

`tenure run pytest` imports it first, which pytest warns of without this word: PYTEST_DONT_REWRITE
"""

import importlib

# The typing module takes longer to import than all that install() needs.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from tenure._arrays import Pin, pin, pinned_empty, shared_empty
    from tenure._buffer import Buffer, adopt
    from tenure._copy import copy
    from tenure._core import Error, InvalidArgumentError, OutOfMemoryError
    from tenure._install import InstallWarning, install
    from tenure._pausing import Paused, discardable, pause, resume
    from tenure._pipeline import Chunk, Pipeline
    from tenure._pool import defer_cleanup, get_include, get_library, get_option, set_option, trim
    from tenure._stats import Peak, Stats, measure_peak, reset_peaks, stats
    from tenure._stream import Stream, synchronize
    from tenure._tokens import export_token, import_token
    from tenure._view import View
del TYPE_CHECKING

__version__: str
__all__ = [
    "Buffer",
    "Chunk",
    "Error",
    "InstallWarning",
    "InvalidArgumentError",
    "OutOfMemoryError",
    "Paused",
    "Peak",
    "Pin",
    "Pipeline",
    "Stats",
    "Stream",
    "View",
    "adopt",
    "copy",
    "defer_cleanup",
    "discardable",
    "export_token",
    "get_include",
    "get_library",
    "get_option",
    "import_token",
    "install",
    "measure_peak",
    "pause",
    "pin",
    "pinned_empty",
    "reset_peaks",
    "resume",
    "set_option",
    "shared_empty",
    "stats",
    "synchronize",
    "trim",
]

# Each name is looked for in these in turn, and only when it is used. So a process that never gets
# to a GPU loads neither the core nor NumPy, and the first few names need no NumPy at all.
_MODULES = (
    "_install",
    "_pool",
    "_stream",
    "_stats",
    "_pausing",
    "_view",
    "_buffer",
    "_arrays",
    "_copy",
    "_pipeline",
    "_tokens",
)
_SUBMODULES = ("clone", "cuda_core", "cupy", "dask", "heap", "numba", "pycuda")
_FROM_THE_CORE = ("Error", "InvalidArgumentError", "OutOfMemoryError")


def _look_up(name: str) -> object:
    if name == "__version__":
        return importlib.import_module("tenure._core").version()
    if name in _SUBMODULES:
        return importlib.import_module(f"tenure.{name}")
    if name in __all__:
        for place in ("_core",) if name in _FROM_THE_CORE else _MODULES:
            if found := getattr(importlib.import_module(f"tenure.{place}"), name, None):
                return globals().setdefault(name, found)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


# Set in this way, a type checker does not see it, and still finds misspelt names.
globals()["__getattr__"] = _look_up
