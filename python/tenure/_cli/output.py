"""How the commands talk to people: messages, sizes and tables."""

import contextlib
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import TextIO

from tenure._sizes import format_bytes as format_bytes

# Where output is not a terminal, a table is as wide as it needs to be.
_UNLIMITED_WIDTH = 10_000


class CommandError(Exception):
    """Ends the command with a message."""

    def __init__(self, message: str, exit_status: int = 1) -> None:
        super().__init__(message)
        self.exit_status = exit_status


def say(message: str) -> None:
    """Writes to stderr, if there is one that works."""
    if sys.stderr is None:
        return
    # Not through sys.stderr: text that is stuck in its buffer would change the exit status.
    with (
        contextlib.suppress(OSError),
        open(2, "w", errors="backslashreplace", closefd=False) as stderr,
    ):
        stderr.write(f"tenure: {message}\n")


def format_table(
    file: TextIO | None,
    rows: Iterable[Sequence[str]],
    headings: Sequence[str] = (),
    numeric: Collection[str] = (),
) -> str:
    """Lays out a table to suit `file`. Its cells are plain text, never markup."""
    # rich takes longer to import than all the rest, and `tenure run` starts its program without it.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, show_header=bool(headings))
    for heading in headings:
        justify_right = heading in numeric
        table.add_column(Text(heading), justify="right" if justify_right else "left")
    for row in rows:
        table.add_row(*map(Text, row))
    for column in table.columns:
        column.overflow = "fold"

    terminal = file is not None and file.isatty()
    console = Console(force_terminal=terminal, width=None if terminal else _UNLIMITED_WIDTH)
    with console.capture() as capture:
        console.print(table)
    return "\n".join(line.rstrip() for line in capture.get().splitlines())
