"""Times Python libraries' allocations on their own allocators and on Tenure, in one run on a GPU.

It measures the libraries that are installed, with the tenure package that this Python finds."""

import argparse
import importlib
import sys
import timeit
from collections.abc import Callable
from dataclasses import dataclass

import machine
import turns

_STARTS = 3
_ROUNDS, _WINDOW_SECONDS = 15, 0.02


@dataclass(frozen=True)
class Case:
    title: str
    statement: str


# By the imports that they need.
CASES = {
    "from numba import cuda": [
        Case("Numba `device_array`, 16 KiB", "cuda.device_array(1 << 14, 'u1')"),
        Case("Numba `device_array`, 64 MiB", "cuda.device_array(1 << 26, 'u1')"),
        Case("Numba `pinned_array`, 1 MiB", "cuda.pinned_array(1 << 20, 'u1')"),
    ],
    "import pycuda.autoinit; from pycuda import gpuarray": [
        Case("PyCUDA `gpuarray.empty`, 64 MiB", "gpuarray.empty(1 << 26, 'u1')"),
    ],
    "import cupy": [
        Case("`cupy.empty`, 16 KiB", "cupy.empty(1 << 14, 'u1')"),
        Case("`cupy.empty`, 64 MiB", "cupy.empty(1 << 26, 'u1')"),
    ],
    "import cupy; cupy.cuda.Stream().use()": [
        Case("`cupy.empty`, 16 KiB, own stream", "cupy.empty(1 << 14, 'u1')"),
    ],
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    if worker := parser.parse_args().worker:
        _serve(*worker)
        return 0
    if not machine.announce():
        return 1
    print("| us to allocate and free | stock | Tenure | times as fast |")
    print("| --- " * 4 + "|")
    failures = [failure for imports in CASES if (failure := _compare(imports))]
    print("", *failures, sep="\n")
    return 0


def _compare(imports: str) -> str | None:
    """Prints a row for each case, or returns why it cannot."""
    try:
        with turns.start_pairs(_STARTS, __file__, imports) as pairs:
            for case in CASES[imports]:
                first, *rest = (pair.race(case.title, _ROUNDS) for pair in pairs)
                _print_row(case, sum(rest, first))
    except turns.WorkerError as error:
        return f"Not measured, as `{imports}` fails: {str(error).splitlines()[-1]}"
    return None


def _print_row(case: Case, times: turns.Times) -> None:
    cells = [case.title, *(f"{each:.3g}" for each in times.medians), f"{1 / times.ratio:.3g}x"]
    print("|", " | ".join(cells), "|", flush=True)


def _serve(allocator: str, imports: str) -> None:
    tenure = importlib.import_module("tenure")
    if allocator == "tenure":
        tenure.install()
    names: dict[str, object] = {}
    exec(imports, names)
    jobs = {case.title: _window(case, names) for case in CASES[imports]}
    if bool(tenure.stats().allocations) != (allocator == "tenure"):
        raise RuntimeError("the library is not on the allocator that was to be measured")
    turns.serve(jobs)


def _window(case: Case, names: dict[str, object]) -> Callable[[], float]:
    """It doubles the count until a window is long enough, so that a slow start cannot set it."""
    timer = timeit.Timer(case.statement, "import gc; gc.enable()", globals=names)
    count = 20
    timer.timeit(count)

    def measure() -> float:
        nonlocal count
        while (seconds := timer.timeit(count)) < _WINDOW_SECONDS / 2:
            count *= 2
        return seconds / count * 1e6

    return measure


if __name__ == "__main__":
    sys.exit(main())
