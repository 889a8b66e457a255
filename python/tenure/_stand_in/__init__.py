"""Decides whether a program gets the stand-in for libcuda.so.1, and puts it on the loader's path.

Every Python child imports this at start-up. So these modules avoid contextlib, subprocess and
importlib.util, each of which takes longer to import than all of their work.
"""

from __future__ import annotations

import os

import tenure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, MutableMapping

MODE_VARIABLE = "TENURE_INTERCEPT"
DRIVER_NAME = "libcuda.so.1"
# The name by which the stand-in needs the driver behind it.
DRIVER_LINK = "libtenure_driver.so"
FOLDER_PREFIX = "tenure-stand-in-"
_PATH_VARIABLE = "LD_LIBRARY_PATH"


class NoDriverError(Exception):
    """There is no driver to stand in for, so the program is left to find that out itself."""


class StandInError(Exception):
    """The stand-in should be used, and cannot be."""


def is_wanted(variables: Mapping[str, str]) -> bool:
    if (mode := mode_of(variables)) not in ("on", "off"):
        text = variables[MODE_VARIABLE]
        raise StandInError(f'{MODE_VARIABLE} is "{text}", but must be one of on|off')
    return mode == "on"


def mode_of(variables: Mapping[str, str]) -> str:
    return variables.get(MODE_VARIABLE, "").strip().lower() or "on"


def is_simulated(variables: Mapping[str, str]) -> bool:
    return variables.get("TENURE_DRIVER", "").strip().lower() == "cpu"


def put_on_path(variables: MutableMapping[str, str]) -> str:
    """Puts the folder of links first, in the place of an outer run's, and returns it."""
    from tenure._stand_in import driver, folder

    take_off_path(variables)
    others = [each for each in _entries(variables) if not _has_stand_in(each)]
    behind = (
        _packaged("libtenure_cpu_driver.so") if is_simulated(variables) else driver.find(others)
    )
    made = folder.make(_packaged("libtenure_stand_in.so"), behind, variables)
    variables[_PATH_VARIABLE] = ":".join([made, *others])
    return made


def take_off_path(variables: MutableMapping[str, str]) -> None:
    """Removes the folders that an outer `tenure run` or `install()` has put there."""
    entries = _entries(variables)
    kept = [each for each in entries if not os.path.basename(each).startswith(FOLDER_PREFIX)]
    if kept == entries:
        return
    if kept:
        variables[_PATH_VARIABLE] = ":".join(kept)
    else:
        del variables[_PATH_VARIABLE]


def is_on_path(variables: Mapping[str, str]) -> bool:
    """A folder that another machine has made may be on the path, and yet not exist here."""
    return any(map(_has_stand_in, _entries(variables)))


def load(folder: str) -> None:
    """Has this process use the stand-in, unless it has loaded the driver already.

    The loader read its path when the process began. But it gives whoever asks for libcuda.so.1 the
    first loaded library of that name.
    """
    from _ctypes import dlopen  # ctypes itself takes longer to import than all the rest

    try:
        dlopen(os.path.join(folder, DRIVER_LINK), os.RTLD_LAZY | os.RTLD_NOLOAD)
    except OSError:
        try:
            dlopen(os.path.join(folder, DRIVER_NAME), os.RTLD_LAZY)
        except OSError as error:
            raise StandInError(f"it does not load ({error})") from None


def serves_this_process() -> bool:
    """This loads the driver, but does not start it."""
    import ctypes

    try:
        library = ctypes.CDLL(DRIVER_NAME)
    except OSError:
        return False
    return hasattr(library, "tenure_stand_in_driver") and mode_of(os.environ) != "off"


def _entries(variables: Mapping[str, str]) -> list[str]:
    """The loader takes an empty entry for the current folder, but an empty variable for none."""
    path = variables.get(_PATH_VARIABLE)
    return path.replace(";", ":").split(":") if path else []


def _has_stand_in(folder: str) -> bool:
    return os.path.lexists(os.path.join(folder, DRIVER_LINK))


def _packaged(name: str) -> str:
    """An editable install has two folders: one of Python files, and one of what is compiled."""
    for package in tenure.__path__:
        if os.path.exists(path := os.path.join(os.path.abspath(package), "lib", name)):
            return path
    raise StandInError(f"the package has no {name}; install it again")
