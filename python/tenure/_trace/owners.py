"""Tells the blocks that a program has to free itself from those that something else owns."""

import re

from tenure._stand_in.libraries import CLOSED_LIBRARIES
from tenure._trace.process import Process

# The files through which a script calls the driver itself: ctypes, cffi and cuda.bindings.
_BINDINGS = re.compile(
    r"libffi|_ctypes\.|_cffi_backend\.|(cy)?(driver|runtime)(_ptds)?\.(cpython|abi3)"
)
# One call of these takes many blocks and keeps them. Other closed libraries take a few for each
# handle, so that many blocks there mean many handles.
_TAKE_MANY_AT_ONCE = {"libtorch", "NCCL", "TensorRT", "XLA"}


def is_the_programs_to_free(process: Process, origin: int) -> bool:
    """In Python a block belongs to an object, which the interpreter need not free as it ends.
    Only what the script itself takes from the driver, or from Tenure's C API, has no such owner."""
    if process.has_runtime:
        return _is_taken_by_hand(process, origin)
    return process.lines[origin].library not in CLOSED_LIBRARIES


def has_an_owner(process: Process, origin: int) -> bool:
    """Whether an interpreter or a framework holds the block for the program.

    A script that is running, or was killed, has not marked its exit, and is known by its frames.
    """
    if process.has_runtime or process.lines[origin].library in _TAKE_MANY_AT_ONCE:
        return True
    files = (frame.place.file for frame in process.stack_of(origin))
    is_pythons = any(file.endswith(".py") or file.startswith("<") for file in files)
    return is_pythons and not _is_taken_by_hand(process, origin)


def _is_taken_by_hand(process: Process, origin: int) -> bool:
    stack, library = process.stack_of(origin), process.lines[origin].library
    by_hand = not library or _BINDINGS.match(library)
    return bool(by_hand and stack and not stack[-1].in_library)
