"""The data of the HTML page, whose size is bounded whatever the trace."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tenure._trace.definitions import Frame, Place, Stack
from tenure._trace.findings import HeapFacts, Report, heaps_in_use, shares_at_peak
from tenure._trace.holdings import StackHolding
from tenure._trace.peaks import INTERVALS, OTHER_LIBRARIES, OTHER_SITES, Gauge, Peaks
from tenure._trace.pool_map import Blocks, blocks_at_peaks
from tenure._trace.records import Column, Heap, run_starts
from tenure._trace.shortages import Shortage
from tenure._trace.text import (
    NO_LIBRARY,
    blocks_text,
    growth_text,
    legible,
    nearby,
    notes,
    outline,
    stack_lines,
    where,
)

Json = dict[str, Any]

_MOST_HEAPS = 24
_MOST_ROWS = 200
_LONGEST_TEXT = 120
# Two heaps get this much each. More heaps share the same total.
_FULL_HEAPS = 2
_MOST_NODES = 3000
_MOST_BLOCKS = 5000
_MOST_LABELS = 500
_MOST_STRETCHES = 64
_DEEPEST = 100
_MOST_FRAMES = 32  # of a stack in a table
# Timelines are small, so more heaps get a full one.
_FULL_TIMELINES = 8
_LARGE_GAP = 256 << 20


def page_data(report: Report, peaks: Peaks) -> Json:
    processes = peaks.accounts.processes
    remarks = list(notes(processes))
    heaps = list(zip(heaps_in_use(peaks), report.heaps, strict=True))
    if len(heaps) > _MOST_HEAPS:
        remarks.append(f"Only the {_MOST_HEAPS} largest of {len(heaps)} heaps are shown.")
        heaps = sorted(heaps, key=lambda pair: -pair[1].peak.live_bytes)[:_MOST_HEAPS]
    excused = [each for each in report.growing if each.no_leak_because]
    excused.sort(key=lambda each: -each.grown_bytes)
    failed = sum(failure.count for failure in report.failures if failure.largest_bytes)
    if failed > len(report.out_of_memory):
        remarks.append(f"Of {failed:,} failed allocations, the first and the last are shown.")
    remarks += (
        f"{failure.heap} refused {failure.count:,} of the kernels' allocations."
        for failure in report.failures
        if not failure.largest_bytes
    )
    if max(len(report.leaks), len(excused), len(report.misuses)) > _MOST_ROWS:
        remarks.append(f"Tables stop after {_MOST_ROWS} rows; `tenure report --json` lists all.")

    with_blocks = {heap: peaks.live[heap] for heap, facts in heaps if facts.peak.lines}
    blocks = blocks_at_peaks(peaks, list(with_blocks.values()))
    scale = min(_FULL_HEAPS / max(len(with_blocks), 1), 1)
    entries = []
    for heap, facts in heaps:
        entry: Json = _figures(facts) | {"flame": None, "map": [], "labels": []}
        entry["timeline"] = _timeline(peaks, heap, -(-len(heaps) // _FULL_TIMELINES))
        if gauge := with_blocks.get(heap):
            entry["flame"] = _flame(peaks, gauge, int(_MOST_NODES * scale))
            if gauge in blocks:
                entry |= _map(peaks, gauge, blocks[gauge], scale)
            else:
                remarks.append(f"There are too many blocks in {heap} to draw a map of them.")
        entries.append(entry)

    more = f" ({len(processes)} processes)" if len(processes) > 1 else ""
    return {
        "title": _text(report.processes[0].command or report.processes[0].file) + more,
        "notes": [legible(remark, 4 * _LONGEST_TEXT) for remark in remarks],
        "heaps": entries,
        "leaks": [
            _row(leak, f"{leak.why}: {blocks_text(leak, leak.steps)}")
            for leak in report.leaks[:_MOST_ROWS]
        ],
        "growing": [
            _row(each, f"{growth_text(each)}; no leak, because {each.no_leak_because}")
            | {"bytes": each.grown_bytes, "blocks": each.grown_blocks}
            for each in excused[:_MOST_ROWS]
        ],
        "failures": [_failure(shortage) for shortage in report.out_of_memory],
        "misuses": [
            {
                "what": misuse.what + (" in a kernel" if misuse.in_kernel else ""),
                "count": misuse.count,
                "at": _optional(misuse.at),
                "allocated_at": _optional(misuse.allocated_at),
                "freed_at": _optional(misuse.freed_at),
            }
            for misuse in report.misuses[:_MOST_ROWS]
        ],
    }


def _text(text: str) -> str:
    # Outside ASCII, a character takes several bytes of the page.
    return legible(text, _LONGEST_TEXT if text.isascii() else _LONGEST_TEXT // 2)


def _optional(place: Place | None) -> str:
    return _text(where(place)) if place else ""


def _library(name: str) -> str:
    return _text(name or NO_LIBRARY)


def _row(holding: StackHolding, summary: str) -> Json:
    return {
        "heap": holding.heap,
        "place": _text(where(holding.at)),
        "library": _library(holding.library),
        "bytes": holding.bytes,
        "blocks": holding.blocks,
        "summary": summary,
        "stack": _stack(holding.stack),
    }


def _stack(stack: Stack) -> list[list[str | int]]:
    return [[_text(text), int(in_library)] for text, in_library in stack_lines(stack, _MOST_FRAMES)]


def _failure(shortage: Shortage) -> Json:
    return {
        "heap": shortage.heap,
        "seconds": shortage.seconds,
        "bytes": shortage.bytes,
        "place": _text(outline(shortage.stack)),
        "bound_bytes": shortage.limit_bytes or shortage.capacity_bytes or 0,
        "is_limit": shortage.limit_bytes is not None,
        "live_bytes": shortage.live_bytes,
        "holders": [
            {"place": _text(outline(each.stack)), "bytes": each.bytes, "summary": blocks_text(each)}
            for each in shortage.holders
        ],
    }


def _figures(facts: HeapFacts) -> Json:
    return {
        "name": facts.name,
        "peak_live_bytes": facts.peak.live_bytes,
        "peak_reserved_bytes": facts.peak_reserved_bytes,
        "outside_bytes": facts.outside_bytes,
        "outside_own_bytes": facts.outside_own_bytes,
        "outside_others_bytes": facts.outside_others_bytes,
        "peak_spilled_bytes": facts.peak_spilled_bytes,
        "spill_moved_bytes": facts.spill_moved_bytes,
        "spill_seconds": facts.spill_seconds,
        "peak_seconds": facts.peak_seconds,
    }


def _timeline(peaks: Peaks, heap: Heap, stride: int) -> Json:
    """Each point is the highest of `stride` intervals."""
    ended = max(process.ended for process in peaks.accounts.processes)
    starts = np.arange(0, INTERVALS, stride)
    starts = starts[starts * peaks.interval_microseconds <= ended - peaks.began]

    def sampled(gauge: Gauge) -> Column:
        timeline = gauge.timeline()
        totals = timeline.sum(axis=1)
        return timeline[[start + totals[start : start + stride].argmax() for start in starts]]

    live, reserved = peaks.live.get(heap), peaks.reserved.get(heap)
    parts = zip(live.parts, sampled(live).T, strict=True) if live else ()
    return {
        "by_site": bool(live and live.by_site),
        "seconds": (starts * peaks.interval_microseconds / 1e6).tolist(),
        "reserved": sampled(reserved)[:, 0].tolist() if reserved else [0] * len(starts),
        "libraries": [{"name": _library(name), "live": each.tolist()} for name, each in parts],
    }


@dataclass(eq=False, slots=True)
class _Node:
    depth: int
    bytes: int = 0
    children: "dict[Frame, _Node]" = field(default_factory=dict)


def _flame(peaks: Peaks, gauge: Gauge, most_nodes: int) -> Json:
    held: dict[int, Counter[int]] = defaultdict(Counter)  # by process and stack
    for share in shares_at_peak(gauge, peaks):
        origins = peaks.accounts.processes[share.process].definitions.origins
        held[share.process][origins[share.origin].call.stack] += share.bytes

    root = _Node(1)
    nodes = [root]
    for process, by_stack in held.items():
        definitions = peaks.accounts.processes[process].definitions
        # A caller's number is the lower one, so one sweep adds each stack to all of its callers.
        for stack in range(max(by_stack), 0, -1):
            if stack in by_stack:
                by_stack[definitions.stacks[stack][1]] += by_stack[stack]
        root.bytes += by_stack.pop(0)
        node_of = {0: root}
        for stack in sorted(by_stack):
            frame, caller = definitions.stacks[stack]
            parent = node_of.get(caller)
            if parent and parent.depth < _DEEPEST:
                node = parent.children.setdefault(
                    definitions.frames[frame], _Node(parent.depth + 1)
                )
                if not node.bytes:
                    nodes.append(node)
                node.bytes += by_stack[stack]
                node_of[stack] = node

    kept = set(sorted(nodes, key=lambda node: (-node.bytes, node.depth))[:most_nodes])

    def describe(node: _Node, frame: Frame) -> Json:
        children = sorted(node.children.items(), key=lambda item: -item[1].bytes)
        return {
            "name": _text(frame.place.function or frame.place.file.rpartition("/")[2]),
            "place": _text(nearby(frame.place)),
            "library": frame.in_library,
            "bytes": node.bytes,
            "children": [describe(child, each) for each, child in children if child in kept],
        }

    return describe(root, Frame(Place("", 0, "all"), False))


def _map(peaks: Peaks, gauge: Gauge, blocks: Blocks, scale: float) -> Json:
    if not len(blocks.bytes):
        return {}
    labels, label, process = _labels(peaks, gauge, blocks, int(_MOST_LABELS * scale))
    order = np.lexsort((blocks.address, process))
    address, sizes, label, process = (
        column[order] for column in (blocks.address, blocks.bytes, label, process)
    )

    gaps = np.diff(address.astype(float)) - sizes[:-1]
    gaps[process[1:] != process[:-1]] = np.inf
    widest = np.argsort(-gaps, kind="stable")[: _MOST_STRETCHES - 1]
    cuts = np.sort(widest[gaps[widest] > _LARGE_GAP]) + 1
    stretches = []
    for at in np.split(np.arange(len(address)), cuts):
        # With more processes than stretches, the last ones are left out.
        at = at[process[at] == process[at[0]]]
        stretches.append((at, (address[at] - address[at[0]]).astype(float)))

    most = int(_MOST_BLOCKS * scale)
    span = sum(offsets[-1] + sizes[at[-1]] for at, offsets in stretches)
    grain = span / (most - 2 * len(stretches)) if len(address) > most else 1
    drawn = []
    for at, offsets in stretches:
        rows = _merged(offsets, sizes[at], label[at], grain)
        drawn.append(
            {
                "process": _text(peaks.accounts.processes[process[at[0]]].name),
                "start": hex(address[at[0]]),
                "bytes": max(offset + size for offset, size, _ in rows),
                "blocks": rows,
            }
        )
    return {"map": drawn, "labels": labels}


def _merged(offsets: Column, sizes: Column, labels: Column, grain: float) -> list[list[int]]:
    """Blocks that start within one grain become one, with the label of the largest."""
    rows = []
    for at in np.split(np.arange(len(offsets)), run_starts(offsets // grain)[1:]):
        start, end = offsets[at[0]], (offsets[at] + sizes[at]).max()
        rows.append([int(start), int(end - start), int(labels[at[sizes[at].argmax()]])])
    return rows


def _labels(
    peaks: Peaks, gauge: Gauge, blocks: Blocks, most: int
) -> tuple[list[Json], Column, Column]:
    """The labels, and each block's label and process. The smallest lines share the last label."""
    numbers, inverse = np.unique(blocks.account, return_inverse=True)
    accounts = [peaks.accounts.all[number] for number in numbers.tolist()]
    keys = []
    for number, each in zip(numbers.tolist(), accounts, strict=True):
        line = peaks.accounts.processes[each.process].lines[each.origin]
        # A block has the colour of its part of the timeline.
        keys.append(
            (gauge.parts[peaks.part_of[number]] if gauge.by_site else line.library, line.place)
        )
    held: Counter[tuple[str, Place | None]] = Counter()
    for key, size in zip(keys, np.bincount(inverse, blocks.bytes).tolist(), strict=True):
        held[key] += int(size)
    index = {key: number for number, (key, _) in enumerate(held.most_common(most))}
    labels = [{"library": _library(name), "place": _text(where(place))} for name, place in index]
    if len(held) > most:
        rest = OTHER_SITES if gauge.by_site else OTHER_LIBRARIES
        labels.append({"library": rest, "place": "other lines"})
    label = np.array([index.get(key, most) for key in keys])
    return labels, label[inverse], np.array([each.process for each in accounts])[inverse]
