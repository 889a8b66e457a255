"""Works out the ratios between measurements, such as Tenure's speed over its fastest peer's."""

from collections.abc import Callable, Iterable, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from allocators import (
    EXPANDABLE,
    HOST_ALLOC,
    HUGE_PAGES,
    PEERS,
    PINNED,
    RMM_POOL,
    TENURE,
    TENURE_PLAIN,
    TORCH_BOTH,
    TORCH_RECORDED,
    TORCH_SOURCES,
    Allocator,
)
from results import Results
from sections import CLONE_SHAPES, FEW_BLOCKS, HEAP_COLUMNS, MANY_BLOCKS, SMALL_BYTES


class Ratio(NamedTuple):
    value: float
    source: str
    """The peer, trace or column that it comes from, where there was a choice."""


# By title. A ratio is None if a part of it was not measured.
Ratios = dict[str, Ratio | None]


def speed_ups(results: Results) -> Ratios:
    """How many times as fast as a peer Tenure is."""
    return _device_speed_ups(results) | _pinned_speed_ups(results) | _clone_speed_ups(results)


def slowdowns(results: Results) -> Ratios:
    """Tenure's time in a harder case, over its own time in an easier one."""

    def growth(name: str, source: str) -> Ratio | None:
        many, few = (results.get("scale", count, name) for count in (MANY_BLOCKS, FEW_BLOCKS))
        return _ratio(many, few, source)

    def first_round(column: str, source: str) -> Ratio | None:
        first, warm = (results.get("heap", "tenure", column, name) for name in ("first_ms", "ms"))
        return _ratio(first, warm, source)

    pairs = [growth("hot_ns", "hot pair"), growth("mix_ns", "size mix")]
    columns = [first_round(*column) for column in HEAP_COLUMNS.items()]
    return {
        "1 million live blocks over 1 thousand": _worst(max, pairs),
        "the same for replacing a random block": growth("replace_ns", "cache misses included"),
        "in a kernel, first round over warm, worst column": _worst(max, columns),
    }


def _device_speed_ups(results: Results) -> Ratios:
    def pair(mode: str, tenure: Allocator, peers: Sequence[Allocator] = PEERS) -> Ratio | None:
        def cost(allocator: Allocator) -> float | None:
            value = results.get("pairs", allocator.name, mode, SMALL_BYTES)
            return 1 / value if value and mode == "threads" else value

        return _speed_up(cost, tenure, peers)

    def mixed(allocator: Allocator) -> float | None:
        rate = results.get("mixed", allocator.name, "threads")
        return rate and 1 / rate

    def mean_of_traces(allocator: Allocator) -> float | None:
        times = [results.get("traces", allocator.name, each, "warm_ns") for each in results.traces]
        return geometric_mean(filter(None, times)) if times and all(times) else None

    def worst_trace(name: str, peers: Sequence[Allocator]) -> Ratio | None:
        def on(trace: str) -> Ratio | None:
            speed = _speed_up(lambda a: results.get("traces", a.name, trace, name), TENURE, peers)
            return speed and Ratio(speed.value, f"{trace}, {speed.source}")

        return _worst(min, map(on, results.traces))

    return {
        "default stream, against the fastest peer": pair("default", TENURE),
        "promised stream, likewise": pair("own", TENURE),
        "any other stream, against RMM's pool": pair("own", TENURE_PLAIN, [RMM_POOL]),
        "8 threads, promised streams, against the fastest peer": pair("threads", TENURE),
        "8 threads, plain handles, likewise": pair("threads", TENURE_PLAIN),
        "8 threads, mixed sizes with an owner, likewise": _speed_up(mixed, TENURE, PEERS),
        "traces, warm, geometric mean, likewise": _speed_up(mean_of_traces, TENURE, PEERS),
        "worst trace, warm, against its fastest peer": worst_trace("warm_ns", PEERS),
        "worst trace, cold, against expandable segments": worst_trace("cold_ms", [EXPANDABLE]),
    }


def _pinned_speed_ups(results: Results) -> Ratios:
    def pair(peers: Sequence[Allocator]) -> Ratio | None:
        return _speed_up(lambda a: results.get("pinned-pairs", a.name, "default"), PINNED, peers)

    def pinning(source: Allocator) -> Ratio | None:
        return _speed_up(lambda a: results.get("pinning", a.name, "ms"), source, [HOST_ALLOC])

    return {
        "pinned pair, against the driver": pair([HOST_ALLOC]),
        "pinned pair, against PyTorch at its fastest": pair(TORCH_SOURCES),
        "the same where its free waits too": pair([TORCH_RECORDED, TORCH_BOTH]),
        "first pinning, against the driver": pinning(PINNED),
        "the same with huge pages": pinning(HUGE_PAGES),
    }


def _clone_speed_ups(results: Results) -> Ratios:
    return {
        f"deep copy of a {shape}, against node by node": _ratio(
            results.get("clone", shape, "node_by_node_ms"), results.get("clone", shape, "tenure_ms")
        )
        for shape in CLONE_SHAPES
    }


def _ratio(over: float | None, under: float | None, source: str = "") -> Ratio | None:
    return Ratio(over / under, source) if over and under else None


def _speed_up(
    cost: Callable[[Allocator], float | None], tenure: Allocator, peers: Sequence[Allocator]
) -> Ratio | None:
    measured = [(value, peer.title) for peer in peers if (value := cost(peer))]
    if not measured:
        return None
    fastest, title = min(measured)
    return _ratio(fastest, cost(tenure), title)


def _worst(choose: Callable[[list[Ratio]], Ratio], ratios: Iterable[Ratio | None]) -> Ratio | None:
    """None if any is unknown, since a trace that failed may have been the worst."""
    listed = list(ratios)
    known = [ratio for ratio in listed if ratio]
    return choose(known) if known and len(known) == len(listed) else None
