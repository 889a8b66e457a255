"""Has the core's trace and checks name Python's lines."""

import atexit
import os
import sys
import warnings
from collections.abc import Callable

from tenure import _core

# Functions that let go of what a library keeps for itself until the process ends.
exit_clean_ups: list[Callable[[], None]] = []


def follow_python(is_traced: Callable[[], bool]) -> None:
    """`is_traced` is asked late, since it has the core read its variables."""

    def show_frames() -> bool:
        return _core.follow_stacks(sys._getframe(), os.path.dirname(__file__) + os.sep)

    def end() -> None:
        _core.end_stacks()
        for clean_up in exit_clean_ups if is_traced() else ():
            clean_up()

    if show_frames():
        atexit.register(end)
    elif is_traced():
        message = "Tenure cannot read this Python's frames, so it will not name Python's lines"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
