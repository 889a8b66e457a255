"""The moments at which an allocation failed, and who held the memory then.

The fields of the dataclass are keys of the report's JSON.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tenure._trace.definitions import Place, Stack
from tenure._trace.holdings import StackHolding, by_stack, shares
from tenure._trace.process import BLOCKS, BYTES, Process, Refusal
from tenure._trace.records import Column, Records

_MOST_HOLDERS = 5
# Of all processes together. The first failures show the cause, and the last what ended the run.
_MOST_SHORTAGES = 200


@dataclass
class Shortage:
    heap: str
    seconds: float
    bytes: int
    at: Place | None
    stack: Stack
    library: str
    limit_bytes: int | None
    capacity_bytes: int | None  # of the card or the host, where there is no lower limit
    live_bytes: int
    holders: list[StackHolding]
    processes: list[int]


def shortages(processes: list[Process], began: int) -> list[Shortage]:
    """In order of time."""
    chosen = sorted(
        (refusal.time, index, refusal)
        for index, process in enumerate(processes)
        for refusal in process.refusals()
    )
    del chosen[_MOST_SHORTAGES // 2 : -_MOST_SHORTAGES // 2]
    found = []
    for index, process in enumerate(processes):
        own = [refusal for _, number, refusal in chosen if number == index]
        for refusal, tally in _tallies_at(process, own):
            found.append(_describe(processes, index, refusal, tally, began))
    return sorted(found, key=lambda shortage: shortage.seconds)


def _tallies_at(process: Process, refusals: list[Refusal]) -> Iterator[tuple[Refusal, Column]]:
    """Each tally is valid until the next."""
    tally = np.zeros((2, len(process.lines)), np.int64)
    waiting = sorted(refusals, key=lambda refusal: -refusal.record)
    for records in process.reread() if waiting else ():
        at, signs = records.block_changes()
        done = 0
        while waiting and waiting[-1].record < records.first + len(records):
            stop = int(np.searchsorted(at, waiting[-1].record - records.first))
            _count(tally, records, at[done:stop], signs[done:stop])
            done = stop
            yield waiting.pop(), tally
        if not waiting:
            return
        _count(tally, records, at[done:], signs[done:])


def _count(tally: Column, records: Records, at: Column, signs: Column) -> None:
    np.add.at(tally[BYTES], records.c[at], records.a[at] * signs)
    np.add.at(tally[BLOCKS], records.c[at], signs)


def _describe(
    processes: list[Process], index: int, refusal: Refusal, tally: Column, began: int
) -> Shortage:
    process = processes[index]
    line = process.lines[refusal.origin]
    own = tally * (process.heap_numbers == process.heap_numbers[refusal.origin])
    by_site = np.bincount(process.site_of, own[BYTES])
    largest = np.isin(process.site_of, np.argsort(-by_site, kind="stable")[:_MOST_HOLDERS])
    return Shortage(
        heap=str(line.heap),
        seconds=(refusal.time - began) / 1e6,
        bytes=refusal.bytes,
        at=line.place,
        stack=process.stack_of(refusal.origin),
        library=line.library,
        limit_bytes=refusal.bound if refusal.is_limit else None,
        capacity_bytes=None if refusal.is_limit else refusal.bound or None,
        live_bytes=int(own[BYTES].sum()),
        holders=[each for each, _ in by_stack(shares(index, process, own * largest), processes)],
        processes=[index],
    )
