"""Makes the folder of links through which the loader finds the stand-in, and that the driver.

Daemons and later children keep it on their path, so it is never removed. Programs load libraries
from it, so nobody else may be able to write to it, or to create it on a machine where it is not.
"""

from __future__ import annotations

import os
import stat
import zlib

from tenure._stand_in import DRIVER_LINK, DRIVER_NAME, FOLDER_PREFIX, StandInError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

# In LD_LIBRARY_PATH two of these separate entries and one begins a variable, with no way to escape.
_SPECIAL = ":;$"


class _UnfitError(Exception):
    """The folder cannot be in this place."""


def make(stand_in: str, driver: str, variables: Mapping[str, str]) -> str:
    """Returns the folder for these two libraries, in the first place that will do."""
    name = FOLDER_PREFIX + format(zlib.crc32(os.fsencode(stand_in + "\0" + driver)), "08x")
    # The driver comes first, so that no program ever finds the stand-in without it.
    links = {DRIVER_LINK: driver, "libcuda.so": stand_in, DRIVER_NAME: stand_in}
    # Whoever can write to the package, the last resort, can replace the stand-in itself.
    package = os.path.dirname(stand_in)
    causes = []
    for place in (*_users_places(variables), package):
        folder = os.path.join(os.path.realpath(place), name)
        try:
            if any(each in folder for each in _SPECIAL):
                raise _UnfitError(f"the loader cannot take a path with any of {_SPECIAL}")
            if place == package:
                os.makedirs(folder, 0o755, exist_ok=True)
            else:
                _make_private_folder(folder)
            _link(folder, links)
        except _UnfitError as error:
            causes.append(f"{place}: {error}")
        except OSError as error:
            causes.append(f"{place}: {error.strerror}")
        else:
            return folder
    raise StandInError(
        f"there is no place for its folder ({'; '.join(causes)}). Set XDG_CACHE_HOME to a folder "
        "that only you can write to, as with every folder above it"
    )


def _users_places(variables: Mapping[str, str]) -> list[str]:
    home = variables.get("HOME") or os.path.expanduser("~")
    cache = variables.get("XDG_CACHE_HOME") or os.path.join(home, ".cache")
    runtime = variables.get("XDG_RUNTIME_DIR", "")
    # A batch job may inherit the name of a session's folder, which only a login should create.
    places = [runtime, cache] if os.path.isdir(runtime) else [cache]
    return [os.path.join(each, "tenure") for each in places if os.path.isabs(each)]


def _make_private_folder(folder: str) -> None:
    """/tmp does not do as a parent: on another machine, anyone could make this folder in it."""
    if (parent := os.path.dirname(folder)) != folder:
        _make_private_folder(parent)
        os.makedirs(folder, 0o700, exist_ok=True)
    status = os.lstat(folder)
    if status.st_uid not in (0, os.geteuid()) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise _UnfitError(f"other users can write to {folder}")


def _link(folder: str, links: dict[str, str]) -> None:
    """Each link appears whole, and processes that start together all make the same ones."""
    for name, target in links.items():
        path = os.path.join(folder, name)
        try:
            os.symlink(target, path)
        except FileExistsError:
            if os.readlink(path) != target:
                raise _UnfitError(f"{path} does not lead to {target}") from None
