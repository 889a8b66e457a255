"""Lays the results out as Markdown. A table with nothing measured in it is left out."""

from collections.abc import Callable, Sequence
from statistics import geometric_mean

from allocators import (
    ALLOCATORS,
    HOST_ALLOC,
    PEERS,
    PINNED_SOURCES,
    TENURE,
    TENURE_PLAIN,
    TORCH_SOURCES,
    Allocator,
)
from ratios import Ratios, slowdowns, speed_ups
from results import Results
from sections import (
    CLONE_SHAPES,
    DIRECTIONS,
    FEW_BLOCKS,
    HEAP_ALLOCATORS,
    HEAP_COLUMNS,
    HEAP_TITLE,
    LARGE_BYTES,
    MANY_BLOCKS,
    PEER_LIMIT_STEP,
    RESIDENT_SIZES,
    SMALL_BYTES,
    STREAM_MODES,
    TENURE_LIMIT_STEP,
)

_ABSENT = "-"
_LONGEST_REASON = 240


def render(results: Results) -> str:
    parts = [
        _heading(results),
        _pairs(results),
        _mixed(results),
        _warm(results),
        _cold(results),
        _reserved(results),
        _limits(results),
        _scale(results),
        _floor(results),
        _pinned_times(results),
        _resident(results),
        _copies(results),
        _heap(results),
        _heap_capacity(results),
        _clones(results),
        _missing(results),
        _speed_ups(results),
        _slowdowns(results),
    ]
    return "\n\n".join(filter(None, parts))


def _heading(results: Results) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    variables = " ".join(f"{name}={value}" for name, value in results.tenure_variables.items())
    return (
        f"{', '.join(results.machine.values())}.\n"
        f"Peers: {versions}; RMM is preallocated.\n"
        f"Tenure: {variables or 'default options'}; "
        "streams are promised, a trace's side streams too, unless a row says plain handles."
    )


def _pairs(results: Results) -> str:
    def cell(allocator: Allocator, mode: str, size: int) -> str:
        return _number(results.get("pairs", allocator.name, mode, size))

    rows = [
        [a.title, *(cell(a, m, size) for size in (SMALL_BYTES, LARGE_BYTES) for m in STREAM_MODES)]
        for a in (TENURE, TENURE_PLAIN, *PEERS)
    ]
    return _table(
        "Allocate + free: ns a pair on the default or an own stream; million pairs/s on 8 threads",
        ["", "16 KiB: default", "own", "8 threads", "64 MiB: default", "own", "8 threads"],
        rows,
    )


def _mixed(results: Results) -> str:
    columns = {
        "alone_ns": "ns a pair on one thread",
        "threads_cold": "million pairs/s on 8 threads, at first",
        "threads": "after a second",
    }
    rows = [
        [a.title, *(_number(results.get("mixed", a.name, n)) for n in columns)] for a in ALLOCATORS
    ]
    title = "Sizes mixed from 256 B to 64 MiB, on own streams; Tenure with an owner"
    return _table(title, ["", *columns.values()], rows)


def _warm(results: Results) -> str:
    rows = [_trace_row(results, "traces", a, "warm_ns", _number) for a in ALLOCATORS]
    return _trace_table(results, "Traces, warm: ns an event", rows)


def _cold(results: Results) -> str:
    # A preallocated allocator has done its growing before the clock starts.
    growing = [allocator for allocator in ALLOCATORS if not allocator.preallocated]
    rows = [_trace_row(results, "traces", a, "cold_ms", _number) for a in growing]
    return _trace_table(results, "Traces, cold: ms for the first pass, growth included", rows)


def _reserved(results: Results) -> str:
    rows = []
    for allocator in ALLOCATORS:
        first = _trace_row(results, "traces", allocator, "reserved_first", _ratio)
        later = _trace_row(results, "traces", allocator, "reserved_all", _ratio)
        rows.append([a if a == b else f"{a} ({b})" for a, b in zip(first, later, strict=True)])
    title = "Peak reserved / peak live with no limit: first pass (all passes, where that differs)"
    return _trace_table(results, title, rows)


def _limits(results: Results) -> str:
    rows = []
    for allocator in ALLOCATORS:
        show = _ratio if allocator is TENURE else lambda value: _ratio(value, digits=2)
        row = _trace_row(results, "limits", allocator, "limit", show)
        for column, trace in enumerate(results.traces, start=1):
            if results.get("limits", allocator.name, trace, "limit_settled") == 0:
                row[column] = f"<={row[column]}"
        rows.append(row)
    title = (
        f"Smallest limit / peak live, to {TENURE_LIMIT_STEP} for Tenure and {PEER_LIMIT_STEP} "
        "for peers (<=: the search ran out of time)"
    )
    return _trace_table(results, title, rows)


def _scale(results: Results) -> str:
    columns = {
        "hot_ns": "hot pair",
        "mix_ns": "mix of 256 B to 16 MiB",
        "replace_ns": "replace a random block",
        "host_bytes_filled": "host bytes a block",
        "host_bytes_churned": "the same after replacing",
    }
    rows = [
        [f"{count:,}", *(_number(results.get("scale", count, name)) for name in columns)]
        for count in (FEW_BLOCKS, MANY_BLOCKS)
    ]
    title = "Tenure with many live blocks: ns a pair, and resident host memory"
    return _table(title, ["live blocks", *columns.values()], rows)


def _floor(results: Results) -> str:
    calls = (
        "cuCtxGetCurrent",
        "cuCtxGetId",
        "cuStreamIsCapturing",
        "cuStreamGetId",
        "cuEventRecord",
    )
    rows = [
        [label, *(_number(results.get("floor", call, name)) for call in calls)]
        for name, label in (("alone", "1 thread"), ("threads", "each of 8 threads"))
    ]
    return _table("The floor: ns a driver call", ["", *calls], rows)


def _pinned_times(results: Results) -> str:
    rows = [
        [
            source.title,
            _number(results.get("pinned-pairs", source.name, "default")),
            _number(results.get("pinned-pairs", source.name, "own")),
            _number(results.get("pinning", source.name, "ms")),
        ]
        for source in PINNED_SOURCES
    ]
    return _table(
        "Pinned memory: ns a warm allocate + free on the default or an own stream; ms to first pin",
        ["", "1 MiB pair: default", "own", "first 4 GiB"],
        rows,
    )


def _resident(results: Results) -> str:
    def cell(source: Allocator, size: int) -> str:
        return _ratio(results.get("resident", source.name, size), digits=4)

    rows = [[s.title, *(cell(s, size) for size in RESIDENT_SIZES.values())] for s in PINNED_SOURCES]
    return _table("Pinned memory: resident bytes / bytes asked", ["", *RESIDENT_SIZES], rows)


def _copies(results: Results) -> str:
    def cell(source: Allocator, direction: str) -> str:
        rate, share = (results.get("copies", source.name, direction, n) for n in ("rate", "share"))
        return _ABSENT if share is None else f"{_number(rate)} ({share:.1%})"

    rows = [[s.title, *(cell(s, direction) for direction in DIRECTIONS)] for s in PINNED_SOURCES]
    title = "Copies of 1 GiB: GB/s (over cuMemHostAlloc's in the same round)"
    return _table(title, ["", *DIRECTIONS.values()], rows)


def _heap(results: Results) -> str:
    def cell(name: str, column: str, figure: str) -> str:
        nulls = results.get("heap", name, column, "nulls")
        return _number(results.get("heap", name, column, figure)) + (" (NULLs)" if nulls else "")

    rows = [
        [title, *(cell(name, column, "ms") for column in HEAP_COLUMNS)]
        for name, title in HEAP_ALLOCATORS.items()
    ]
    first = [f"{HEAP_TITLE}, first round", *(cell("tenure", c, "first_ms") for c in HEAP_COLUMNS)]
    title = "In a kernel: ms for 1,048,576 threads to allocate and free, in 8 GiB"
    return _table(title, ["", *HEAP_COLUMNS.values()], [first, *rows])


def _heap_capacity(results: Results) -> str:
    share = results.get("heap", "tenure", "share")
    nulls = [results.get("heap", "tenure", column, "nulls") for column in HEAP_COLUMNS]
    row = [
        HEAP_TITLE,
        _ABSENT if share is None else f"{share:.1%}",
        _ABSENT if None in nulls else _number(max(count or 0 for count in nulls)),
    ]
    header = ["", "handed out before the first NULL", "NULLs in the worst column above"]
    return _table("In a kernel: how full the heap gets", header, [row])


def _clones(results: Results) -> str:
    rows = [
        [
            shape,
            *(_number(results.get("clone", shape, n)) for n in ("tenure_ms", "node_by_node_ms")),
        ]
        for shape in CLONE_SHAPES
    ]
    title = "A million nodes there and back: ms (node by node, ten times the time for a tenth)"
    return _table(title, ["", "deep copy", "cudaMalloc and cudaMemcpy for each"], rows)


def _missing(results: Results) -> str:
    return "\n".join(
        f"- Missing: {title}, {reason[:_LONGEST_REASON]}"
        for title, reason in results.missing.items()
    )


def _speed_ups(results: Results) -> str:
    title = "Tenure against its peers"
    peers: list[Allocator] = [HOST_ALLOC, *TORCH_SOURCES] if "pinned" in results.seconds else []
    if results.seconds.keys() - {"pinned", "floor", "heap", "clone"}:
        peers += PEERS
    absent = [peer.title for peer in peers if not _is_whole(results, peer)]
    if absent:
        title += f" (without all figures for {'; '.join(absent)})"
    return _table(title, ["", "times as fast"], _ratio_rows(speed_ups(results)))


def _slowdowns(results: Results) -> str:
    return _table("Tenure against itself", ["", "times as long"], _ratio_rows(slowdowns(results)))


def _ratio_rows(ratios: Ratios) -> list[list[str]]:
    return [
        [title, f"{_number(ratio.value)}x" + (f" ({ratio.source})" if ratio.source else "")]
        for title, ratio in ratios.items()
        if ratio
    ]


def _is_whole(results: Results, allocator: Allocator) -> bool:
    measured = any(f"/{allocator.name}/" in path for path in results.samples)
    return measured and allocator.title not in results.missing


def _trace_row(
    results: Results,
    section: str,
    allocator: Allocator,
    name: str,
    show: Callable[[float | None], str],
) -> list[str]:
    values = [results.get(section, allocator.name, trace, name) for trace in results.traces]
    known = [value for value in values if value]
    mean = geometric_mean(known) if known and len(known) == len(values) else None
    return [allocator.title, *map(show, [*values, mean])]


def _trace_table(results: Results, title: str, rows: list[list[str]]) -> str:
    return _table(title, ["", *results.traces, "geometric mean"], rows)


def _table(title: str, header: Sequence[str], rows: list[list[str]]) -> str:
    measured = [row for row in rows if any(cell != _ABSENT for cell in row[1:])]
    if not measured:
        return ""
    lines = [header, ["---"] * len(header), *measured]
    return f"**{title}**\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _number(value: float | None) -> str:
    if value is None:
        return _ABSENT
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _ratio(value: float | None, digits: int = 3) -> str:
    return _ABSENT if value is None else f"{value:.{digits}f}"
