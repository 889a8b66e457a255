"""Finds the driver that a program would load, without loading it into this process."""

import contextlib
import mmap
import os

from tenure._stand_in import DRIVER_NAME, NoDriverError


def find(library_path: list[str]) -> str:
    """The path as the loader has it. Its links stay, since an upgrade changes their targets."""
    path = _ask_loader(":".join(library_path))
    # A library's file holds the names that it exports and imports, each between two zeros.
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        if content.find(b"\0pthread_") < 0 and content.find(b"\0dlopen\0") < 0:
            raise NoDriverError(f"{path} is a stub: it has no threads and loads no other library")
        if content.find(b"\0cuGetProcAddress_v2\0") < 0:
            raise NoDriverError(f"{path} is older than CUDA 12.0")
    return path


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
    """Importing subprocess would take several times as long as the command."""
    reading, writing = os.pipe()
    with open(reading, "rb") as output:
        try:
            streams = [(os.POSIX_SPAWN_DUP2, writing, each) for each in (1, 2)]
            child = os.posix_spawn(command[0], command, variables, file_actions=streams)
        finally:
            os.close(writing)
        text = os.fsdecode(output.read())
    # A program that ignores SIGCHLD has no children to wait for.
    with contextlib.suppress(ChildProcessError):
        os.waitpid(child, 0)
    return text
