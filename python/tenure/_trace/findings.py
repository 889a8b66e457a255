"""The whole report. The fields of these classes are the keys of its JSON."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tenure._trace import problems
from tenure._trace import records as r
from tenure._trace.file import decode
from tenure._trace.holdings import Holding, Share, StackHolding, holdings, largest_stacks, shares
from tenure._trace.leaks import Growth, Leak, leaks_and_growth
from tenure._trace.peaks import Gauge, Peaks
from tenure._trace.problems import Failure, Misuse
from tenure._trace.process import BYTES, Level, Process
from tenure._trace.records import Heap
from tenure._trace.shortages import Shortage, shortages

_MOST_STACKS = 10


@dataclass
class ProcessFacts:
    file: str
    pid: int
    rank: str | None
    command: str
    driver: str
    seconds: float
    ending: str
    exit_status: int | None
    left_out_allocations: int


@dataclass
class Moment:
    live_bytes: int
    libraries: dict[str, int]
    lines: list[Holding]
    stacks: list[StackHolding]  # only the largest


@dataclass
class HeapFacts:
    name: str
    allocations: int
    allocated_bytes: int
    freed_bytes: int
    peak_reserved_bytes: int
    outside_bytes: int
    outside_own_bytes: int | None
    outside_others_bytes: int | None
    peak_spilled_bytes: int
    spill_moved_bytes: int
    spill_seconds: float
    peak_seconds: float
    peak: Moment
    exit: Moment


@dataclass
class Report:
    processes: list[ProcessFacts]
    heaps: list[HeapFacts]
    leaks: list[Leak]
    growing: list[Growth]
    misuses: list[Misuse]
    failures: list[Failure]
    out_of_memory: list[Shortage]


def find(peaks: Peaks) -> Report:
    processes = peaks.accounts.processes
    leaks, growing = leaks_and_growth(processes)
    indexes = [_HeapIndex(process) for process in processes]
    return Report(
        processes=[_process_facts(process) for process in processes],
        heaps=[_heap_facts(heap, peaks, indexes) for heap in heaps_in_use(peaks)],
        leaks=leaks,
        growing=growing,
        misuses=problems.misuses(processes),
        failures=problems.failures(processes),
        out_of_memory=shortages(processes, peaks.began),
    )


def heaps_in_use(peaks: Peaks) -> list[Heap]:
    gauges = [*peaks.live.items(), *peaks.reserved.items()]
    used = {heap for heap, gauge in gauges if gauge.peak}
    for process in peaks.accounts.processes:
        used |= {level.heap for level, value in process.highest_levels.items() if value}
    return sorted(used)


def shares_at_peak(gauge: Gauge, peaks: Peaks) -> Iterator[Share]:
    for index in np.flatnonzero((gauge.at_peak > 0).all(axis=0)).tolist():
        account = peaks.accounts.all[gauge.accounts[index]]
        process = peaks.accounts.processes[account.process]
        line, tag = process.lines[account.origin], process.definitions.origins[account.origin].tag
        yield Share(account.process, account.origin, line, tag, *gauge.at_peak[:, index].tolist())


def _process_facts(process: Process) -> ProcessFacts:
    return ProcessFacts(
        file=decode(os.fsencode(process.file.path)),
        pid=process.definitions.pid,
        rank=process.definitions.rank or None,
        command=process.definitions.command,
        driver=process.definitions.driver,
        seconds=(process.ended - process.file.began) / 1e6,
        ending=process.ending,
        exit_status=process.exit_status,
        left_out_allocations=process.left_out_turns,
    )


class _HeapIndex:
    """A process's origins and levels by heap, so that no heap has to search them all."""

    def __init__(self, process: Process) -> None:
        self.origins: dict[Heap, list[int]] = defaultdict(list)
        for origin, line in enumerate(process.lines):
            self.origins[line.heap].append(origin)
        self.last = _by_heap(process.levels)
        self.highest = _by_heap(process.highest_levels)
        self.at_exit = _by_heap(process.levels_at_exit)


def _by_heap(levels: dict[Level, int]) -> Counter[tuple[Heap, int]]:
    sums: Counter[tuple[Heap, int]] = Counter()
    for level, value in levels.items():
        sums[level.heap, level.which] += value
    return sums


def _heap_facts(heap: Heap, peaks: Peaks, indexes: list[_HeapIndex]) -> HeapFacts:
    allocations = allocated = freed = live_at_exit = 0
    at_exit: list[Share] = []
    for number, process in enumerate(peaks.accounts.processes):
        index = indexes[number]
        own = np.zeros(len(process.lines), bool)
        own[index.origins[heap]] = True
        total = sum(process.allocated_bytes[own]) + index.last[heap, r.ALLOCATED_BYTES]
        left = int(process.at_end[BYTES, own].sum()) + index.last[heap, r.LIVE_BYTES]
        allocations += int(process.allocations[own].sum()) + index.last[heap, r.ALLOCATIONS]
        allocated += total
        freed += max(total - left, 0)
        live_at_exit += int(process.at_exit[BYTES, own].sum()) + index.at_exit[heap, r.LIVE_BYTES]
        at_exit += shares(number, process, process.at_exit * own)

    # Processes that share a card see much the same bytes, so theirs are not added up.
    outside, ours, others = (
        max(index.highest[heap, which] for index in indexes)
        for which in (r.OUTSIDE, r.OUTSIDE_OWN, r.OUTSIDE_OTHERS)
    )
    spilled, moved, milliseconds = (
        sum(index.highest[heap, which] for index in indexes)
        for which in (r.SPILLED, r.SPILL_MOVED, r.SPILL_MILLISECONDS)
    )
    live, reserved = peaks.live.get(heap), peaks.reserved.get(heap)
    at_peak = list(shares_at_peak(live, peaks)) if live else []
    return HeapFacts(
        name=str(heap),
        allocations=allocations,
        allocated_bytes=allocated,
        freed_bytes=freed,
        peak_reserved_bytes=reserved.peak if reserved else 0,
        outside_bytes=outside,
        outside_own_bytes=ours or None,
        outside_others_bytes=others if ours else None,
        peak_spilled_bytes=spilled,
        spill_moved_bytes=moved,
        spill_seconds=milliseconds / 1e3,
        peak_seconds=(live.peak_time - peaks.began) / 1e6 if live and live.peak else 0.0,
        peak=_moment(live.peak if live else 0, at_peak, peaks),
        exit=_moment(live_at_exit, at_exit, peaks),
    )


def _moment(live_bytes: int, held: list[Share], peaks: Peaks) -> Moment:
    libraries: Counter[str] = Counter()
    for share in held:
        libraries[share.line.library] += share.bytes
    stacks = largest_stacks(held, peaks.accounts.processes, _MOST_STACKS)
    return Moment(live_bytes, dict(libraries.most_common()), holdings(held), stacks)
