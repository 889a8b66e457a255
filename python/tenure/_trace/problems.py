"""Leaks, growth, misuses and failures, by the user's line.

The fields of these classes are keys of the report's JSON. Processes are indices into its list.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tenure._stand_in.libraries import CLOSED_LIBRARIES
from tenure._trace.definitions import Place
from tenure._trace.growth import growing_lines
from tenure._trace.process import BLOCKS, BYTES, WHOLE, Line, Process
from tenure._trace.records import LIVE_BLOCKS, LIVE_BYTES, Column, Kind

NEVER_FREED, KEPT_GROWING = "never freed", "kept growing"


@dataclass
class Holding:
    heap: str
    at: Place | None
    library: str
    tags: list[str]
    bytes: int
    blocks: int
    processes: list[int]


@dataclass
class Leak(Holding):
    why: str


@dataclass
class Misuse:
    what: str
    count: int
    in_kernel: bool
    at: Place | None
    allocated_at: Place | None
    freed_at: Place | None
    heap: str | None
    library: str
    bytes: int  # of the first such block
    offset: int
    processes: list[int]


@dataclass
class Failure:
    heap: str
    at: Place | None
    library: str
    count: int
    largest_bytes: int
    processes: list[int]


class Share(NamedTuple):
    """What one origin of one process holds."""

    process: int
    line: Line
    tag: str
    bytes: int
    blocks: int


def shares(index: int, process: Process, tally: Column) -> Iterator[Share]:
    for origin in np.flatnonzero(tally[BLOCKS] > 0).tolist():
        size, blocks = int(tally[BYTES, origin]), int(tally[BLOCKS, origin])
        tag = process.definitions.origins[origin].tag
        yield Share(index, process.lines[origin], tag, size, blocks)


def holdings(all_shares: Iterable[Share]) -> list[Holding]:
    """One for each line and library, the largest first."""
    by_line: dict[Line, list[Share]] = {}
    for share in all_shares:
        by_line.setdefault(share.line._replace(only_counted=False), []).append(share)
    found = [
        Holding(
            heap=str(line.heap),
            at=line.place,
            library=line.library,
            tags=sorted({share.tag for share in own if share.tag}),
            bytes=sum(share.bytes for share in own),
            blocks=sum(share.blocks for share in own),
            processes=sorted({share.process for share in own}),
        )
        for line, own in by_line.items()
    ]
    return sorted(found, key=lambda holding: -holding.bytes)


def leaks_and_growth(processes: list[Process]) -> tuple[list[Leak], list[Holding]]:
    growing: list[Share] = []
    leaked: dict[str, list[Share]] = {NEVER_FREED: [], KEPT_GROWING: []}
    for index, process in enumerate(processes):
        floors = growing_lines(process)
        at_exit = [each for each in shares(index, process, process.at_exit) if each.line in floors]
        held = dict.fromkeys(floors, 0)
        for share in at_exit:
            held[share.line] += share.bytes
        growing += at_exit + [Share(index, line, "", 0, 0) for line in floors]

        lost = list(_never_freed(index, process)) if process.ending == WHOLE else []
        # A line counts once: as never freed, unless it held more than that at exit.
        kept = {line for line, floor in floors.items() if held[line] * 2 >= floor}
        for share in lost:
            if share.line in held:
                held[share.line] -= share.bytes
        kept = {line for line in kept if held[line] > 0}
        leaked[NEVER_FREED] += (share for share in lost if share.line not in kept)
        leaked[KEPT_GROWING] += (share for share in at_exit if share.line in kept)

    leaks = [
        Leak(**vars(holding), why=why)
        for why, own in leaked.items()
        for holding in holdings(share for share in own if _can_leak(share.line))
    ]
    return sorted(leaks, key=lambda leak: -leak.bytes), holdings(growing)


def _can_leak(line: Line) -> bool:
    """Whoever adopts a block without a deleter frees it out of sight. But the stand-in sees the
    end of what it only counts, whose owner it names "program" or after a library's file."""
    return not line.only_counted or line.library == "program" or ".so" in line.library


def _never_freed(index: int, process: Process) -> Iterator[Share]:
    left = shares(index, process, process.at_end)
    yield from (share for share in left if share.line.library not in CLOSED_LIBRARIES)
    for level, value in process.levels.items():
        if level.kind == Kind.KERNEL and level.which == LIVE_BYTES and value:
            blocks = process.levels.get(level._replace(which=LIVE_BLOCKS), 0)
            yield Share(index, Line(level.heap, None, "", False), "", value, blocks)


def misuses(processes: list[Process]) -> list[Misuse]:
    """In order of first appearance, since one misuse often causes the next."""
    found: dict[object, Misuse] = {}
    for index, process in enumerate(processes):
        users_line = process.definitions.users_line
        for incident, count in process.incidents.items():
            line = process.lines[incident.origin]
            misuse = Misuse(
                what=incident.what,
                count=0,
                in_kernel=incident.in_kernel,
                at=users_line(incident.stack),
                allocated_at=line.place,
                freed_at=users_line(incident.freeing_stack),
                heap=str(line.heap) if incident.origin else None,
                library=line.library,
                bytes=0,
                offset=0,
                processes=[],
            )
            key = incident.what, incident.in_kernel, misuse.at, line, misuse.freed_at
            misuse.bytes, misuse.offset = process.examples[incident]
            misuse = found.setdefault(key, misuse)
            misuse.count += count
            misuse.processes = sorted({*misuse.processes, index})
    return list(found.values())


def failures(processes: list[Process]) -> list[Failure]:
    found: dict[Line, Failure] = {}
    for index, process in enumerate(processes):
        for origin, count in process.failures.items():
            line = process.lines[origin]
            new = Failure(str(line.heap), line.place, line.library, 0, 0, [])
            failure = found.setdefault(line, new)
            failure.count += count
            failure.largest_bytes = max(failure.largest_bytes, process.largest_failures[origin])
            failure.processes = sorted({*failure.processes, index})
    return list(found.values())
