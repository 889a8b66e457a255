"""A report as text. Whatever comes from a trace is made printable on its way here."""

import textwrap
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TextIO

from tenure._cli.output import format_bytes, format_table
from tenure._trace.definitions import Stack
from tenure._trace.findings import HeapFacts, Moment, Report
from tenure._trace.holdings import Holding, StackHolding
from tenure._trace.leaks import Growth, Leak
from tenure._trace.problems import Misuse
from tenure._trace.process import Process
from tenure._trace.shortages import Shortage
from tenure._trace.text import (
    NO_LIBRARY,
    blocks_text,
    bound_text,
    counted,
    growth_text,
    legible,
    notes,
    outline,
    some,
    stack_lines,
    where,
)

_MOST_LINES = 10
_MOST_PROBLEMS = 100
_MOST_STACKS = 5
_MOST_FRAMES = 24
_LONGEST_CELL = 200
_HEAP_COLUMNS = ("allocations", "allocated", "freed", "peak live", "peak reserved", "live at exit")
_NUMERIC = (*_HEAP_COLUMNS, "size", "blocks", "times", "largest", "seconds", "grew to")
# These are noticed later, by a call that did nothing wrong.
_FOUND_LATER = ("overrun", "write after free")


def describe(report: Report, processes: list[Process], file: TextIO | None) -> str:
    return "\n\n".join(_Writer(processes, file).sections(report))


def describe_leaks(leaks: list[Leak], processes: list[Process], file: TextIO | None) -> str:
    return _Writer(processes, file).leaks(leaks)


class _Writer:
    def __init__(self, processes: list[Process], file: TextIO | None) -> None:
        self._processes = processes
        self._file = file

    def sections(self, report: Report) -> Iterator[str]:
        rows = [
            {"process": process.name, "seconds": f"{facts.seconds:.2f}", "command": facts.command}
            for process, facts in zip(self._processes, report.processes, strict=True)
        ]
        yield "\n".join([self._table(rows), *map(_plain, notes(self._processes))])
        if report.heaps:
            yield self._table([_heap_row(heap) for heap in report.heaps], len(report.heaps))
        else:
            yield "Nothing was allocated through Tenure."
        if outside := [heap for heap in report.heaps if heap.outside_bytes]:
            yield "\n".join(map(_outside, outside))
        if spilling := [heap for heap in report.heaps if heap.peak_spilled_bytes]:
            yield "\n".join(map(_spill, spilling))
        for heap in report.heaps:
            yield from self._moment(
                f"{heap.name} at its peak, {heap.peak_seconds:.3f} s", heap.peak
            )
            yield from self._moment(f"{heap.name} at exit", heap.exit)
        yield from self._problems(report)

    def leaks(self, leaks: list[Leak]) -> str:
        def row(leak: Leak) -> dict[str, str]:
            frames = outline(leak.stack)
            stack = {"stack": frames if " > " in frames else ""}
            return {"heap": leak.heap, "why": leak.why} | self._row(leak) | stack

        table = self._table(map(row, leaks))
        stacks = [
            _with_stack(
                f"{format_bytes(it.bytes)} of {it.heap} {it.why}: {blocks_text(it, it.steps)}",
                it.stack,
            )
            for it in leaks[:_MOST_STACKS]
            if it.stack
        ]
        return "\n\n".join([table, *stacks])

    def _growth(self, excused: list[Growth]) -> str:
        rows = (
            {
                "heap": each.heap,
                "grew to": format_bytes(each.grown_bytes),
                "as": growth_text(each),
                "stack": outline(each.stack),
                "no leak because": each.no_leak_because or "",
                "process": self._names(each.processes),
            }
            for each in sorted(excused, key=lambda each: -each.grown_bytes)
        )
        return f"Stacks that kept growing, but are no leak\n{self._table(rows, _MOST_LINES)}"

    def _shortage(self, shortage: Shortage) -> str:
        bound, names = bound_text(shortage), self._names(shortage.processes)
        title = (
            f"The last to fail was {format_bytes(shortage.bytes)} of {shortage.heap} at "
            f"{shortage.seconds:.3f} s{f' in {_plain(names)}' if names else ''}, when "
            f"{format_bytes(shortage.live_bytes)}{f' of {bound}' if bound else ''} was live"
        )
        return f"{title}\n{self._holders(shortage.holders)}" if shortage.holders else title

    def _moment(self, title: str, moment: Moment) -> Iterator[str]:
        if not moment.lines:
            return
        title = f"{title}: {format_bytes(moment.live_bytes)}"
        if any(moment.libraries):
            libraries = [
                f"{_plain(name or NO_LIBRARY)} {format_bytes(size)}"
                for name, size in moment.libraries.items()
            ]
            title += f" ({some(libraries, _MOST_LINES)})"
        yield f"{title}\n{self._table(map(self._row, moment.lines), _MOST_LINES)}"
        # One line, such as a trainer's call, can stand for a whole job.
        if len({each.at for each in moment.stacks}) < len(moment.stacks):
            yield self._holders(moment.stacks[:_MOST_STACKS])

    def _holders(self, holders: list[StackHolding]) -> str:
        return self._table(
            {"size": format_bytes(it.bytes), "as": blocks_text(it), "stack": outline(it.stack)}
            for it in holders
        )

    def _problems(self, report: Report) -> Iterator[str]:
        if report.failures:
            rows = (
                {
                    "heap": failure.heap,
                    "times": f"{failure.count:,}",
                    "largest": format_bytes(failure.largest_bytes) if failure.largest_bytes else "",
                    "library": failure.library,
                    "line": where(failure.at),
                    "process": self._names(failure.processes),
                }
                for failure in report.failures
            )
            yield f"Failed allocations\n{self._table(rows)}"
        yield from map(self._shortage, report.out_of_memory[-1:])
        if excused := [each for each in report.growing if each.no_leak_because]:
            yield self._growth(excused)
        if report.leaks:
            yield f"Leaks\n{self.leaks(report.leaks)}"
        yield from map(self._misuse, report.misuses)

        leaked = sum(leak.bytes for leak in report.leaks)
        leaks = f"{format_bytes(leaked)} leaked at {counted(len(report.leaks), 'stack')}"
        count = sum(misuse.count for misuse in report.misuses)
        misuses = counted(count, "misuse") if count else "no misuse"
        yield f"{leaks if report.leaks else 'No leaks'}, and {misuses}."

    def _misuse(self, misuse: Misuse) -> str:
        title = f"Misuse: {misuse.what}{' in a kernel' if misuse.in_kernel else ''}"
        if misuse.count > 1:
            title += f", {misuse.count:,} times"
        if names := self._names(misuse.processes):
            title += f", in {_plain(names)}"
        block = ""
        if misuse.heap:
            block = f"{misuse.bytes:,} bytes of {misuse.heap}"
            block += f", from {misuse.library}" if misuse.library else ""
            block += f", at offset {misuse.offset:,}" if misuse.offset else ""
        places = {
            "found at" if misuse.what in _FOUND_LATER else "at": misuse.at,
            "allocated at": misuse.allocated_at,
            "first freed at": misuse.freed_at,
        }
        facts = {name: where(at) for name, at in places.items() if at} | {"block": block}
        details = "\n".join(f"{name:16}{_plain(fact)}" for name, fact in facts.items() if fact)
        return f"{title}\n{textwrap.indent(details, '  ')}".rstrip()

    def _row(self, holding: Holding) -> dict[str, str]:
        return {
            "size": format_bytes(holding.bytes),
            "blocks": f"{holding.blocks:,}",
            "library": holding.library,
            "line": where(holding.at),
            "tags": some(holding.tags),
            "process": self._names(holding.processes),
        }

    def _names(self, processes: list[int]) -> str:
        if len(self._processes) == 1:
            return ""
        return some([self._processes[index].name for index in processes])

    def _table(self, rows: Iterable[dict[str, str]], most: int = _MOST_PROBLEMS) -> str:
        """Leaves out the columns that are empty. Rows may be long, so it keeps only those shown."""
        rest = iter(rows)
        shown = list(islice(rest, most))
        left_out = sum(1 for _ in rest)
        headings = [name for name in shown[0] if any(row[name] for row in shown)]
        cells = [[_plain(row[name]) for name in headings] for row in shown]
        more = f"\nand {left_out:,} more, which --json lists" if left_out else ""
        return format_table(self._file, cells, headings, _NUMERIC) + more


def _plain(text: str) -> str:
    return legible(text, _LONGEST_CELL)


def _with_stack(title: str, stack: Stack) -> str:
    """The outermost frame comes first, as in Python's tracebacks. The user's own are marked."""
    lines = stack_lines(stack, _MOST_FRAMES)
    return "\n".join([title, *(f"{' ' if theirs else '>'} {_plain(it)}" for it, theirs in lines)])


def _spill(heap: HeapFacts) -> str:
    return (
        f"Up to {format_bytes(heap.peak_spilled_bytes)} of {heap.name} was spilled to the host. "
        f"That moved {format_bytes(heap.spill_moved_bytes)}, and cost about "
        f"{heap.spill_seconds:.2f} s."
    )


def _outside(heap: HeapFacts) -> str:
    title = f"Outside Tenure on {heap.name}: up to"
    if heap.outside_own_bytes is None or heap.outside_others_bytes is None:
        return (
            f"{title} {format_bytes(heap.outside_bytes)} "
            "(contexts, kernels, other allocators and other processes)."
        )
    return (
        f"{title} {format_bytes(heap.outside_own_bytes)} in this process (contexts, kernels and "
        f"other allocators), and {format_bytes(heap.outside_others_bytes)} in other processes."
    )


def _heap_row(heap: HeapFacts) -> dict[str, str]:
    sizes = (
        heap.allocated_bytes,
        heap.freed_bytes,
        heap.peak.live_bytes,
        heap.peak_reserved_bytes,
        heap.exit.live_bytes,
    )
    cells = (f"{heap.allocations:,}", *map(format_bytes, sizes))
    return {"heap": heap.name} | dict(zip(_HEAP_COLUMNS, cells, strict=True))
