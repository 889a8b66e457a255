"""Misuses and failed allocations, by the user's line.

The fields of these classes are keys of the report's JSON. Processes are indices into its list.
"""

from dataclasses import dataclass

from tenure._trace.definitions import Place
from tenure._trace.process import Line, Process
from tenure._trace.records import REFUSED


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

    def add(index: int, line: Line, count: int, largest_bytes: int) -> None:
        failure = found.setdefault(
            line, Failure(str(line.heap), line.place, line.library, 0, 0, [])
        )
        failure.count += count
        failure.largest_bytes = max(failure.largest_bytes, largest_bytes)
        failure.processes = sorted({*failure.processes, index})

    for index, process in enumerate(processes):
        for origin, count in process.failures.items():
            add(index, process.lines[origin], count, process.largest_failures[origin])
        # Kernels only count what their heap refuses.
        for level, count in process.levels.items():
            if level.which == REFUSED and count:
                add(index, Line(level.heap, None, "", False), count, 0)
    return list(found.values())
