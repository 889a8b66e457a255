"""Decides what is a leak: a block that nobody would ever have freed, or a stack that kept growing.

The fields of the dataclasses are keys of the report's JSON.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tenure._trace.growth import Trend, growing_sites
from tenure._trace.holdings import Share, StackHolding, by_stack, shares
from tenure._trace.main_function import freed_by_return
from tenure._trace.owners import is_the_programs_to_free
from tenure._trace.process import Line, Process
from tenure._trace.records import LIVE_BLOCKS, LIVE_BYTES, Kind

NEVER_FREED, KEPT_GROWING = "never freed", "kept growing"
_LET_GO = "it was freed before the exit"
_NOT_OURS = "its owner frees it out of Tenure's sight"


@dataclass
class Leak(StackHolding):
    why: str
    steps: int | None  # of the main loop, over which it grew


@dataclass
class Growth(StackHolding):
    """Its bytes and blocks are those at exit."""

    grown_bytes: int
    grown_blocks: int
    steps: int | None
    no_leak_because: str | None


def leaks_and_growth(processes: list[Process]) -> tuple[list[Leak], list[Growth]]:
    verdicts = [_Verdict(index, process) for index, process in enumerate(processes)]

    def trends(own: list[Share]) -> list[Trend]:
        sites = {(each.process, int(processes[each.process].site_of[each.origin])) for each in own}
        return [verdicts[index].trends[site] for index, site in sorted(sites)]

    def steps(own: list[Share]) -> int | None:
        counts = [trend.steps for trend in trends(own)]
        return sum(counts) if all(counts) else None

    lost = by_stack((share for each in verdicts for share in each.never_freed), processes)
    kept = by_stack((share for each in verdicts for share in each.kept_growing), processes)
    leaks = [Leak(**vars(holding), why=NEVER_FREED, steps=None) for holding, _ in lost]
    leaks += [Leak(**vars(holding), why=KEPT_GROWING, steps=steps(own)) for holding, own in kept]
    growing = []
    for holding, own in by_stack((share for each in verdicts for share in each.growing), processes):
        excuses = [trend.excuse for trend in trends(own)]
        growing.append(
            Growth(
                **vars(holding),
                grown_bytes=sum(trend.bytes for trend in trends(own)),
                grown_blocks=sum(trend.blocks for trend in trends(own)),
                steps=steps(own),
                no_leak_because=excuses[0] if all(excuses) else None,
            )
        )
    return sorted(leaks, key=lambda leak: -leak.bytes), growing


class _Verdict:
    """On one process. Each of its trends has an excuse unless it is a leak."""

    def __init__(self, index: int, process: Process) -> None:
        self.trends = growing_sites(process)
        self.growing: list[Share] = []
        self.kept_growing: list[Share] = []
        lost: dict[int, list[Share]] = defaultdict(list)
        for share in _never_freed(index, process):
            lost[int(process.site_of[share.origin])].append(share)
        at_exit: dict[int, list[Share]] = defaultdict(list)
        for share in shares(index, process, process.at_exit):
            at_exit[int(process.site_of[share.origin])].append(share)
        suspects = [site for site, trend in self.trends.items() if not trend.excuse]
        kept: dict[int, list[Share]] = defaultdict(list)
        for share in shares(index, process, process.at_exit + freed_by_return(process, suspects)):
            kept[int(process.site_of[share.origin])].append(share)

        for site, trend in self.trends.items():
            line, origin = process.sites[site].line, process.first_origins[site]
            held = sum(share.bytes for share in kept[site])
            self.growing += at_exit[site] or [Share(index, origin, line, "", 0, 0)]
            excuse = trend.excuse
            if not _can_leak(line):
                excuse = _NOT_OURS
            elif not held or held * 2 < trend.floor_bytes:
                excuse = _LET_GO
            # A site counts once: as never freed, unless it held more than that at exit.
            if not excuse and held > sum(share.bytes for share in lost[site]):
                self.kept_growing += kept[site]
                del lost[site]
            self.trends[site] = trend._replace(excuse=None if lost.get(site) else excuse)
        self.never_freed = [share for own in lost.values() for share in own]


def _can_leak(line: Line) -> bool:
    """Whoever adopts a block without a deleter frees it out of sight. But the stand-in sees the
    end of what it only counts, whose owner it names "program" or after a library's file."""
    return not line.only_counted or line.library == "program" or ".so" in line.library


def _never_freed(index: int, process: Process) -> Iterator[Share]:
    """A program that was stopped, or died of an error, had no chance to free anything."""
    if not process.ended_well:
        return
    for share in shares(index, process, process.at_end):
        if _can_leak(share.line) and is_the_programs_to_free(process, share.origin):
            yield share
    for level, value in process.levels.items():
        if level.kind == Kind.KERNEL and level.which == LIVE_BYTES and value:
            blocks = process.levels.get(level._replace(which=LIVE_BLOCKS), 0)
            yield Share(index, 0, Line(level.heap, None, "", False), "", value, blocks)
