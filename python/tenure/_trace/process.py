"""The first reading of a trace: checks it, and adds up all that needs no other process."""

import functools
import os
import time
from collections import Counter, deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tenure._trace import records as r
from tenure._trace.bombs import BombWatch
from tenure._trace.definitions import Definitions, Origin, Place, RecordError, Stack, defined
from tenure._trace.file import TraceFile, decode
from tenure._trace.records import Column, Heap, Records, groups, read_records
from tenure._trace.snapshot_file import SnapshotFile

# How a trace ends.
WHOLE, CUT_SHORT, RUNNING, SNAPSHOT = "whole", "cut short", "running", "snapshot"
DISK_FULL, AT_LIMIT = "disk full", "at its limit"
_ENDINGS = {0: WHOLE, 1: DISK_FULL, 2: AT_LIMIT}
MISUSES = {
    1: "repeated free",
    2: "free inside a block",
    3: "free of an unknown address",
    4: "free of another allocator's memory",
    5: "overrun",
    6: "write after free",
}
BYTES, BLOCKS = 0, 1  # the rows of a tally, which has a column for each origin

# More than an address space holds. Within these, sums fit in 64 bits.
_MOST_LIVE_BYTES = 1 << 56
_HIGHEST_LEVEL = 1 << 48
_MOST_TURNS = 1 << 56
_DEVICE_VALUES = 256
# So many of the first failed allocations are kept one by one, and as many of the last.
_REFUSALS_KEPT = 100


class Line(NamedTuple):
    """What a report tells apart: the origins of one library at one of the user's lines."""

    heap: Heap
    place: Place | None
    library: str
    only_counted: bool


class Site(NamedTuple):
    """What is judged for growth: the origins of one library with one call stack."""

    line: Line
    stack: int


class Refusal(NamedTuple):
    """A failed allocation."""

    record: int
    time: int
    bytes: int
    origin: int
    bound: int  # the limit, or the size of the card; zero if the trace does not say
    is_limit: bool


class Level(NamedTuple):
    kind: int
    device_plus_one: int
    which: int

    @property
    def heap(self) -> Heap:
        return Heap.of(self.kind, self.device_plus_one)


class Incident(NamedTuple):
    what: str
    in_kernel: bool
    stack: int
    origin: int
    freeing_stack: int


def level_values(records: Records, stop: int | None = None) -> Iterator[tuple[Level, Column]]:
    """Each level, and where its records are."""
    at = np.flatnonzero(records.type[:stop] == r.LEVEL)
    keys = (records.a[at] * 8 + records.flags[at]) * r.LEVELS + records.c[at]
    for _, chosen in groups(keys):
        first = at[chosen[0]]
        level = Level(int(records.flags[first]), int(records.a[first]), int(records.c[first]))
        yield level, at[chosen]


class Process:
    def __init__(self, file: TraceFile) -> None:
        self.file = file
        self.definitions = Definitions()
        self.snapshot = file.snapshot if isinstance(file, SnapshotFile) else None
        self.ending = SNAPSHOT if self.snapshot else RUNNING if file.is_being_written else CUT_SHORT
        self.opened = time.time_ns() // 1000
        self.exit_status: int | None = None
        self.left_out_turns = 0  # allocations that were dropped to keep the trace within its limit
        self.left_out_until = 0  # the time before which they were made
        self.record_count = 0
        self.ended = file.began
        self.allocations: Column = np.zeros(1, np.int64)  # by origin
        # Python's integers, since a long run can allocate more in all than 64 bits can count.
        self.allocated_bytes: Column = np.zeros(1, object)
        self.largest_blocks: Column = np.zeros(1, np.int64)
        # Each block's bytes times the records for which it lived, which ranks the origins.
        self.weights: Column = np.zeros(1)
        self.at_end: Column = np.zeros((2, 1), np.int64)
        self.levels: dict[Level, int] = {}
        self.highest_levels: dict[Level, int] = {}
        self.incidents: Counter[Incident] = Counter()
        self.examples: dict[Incident, tuple[int, int]] = {}  # a block's size, and the offset in it
        self.failures: Counter[int] = Counter()  # by origin
        self.largest_failures: dict[int, int] = {}
        self._first_refusals: list[Refusal] = []
        self._last_refusals: deque[Refusal] = deque(maxlen=_REFUSALS_KEPT)
        self._block = (-1, 0, 0, 0, 0)  # the last BLOCK: its index, size, address, origin, stack
        self.exit_record: int | None = None  # the index of the mark
        self._exit: tuple[int, Column, dict[Level, int], int] | None = None

        watch = BombWatch(file)
        for records in read_records(file):
            watch.check(records)
            self._read(records)

        at_exit = self._exit or (self.ended, self.at_end, self.levels, self._turns())
        self.exited, tally, self.levels_at_exit, self.turns_before_exit = at_exit
        self.at_exit = self._widened(tally)
        self.definitions.finish()
        self.lines = [self._line(origin) for origin in self.definitions.origins]
        self.sites: list[Site] = []
        self.first_origins: list[int] = []  # by site
        self.site_of = self._find_sites()  # by origin
        self._frames_of = functools.cache(self.definitions.frames_of)

    @property
    def ended_well(self) -> bool:
        return self.ending == WHOLE and not self.exit_status

    @property
    def last_seen(self) -> int:
        """The latest time at which the program is known to have been at its own work."""
        return self.opened if self.ending == RUNNING else self.exited

    @property
    def has_runtime(self) -> bool:
        """Whether its blocks belong to an interpreter, which has marked the program's exit."""
        return self._exit is not None

    @functools.cached_property
    def heap_numbers(self) -> Column:
        """By origin. Origins in one heap have one number."""
        return np.array([line.heap.kind * _DEVICE_VALUES + line.heap.device for line in self.lines])

    @property
    def name(self) -> str:
        if self.snapshot:
            return decode(os.fsencode(os.path.basename(self.file.path)))
        rank, pid = self.definitions.rank, self.definitions.pid
        return f"rank {rank} (process {pid})" if rank else f"process {pid}"

    def stack_of(self, origin: int) -> Stack:
        return self._frames_of(self.sites[self.site_of[origin]].stack)

    def refusals(self) -> list[Refusal]:
        return [*self._first_refusals, *self._last_refusals]

    def reread(self, chunk_records: int | None = None) -> Iterator[Records]:
        """The same records, even if the program has gone on writing."""
        for records in read_records(self.file, chunk_records):
            if records.first >= self.record_count:
                return
            records.type[self.record_count - records.first :] = 0
            self._check(records)
            yield records

    def _read(self, records: Records) -> None:
        types = records.type
        exit_mark = None
        for index, type, *fields in records.rows(
            (types <= r.PROCESS) | (types == r.FAILURE) | (types >= r.BLOCK)
        ):
            try:
                if type <= r.PROCESS:
                    self.definitions.add(type, *fields)
                elif type == r.FAILURE:
                    self._add_failure(index, int(records.time[index - records.first]), *fields[:4])
                elif type != r.MARK:
                    self._add_event(index, type, *fields)
                elif self.definitions.text(fields[3]) == "exit":
                    exit_mark = index - records.first
            except RecordError as error:
                raise self.file.damaged(str(error), index) from None
        self._check(records)
        self._add_left_out(records)

        if exit_mark is not None:
            levels = self.levels | self._last_levels(records, exit_mark)
            turns = self._turns() + int(np.sum(types[:exit_mark] == r.ALLOCATE))
            live = self._live_after(records, exit_mark)
            self.exit_record = records.first + exit_mark
            self._exit = int(records.time[exit_mark]), live, levels, turns

        self._add_weights(records)
        self.at_end = self._live_after(records, None)
        at = np.flatnonzero(types == r.ALLOCATE)
        self._add_allocations(records.c[at], records.a[at])
        for level, at in level_values(records):
            self._add_level(level, records.b[at])
        self.record_count += len(records)
        self.ended = int(records.time[-1])

    def _check(self, records: Records) -> None:
        types, flags, a, b, c = records.type, records.flags, records.a, records.b, records.c
        is_free, is_level = types == r.FREE, types == r.LEVEL
        origins, calls = len(self.definitions.origins), len(self.definitions.calls)
        faults = {
            "its origin is not defined": (is_free | (types == r.ALLOCATE))
            & ((c == 0) | (c >= origins)),
            "its call is not defined": is_free & (records.d >= calls),
        }
        if is_level.any():
            faults["there is no such level"] = is_level & (
                (flags == 0) | (flags > r.Kind.KERNEL) | (a >= _DEVICE_VALUES)
                | (c == 0) | (c >= r.LEVELS)
            )  # fmt: skip
            is_total = np.isin(c, (r.ALLOCATIONS, r.ALLOCATED_BYTES, r.REFUSED, r.SPILL_MOVED))
            faults["the level is impossible"] = is_level & ~is_total & (b > _HIGHEST_LEVEL)
        for cause, wrong in faults.items():
            if wrong.any():
                raise self.file.damaged(cause, records.first + int(wrong.argmax()))

    def _add_event(self, index: int, type: int, flags: int, a: int, b: int, c: int, d: int) -> None:
        if type == r.END:
            if flags not in _ENDINGS:
                raise RecordError(f"there is no ending {flags}")
            self.ending = _ENDINGS[flags]
            self.exit_status = a if self.ending == WHOLE and self.file.version > 1 else None
        elif type == r.MISUSE:
            if flags not in MISUSES:
                raise RecordError(f"there is no misuse {flags}")
            known = self._block[0] == index - 1
            _, size, address, origin, freeing_stack = self._block if known else (0, 0, b, 0, 0)
            stack = self.definitions.call(d).stack
            incident = Incident(MISUSES[flags], c == 1, stack, origin, freeing_stack)
            self.incidents[incident] += a or 1
            self.examples.setdefault(incident, (size, b - address))
        else:
            defined(self.definitions.origins, c, "origin")
            self._block = index, a, b, c, self.definitions.call(d).stack

    def _add_failure(self, index: int, time: int, flags: int, a: int, b: int, c: int) -> None:
        defined(self.definitions.origins, c, "origin")
        self.failures[c] += 1
        self.largest_failures[c] = max(self.largest_failures.get(c, 0), a)
        is_early = len(self._first_refusals) < _REFUSALS_KEPT
        kept = self._first_refusals if is_early else self._last_refusals
        kept.append(Refusal(index, time, a, c, b, bool(flags & 1)))

    def _add_left_out(self, records: Records) -> None:
        counts = records.left_out_turns()
        at = np.flatnonzero(counts)
        if len(at):
            self.left_out_turns += sum(counts[at].tolist())
            self.left_out_until = int(records.time[at[-1]])
        if self.left_out_turns > _MOST_TURNS:
            raise self.file.damaged("it leaves out more allocations than can have been made")

    def _add_allocations(self, origins: Column, sizes: Column) -> None:
        count = len(self.definitions.origins)
        self.allocations = self._widened(self.allocations) + np.bincount(origins, minlength=count)
        if count > len(self.allocated_bytes):
            self.allocated_bytes = self._widened(self.allocated_bytes)
        self.largest_blocks = self._widened(self.largest_blocks)
        np.maximum.at(self.largest_blocks, origins, sizes)
        # One chunk of sizes of 48 bits just fits.
        sums = np.zeros(count, np.uint64)
        np.add.at(sums, origins, sizes.view(np.uint64))
        used = np.flatnonzero(sums)
        self.allocated_bytes[used] += sums[used].astype(object)

    def _add_weights(self, records: Records) -> None:
        at, signs = records.block_changes()
        changes = (records.a[at] * signs).astype(float) * (len(records) - at)
        self.weights = self._widened(self.weights) + np.bincount(
            records.c[at], changes, len(self.definitions.origins)
        )
        self.weights[: self.at_end.shape[1]] += self.at_end[BYTES] * float(len(records))

    def _add_level(self, level: Level, values: Column) -> None:
        # A trace has no total of the bytes that were registered, but each of them was a rise.
        if level.kind == r.Kind.REGISTERED and level.which == r.LIVE_BYTES:
            steps = np.diff(values.astype(np.int64), prepend=self.levels.get(level, 0))
            total = level._replace(which=r.ALLOCATED_BYTES)
            self.levels[total] = self.levels.get(total, 0) + sum(steps[steps > 0].tolist())
        self.levels[level] = int(values[-1])
        self.highest_levels[level] = max(self.highest_levels.get(level, 0), int(values.max()))

    def _live_after(self, records: Records, stop: int | None) -> Column:
        at, signs = records.block_changes(stop)
        origins, sizes = records.c[at], records.a[at]
        changes, room = sizes * signs, _MOST_LIVE_BYTES - int(self.at_end[BYTES].sum())
        if int(sizes.max(initial=0)) * len(sizes) > room:
            totals = np.cumsum(changes, dtype=float)
            if totals.max() > room or totals.min() < -_MOST_LIVE_BYTES:
                raise self.file.damaged("its sizes are impossible")
        live = self._widened(self.at_end)
        np.add.at(live[BYTES], origins, changes)
        np.add.at(live[BLOCKS], origins, signs)
        if live.min() < 0 or live[BYTES, live[BLOCKS] == 0].any():
            raise self.file.damaged("it frees blocks that it never allocated")
        return live

    def _last_levels(self, records: Records, stop: int) -> dict[Level, int]:
        return {level: int(records.b[at[-1]]) for level, at in level_values(records, stop)}

    def _widened(self, tally: Column) -> Column:
        """A copy, with room for every origin so far."""
        wider = np.zeros((*tally.shape[:-1], len(self.definitions.origins)), tally.dtype)
        wider[..., : tally.shape[-1]] = tally
        return wider

    def _turns(self) -> int:
        return int(self.allocations.sum()) + self.left_out_turns

    def _find_sites(self) -> Column:
        numbers: dict[Site, int] = {}
        site_of = []
        for index, (line, origin) in enumerate(
            zip(self.lines, self.definitions.origins, strict=True)
        ):
            site = Site(line, self.definitions.first_alike(origin.call.stack))
            site_of.append(numbers.setdefault(site, len(numbers)))
            if len(numbers) > len(self.sites):
                self.sites.append(site)
                self.first_origins.append(index)
        return np.array(site_of)

    def _line(self, origin: Origin) -> Line:
        place = self.definitions.users_line(origin.call.stack)
        return Line(origin.heap, place, origin.owner, origin.only_counted)
