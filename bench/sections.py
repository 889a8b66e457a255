"""The sections of the benchmark: which workers each runs, and where their values are filed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from allocators import (
    HOST_ALLOC,
    HUGE_PAGES,
    PINNED,
    TENURE,
    TENURE_PLAIN,
    TENURE_SOURCES,
    TENURE_TENANT,
    TORCH_BACKGROUND,
    TORCH_BOTH,
    TORCH_PINNED,
    TORCH_RECORDED,
    Allocator,
)
from results import Results
from traces import Trace
from workers import Job, Outcome, Workers

SMALL_BYTES, LARGE_BYTES = 16 << 10, 64 << 20
STREAM_MODES = ("default", "own", "threads")
FEW_BLOCKS, MANY_BLOCKS = 1_000, 1_000_000
# Tenure's smallest limits are within a hundredth of the live peak, so they need the finer step.
TENURE_LIMIT_STEP, PEER_LIMIT_STEP = 0.002, 0.01
PINNED_PAIR_BYTES, PINNING_BYTES, COPY_BYTES = 1 << 20, 4 << 30, 1 << 30
# Just past a power of two, on and off a huge page's edge, and far from either.
RESIDENT_SIZES = {
    "128 MiB + 1": (128 << 20) + 1,
    "130 MiB": 130 << 20,
    "200,000,000": 200_000_000,
    "1100 MiB": 1100 << 20,
}
DIRECTIONS = {"to_device": "to the device", "to_host": "to the host"}
HEAP_TITLE = "Tenure's in-kernel heap"
HEAP_ALLOCATORS = {"tenure": HEAP_TITLE, "malloc": "CUDA's malloc", "bump": "a bump pointer"}
HEAP_COLUMNS = {
    "16": "16 B",
    "64": "64 B",
    "256": "256 B",
    "1024": "1 KiB",
    "4096": "4 KiB",
    "mixed": "mixed",
    "churn": "churn",
}
CLONE_SHAPES = ("tree", "list")


@dataclass(frozen=True)
class Bench:
    workers: Workers
    allocators: list[Allocator]
    pinned_sources: list[Allocator]
    traces: list[Trace]
    starts: int
    search_seconds: float
    results: Results

    def pairs(self) -> None:
        paths = []
        for mode in STREAM_MODES:
            plain = [TENURE_PLAIN] if TENURE in self.allocators and mode != "default" else []
            for allocator in [*plain, *self.allocators]:
                job = Job("pairs", allocator, (mode, str(SMALL_BYTES), str(LARGE_BYTES)))
                paths.append((job, f"pairs/{allocator.name}/{mode}"))
        self._measure(paths * self.starts)

    def mixed(self) -> None:
        jobs = [Job("mixed", each, (str(LARGE_BYTES),)) for each in self._as_libraries()]
        self._measure([(job, f"mixed/{job.allocators[0].name}") for job in jobs] * self.starts)

    def replays(self) -> None:
        # Allocators take turns, so that a slow spell of the machine falls on all of them alike.
        self._measure(
            [
                (Job("replay", each, (str(trace.packed),)), f"traces/{each.name}/{trace.name}")
                for _ in range(self.starts)
                for trace in self.traces
                for each in self._as_libraries()
            ]
        )

    def limits(self) -> None:
        names = {str(trace.packed): trace.name for trace in self.traces}
        jobs = []
        for allocator in self._as_libraries():
            step = TENURE_LIMIT_STEP if allocator is TENURE_TENANT else PEER_LIMIT_STEP
            jobs.append(Job("limits", allocator, (str(step), str(self.search_seconds), *names)))
        for allocator, (job, outcome) in zip(self.allocators, self.workers.run(jobs), strict=True):
            self._note_failure(job, outcome)
            for key, value in outcome.values.items():
                packed, _, name = key.rpartition("/")
                self.results.add(f"limits/{allocator.name}/{names[packed]}", {name: value})

    def scale(self) -> None:
        if TENURE in self.allocators:
            counts = (FEW_BLOCKS, MANY_BLOCKS)
            self._measure([(Job("scale", TENURE, (str(n),)), f"scale/{n}") for n in counts])

    def floor(self) -> None:
        self._measure([(Job("floor"), "floor")])

    def pinned(self) -> None:
        pairs = [
            [PINNED],
            [HOST_ALLOC],
            [TORCH_PINNED, TORCH_RECORDED],
            [TORCH_BACKGROUND, TORCH_BOTH],
        ]
        self._measure_pinned("pinned-pairs", pairs * self.starts, [PINNED_PAIR_BYTES])
        alone = [[HOST_ALLOC], [PINNED], [HUGE_PAGES]]
        self._measure_pinned("pinning", alone * self.starts, [PINNING_BYTES])
        self._measure_pinned("resident", [*alone, [TORCH_PINNED]], list(RESIDENT_SIZES.values()))
        self._measure_pinned("copies", [[HOST_ALLOC, *TENURE_SOURCES]], [COPY_BYTES])

    def heap(self) -> None:
        self._measure_heap("heap", HEAP_ALLOCATORS)

    def clone(self) -> None:
        self._measure_heap("clone", {s: f"Tenure's deep copy of a {s}" for s in CLONE_SHAPES})

    def _as_libraries(self) -> list[Allocator]:
        return [TENURE_TENANT if each is TENURE else each for each in self.allocators]

    def _measure_heap(self, section: str, titles: dict[str, str]) -> None:
        if not self.workers.toolchain.heap.exists():
            return
        for name, title in titles.items():
            outcome = self.workers.run_heap(name)
            self.results.add(f"{section}/{name}", outcome.values)
            if outcome.failure:
                self.results.missing[title] = outcome.failure

    def _measure_pinned(
        self, measurement: str, groups: Sequence[Sequence[Allocator]], sizes: Sequence[int]
    ) -> None:
        """Each group shares a process, so one whose adapter has failed before is left out of it."""
        failed = {a.adapter for a in self.pinned_sources if a.title in self.results.missing}
        jobs = []
        for group in groups:
            if usable := [a for a in group if a in self.pinned_sources and a.adapter not in failed]:
                jobs.append(Job(measurement, usable[0], ("--", *map(str, sizes)), (*usable[1:],)))
        for job, outcome in self.workers.run(jobs):
            self._note_failure(job, outcome)
            for key, value in outcome.values.items():
                index, _, name = key.partition("/")
                self.results.add(f"{measurement}/{job.allocators[int(index)].name}", {name: value})

    def _measure(self, paths: list[tuple[Job, str]]) -> None:
        outcomes = self.workers.run([job for job, _ in paths])
        for (job, outcome), (_, path) in zip(outcomes, paths, strict=True):
            self._note_failure(job, outcome)
            self.results.add(path, outcome.values)

    def _note_failure(self, job: Job, outcome: Outcome) -> None:
        if outcome.failure:
            reason = f"in {job.measurement}: {outcome.failure}"
            for title in [allocator.title for allocator in job.allocators] or ["The driver"]:
                self.results.missing.setdefault(title, reason)


SECTIONS: dict[str, Callable[[Bench], None]] = {
    "pairs": Bench.pairs,
    "mixed": Bench.mixed,
    "traces": Bench.replays,
    "scale": Bench.scale,
    "floor": Bench.floor,
    "limits": Bench.limits,
    "pinned": Bench.pinned,
    "heap": Bench.heap,
    "clone": Bench.clone,
}
