"""The live view: a new survey each second, in a window that scrolls."""

import signal
import sys
import threading
import time

from rich.text import Text

from tenure._cli.processes import Answer
from tenure._cli.run import die_by
from tenure._cli.survey import Surveyor
from tenure._cli.top.lines import LineFinder
from tenure._cli.top.terminal import Terminal, suspend
from tenure._cli.top.view import describe

_REFRESH_SECONDS = 1.0
# Enough for a short trace's lines to be in the first frame.
_LINES_SECONDS = 0.1
_QUIT = ("q", "Q")
# How many lines each key scrolls, and how many pages. Terminals differ in what a key sends.
_SCROLLS = {
    key: move
    for keys, move in {
        ("k", "\x1b[A", "\x1bOA"): (-1, 0),
        ("j", "\x1b[B", "\x1bOB"): (1, 0),
        ("\x1b[5~",): (0, -1),
        (" ", "\x1b[6~"): (0, 1),
        ("\x1b[H", "\x1bOH", "\x1b[1~"): (-sys.maxsize, 0),
        ("\x1b[F", "\x1bOF", "\x1b[4~"): (sys.maxsize, 0),
    }.items()
    for key in keys
}


def watch() -> None:
    view = _View(Terminal())
    while (number := view.run()) == signal.SIGTSTP:
        suspend()
    if number:
        die_by(number)


class _View:
    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._latest: list[Answer] | Exception | None = None
        self._first_line = 0
        # A survey can take a second, for which keys and a resize should not wait.
        threading.Thread(target=self._keep_surveying, daemon=True).start()

    def run(self) -> int | None:
        """Returns the signal that has ended it, if one has."""
        keys: list[str] = []
        number = None
        with self._terminal.taken_over():
            while not number and not any(key in _QUIT for key in keys):
                self._draw(keys)
                keys, number = self._terminal.wait()
        return number

    def _keep_surveying(self) -> None:
        surveyor, finder = Surveyor(), LineFinder()
        try:
            while True:
                processes = surveyor.survey()
                finder.add_lines(processes, _LINES_SECONDS)
                self._latest = processes
                self._terminal.wake()
                time.sleep(_REFRESH_SECONDS)
        except Exception as error:  # the main thread reports it, with the terminal restored
            self._latest = error
            self._terminal.wake()

    def _draw(self, keys: list[str]) -> None:
        latest, (width, height) = self._latest, self._terminal.size
        if isinstance(latest, Exception):
            raise latest
        lines = [] if latest is None else describe(latest, width, self._terminal.encoding)

        page = max(height - 1, 1)
        # A key that does not scroll, or none, still keeps the window within what there is.
        for steps, pages in [_SCROLLS.get(key, (0, 0)) for key in ("", *keys)]:
            wanted = self._first_line + steps + pages * page
            self._first_line = max(min(wanted, len(lines) - page), 0)
        shown = lines[self._first_line : self._first_line + page]

        hint = "q quits"
        if len(shown) < len(lines):
            first, last = self._first_line + 1, self._first_line + len(shown)
            hint += f"; {first}-{last} of {len(lines)} lines; arrows scroll"
        blank = [Text()] * (page - len(shown))
        self._terminal.show([*shown, *blank, Text(hint, "dim")], (width, height))
