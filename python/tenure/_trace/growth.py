"""Finds the lines of one process whose live bytes keep growing.

The run is cut into windows of equally many allocations, and a line's floor in a window is the least
that it holds there. Warm-up levels off and a sawtooth comes back down, but a leak lifts the floor.
"""

import numpy as np

from tenure._trace.process import Line, Process
from tenure._trace.records import Column, run_starts, stable_order

_WINDOWS = 16
_FEWEST_RISES = 6
_LAST_WINDOWS = 4  # the floor must rise in one of these
# A handful of buffers that are made in a row show no trend.
_FEWEST_ALLOCATIONS = 16
# A loop that makes weights allocates little else, whereas a leak is a small part of each step.
_BUSY_GAP = 16
# A line has stopped once it has missed this many turns, or rested for longer than it grew.
_MISSED_TURNS = 4
_SHORTEST_REST_MICROSECONDS = 1_000_000
_NEVER = np.iinfo(np.int64).max


def growing_lines(process: Process) -> dict[Line, int]:
    """Each such line, and its last floor."""
    total = process.allocations_before_exit
    if total < _FEWEST_ALLOCATIONS:
        return {}
    numbers: dict[Line, int] = {}
    line_of = np.array([numbers.setdefault(line, len(numbers)) for line in process.lines])
    history = _History(len(numbers), total)
    done = 0
    for records in process.reread():
        at, signs = records.block_changes()
        # Frees count towards the next allocation, which leaves out the clean-up after the last.
        turns = done + np.cumsum(signs > 0) - (signs > 0)
        done += int(np.sum(signs > 0))
        count = np.searchsorted(turns, total)
        at, signs, turns = at[:count], signs[:count], turns[:count]
        if count:
            history.add(line_of[records.c[at]], records.a[at] * signs, turns, records.time[at])

    floors = history.floors()
    steps = np.diff(floors, axis=0)
    rising = (
        (steps >= 0).all(axis=0)
        & ((steps > 0).sum(axis=0) >= _FEWEST_RISES)
        & (steps[-_LAST_WINDOWS:] > 0).any(axis=0)
        & (history.allocations >= _FEWEST_ALLOCATIONS)
    )
    return {
        line: int(floors[-1, number])
        for line, number in numbers.items()
        if rising[number] and not history.was_start_up(number, process.exited)
    }


class _History:
    """A turn is one allocation of the process, by any line."""

    def __init__(self, lines: int, total_turns: int) -> None:
        self.allocations = np.zeros(lines, np.int64)
        self._total_turns = total_turns
        self._live = np.zeros(lines, np.int64)
        self._lowest = np.full((_WINDOWS, lines), _NEVER)
        self._changes = np.zeros((_WINDOWS, lines), np.int64)
        self._first = np.full((2, lines), _NEVER)  # the turn and the time of an allocation
        self._last = np.zeros((2, lines), np.int64)

    def add(self, lines: Column, changes: Column, turns: Column, times: Column) -> None:
        grows = np.flatnonzero(changes > 0)
        allocating = lines[grows]
        np.add.at(self.allocations, allocating, 1)
        for row, values in enumerate((turns[grows], times[grows])):
            np.minimum.at(self._first[row], allocating, values)
            np.maximum.at(self._last[row], allocating, values)

        order = stable_order(lines)
        lines, changes = lines[order], changes[order]
        starts = run_starts(lines)
        sums = np.cumsum(changes)
        offsets = self._live[lines[starts]] - (sums[starts] - changes[starts])
        live = sums + np.repeat(offsets, np.diff(starts, append=len(lines)))
        cells = turns[order] * _WINDOWS // self._total_turns * len(self._live) + lines
        np.minimum.at(self._lowest.ravel(), cells, live)
        np.add.at(self._changes.ravel(), cells, changes)
        np.add.at(self._live, lines, changes)

    def floors(self) -> Column:
        at_start = np.cumsum(self._changes, axis=0) - self._changes
        floors: Column = np.minimum(at_start, self._lowest)
        return floors

    def was_start_up(self, line: int, exited: int) -> bool:
        first_turn, first_time = self._first[:, line].tolist()
        last_turn, last_time = self._last[:, line].tolist()
        gap = (last_turn - first_turn) / (int(self.allocations[line]) - 1)
        stopped = self._total_turns - 1 - last_turn > _MISSED_TURNS * gap
        rested = exited - last_time > max(last_time - first_time, _SHORTEST_REST_MICROSECONDS)
        return bool(gap < _BUSY_GAP and (stopped or rested))
