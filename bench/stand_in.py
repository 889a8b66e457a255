"""Times unchanged programs on NVIDIA's driver and through the stand-in for it, in one run on a GPU.

It uses the tenure package that this Python finds, and JAX if that is installed."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import machine
import turns
from packages import UnavailableError
from toolchain import Toolchain

_BENCH = Path(__file__).resolve().parent
RUN = [sys.executable, "-m", "tenure", "run"]
_PARTS = ("calls", "jax", "start-up")
_STARTS, _ROUNDS, _THREAD_ROUNDS, _JAX_ROUNDS = 3, 15, 3, 40
# Each row of start-up times gets this long, and at least _ROUNDS rounds.
_START_UP_SECONDS = 2
# By their names in stand_in.cu.
_CALLS = {
    "plain": "`cudaMalloc` and `cudaFree`, 64 MiB",
    "ordered": "`cudaMallocAsync` and `cudaFreeAsync`, 1 MiB",
    "threads": "the same on 8 threads with their own streams, for all together",
    "threads, small": "the same with 16 KiB",
    "thrust": "Thrust: fill, sort, unique and reduce a million keys",
    "launch": "an empty launch",
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, help="stand_in.cu, as --build-only compiled it")
    parser.add_argument("--build-only", action="store_true", help="compile it, and print its path")
    parser.add_argument(
        "--only", choices=_PARTS, help="one part; start-up needs a driver, but no GPU"
    )
    arguments = parser.parse_args()
    if arguments.program and not os.access(arguments.program, os.X_OK):
        parser.error(f"--program: {arguments.program} is not a program")
    try:
        program = str(arguments.program.absolute() if arguments.program else _build())
    except UnavailableError as error:
        print(error, file=sys.stderr)
        return 1
    if arguments.build_only:
        print(program)
        return 0
    has_gpu = machine.announce()
    if not has_gpu and arguments.only != "start-up":
        return 1

    parts = {
        "calls": lambda: _compare_calls(program),
        "jax": _compare_jax,
        "start-up": lambda: _compare_start_up(program, has_gpu),
    }
    status = 0
    for name in [arguments.only] if arguments.only else _PARTS:
        try:
            parts[name]()
        except (turns.WorkerError, subprocess.CalledProcessError) as error:
            print(f"\nThe part `{name}` failed: {error}")
            status = 1
        print(flush=True)
    return status


def _build() -> Path:
    toolchain = Toolchain()
    toolchain.build_stand_in()
    return toolchain.stand_in


@contextlib.contextmanager
def _side_by_side(*command: str) -> Iterator[turns.Pair]:
    with contextlib.ExitStack() as stack:
        workers = turns.Worker(stack, command), turns.Worker(stack, [*RUN, *command])
        for worker in workers:
            worker.wait_until_ready()
        if [bool(worker.ask("has stand-in")) for worker in workers] != [False, True]:
            raise turns.WorkerError("a program is not on the driver that was to be measured")
        yield turns.Pair(*workers)


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_heading(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))


def _print_times(title: str, times: turns.Times) -> None:
    print_row(title, *(f"{each:.4g}" for each in times.medians), f"{1 / times.ratio:.4g}x")


def _compare_calls(program: str) -> None:
    times = {job: turns.Times([], []) for job in _CALLS}
    for _ in range(_STARTS):
        with _side_by_side(program) as pair:
            for job in _CALLS:
                times[job] += pair.race(job, _THREAD_ROUNDS if "threads" in job else _ROUNDS)
    print_heading("us", "stock", "Tenure", "times as fast")
    for job, title in _CALLS.items():
        _print_times(title, times[job])


def _compare_jax() -> None:
    with (
        tempfile.TemporaryDirectory() as cache,
        _side_by_side(sys.executable, str(_BENCH / "jax_training.py"), cache) as pair,
    ):
        memory = [pair.stock.ask("prepare"), pair.ours.ask("prepare")]
        times = pair.race("step", _JAX_ROUNDS)
    print_heading("us", "stock", "Tenure", "times as fast")
    _print_times("a JAX training step", times)
    print()
    print_heading("that job's memory, in GiB and over its live peak", "stock", "Tenure")
    titles = {
        "live": "live peak",
        "reserved": "the allocator's reserved peak",
        "held": "taken from the card beyond an empty context, with the kernels' code",
    }
    for key, title in titles.items():
        print_row(title, *(f"{it[key] / 2**30:.2f} ({it[key] / it['live']:.3f}x)" for it in memory))


def _compare_start_up(program: str, has_gpu: bool) -> None:
    stock, inherited = dict(os.environ), _variables_under_run()
    python = [sys.executable, "-c"]
    load = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"
    children = {
        "a program that never touches CUDA": ["/bin/true"],
        "a CUDA program, up to `cudaGetDeviceCount`": [program, "load"],
        **({"a CUDA program, up to its first block": [program, "allocate"]} if has_gpu else {}),
        "a Python that never touches CUDA": [*python, "pass"],
        "a Python, up to `cuInit`": [*python, load],
    }
    cases = {title: ((each, stock), (each, inherited)) for title, each in children.items()}
    installing = [*python, f"import tenure; tenure.install(); {load}"]
    cases["the same after `install()`"] = ([*python, load], stock), (installing, stock)
    command = [*RUN, "/bin/true"]
    cases["`tenure run` itself, without and with the stand-in"] = (
        (command, stock | {"TENURE_INTERCEPT": "off"}),
        (command, stock),
    )
    print_heading("ms to start and end", "stock", "Tenure", "added")
    for title, sides in cases.items():
        times = _race_processes(sides)
        print_row(title, *(f"{each:.1f}" for each in (*times.medians, times.difference)))


def _variables_under_run() -> dict[str, str]:
    """What each process of a run inherits. Timing those apart leaves out the command's own time."""
    listed = subprocess.run([*RUN, "env", "-0"], capture_output=True, text=True, check=True).stdout
    variables = dict(each.split("=", 1) for each in listed.split("\0") if each)
    if "tenure-stand-in" not in variables.get("LD_LIBRARY_PATH", ""):
        raise turns.WorkerError("`tenure run` uses no stand-in here, and `tenure info` says why")
    return variables | {"TENURE_SUMMARY_FILE": os.devnull}


def _race_processes(sides: Sequence[tuple[list[str], dict[str, str]]]) -> turns.Times:
    """After a warm-up. Who goes first changes with each round."""
    times: tuple[list[float], list[float]] = [], []
    deadline = time.monotonic() + _START_UP_SECONDS
    while len(times[0]) <= _ROUNDS or time.monotonic() < deadline:
        for side in (1, 0) if len(times[0]) % 2 else (0, 1):
            command, variables = sides[side]
            start = time.perf_counter()
            subprocess.run(command, env=variables, stderr=subprocess.DEVNULL, check=True)
            times[side].append((time.perf_counter() - start) * 1e3)
    return turns.Times(times[0][1:], times[1][1:])


if __name__ == "__main__":
    sys.exit(main())
