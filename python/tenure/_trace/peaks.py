"""Follows each heap through time: its peaks, who held them, and a timeline."""

import heapq
from collections import defaultdict

import numpy as np

from tenure._trace.changes import Accounts, Changes
from tenure._trace.process import BLOCKS, BYTES
from tenure._trace.records import Column, Heap, groups, run_starts
from tenure._trace.text import outline

INTERVALS = 1000
OTHER_LIBRARIES, OTHER_SITES = "other libraries", "other call sites"
_MOST_PARTS = 8
# A heap is one library's even if others, such as cuBLAS with its workspace, hold this share of it.
_NEGLIGIBLE = 0.05
# Only so many of the largest sites are looked at for a part of their own.
_MOST_NAMED_SITES = 500


class Gauge:
    """The live or the reserved bytes of one heap, as the sum of a few named parts."""

    def __init__(self, parts: list[str], accounts: list[int], by_site: bool) -> None:
        self.parts = parts
        self.by_site = by_site  # otherwise the parts are libraries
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
            labels, by_site = self._labels(numbers)
            names, part_of[numbers] = self._parts(numbers, labels, by_site)
            gauge_of[numbers], index_of[numbers] = len(gauges), range(len(numbers))
            gauges.append(Gauge(names, numbers, by_site))
            (self.reserved if reserved else self.live)[heap] = gauges[-1]

        self.part_of = part_of  # by account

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

    def _weight(self, number: int) -> float:
        account = self.accounts.all[number]
        return float(self.accounts.processes[account.process].weights[account.origin])

    def _labels(self, numbers: list[int]) -> tuple[list[str], bool]:
        """Each account's library. Or, where that would say nothing, its call site, and True."""
        accounts = [self.accounts.all[number] for number in numbers]
        by_library: dict[str, float] = defaultdict(float)
        by_site: dict[tuple[int, int], float] = defaultdict(float)
        sites = []
        for number, account in zip(numbers, accounts, strict=True):
            site_of = self.accounts.processes[account.process].site_of
            sites.append((account.process, int(site_of[account.origin])))
            by_library[account.library] += self._weight(number)
            by_site[sites[-1]] += self._weight(number)
        total = sum(by_library.values())
        if total <= 0 or max(by_library.values()) < (1 - _NEGLIGIBLE) * total:
            return [account.library for account in accounts], False
        names = {}
        for index, site in heapq.nlargest(_MOST_NAMED_SITES, by_site, key=by_site.__getitem__):
            process = self.accounts.processes[index]
            names[index, site] = outline(process.stack_of(process.first_origins[site]))
        return [names.get(site, OTHER_SITES) for site in sites], True

    def _parts(
        self, numbers: list[int], labels: list[str], by_site: bool
    ) -> tuple[list[str], list[int]]:
        """The labels that held the most for longest get a part each, and the rest share one."""
        rest = OTHER_SITES if by_site else OTHER_LIBRARIES
        weights: dict[str, float] = defaultdict(float)
        for number, label in zip(numbers, labels, strict=True):
            weights[label] += self._weight(number)
        ranked = sorted(weights, key=lambda name: (name == rest, -weights[name]))
        names = [name for name in ranked if weights[name] > 0] or ranked
        if len(names) > _MOST_PARTS:
            names[_MOST_PARTS - 1 :] = [rest]
        parts = {name: part for part, name in enumerate(names)}
        return names, [parts.get(label, len(names) - 1) for label in labels]


def _tallied(tally: Column, changes: Changes) -> Column:
    tally = tally.copy()
    np.add.at(tally[BYTES], changes.account, changes.bytes)
    np.add.at(tally[BLOCKS], changes.account, changes.blocks)
    return tally
