"""Installs Tenure in a Python that has this folder on its PYTHONPATH.

Any Python may start this file, also one that is too old for the rest of the package.
"""

import importlib.machinery
import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))


def _run(spec: importlib.machinery.ModuleSpec) -> None:
    from importlib.util import module_from_spec  # it takes longer than all the rest

    sys.modules[spec.name] = module = module_from_spec(spec)
    if spec.loader:
        spec.loader.exec_module(module)


class _TooOld:
    """Finds nothing, but speaks up when a GPU library is imported. Other programs hear nothing."""

    def __init__(self) -> None:
        self._libraries = {"cupy", "numba.cuda", "pycuda", "torch"}

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in self._libraries and importlib.machinery.PathFinder.find_spec(name, path):  # type: ignore[arg-type]
            import warnings

            self._libraries.discard(name)
            cause = " is not adapted to Tenure, which needs Python 3.11 or later, not "
            warnings.warn(name + cause + sys.version.split()[0], RuntimeWarning, stacklevel=2)


def _install() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.meta_path.insert(0, _TooOld())
        return
    try:
        importlib.import_module("tenure")
    except ModuleNotFoundError:  # the command is installed in another environment than the program
        packages = os.path.dirname(os.path.dirname(os.path.dirname(_FOLDER)))
        spec = importlib.machinery.PathFinder.find_spec("tenure", [packages])
        if not spec:
            return
        _run(spec)
    importlib.import_module("tenure").install()


def _leave_the_path() -> "list[str]":
    """Returns the folders behind this one. A hook in front of it has run, and has passed on."""
    ours = [os.path.abspath(each) == _FOLDER for each in sys.path]
    in_front = ours.index(True) if any(ours) else 0
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _FOLDER]
    return sys.path[in_front:]


def _run_the_hidden_one(folders: "list[str]") -> None:
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", folders)
    if spec:
        _run(spec)


_behind = _leave_the_path()
try:
    _install()
finally:
    _run_the_hidden_one(_behind)
