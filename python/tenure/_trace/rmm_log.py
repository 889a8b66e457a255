"""Reads an allocation log in RMM's format: Thread,Time,Action,Pointer,Size,Stream."""

import os
import re
from array import array
from dataclasses import dataclass, field

from tenure._trace.table import SAVE_AS_TEXT, LineError, Table, bare

_COLUMNS = ("action", "pointer", "size", "stream")
_STREAM_CELL = _COLUMNS.index("stream")
# RMM's logs of 2019 have these headings, and call an allocation "Alloc".
_OLD_HEADINGS = {"action": "event type", "pointer": "address"}
_FAILURE = re.compile(r"allocate[\s_-]*failure")
_NULL_SPELLINGS = ("(nil)", "nil", "null", "nullptr")
_ADDRESS = re.compile(r"(?:0x)?[0-9a-f]{1,20}")
_WHOLE_NUMBER = re.compile(r"\+?([0-9]+)(?:[.,]0+)?")
_GROUPED_NUMBER = re.compile(r"[1-9][0-9]{0,2}([.,'\u2019_\s])[0-9]{3}((?:\1[0-9]{3})*)")
_SCIENTIFIC_NUMBER = re.compile(r"[0-9][0-9.,]*e[+-]?[0-9]+")
# Any number with fewer digits than this fits in 64 bits.
_UINT64_DIGITS = 20

# CUDA's own handles: 0x1 is another name for the default stream, 0x2 is one stream in each thread.
_LEGACY_STREAM = 0x1
_PER_THREAD_STREAM = 0x2

# Each becomes a real stream, and the time to play them grows with the square of their number.
_MOST_STREAMS = 10_000
# Lines are kept in 32 bits.
_MOST_LINES = 4_000_000_000


class TooLargeError(ValueError):
    """A log that is past a limit."""


class _CellError(ValueError):
    """A row whose fault lies in one cell."""

    def __init__(self, column: str, cause: str) -> None:
        super().__init__(cause)
        self.column = column


@dataclass
class Log:
    """A log's events, in parallel arrays, with pointers and streams turned into small indices."""

    sizes: "array[int]" = field(default_factory=lambda: array("Q"))
    """The bytes to allocate, or zero for a free."""
    slots: "array[int]" = field(default_factory=lambda: array("I"))
    """Where the block's pointer is kept. A slot is used again once its block is freed."""
    streams: "array[int]" = field(default_factory=lambda: array("I"))
    """Zero is the default stream."""
    lines: "array[int]" = field(default_factory=lambda: array("I"))
    slot_count: int = 0
    stream_count: int = 1
    peak_live_bytes: int = 0

    # Rows that are counted, but are not events.
    earlier_frees: int = 0
    """Frees of blocks that were allocated before the log began."""
    failed_allocations: int = 0
    zero_size_rows: int = 0
    """Allocations of nothing, their frees, and frees of a null pointer."""
    cut_line: int = 0
    """The last line, if it was left out because its program died while writing it."""

    # What only a PyTorch snapshot tells.
    earlier_bytes: int = 0
    pytorch_reserved_bytes: int | None = None

    def __len__(self) -> int:
        return len(self.sizes)


def read_log(path: str | os.PathLike[str]) -> Log:
    """Reads a log, plain or gzip. Raises OSError, or LineError for a fault in its contents."""
    with open(path, "rb") as file:
        table = Table(file, _COLUMNS, _OLD_HEADINGS)
        # Without a Thread column the stream stands in, which makes all of 0x2 one thread's.
        has_threads = "thread" in table.columns
        names = (*_COLUMNS, "thread" if has_threads else "stream")
        builder = LogBuilder(table.separator)
        for line, cells in table.rows(names):
            open_column = table.open_column()
            if open_column == "stream" and builder.begins_a_known_stream(cells[_STREAM_CELL]):
                table.cut_line = line
                break
            try:
                builder.add(line, *cells)
            except ValueError as error:
                if not (
                    open_column and isinstance(error, _CellError) and error.column == open_column
                ):
                    raise LineError(line, str(error)) from None
                table.cut_line = line
    builder.log.cut_line = table.cut_line
    return builder.log


class LogBuilder:
    """Follows which pointers are live, row by row. A row that makes no sense is a ValueError."""

    def __init__(self, separator: str = ",") -> None:
        self.log = Log()
        self._separator = separator
        self._allocated_by: dict[int, int] = {}  # live pointer: its event
        self._freed_on: dict[int, int] = {}  # pointer: the line of its last free
        self._zero_size: dict[int, int] = {}  # pointer: how many empty blocks are live there
        self._idle_slots: list[int] = []
        self._live_bytes = 0
        self._stream_by_handle = {(0, ""): 0, (_LEGACY_STREAM, ""): 0}
        self._stream_by_cells: dict[tuple[str, str], int] = {}

    def add(
        self, line: int, action: str, pointer: str, size: str, stream: str, thread: str
    ) -> None:
        verb = action if action in ("allocate", "free") else bare(action)
        if verb == "alloc" and _address("pointer", pointer) == 0 and self._size(size):
            self.log.failed_allocations += 1  # those logs have no action for a failure
        elif verb in ("allocate", "alloc"):
            self.allocate(
                line, _address("pointer", pointer), self._size(size), self._stream(stream, thread)
            )
        elif verb in ("free", "deallocate"):
            stated = self._size(size) if size.strip() else 0
            self.free(line, _address("pointer", pointer), stated, self._stream(stream, thread))
        elif _FAILURE.fullmatch(verb):
            self.log.failed_allocations += 1
        else:
            raise ValueError(
                f"the action {_quote(action)} is not allocate, free or allocate failure"
            )

    def allocate(self, line: int, pointer: int, size: int, stream: int) -> None:
        log = self.log
        if size == 0:
            self._zero_size[pointer] = self._zero_size.get(pointer, 0) + 1
            log.zero_size_rows += 1
            return
        if pointer == 0:
            raise ValueError(
                f"{size} bytes are allocated at a null pointer; "
                "if the call failed, its action is 'allocate failure'"
            )
        if pointer in self._allocated_by:
            raise ValueError(
                f"{pointer:#x} is allocated again, but the block of line "
                f"{log.lines[self._allocated_by[pointer]]} has not been freed; "
                "rows are missing or out of order"
            )
        if not self._idle_slots:
            self._idle_slots.append(log.slot_count)
            log.slot_count += 1
        self._allocated_by[pointer] = len(log.sizes)
        self._live_bytes += size
        log.peak_live_bytes = max(log.peak_live_bytes, self._live_bytes)
        self._append(line, size, self._idle_slots.pop(), stream)

    def free(self, line: int, pointer: int, size: int, stream: int) -> None:
        """A size of zero is either an empty block's, or not stated."""
        log = self.log
        if pointer == 0:
            log.zero_size_rows += 1
            return
        if size == 0 and self._zero_size.get(pointer):
            self._zero_size[pointer] -= 1
            log.zero_size_rows += 1
            return
        event = self._allocated_by.pop(pointer, None)
        if event is not None:
            if size not in (0, log.sizes[event]):
                raise _CellError(
                    "size",
                    f"{pointer:#x} is freed with size {size}, but line {log.lines[event]} "
                    f"allocated {log.sizes[event]}; rows are missing or out of order",
                )
            self._live_bytes -= log.sizes[event]
            slot = log.slots[event]
            self._idle_slots.append(slot)
            self._append(line, 0, slot, stream)
        elif pointer in self._freed_on:
            raise ValueError(f"{pointer:#x} was already freed on line {self._freed_on[pointer]}")
        else:
            log.earlier_frees += 1
        self._freed_on[pointer] = line

    def stream(self, handle: int, thread: str) -> int:
        key = (handle, thread if handle == _PER_THREAD_STREAM else "")
        index = self._stream_by_handle.setdefault(key, self.log.stream_count)
        if index >= _MOST_STREAMS:
            raise TooLargeError(f"more than {_MOST_STREAMS:,} streams cannot be played")
        self.log.stream_count = max(self.log.stream_count, index + 1)
        return index

    def begins_a_known_stream(self, cell: str) -> bool:
        """Whether the cell is no stream of the rows so far, but the beginning of one."""
        known = {each for each, _ in self._stream_by_cells}
        return cell not in known and any(each.startswith(cell) for each in known)

    def _append(self, line: int, size: int, slot: int, stream: int) -> None:
        if line > _MOST_LINES:
            raise TooLargeError(f"only the first {_MOST_LINES:,} can be played")
        log = self.log
        log.sizes.append(size)
        log.slots.append(slot)
        log.streams.append(stream)
        log.lines.append(line)

    def _stream(self, cell: str, thread: str) -> int:
        index = self._stream_by_cells.get((cell, thread))
        if index is None:
            index = self.stream(_address("stream", cell), bare(thread))
            self._stream_by_cells[cell, thread] = index
        return index

    def _size(self, cell: str) -> int:
        if cell.isascii() and cell.isdigit() and len(cell) < _UINT64_DIGITS:
            return int(cell)
        digits = _digits(cell, self._separator).lstrip("0") or "0"
        if len(digits) > _UINT64_DIGITS or int(digits) >= 1 << 64:
            raise ValueError(f"the size {_quote(cell)} does not fit in 64 bits")
        return int(digits)


def _digits(cell: str, separator: str) -> str:
    """The digits of a size that a spreadsheet has formatted."""
    text = bare(cell)
    if grouped := _GROUPED_NUMBER.fullmatch(text):
        mark, more_groups = grouped.groups()
        if mark in ".," and not more_groups and _may_be_decimal(text, mark, separator):
            raise ValueError(
                f"the size {_quote(cell)} could have a decimal mark or a thousands separator; "
                "save sizes as plain digits"
            )
        return text.replace(mark, "")
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1]
    raise _not_a("size", cell, "a whole number of bytes")


def _may_be_decimal(text: str, mark: str, separator: str) -> bool:
    """Whether the lone point or comma of 1.024 or 1,000 could be a decimal mark."""
    if mark == separator:
        return False
    # Spreadsheets separate with semicolons where the comma is decimal.
    usual_decimal_mark = "," if separator == ";" else "."
    return mark == usual_decimal_mark or text.endswith("000")


def _address(column: str, cell: str) -> int:
    text = bare(cell)
    if _ADDRESS.fullmatch(text):
        return int(text, 10 if text.isdigit() else 16)
    if text in _NULL_SPELLINGS:
        return 0
    raise _not_a(column, cell, "an address such as 0x7f00a0000000")


def _not_a(column: str, cell: str, expected: str) -> ValueError:
    if "\N{REPLACEMENT CHARACTER}" in cell:
        return ValueError(f"the {column} {_quote(cell)} is in another encoding; {SAVE_AS_TEXT}")
    if _SCIENTIFIC_NUMBER.fullmatch(bare(cell)):
        return ValueError(
            f"the {column} {_quote(cell)} is in scientific notation, so a spreadsheet may have "
            "rounded it; use the original log"
        )
    return _CellError(column, f"the {column} {_quote(cell)} is not {expected}")


def _quote(cell: str) -> str:
    longest = 40
    return repr(cell if len(cell) <= longest else cell[:longest] + "...")
