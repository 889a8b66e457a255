"""Every change to the live and reserved bytes of several processes, in wall-clock order."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tenure._trace import records as r
from tenure._trace.process import BLOCKS, BYTES, Level, Process, level_values
from tenure._trace.records import Column, Heap

_FEWEST_RECORDS = 1024
_END_OF_TIME = 1 << 62


class Account(NamedTuple):
    """An origin or a level of one process."""

    process: int
    origin: int  # zero for a level
    heap: Heap
    library: str
    reserved: bool  # otherwise live


class Changes(NamedTuple):
    time: Column
    account: Column
    bytes: Column
    blocks: Column
    address: Column

    def at(self, chosen: Column | slice) -> "Changes":
        return Changes(*(column[chosen] for column in self))


class Accounts:
    """Numbers the accounts. A process's origins are consecutive, from its `first`."""

    def __init__(self, processes: list[Process]) -> None:
        self.processes = processes
        self.all: list[Account] = []
        self.first: list[int] = []
        self._levels: dict[tuple[int, Level], int] = {}
        for index, process in enumerate(processes):
            self.first.append(len(self.all))
            for origin, line in enumerate(process.lines):
                self.all.append(Account(index, origin, line.heap, line.library, False))
            for level in process.levels:
                if level.which in (r.RESERVED, r.LIVE_BYTES):
                    self._levels[index, level] = len(self.all)
                    self.all.append(Account(index, 0, level.heap, "", level.which == r.RESERVED))

    def changes(self) -> Iterator[Changes]:
        """The same on every call. Within one microsecond, a process's changes keep their order."""
        size = max(r.CHUNK_RECORDS // math.isqrt(len(self.processes)), _FEWEST_RECORDS)
        sources = {index: self._of_process(index, size) for index in range(len(self.processes))}
        if len(sources) == 1:
            yield from sources[0]
            return
        # A trace is opened only when the clock gets to it.
        unopened = sorted(sources, key=lambda index: -self.processes[index].file.began)
        waiting: dict[int, Changes] = {}
        while unopened or waiting:
            horizon = min((each.time[-1] for each in waiting.values()), default=_END_OF_TIME)
            if unopened and self.processes[unopened[-1]].file.began <= horizon:
                index = unopened.pop()
                waiting[index] = next(sources[index])
                continue
            due = []
            for index, changes in list(waiting.items()):
                count = np.searchsorted(changes.time, horizon, "right")
                due.append(changes.at(slice(count)))
                rest = changes.at(slice(count, None))
                if len(rest.time) < size and (more := next(sources[index], None)):
                    rest = _joined([rest, more])
                waiting[index] = rest
                if not len(rest.time):
                    del waiting[index]
            yield _in_order(due)

    def _of_process(self, index: int, size: int) -> Iterator[Changes]:
        """No chunk is empty, and the last one gives back what the process held as it ended."""
        process, first = self.processes[index], self.first[index]
        values: dict[int, int] = {}
        for records in process.reread(size):
            accounts = records.c + first
            blocks = (records.type == r.ALLOCATE).astype(np.int64) - (records.type == r.FREE)
            sizes = records.a * blocks
            chosen = blocks != 0
            for level, at in level_values(records):
                if (account := self._levels.get((index, level))) is not None:
                    steps = records.b[at].astype(np.int64)
                    sizes[at] = np.diff(steps, prepend=values.get(account, 0))
                    accounts[at], chosen[at], values[account] = account, True, int(steps[-1])
            if chosen.any():
                changes = Changes(records.time, accounts, sizes, blocks, records.b)
                yield changes.at(np.flatnonzero(chosen))

        count = len(process.lines) + len(values)
        yield Changes(
            np.full(count, process.ended),
            np.array([*range(first, first + len(process.lines)), *values]),
            -np.array([*process.at_end[BYTES], *values.values()]),
            -np.pad(process.at_end[BLOCKS], (0, len(values))),
            np.zeros(count, np.uint64),
        )


def _joined(parts: list[Changes]) -> Changes:
    return Changes(*map(np.concatenate, zip(*parts, strict=True)))


def _in_order(parts: list[Changes]) -> Changes:
    changes = _joined(parts)
    return changes.at(np.argsort(changes.time, kind="stable"))
