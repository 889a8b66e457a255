"""The files of `tenure run -o FILE`: FILE itself, and those that ranks and children add to it."""

import contextlib
import os
import re
from pathlib import Path

from tenure._cli.output import CommandError
from tenure._trace.file import MAGIC, is_locked


def prepare(name: str) -> Path:
    """Removes an earlier run's traces, and nothing else. Returns the absolute path."""
    path = Path(name).absolute()
    if os.path.lexists(path) and not _is_trace(path):
        raise CommandError(f"cannot record to {name}: it exists, and is not a trace", 2)
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise CommandError(f"cannot record to {name}: its folder is missing or read-only", 2)
    for each in traces_of(path):
        # One that is locked is being written, as by another machine of the same job.
        with contextlib.suppress(OSError), each.open("rb") as file:
            if not is_locked(file.fileno()):
                each.unlink()
    return path


def traces_of(path: Path) -> list[Path]:
    pattern = re.compile(re.escape(path.name) + r"(\.rank\d+)?(\.\d+){0,2}")
    named = (each for each in path.parent.iterdir() if pattern.fullmatch(each.name))
    return sorted(filter(_is_trace, named))


def files_of_run(name: str) -> list[str]:
    """The named file and those beside it from the same run. A launcher leaves none of its own."""
    path, others = Path(name), []
    with contextlib.suppress(OSError):
        others = [str(each) for each in traces_of(path) if each.name != path.name]
    return [name, *others] if os.path.lexists(name) or not others else others


def _is_trace(path: Path) -> bool:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(MAGIC)) == MAGIC
    return False
