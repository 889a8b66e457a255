"""The data of the HTML page, whose size is bounded whatever the trace."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tenure._trace.definitions import Frame, Place
from tenure._trace.findings import HeapFacts, Report, heaps_in_use, shares_at_peak
from tenure._trace.peaks import INTERVALS, Gauge, Peaks
from tenure._trace.pool_map import Blocks, blocks_at_peaks
from tenure._trace.problems import Holding
from tenure._trace.records import Column, Heap, run_starts
from tenure._trace.text import NO_LIBRARY, legible, nearby, notes, where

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
    if max(len(report.leaks), len(report.growing), len(report.misuses)) > _MOST_ROWS:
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
                entry |= _map(peaks, blocks[gauge], scale)
            else:
                remarks.append(f"There are too many blocks in {heap} to draw a map of them.")
        entries.append(entry)

    more = f" ({len(processes)} processes)" if len(processes) > 1 else ""
    return {
        "title": _text(report.processes[0].command or report.processes[0].file) + more,
        "notes": [legible(remark, 4 * _LONGEST_TEXT) for remark in remarks],
        "heaps": entries,
        "leaks": [_row(leak) for leak in report.leaks[:_MOST_ROWS]],
        "growing": [_row(holding) for holding in report.growing[:_MOST_ROWS]],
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


def _row(holding: Holding) -> Json:
    return {
        "heap": holding.heap,
        "place": _text(where(holding.at)),
        "library": _library(holding.library),
        "bytes": holding.bytes,
        "blocks": holding.blocks,
    }


def _figures(facts: HeapFacts) -> Json:
    return {
        "name": facts.name,
        "peak_live_bytes": facts.peak.live_bytes,
        "peak_reserved_bytes": facts.peak_reserved_bytes,
        "outside_bytes": facts.outside_bytes,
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
    for origin, share in shares_at_peak(gauge, peaks):
        origins = peaks.accounts.processes[share.process].definitions.origins
        held[share.process][origins[origin].call.stack] += share.bytes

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


def _map(peaks: Peaks, blocks: Blocks, scale: float) -> Json:
    if not len(blocks.bytes):
        return {}
    labels, label, process = _labels(peaks, blocks, int(_MOST_LABELS * scale))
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


def _labels(peaks: Peaks, blocks: Blocks, most: int) -> tuple[list[Json], Column, Column]:
    """The labels, and each block's label and process. The smallest lines share the last label."""
    numbers, inverse = np.unique(blocks.account, return_inverse=True)
    accounts = [peaks.accounts.all[number] for number in numbers.tolist()]
    lines = [peaks.accounts.processes[each.process].lines[each.origin] for each in accounts]
    held: Counter[tuple[str, Place | None]] = Counter()
    for line, size in zip(lines, np.bincount(inverse, blocks.bytes).tolist(), strict=True):
        held[line.library, line.place] += int(size)
    index = {key: number for number, (key, _) in enumerate(held.most_common(most))}
    labels = [{"library": _library(name), "place": _text(where(place))} for name, place in index]
    if len(held) > most:
        labels.append({"library": "other libraries", "place": "other lines"})
    label = np.array([index.get((line.library, line.place), most) for line in lines])
    return labels, label[inverse], np.array([each.process for each in accounts])[inverse]
