"""Takes over the terminal, turns keys and signals into events, and puts all back as it was."""

import contextlib
import os
import re
import select
import signal
import termios
import tty
from collections.abc import Iterator
from typing import Any

from rich.console import Console, Group
from rich.control import Control
from rich.screen import Screen
from rich.text import Text

_STDIN, _STDOUT = 0, 1
# For a terminal that does not say.
_USUAL_SIZE = 80, 24
_MOST_BYTES = 1024
# An escape sequence, such as an arrow's, or else one character.
_KEY = re.compile(r"\x1b[\[O][\d;]*[A-Za-z~]|.", re.DOTALL)
_LEAVING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGTSTP)


class Terminal:
    def __init__(self) -> None:
        self._console = Console(force_terminal=True)
        self._has_keys = os.isatty(_STDIN)
        self._news, self._bell = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        # Python writes each signal's number to the pipe, so the handlers have nothing left to do,
        # and no signal can cut a frame or the clean-up short.
        signal.set_wakeup_fd(self._bell, warn_on_full_buffer=False)
        for number in (*_LEAVING, signal.SIGWINCH):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: None)

    @property
    def encoding(self) -> str:
        return self._console.encoding

    @property
    def size(self) -> tuple[int, int]:
        """Not rich's, which stays at COLUMNS and LINES if those are set."""
        columns, lines = os.get_terminal_size(_STDOUT)
        return columns or _USUAL_SIZE[0], lines or _USUAL_SIZE[1]

    @contextlib.contextmanager
    def taken_over(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self._has_keys:
                stack.callback(_restore_modes, termios.tcgetattr(_STDIN))
                tty.setcbreak(_STDIN, termios.TCSANOW)
            stack.enter_context(self._console.screen())
            yield

    def show(self, lines: list[Text], size: tuple[int, int]) -> None:
        self._console.size = size
        for line in lines:
            line.truncate(size[0], overflow="crop")
        with self._console:  # one write, so that nothing flickers
            self._console.control(Control.home())
            self._console.print(Screen(Group(*lines)), end="")

    def wake(self) -> None:
        """Ends a `wait`. Any thread may call it."""
        with contextlib.suppress(BlockingIOError):
            os.write(self._bell, b"\0")

    def wait(self) -> tuple[list[str], int | None]:
        """Until anything happens. Returns the keys, and a signal that asks for the terminal."""
        ready, _, _ = select.select([self._news, *[_STDIN] * self._has_keys], [], [])
        numbers = os.read(self._news, _MOST_BYTES) if self._news in ready else b""
        leaving = next((number for number in numbers if number in _LEAVING), None)
        if leaving or _STDIN not in ready:
            return [], leaving
        typed = os.read(_STDIN, _MOST_BYTES).decode(errors="replace")
        return _KEY.findall(typed), None if typed else signal.SIGHUP


def suspend() -> None:
    """Does what Ctrl-Z would have done, and returns when the shell lets the process go on."""
    handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, handler)


def _restore_modes(modes: list[Any]) -> None:
    with contextlib.suppress(termios.error):  # the terminal has been closed
        termios.tcsetattr(_STDIN, termios.TCSAFLUSH, modes)
