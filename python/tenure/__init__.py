"""Tenure: one owner for a CUDA program's memory.

`tenure run pytest` imports it first, which pytest warns of without this word: PYTEST_DONT_REWRITE
"""

import _thread
import importlib
import os
import time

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
_SUBMODULES = ("clone", "heap", "numba")
_ADAPTERS = ("cuda_core", "cupy", "dask", "pycuda")
_FROM_THE_CORE = ("Error", "InvalidArgumentError", "OutOfMemoryError")

# A child that is forked during another thread's import waits for that import for ever. So forks and
# the imports that a name begins take turns. Either may hold a lock that the other needs, so neither
# waits long. Only a fork or an import that takes longer than this can still meet the other.
_FORK_PATIENCE_SECONDS = 5
_forkers: set[int] = set()
_importers: set[int] = set()


def _begin_fork() -> None:
    _forkers.add(thread := _thread.get_ident())
    end = time.monotonic() + _FORK_PATIENCE_SECONDS
    while _importers - {thread} and time.monotonic() < end:
        time.sleep(0.001)


def _end_fork() -> None:
    _forkers.discard(_thread.get_ident())


def _begin_child() -> None:
    _forkers.clear()
    _importers.intersection_update({_thread.get_ident()})


os.register_at_fork(before=_begin_fork, after_in_parent=_end_fork, after_in_child=_begin_child)


def _begin_import(thread: int) -> None:
    end = time.monotonic() + _FORK_PATIENCE_SECONDS
    _importers.add(thread)
    while _forkers - {thread} and time.monotonic() < end:
        _importers.discard(thread)
        time.sleep(0.001)
        _importers.add(thread)


def _import_name(name: str) -> object:
    if name == "__version__":
        return importlib.import_module("tenure._core").version()
    if name in _SUBMODULES:
        return importlib.import_module(f"tenure.{name}")
    for place in ("_core",) if name in _FROM_THE_CORE else _MODULES:
        if hasattr(module := importlib.import_module(f"tenure.{place}"), name):
            break
    return globals().setdefault(name, getattr(module, name))


def _look_up(name: str) -> object:
    if name in _ADAPTERS:
        # A framework's import needs locks that a fork takes, so only our own modules take turns.
        _look_up("heap")
        _look_up("stats")
        return importlib.import_module(f"tenure.{name}")
    if name not in (*__dir__(), *_SUBMODULES):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if (thread := _thread.get_ident()) in _importers:
        return _import_name(name)
    try:
        _begin_import(thread)
        return _import_name(name)
    finally:
        _importers.discard(thread)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


# Set in this way, a type checker does not see it, and still finds misspelt names.
globals()["__getattr__"] = _look_up
