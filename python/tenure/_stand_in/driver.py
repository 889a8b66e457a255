"""Finds the driver that a program would load, without loading it into this process."""

import os
import struct

from tenure._stand_in import DRIVER_NAME, NoDriverError

_ELF_HEADER = struct.Struct("=40xQ12xH2x")  # where the table of sections is, and its length
_SECTION = struct.Struct("=4xI16xQQI20x")  # its kind, offset, size and section of names
_DYNAMIC_SYMBOLS = 11


def find(library_path: list[str]) -> str:
    """The path as the loader has it. Its links stay, since an upgrade changes their targets."""
    path = _ask_loader(":".join(library_path))
    names = _symbol_names(path)
    if b"pthread_" not in names and b"dlopen\0" not in names:
        raise NoDriverError(f"{path} is a stub: it has no threads and loads no other library")
    if b"cuGetProcAddress_v2\0" not in names:
        raise NoDriverError(f"{path} is older than CUDA 12.0")
    return path


def _symbol_names(path: str) -> bytes:
    """All that a library exports or imports, each ended by a zero. Searching the whole file for
    them would take 80 ms. The loader has accepted it, so it is ELF for this machine."""
    with open(path, "rb") as file:
        start, count = _ELF_HEADER.unpack(file.read(_ELF_HEADER.size))
        file.seek(start)
        table = file.read(count * _SECTION.size)
        if len(table) != count * _SECTION.size:
            raise NoDriverError(f"{path} is cut short")
        sections = list(_SECTION.iter_unpack(table))
        for kind, _, _, names in sections:
            if kind == _DYNAMIC_SYMBOLS:
                _, offset, size, _ = sections[names]
                return os.pread(file.fileno(), size, offset)
    return b""


def _ask_loader(library_path: str) -> str:
    """With these variables, as under ldd, it lists a program's libraries and runs nothing."""
    variables = {
        "LD_TRACE_LOADED_OBJECTS": "1",
        "LD_PRELOAD": DRIVER_NAME,
        "LD_LIBRARY_PATH": library_path,
    }
    for line in _output_of(["/bin/sh", "-c", ":"], variables).split("\n"):
        name, _, path = line.removeprefix("\t").rpartition(" (0x")[0].partition(" => ")
        # One that is in the current folder has no path.
        if name == DRIVER_NAME:
            return path if os.path.isabs(path) else os.path.join(os.getcwd(), path or name)
    raise NoDriverError(f"the loader finds no {DRIVER_NAME}")


def _output_of(command: list[str], variables: dict[str, str]) -> str:
    reading, writing = os.pipe()
    with open(reading, "rb") as output:
        try:
            streams = [(os.POSIX_SPAWN_DUP2, writing, each) for each in (1, 2)]
            child = os.posix_spawn(command[0], command, variables, file_actions=streams)
        finally:
            os.close(writing)
        text = os.fsdecode(output.read())
    try:  # noqa: SIM105
        os.waitpid(child, 0)
    except ChildProcessError:  # a program that ignores SIGCHLD has no children to wait for
        pass
    return text
