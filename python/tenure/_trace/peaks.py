"""Follows each heap through time: its peaks, who held them, and a timeline."""

from collections import Counter, defaultdict

import numpy as np

from tenure._trace.changes import Accounts, Changes
from tenure._trace.process import BLOCKS, BYTES
from tenure._trace.records import Column, Heap, groups, run_starts

INTERVALS = 1000
_MOST_LIBRARIES = 8
_OTHER_LIBRARIES = "other libraries"


class Gauge:
    """The live or the reserved bytes of one heap, as the sum of a few named parts."""

    def __init__(self, parts: list[str], accounts: list[int]) -> None:
        self.parts = parts
        self.accounts = np.array(accounts)
        self.peak = 0
        self.peak_time = 0
        self.changes_to_peak = 0  # of all heaps, up to and with the one that made the peak
        self.at_peak = np.zeros((2, len(accounts)), np.int64)
        self._tally = self.at_peak.copy()
        self._now = np.zeros(len(parts), np.int64)
        self._highest = np.zeros((INTERVALS, len(parts)), np.int64)
        self._closing: dict[int, Column] = {}

    def add(self, changes: Changes, parts: Column, intervals: Column, numbers: Column) -> None:
        """The accounts of these changes are indices into `accounts`."""
        total = np.cumsum(changes.bytes) + self._now.sum()
        top = int(total.argmax())
        if total[top] > self.peak:
            self.peak, self.peak_time = int(total[top]), int(changes.time[top])
            self.changes_to_peak = int(numbers[top]) + 1
            self.at_peak = _tallied(self._tally, changes.at(slice(top + 1)))
        self._tally = _tallied(self._tally, changes)

        starts = run_starts(intervals)
        for start, stop in zip(starts.tolist(), [*starts[1:].tolist(), len(total)], strict=True):
            interval = int(intervals[start])
            middle = start + int(total[start:stop].argmax()) + 1
            np.add.at(self._now, parts[start:middle], changes.bytes[start:middle])
            if total[middle - 1] > self._highest[interval].sum():
                self._highest[interval] = self._now
            np.add.at(self._now, parts[middle:stop], changes.bytes[middle:stop])
            self._closing[interval] = self._now.copy()

    def timeline(self) -> Column:
        """For each interval, the parts at the moment when their sum was highest."""
        timeline = self._highest.copy()
        opening = np.zeros_like(self._now)
        for interval in range(INTERVALS):
            if opening.sum() > timeline[interval].sum():
                timeline[interval] = opening
            opening = self._closing.get(interval, opening)
        return np.maximum(timeline, 0)


class Peaks:
    def __init__(self, accounts: Accounts) -> None:
        self.accounts = accounts
        self.began = min(process.file.began for process in accounts.processes)
        duration = max(process.ended for process in accounts.processes) - self.began
        self.interval_microseconds = duration // INTERVALS + 1
        self.live: dict[Heap, Gauge] = {}
        self.reserved: dict[Heap, Gauge] = {}

        members = defaultdict(list)
        for number, account in enumerate(accounts.all):
            members[account.heap, account.reserved].append(number)
        gauges: list[Gauge] = []
        gauge_of, part_of, index_of = np.zeros((3, len(accounts.all)), np.int64)
        for (heap, reserved), numbers in members.items():
            names, part_of[numbers] = self._parts(numbers)
            gauge_of[numbers], index_of[numbers] = len(gauges), range(len(numbers))
            gauges.append(Gauge(names, numbers))
            (self.reserved if reserved else self.live)[heap] = gauges[-1]

        done = 0
        for changes in accounts.changes():
            for gauge, at in groups(gauge_of[changes.account]):
                own = changes.at(at)
                intervals = (own.time - self.began) // self.interval_microseconds
                gauges[gauge].add(
                    own._replace(account=index_of[own.account]),
                    part_of[own.account],
                    np.minimum(intervals, INTERVALS - 1),
                    at + done,
                )
            done += len(changes.time)

    def _parts(self, numbers: list[int]) -> tuple[list[str], list[int]]:
        """The libraries that allocated the most get a part each, and the rest share one."""
        accounts = [self.accounts.all[number] for number in numbers]
        allocated: Counter[str] = Counter()
        for account in accounts:
            process = self.accounts.processes[account.process]
            allocated[account.library] += process.allocated_bytes[account.origin]
        names = [name for name, _ in (+allocated or allocated).most_common()]
        if len(names) > _MOST_LIBRARIES:
            names[_MOST_LIBRARIES - 1 :] = [_OTHER_LIBRARIES]
        parts = {name: part for part, name in enumerate(names)}
        return names, [parts.get(account.library, len(names) - 1) for account in accounts]


def _tallied(tally: Column, changes: Changes) -> Column:
    tally = tally.copy()
    np.add.at(tally[BYTES], changes.account, changes.bytes)
    np.add.at(tally[BLOCKS], changes.account, changes.blocks)
    return tally
