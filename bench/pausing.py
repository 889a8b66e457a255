"""Times a pause and a resume against the driver's checkpoint, and what `tenure top` costs a job.

It needs the GPU to itself, since it reads the card's free memory. It uses the tenure package that
this Python finds, and PyTorch if that is installed."""

import argparse
import contextlib
import importlib.util
import io
import os
import signal
import statistics
import subprocess
import sys
import termios
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import machine
import turns
from holding import Driver, DriverError
from stand_in import RUN, print_heading, print_row
from tenure._cli import orders
from tenure._cli.output import CommandError
from tenure._cli.survey import survey_once

_BENCH = Path(__file__).resolve().parent
_PARTS = ("pause", "trim", "top")
_MIB, _GIB = 1 << 20, 1 << 30
_LEAST_GIB = 1 / 64
# Each first pause needs a new process.
_STARTS = 3
# `tenure top` asks once a second, so a race has to last for several.
_WATCHED_SECONDS = 10
_ROUNDS = 15
_WATCHERS_TERMINAL = 200, 500  # lines and columns


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=16, help="live memory (default: %(default)s)")
    parser.add_argument("--only", choices=_PARTS, help="one part")
    arguments = parser.parse_args()
    if not _LEAST_GIB <= arguments.gib < float("inf"):
        parser.error(f"--gib: {arguments.gib} is not a size from {_LEAST_GIB} up")
    if not machine.announce():
        return 1

    parts = {"pause": _compare_pauses, "trim": _time_trim, "top": _compare_steps}
    status = 0
    for name in [arguments.only] if arguments.only else _PARTS:
        try:
            parts[name](int(arguments.gib * _GIB))
        except (turns.WorkerError, CommandError, DriverError) as error:
            print(f"\nThe part `{name}` failed: {error}")
            status = 1
        print(flush=True)
    return status


def _holder(size: int) -> list[str]:
    return [sys.executable, str(_BENCH / "holding.py"), str(size)]


@contextlib.contextmanager
def _started(command: Sequence[str]) -> Iterator[turns.Worker]:
    with contextlib.ExitStack() as stack:
        worker = turns.Worker(stack, command)
        worker.wait_until_ready()
        yield worker


def _compare_pauses(size: int) -> None:
    driver = Driver()
    free = driver.free_bytes()
    with _started(_holder(size)) as stock:
        context_bytes = free - driver.free_bytes()
        bus = stock.ask("bus")
    ours = _medians([_pause(driver, size) for _ in range(_STARTS)])

    print_heading(f"a pause of {size / _GIB:g} GiB", "Tenure")
    left = ours["left"] - context_bytes
    print_row("left on the card, beyond the context and its code", f"{left / _MIB:.1f} MiB")
    print_row("host memory while paused, over the saved bytes", f"{ours['host']:.3f}x")
    print_row("host memory after the resume, over that before", f"{ours['kept'] / _MIB:+.1f} MiB")
    print_row(f"the resume, of the bus's {bus / 1e9:.1f} GB/s", f"{ours['speed'] / bus:.0%}")
    print()

    # Tenure's times are worth having even where the driver cannot make a checkpoint.
    titles = {"pause": "first pause", "resume": "resume"}
    try:
        theirs = _medians([_checkpoint(driver, size) for _ in range(_STARTS)])
    except DriverError:
        print_heading("s", "Tenure")
        for key, title in titles.items():
            print_row(title, f"{ours[key]:.3g}")
        raise
    print_heading("s", "the driver's checkpoint", "Tenure", "times as fast")
    for key, title in titles.items():
        print_row(
            title, f"{theirs[key]:.3g}", f"{ours[key]:.3g}", f"{theirs[key] / ours[key]:.3g}x"
        )


def _pause(driver: Driver, size: int) -> dict[str, float]:
    """The orders come from this process, as the checkpoint's do, so no Python has to start."""
    free = driver.free_bytes()
    with _started([*RUN, *_holder(size)]) as worker, contextlib.redirect_stdout(io.StringIO()):
        worker.ask("fill")
        pid = worker.ask("pid")
        before = _resident_bytes(pid)
        figures = {"pause": _seconds(lambda: orders.pause(pid))}
        (counts,) = (process for process in survey_once() if process["pid"] == pid)
        saved = sum(card["saved_bytes"] for card in counts["cards"])
        figures["left"] = free - driver.free_bytes()
        figures["host"] = (_resident_bytes(pid) - before) / saved
        figures["resume"] = _seconds(lambda: orders.resume(pid))
        figures["speed"] = saved / figures["resume"]
        _check_whole(worker)
        figures["kept"] = _resident_bytes(pid) - before
    return figures


def _time_trim(size: int) -> None:
    """Of blocks that a library has freed last, which have to be copied to the host."""
    driver = Driver()
    with _started([*RUN, *_holder(size)]) as worker, contextlib.redirect_stdout(io.StringIO()):
        worker.ask("fill and free")
        pid, free = worker.ask("pid"), driver.free_bytes()
        seconds = _seconds(lambda: orders.trim(pid))
        gained = driver.free_bytes() - free
        _check_whole(worker)
    print_heading(f"a trim of {size / _GIB:g} GiB that was freed last", "Tenure")
    print_row("given back", f"{gained / _GIB:.2f} GiB")
    print_row("time", f"{seconds:.3g} s")


def _checkpoint(driver: Driver, size: int) -> dict[str, float]:
    def take(*steps: str) -> None:
        for step in steps:
            driver.call(f"cuCheckpointProcess{step}", pid, None)

    with _started(_holder(size)) as worker:
        worker.ask("fill")
        pid = worker.ask("pid")
        try:
            figures = {"pause": _seconds(lambda: take("Lock", "Checkpoint"))}
            figures["resume"] = _seconds(lambda: take("Restore", "Unlock"))
        except DriverError:
            os.kill(pid, signal.SIGKILL)  # a process that is left locked may never end
            raise
        _check_whole(worker)
    return figures


def _check_whole(worker: turns.Worker) -> None:
    if not worker.ask("is whole"):
        raise turns.WorkerError("the memory did not come back as it was")


def _seconds(action: Callable[[], None]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def _resident_bytes(pid: int) -> int:
    pages = Path(f"/proc/{pid}/statm").read_text().split()[1]
    return int(pages) * os.sysconf("SC_PAGE_SIZE")


def _medians(runs: list[dict[str, float]]) -> dict[str, float]:
    return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


def _compare_steps(size: int) -> None:
    print_heading("mean ms, with `tenure top` watching", "stock", "Tenure", "Tenure / stock")
    with _started(_holder(size)) as stock, _started([*RUN, *_holder(size)]) as ours:
        for worker in stock, ours:
            worker.ask("fill")
        _race_watched("5,000 small memsets", turns.Pair(stock, ours), "memsets", "holding.py")
    if not importlib.util.find_spec("torch"):
        print("\nPyTorch is not installed, so its step is left out.")
        return
    training = [sys.executable, str(_BENCH / "training.py"), "--worker"]
    with _started([*training, "stock"]) as stock, _started([*RUN, *training, "tenure"]) as ours:
        title = "a step of a small, launch-bound PyTorch model"
        _race_watched(title, turns.Pair(stock, ours), "small", "training.py")


def _race_watched(title: str, pair: turns.Pair, job: str, script: str) -> None:
    """Gives means, since a median would hide the few rounds in which `tenure top` asks."""
    times = turns.Times([], [])
    with _top() as shown:
        deadline = time.monotonic() + _WATCHED_SECONDS
        while time.monotonic() < deadline:
            times += pair.race(job, _ROUNDS)
    if script.encode() not in shown:
        raise turns.WorkerError("`tenure top` did not show the job")
    stock, ours = statistics.mean(times.stock), statistics.mean(times.ours)
    print_row(title, f"{stock:.4g}", f"{ours:.4g}", f"{ours / stock:.3f}")


@contextlib.contextmanager
def _top() -> Iterator[bytearray]:
    """The live view, in a terminal of its own. Yields what it writes there."""

    def read() -> None:
        with contextlib.suppress(OSError):  # which is how a terminal's output ends
            while text := os.read(outer, 1 << 16):
                shown.extend(text)
                has_started.set()
        has_started.set()

    shown, has_started = bytearray(), threading.Event()
    outer, inner = os.openpty()
    termios.tcsetwinsize(outer, _WATCHERS_TERMINAL)
    command = ["env", "TERM=xterm", sys.executable, "-m", "tenure", "top"]
    top = subprocess.Popen(command, stdin=inner, stdout=inner)
    os.close(inner)
    reader = threading.Thread(target=read)
    reader.start()
    try:
        has_started.wait()
        yield shown
    finally:
        top.terminate()
        top.wait()
        reader.join()
        os.close(outer)


if __name__ == "__main__":
    sys.exit(main())
