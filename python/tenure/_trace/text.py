"""Words for a report's findings, for the terminal and the page alike."""

import os
from collections.abc import Iterator, Sequence

from tenure._sizes import format_bytes
from tenure._trace.definitions import Place
from tenure._trace.process import CUT_SHORT, DISK_FULL, Process
from tenure._trace.snapshot import Snapshot

NO_LIBRARY = "no library"
_ENDINGS = {
    CUT_SHORT: "was cut short, so its live blocks are not called leaks",
    DISK_FULL: "stops where the disk filled, so its live blocks are not called leaks",
}


def printable(text: str) -> str:
    """Spells out what could move a terminal's cursor, break a line or reorder it."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def legible(text: str, longest: int) -> str:
    """Printable and short. Clipping comes first too, as spelling out is slow."""
    return _clipped(printable(_clipped(text, longest)), longest)


def _clipped(text: str, longest: int) -> str:
    """Keeps both ends, since a path says most in its last part."""
    if len(text) <= longest:
        return text
    head = longest // 4
    return f"{text[:head]}...{text[head + 3 - longest :]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def where(place: Place | None) -> str:
    if place is None:
        return "no line"
    return f"{nearby(place)} in {place.function}" if place.function else nearby(place)


def nearby(place: Place) -> str:
    """With its path from the current folder, if it lies under that."""
    try:
        folder = os.getcwd()
    except OSError:
        return str(place)
    return str(place).removeprefix(f"{folder}/")


def notes(processes: list[Process]) -> Iterator[str]:
    for ending, words in _ENDINGS.items():
        if names := [process.name for process in processes if process.ending == ending]:
            yield f"The trace of {some(names)} {words}."
    if any(process.definitions.driver == "cpu" for process in processes):
        yield "Recorded on the CPU driver."
    yield from _notes_on_snapshots([each.snapshot for each in processes if each.snapshot])


def _notes_on_snapshots(snapshots: list[Snapshot]) -> Iterator[str]:
    if snapshots:
        yield "In a snapshot, reserved bytes are PyTorch's, and the exit is when it was taken."
    if earlier := sum(snapshot.earlier_bytes for snapshot in snapshots):
        yield (
            f"{format_bytes(earlier)} was allocated before the history begins. "
            "It counts as reserved, but not as live."
        )
    if not all(snapshot.has_history for snapshot in snapshots):
        yield (
            "Without a history, only the live blocks are shown. "
            "torch.cuda.memory._record_memory_history() records one."
        )
    elif not all(snapshot.is_timed for snapshot in snapshots):
        yield "The history has no times, so its events are shown a millisecond apart."
