"""Measures Tenure beside cudaMallocAsync, RMM and PyTorch's allocator, in one run on a GPU."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path

import machine
import packages
import report
import traces
from allocators import ALLOCATORS, TENURE, Allocator, pinned_sources
from packages import UnavailableError
from results import Results
from sections import SECTIONS, Bench
from toolchain import Toolchain
from workers import Workers

_ROOT = Path(__file__).resolve().parent.parent
_NEED_NVCC = {"heap", "clone"}


def main() -> int:
    options = _parse_options()
    try:
        return _build_only(options) if options.build_only else _benchmark(options)
    except machine.NoGpuError as error:
        print(f"the benchmark needs an NVIDIA GPU, and found none: {error}", file=sys.stderr)
    except (UnavailableError, traces.TraceError, OSError) as error:
        print(error, file=sys.stderr)
    return 1


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    names = [allocator.name for allocator in ALLOCATORS]
    add("--only", type=_some_of(SECTIONS), default=SECTIONS, help=f"of {','.join(SECTIONS)}")
    add("--allocators", type=_some_of(names), default=names, help=f"of {','.join(names)}")
    add(
        "--traces",
        type=Path,
        default=_ROOT / "tests/python/data",
        help="an RMM-format log, or a directory of *.csv.gz (default: the ones in the repository)",
    )
    add("--library", type=Path, default=_ROOT / "build/libtenure.so", help="the Tenure to measure")
    add("--json", type=Path, help="write every figure here too")
    add("--starts", type=_positive, default=3, help="processes for a pair or trace (default: 3)")
    add(
        "--search-seconds",
        type=_positive,
        default=3,
        help="stop narrowing a smallest limit after this long (default: 3)",
    )
    add(
        "--batch",
        type=_positive,
        default=6,
        help="processes that start CUDA together, each holding a context's memory (default: 6)",
    )
    add(
        "--programs",
        type=Path,
        default=_ROOT / "build-bench/programs",
        help="where the benchmark is built; the folder can be copied to another machine",
    )
    building = parser.add_mutually_exclusive_group()
    building.add_argument("--build-only", action="store_true", help="needs no GPU")
    building.add_argument("--no-build", action="store_true", help="needs no compiler or network")
    return parser.parse_args()


def _some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        for name in text.split(","):
            if name not in choices:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(choices)}")
        return text.split(",")

    return parse


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def _chosen(options: argparse.Namespace) -> list[Allocator]:
    return [allocator for allocator in ALLOCATORS if allocator.name in options.allocators]


def _pinned_sources(options: argparse.Namespace) -> list[Allocator]:
    return pinned_sources(_chosen(options)) if "pinned" in options.only else []


def _toolchain(options: argparse.Namespace) -> Toolchain:
    return Toolchain(options.programs.resolve())


def _build(options: argparse.Namespace) -> dict[str, str]:
    """Returns the reason for each allocator that cannot be measured, by its title."""
    toolchain = _toolchain(options)
    missing = _build_heap(toolchain, options) if _NEED_NVCC & {*options.only} else {}
    if {*options.only} <= _NEED_NVCC:
        return missing
    if not options.no_build:
        toolchain.build_worker()
    elif not toolchain.worker.exists():
        raise UnavailableError(f"{toolchain.worker} has not been built; leave out --no-build")

    needed = [*_chosen(options), *_pinned_sources(options)]
    reasons = {}
    for adapter in dict.fromkeys(allocator.adapter for allocator in needed):
        try:
            if not options.no_build:
                toolchain.build_adapter(adapter)
            elif not toolchain.adapter(adapter).exists():
                reasons[adapter] = f"{toolchain.adapter(adapter)} has not been built"
        except UnavailableError as error:
            reasons[adapter] = str(error)
    return missing | {a.title: reasons[a.adapter] for a in needed if a.adapter in reasons}


def _build_heap(toolchain: Toolchain, options: argparse.Namespace) -> dict[str, str]:
    try:
        if not options.no_build:
            toolchain.build_heap(options.library.resolve())
        elif not toolchain.heap.exists():
            raise UnavailableError(f"{toolchain.heap} has not been built")
    except UnavailableError as error:
        return {"The sections that need nvcc": str(error)}
    return {}


def _build_only(options: argparse.Namespace) -> int:
    missing = _build(options)
    for title, reason in missing.items():
        print(f"missing: {title}, {reason}", file=sys.stderr)
    return 1 if missing else 0


def _benchmark(options: argparse.Namespace) -> int:
    results = Results(
        machine.describe(),
        {name: packages.VERSIONS[name] for name in ("librmm-cu13", "torch")},
        {name: value for name, value in os.environ.items() if name.startswith("TENURE_")},
    )
    results.missing = _build(options)
    if TENURE in _chosen(options) and not options.library.is_file():
        results.missing[TENURE.title] = f"{options.library} does not exist; run make"

    with tempfile.TemporaryDirectory() as folder:
        needs_traces = "traces" in options.only or "limits" in options.only
        packed = traces.pack_all(options.traces, Path(folder)) if needs_traces else []
        for trace in packed:
            results.traces[trace.name] = {
                "events": trace.events,
                "peak_live_bytes": trace.peak_live_bytes,
            }
        bench = Bench(
            Workers(_toolchain(options), options.library.resolve(), options.batch),
            [a for a in _chosen(options) if a.title not in results.missing],
            _pinned_sources(options),
            packed,
            options.starts,
            options.search_seconds,
            results,
        )
        finished = _run_sections(bench, options.only)

    print(report.render(results))
    if options.json:
        results.save(options.json)
    # A peer may be absent from a machine, but Tenure failing is a failure.
    tenure_failed = any(title.startswith(TENURE.title) for title in results.missing)
    return 0 if finished and results.samples and not tenure_failed else 1


def _run_sections(bench: Bench, chosen: Collection[str]) -> bool:
    """False if it was interrupted. What has been measured by then is still worth showing."""
    for name, section in SECTIONS.items():
        if name not in chosen:
            continue
        print(f"measuring {name}:", end=" ", file=sys.stderr, flush=True)
        start = time.monotonic()
        try:
            section(bench)
        except KeyboardInterrupt:
            print("interrupted", file=sys.stderr)
            return False
        bench.results.seconds[name] = round(time.monotonic() - start, 1)
        print(f"{bench.results.seconds[name]} s", file=sys.stderr)
    return True


if __name__ == "__main__":
    sys.exit(main())
