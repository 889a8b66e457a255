"""Who holds memory: added up by the user's line, or by the whole call stack.

The fields of the dataclasses are keys of the report's JSON. Processes are indices into its list.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tenure._trace.definitions import Place, Stack
from tenure._trace.process import BLOCKS, BYTES, Line, Process
from tenure._trace.records import Column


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
class StackHolding(Holding):
    stack: Stack
    block_bytes: int | None  # if all of the blocks have one size


class Share(NamedTuple):
    """What one origin of one process holds."""

    process: int
    origin: int
    line: Line
    tag: str
    bytes: int
    blocks: int


def shares(index: int, process: Process, tally: Column) -> Iterator[Share]:
    for origin in np.flatnonzero(tally[BLOCKS] > 0).tolist():
        size, blocks = int(tally[BYTES, origin]), int(tally[BLOCKS, origin])
        tag = process.definitions.origins[origin].tag
        yield Share(index, origin, process.lines[origin], tag, size, blocks)


def holdings(all_shares: Iterable[Share]) -> list[Holding]:
    """One for each line and library, the largest first."""
    by_line: dict[Line, list[Share]] = {}
    for share in all_shares:
        by_line.setdefault(share.line._replace(only_counted=False), []).append(share)
    return sorted(map(_added_up, by_line.values()), key=lambda holding: -holding.bytes)


def by_stack(
    all_shares: Iterable[Share], processes: list[Process]
) -> list[tuple[StackHolding, list[Share]]]:
    """One for each stack and library, with the shares that it adds up. The largest comes first."""
    groups: dict[tuple[Line, Stack], list[Share]] = {}
    for share in all_shares:
        line = share.line._replace(only_counted=False)
        groups.setdefault((line, processes[share.process].stack_of(share.origin)), []).append(share)
    found = []
    for (_, stack), own in groups.items():
        holding = _added_up(own)
        largest = max(int(processes[each.process].largest_blocks[each.origin]) for each in own)
        size = largest if holding.blocks and holding.bytes == largest * holding.blocks else None
        found.append((StackHolding(**vars(holding), stack=stack, block_bytes=size), own))
    return sorted(found, key=lambda pair: -pair[0].bytes)


def largest_stacks(held: list[Share], processes: list[Process], most: int) -> list[StackHolding]:
    """Comparing stacks is slow, so only each process's largest are compared."""
    sizes: dict[int, Counter[int]] = defaultdict(Counter)
    sites = [int(processes[share.process].site_of[share.origin]) for share in held]
    for share, site in zip(held, sites, strict=True):
        sizes[share.process][site] += share.bytes
    kept = {process: dict(own.most_common(most)) for process, own in sizes.items()}
    chosen = (it for it, site in zip(held, sites, strict=True) if site in kept[it.process])
    return [holding for holding, _ in by_stack(chosen, processes)[:most]]


def _added_up(own: list[Share]) -> Holding:
    return Holding(
        heap=str(own[0].line.heap),
        at=own[0].line.place,
        library=own[0].line.library,
        tags=sorted({share.tag for share in own if share.tag}),
        bytes=sum(share.bytes for share in own),
        blocks=sum(share.blocks for share in own),
        processes=sorted({share.process for share in own}),
    )
