"""A trace's records as NumPy columns, and the numbers that the format gives a meaning."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tenure._trace.file import LONGEST_MICROSECONDS, RECORD_BYTES, TraceFile

Column = NDArray[Any]

# Enough to hide Python's cost for each chunk, and few enough to stay in the processor's cache.
CHUNK_RECORDS = 1 << 16
_RECORD = np.dtype([("head", "<u8"), ("b", "<u8"), ("c", "<u4"), ("d", "<u4")])

TEXT, PLACE, STACK, CALL, ORIGIN, PROCESS = range(1, 7)
CLOCK, ALLOCATE, FREE, FAILURE, LEVEL, BLOCK, MISUSE, MARK, END = range(7, 16)
RESERVED, OUTSIDE, LIVE_BYTES, LIVE_BLOCKS, ALLOCATIONS, ALLOCATED_BYTES = range(1, 7)
OUTSIDE_OWN, OUTSIDE_OTHERS, REFUSED = range(7, 10)
SPILLED, SPILL_MOVED, SPILL_MILLISECONDS = range(10, 13)
LEVELS = 13  # one more than the last


class Kind(IntEnum):
    DEVICE = 1
    HOST = 2
    PINNED = 3
    MANAGED = 4
    SHARED = 5
    REGISTERED = 6
    KERNEL = 7


class Heap(NamedTuple):
    kind: Kind
    device: int  # -1 for none

    @classmethod
    def of(cls, kind: int, device_plus_one: int) -> "Heap":
        on_device = kind in (Kind.DEVICE, Kind.KERNEL)
        return cls(Kind(kind), device_plus_one - 1 if on_device else -1)

    def __str__(self) -> str:
        name = "in-kernel" if self.kind == Kind.KERNEL else self.kind.name.lower()
        return name if self.device < 0 else f"{name} {self.device}"


@dataclass
class Records:
    first: int  # how many records came before these
    type: Column
    flags: Column
    a: Column
    b: Column
    c: Column
    d: Column
    time: Column  # microseconds since 1970

    def __len__(self) -> int:
        return len(self.type)

    def rows(self, chosen: Column) -> Iterator[tuple[int, ...]]:
        """Each chosen record's index in the trace, and its fields."""
        at = np.flatnonzero(chosen)
        columns = (self.type, self.flags, self.a, self.b, self.c, self.d)
        return zip(
            (at + self.first).tolist(), *(each[at].tolist() for each in columns), strict=True
        )

    def left_out_turns(self) -> Column:
        """For each record, the allocations that a recording's limit has taken out before it."""
        return np.where(self.type == CLOCK, self.a, 0)

    def block_changes(self, stop: int | None = None) -> tuple[Column, Column]:
        """Where the allocations and frees are, and their signs: 1 and -1."""
        types = self.type[:stop]
        at = np.flatnonzero((types == ALLOCATE) | (types == FREE))
        return at, (types[at] == ALLOCATE).astype(np.int64) * 2 - 1


def read_records(file: TraceFile, chunk_records: int | None = None) -> Iterator[Records]:
    """Stops after END, or where the trace was cut. No chunk is empty."""
    first, clock = 0, 0
    for chunk in file.chunks(chunk_records or CHUNK_RECORDS):
        raw = np.frombuffer(chunk, _RECORD, len(chunk) // RECORD_BYTES)
        types = raw["head"].astype(np.uint8)
        stops = np.flatnonzero((types == 0) | (types >= END))
        if len(stops):
            stop, last = int(stops[0]), types[stops[0]]
            if last > END:
                raise file.damaged(f"there is no type {last}", first + stop)
            count = stop + 1 if last == END else stop
            raw, types = raw[:count], types[:count]
        if not len(raw):
            return

        ticks = np.flatnonzero(types == CLOCK)
        clocks = np.maximum.accumulate(np.append(np.uint64(clock), raw["b"][ticks]))
        clock = int(clocks[-1])
        if clock > LONGEST_MICROSECONDS:
            wild = int(ticks[np.argmax(clocks[1:] > LONGEST_MICROSECONDS)])
            raise file.damaged("the time is impossible", first + wild)
        lengths = np.diff(ticks, prepend=0, append=len(raw))
        time = np.repeat(clocks.view(np.int64) + file.began, lengths)
        a = (raw["head"] >> np.uint64(16)).view(np.int64)
        flags = raw.view(np.uint8)[1::RECORD_BYTES]
        yield Records(first, types, flags, a, raw["b"], raw["c"].astype(np.int64), raw["d"], time)
        if len(stops):
            return
        first += len(raw)


def run_starts(keys: Column) -> Column:
    """Where each run of equal keys begins."""
    return np.flatnonzero(np.concatenate(([len(keys) > 0], keys[1:] != keys[:-1])))


def stable_order(keys: Column) -> Column:
    """For keys from zero up. NumPy sorts narrow ones in linear time."""
    return np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")


def groups(keys: Column) -> Iterator[tuple[int, Column]]:
    """Each key, and the places where it occurs, in order."""
    order = stable_order(keys)
    starts = run_starts(keys[order])
    return zip(keys[order[starts]].tolist(), np.split(order, starts[1:]), strict=False)
