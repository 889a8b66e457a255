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


def _install() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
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


def _run_the_hidden_one() -> None:
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec:
        _run(spec)


sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _FOLDER]
try:
    _install()
finally:
    _run_the_hidden_one()
