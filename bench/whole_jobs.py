"""Runs whole, unchanged jobs on each allocator: their time, their memory, and their largest size.

The memory is the most that the job takes from the card, with its context, as nvidia-smi shows it.
So the GPU must have no other user. It uses the tenure package that this Python finds."""

import argparse
import contextlib
import importlib.util
import math
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import machine
import turns
from holding import Driver
from packages import UnavailableError
from sized_jobs import JOBS
from stand_in import RUN, print_heading, print_row
from toolchain import Toolchain

_BENCH = Path(__file__).resolve().parent
_GIB = 1 << 30
_THRUST = "thrust"
# Each job's usual size, and its unit.
_SIZES = {name: (job.size, job.unit) for name, job in JOBS.items()} | {
    _THRUST: (128, "million keys")
}
# The search for the largest size ends within this share of it. Its first stride is the other.
_PRECISION, _STRIDE = 0.02, 0.08
_SAMPLE_SECONDS = 0.005


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", choices=_SIZES, action="append", help="one job; may be repeated")
    add("--room", type=int, default=20, help="GiB that are left free for the search (default: 20)")
    add("--no-search", action="store_true", help="leave out the largest size")
    add("--build-only", action="store_true", help="compile the Thrust program")
    arguments = parser.parse_args()
    if arguments.room < 1:
        parser.error(f"--room: {arguments.room} is not above zero")
    names = arguments.only or _SIZES
    toolchain = Toolchain()
    try:
        if _THRUST in names:
            toolchain.build_sized_sort()
    except UnavailableError as error:
        print(error, file=sys.stderr)
        return 1
    if arguments.build_only:
        return 0
    if not machine.announce():
        return 1

    if not importlib.util.find_spec("rmm"):
        print("RMM is not installed, and is left out.\n")
    print_heading(
        *("job", "allocator", "ms a step", "GiB on the card"),
        *(f"largest size in {arguments.room} GiB", "result"),
    )
    driver, room = Driver(), None if arguments.no_search else arguments.room * _GIB
    with contextlib.ExitStack() as stack:
        # All import their libraries together, and then run alone. A search needs a process of its
        # own, whose pool was not preallocated on the whole card.
        jobs = {
            name: {
                title: [stack.enter_context(_Job(command)) for _ in range(2 if room else 1)]
                for title, command in _commands(name, toolchain).items()
            }
            for name in names
        }
        for job in (job for teams in jobs.values() for team in teams.values() for job in team):
            job.wait_until_ready()
        whole = [_compare(name, teams, driver, room) for name, teams in jobs.items()]
    return int(not all(whole))


def _commands(name: str, toolchain: Toolchain) -> dict[str, list[str]]:
    """By allocator, with stock first. RMM can serve only the libraries that have a hook."""
    script = [sys.executable, str(_BENCH / "sized_jobs.py"), name]
    job = [str(toolchain.sized_sort)] if name == _THRUST else script
    libraries = set() if name == _THRUST else {*JOBS[name].libraries}
    commands = {"stock": job}
    if "torch" in libraries:
        commands["expandable segments"] = ["env", turns.EXPANDABLE_SEGMENTS, *job]
    if "jax" in libraries:
        commands["no preallocation"] = ["env", "XLA_PYTHON_CLIENT_PREALLOCATE=false", *job]
    if libraries & {"torch", "cupy"} and importlib.util.find_spec("rmm"):
        commands |= {f"RMM {kind}": [*job, "--rmm", kind] for kind in ("pool", "async")}
    return commands | {"Tenure": [*RUN, *job]}


def _compare(name: str, teams: dict[str, list["_Job"]], driver: Driver, room: int | None) -> bool:
    """Returns whether all have run."""
    size, unit = _SIZES[name]
    timed = {}
    for title, team in teams.items():
        try:
            timed[title] = _time(team[0], size, driver)
        except turns.WorkerError as error:
            print(f"{name} failed on {title}: {error}", file=sys.stderr)
    largest = 0
    for title, (seconds, result, card_bytes) in timed.items():
        if room:
            guess = largest or size * room // min(each for _, _, each in timed.values())
            largest = _find_largest(teams[title][1], guess, driver, room)
        print_row(
            *(f"{name}, {size} {unit}", title, f"{seconds * 1e3:.4g}"),
            *(f"{card_bytes / _GIB:.2f}", str(largest) if room else "-", f"{result:.6g}"),
        )
    return len(timed) == len(teams)


class _Job(contextlib.ExitStack):
    """A worker that is started again when it has been ended."""

    def __init__(self, command: list[str]) -> None:
        super().__init__()
        self._command = command
        self._worker: turns.Worker | None = turns.Worker(self, command)
        self._is_ready = False

    def wait_until_ready(self) -> None:
        """A failure shows in the next run()."""
        with contextlib.suppress(turns.WorkerError):
            self._ready_worker()

    def end(self) -> None:
        self.close()
        self._worker, self._is_ready = None, False

    def run(self, how: str, size: int) -> list[float] | None:
        """A step's seconds and the job's result, or None if it runs out of memory."""
        return self._ready_worker().ask(f"{how} {size}")

    def _ready_worker(self) -> turns.Worker:
        self._worker = self._worker or turns.Worker(self, self._command)
        if not self._is_ready:
            self._worker.wait_until_ready()
            self._is_ready = True
        return self._worker


def _time(job: _Job, size: int, driver: Driver) -> tuple[float, float, int]:
    """A step's seconds, the job's result, and the most that it has taken from the card."""
    with job, _watch_free_bytes(driver) as free:
        answer = job.run("time", size)
    if not answer:
        raise turns.WorkerError("it ran out of memory at its usual size")
    return answer[0], answer[1], free[0] - min(free)


@contextlib.contextmanager
def _watch_free_bytes(driver: Driver) -> Iterator[list[int]]:
    samples, stop = [driver.free_bytes()], threading.Event()

    def sample() -> None:
        own = Driver()
        while not stop.wait(_SAMPLE_SECONDS):
            samples.append(own.free_bytes())

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def _leave_free(driver: Driver, room: int) -> Iterator[None]:
    """So all meet a full card, which no allocator's own limit would do alike, and soon."""
    block = driver.make("cuMemAlloc_v2", max(driver.free_bytes() - room, 1))
    try:
        yield
    finally:
        driver.call("cuMemFree_v2", block)


def _find_largest(job: _Job, guess: int, driver: Driver, room: int) -> int:
    """In one process, which empties its caches between tries, as a batch-size finder does."""

    def fits(size: int) -> bool:
        try:
            return bool(job.run("try", size))
        except turns.WorkerError:
            job.end()
            return False

    with _leave_free(driver, room), job:
        return _search(fits, guess)


def _search(fits: Callable[[int], bool], guess: int) -> int:
    """Strides away from the guess, further each time, until it has both bounds. Then it bisects."""
    low, high, size, stride = 0, 0, max(guess, 1), 1 + _STRIDE
    while not high or high - low > max(1, low * _PRECISION):
        low, high = (size, high) if fits(size) else (low, size)
        if not high:
            size = math.ceil(low * stride)
        else:
            size = (low + high) // 2 if low else max(int(high / stride), 1)
        stride = min(stride * stride, 2)
    return low


if __name__ == "__main__":
    sys.exit(main())
