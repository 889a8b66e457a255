"""Words for a report's findings, for the terminal and the page alike."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from tenure._sizes import format_bytes
from tenure._trace.definitions import Frame, Place, Stack
from tenure._trace.holdings import StackHolding
from tenure._trace.leaks import Growth
from tenure._trace.process import AT_LIMIT, CUT_SHORT, DISK_FULL, RUNNING, Process
from tenure._trace.shortages import Shortage
from tenure._trace.snapshot import Snapshot

NO_LIBRARY = "no library"
_NO_LEAKS = "so a block is not called a leak for being live"
_ENDINGS = {
    CUT_SHORT: f"The trace of {{}} was cut short, {_NO_LEAKS}.",
    DISK_FULL: f"The trace of {{}} stops where the disk filled, {_NO_LEAKS}.",
    AT_LIMIT: f"The trace of {{}} stops where it reached TENURE_TRACE_LIMIT, {_NO_LEAKS}.",
    RUNNING: f"Still running: {{}}. Figures at exit are those of now, {_NO_LEAKS}.",
}
_PACKAGES_FOLDER = re.compile(r".*/(?:site-packages|dist-packages|lib/python3[.\d]*)/")
# Functions such as `Module._call_impl`, and decorators' wrappers, only pass a call on.
_PLUMBING = re.compile(r"(^|\.)_|<locals>")
_OUTLINED_FRAMES = 3
_LONGEST_BRIEF = 60
# Blocks come at a steady rate if it is this near to a whole number.
_RATE_TOLERANCE = 0.1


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


def frame_text(frame: Frame) -> str:
    """A library's file goes by its path within the folder of packages."""
    text = where(frame.place)
    folder = _PACKAGES_FOLDER.match(text) if frame.in_library else None
    return text[folder.end() :] if folder else text


def _users_frames(stack: Stack) -> list[int]:
    """Where they are. Beside frames that have lines, those without, such as `_start`, are noise."""
    users = [at for at, frame in enumerate(stack) if not frame.in_library]
    return [at for at in users if stack[at].place.line] or users


def stack_lines(stack: Stack, most: int) -> list[tuple[str, bool]]:
    """Each frame's text, and whether it is a library's, from the user's outermost frame inwards.

    Of a longer stack, a run of frames in the middle is left out: not the user's last, if it can
    be helped."""
    users = _users_frames(stack) or [0]
    start = max(users[0], min(users[-1] + 1 - most // 2, len(stack) - most))
    shown = [(frame_text(frame), frame.in_library) for frame in stack[start:]]
    if len(shown) > most:
        head = min(users[-1] + 1 - start, most // 2)
        tail = len(shown) - (most - head - 1)
        shown[head:tail] = [(f"... {counted(tail - head, 'frame')}", True)]
    return shown


def outline(stack: Stack) -> str:
    """Three frames on one line: the user's last, then the library's that say most. Where there
    are too few of those, the user's earlier frames come first."""
    users = _users_frames(stack)
    below = [each for each in stack[users[-1] + 1 :] if each.place.line] if users else list(stack)
    telling = [each for each in below[:-1] if not _PLUMBING.search(each.place.function)]
    frames = [stack[at] for at in users[-_OUTLINED_FRAMES:]]
    frames += [*telling, *below[-1:]][1 - _OUTLINED_FRAMES :]
    names = (_clipped(_brief(each.place), _LONGEST_BRIEF) for each in frames[-_OUTLINED_FRAMES:])
    return " > ".join(name for name, _ in groupby(names)) or "no line"


def _brief(place: Place) -> str:
    if place.function and not place.line:
        return place.function
    parts = 2 if place.file.endswith("/__init__.py") else 1
    return "/".join(str(place).split("/")[-parts:])


def blocks_text(holding: StackHolding, steps: int | None = None) -> str:
    """As "60 blocks of 62.5 MiB, one each step"."""
    return _blocks(holding.blocks, holding.bytes, holding.block_bytes is not None, steps)


def growth_text(growth: Growth) -> str:
    is_even = growth.grown_bytes == (growth.block_bytes or 0) * growth.grown_blocks
    return _blocks(growth.grown_blocks, growth.grown_bytes, is_even, growth.steps)


def _blocks(count: int, size: int, is_even: bool, steps: int | None) -> str:
    text = f"{counted(count, 'block')} of {format_bytes(size // max(count, 1))}"
    text += "" if is_even or count < 2 else " on average"
    if not (steps and count):
        return text
    ratio = max(count, steps) / min(count, steps)
    if abs(ratio / round(ratio) - 1) > _RATE_TOLERANCE:
        return f"{text}, over {counted(steps, 'step')}"
    if round(ratio) == 1:
        return f"{text}, one each step"
    return f"{text}, " + ("{:,} each step" if count > steps else "one every {:,} steps").format(
        round(ratio)
    )


def bound_text(shortage: Shortage) -> str:
    """As "the limit of 8.0 GiB", or nothing if the trace does not say."""
    if shortage.limit_bytes is not None:
        return f"the limit of {format_bytes(shortage.limit_bytes)}"
    return format_bytes(shortage.capacity_bytes) if shortage.capacity_bytes else ""


def notes(processes: list[Process]) -> Iterator[str]:
    for ending, words in _ENDINGS.items():
        if names := [process.name for process in processes if process.ending == ending]:
            yield words.format(some(names))
    if names := [f"{it.name} (status {it.exit_status})" for it in processes if it.exit_status]:
        yield f"Ended with an error: {some(names)}, {_NO_LEAKS}."
    if shortened := [process for process in processes if process.left_out_turns]:
        seconds = max(each.left_out_until - each.file.began for each in shortened) / 1e6
        count = sum(process.left_out_turns for process in shortened)
        yield (
            f"To stay within TENURE_TRACE_LIMIT, {counted(count, 'block')} that came and went in "
            f"the first {seconds:,.1f} s are left out. Peaks and totals are those of the rest."
        )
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
