"""Has the core's trace and checks name Python's lines, and marks the program's exit."""

import atexit
import functools
import os
import sys
import warnings
from collections.abc import Callable

from tenure import _core


@functools.cache
def _show_frames() -> bool:
    """Only once, since other threads may be reading their frames by then."""

    def from_a_known_frame() -> bool:
        return _core.follow_stacks(sys._getframe(), os.path.dirname(__file__) + os.sep)

    return from_a_known_frame()


def follow_python(is_traced: Callable[[], bool]) -> None:
    """`is_traced` is asked late, since it has the core read its variables."""
    # The last handler to be registered runs first, and the mark should precede libraries' own.
    atexit.unregister(_core.end_stacks)
    atexit.register(_core.end_stacks)
    if not _show_frames() and is_traced():
        message = "Tenure cannot read this Python's frames, so it will not name Python's lines"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
