"""Times unchanged jobs under limits that they exceed, against the same jobs with no limit.

The excess is the live peak less the limit, and the floor is the time for that to cross the bus once
each way. It uses the tenure package that this Python finds."""

import argparse
import contextlib
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

import machine
import turns
from packages import UnavailableError
from spill_jobs import JOBS
from stand_in import RUN, print_heading, print_row
from tenure._cli.survey import survey_once
from toolchain import Toolchain

_BENCH = Path(__file__).resolve().parent
_BUILD = _BENCH.parent / "build-bench"
_NAMES = (*JOBS, "thrust")
_OVER = 1.1, 1.3
_GIB = 1 << 30
# Steps to warm up, and to time. The baseline learns nothing, and can take seconds for one.
_STEPS, _FEW_STEPS = (8, 7), (2, 1)
# One of its models fits such a limit, and a step is a long turn of each.
_TWO_MODELS_OVER = 1.7


@dataclass
class _Run:
    seconds: float
    results: list[float]
    peak_bytes: int
    moved_bytes: float  # in a timed step


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=_NAMES, action="append", help="one job; may be repeated")
    parser.add_argument("--no-baseline", action="store_true", help="leave out the policy `newest`")
    parser.add_argument("--logs", type=Path, help="a new folder, for spill logs; they take time")
    parser.add_argument("--build-only", action="store_true", help="compile the Thrust program")
    arguments = parser.parse_args()
    names = arguments.only or _NAMES
    toolchain = Toolchain(_BUILD / "programs", _BUILD / "packages")
    try:
        if "thrust" in names:
            toolchain.build_spill_sort()
        if arguments.logs:
            arguments.logs.mkdir()
    except (UnavailableError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    if arguments.build_only:
        return 0
    if not machine.announce():
        return 1

    bus = _bus_bytes_a_second()
    print(f"The floor is {2e3 * _GIB / bus:.1f} ms a GiB.\n")
    print_heading(
        *("job", "peak / limit", "excess, GiB", "ms with no limit", "ms", "floors added"),
        *("GiB moved", "floors with the newest on the host", "results"),
    )
    status = 0
    for name in names:
        script = [sys.executable, str(_BENCH / "spill_jobs.py"), name]
        job = [str(toolchain.spill_sort)] if name == "thrust" else script
        try:
            status |= not _compare(name, job, bus, arguments)
        except turns.WorkerError as error:
            print(f"The job `{name}` failed: {error}", file=sys.stderr)
            status = 1
    return status


def _bus_bytes_a_second() -> float:
    with contextlib.ExitStack() as stack:
        worker = turns.Worker(stack, [sys.executable, str(_BENCH / "holding.py"), str(_GIB)])
        worker.wait_until_ready()
        return worker.ask("bus")


def _compare(name: str, job: list[str], bus: float, arguments: argparse.Namespace) -> bool:
    """Returns whether all runs have had the same results."""
    has_long_steps = name == "two-models"
    steps = (1, 1) if has_long_steps else _STEPS
    free = _run([*RUN, *job], steps)
    all_equal = True
    for over in [_TWO_MODELS_OVER] if has_long_steps else [None, *_OVER]:
        limit = int(free.peak_bytes / over) if over else free.peak_bytes
        command = [*RUN, "--spill", *([f"--limit={limit}"] if over else []), *job]
        log = [f"TENURE_SPILL_LOG={arguments.logs}/{name}-{over}"] if arguments.logs else []
        runs = [_run(["env", *log, *command], steps)]
        if over and not has_long_steps and not arguments.no_baseline:
            runs.append(_run(["env", "TENURE_SPILL_POLICY=newest", *command], _FEW_STEPS))
        excess = free.peak_bytes - limit
        floors = [f"{(it.seconds - free.seconds) * bus / 2 / excess:.2f}" for it in runs if excess]
        ours, newest, *_ = *floors, "-", "-"
        equal = all(it.results == free.results[: len(it.results)] for it in runs)
        all_equal &= equal
        print_row(
            *(name, str(over or "it fits"), f"{excess / _GIB:.2f}"),
            *(f"{free.seconds * 1e3:.4g}", f"{runs[0].seconds * 1e3:.4g}", ours),
            *(f"{runs[0].moved_bytes / _GIB:.2f}", newest, "equal" if equal else "DIFFERENT"),
        )
    return all_equal


def _run(command: list[str], steps: tuple[int, int]) -> _Run:
    with contextlib.ExitStack() as stack:
        worker = turns.Worker(stack, command)
        worker.wait_until_ready()
        pid = worker.ask("pid")
        warming = [worker.ask("step") for _ in range(steps[0])]
        before = _counts(pid)
        timed = [worker.ask("step") for _ in range(steps[1])]
        after = _counts(pid)
    return _Run(
        statistics.median(seconds for seconds, _ in timed),
        [result for _, result in warming + timed],
        after["peak_live_bytes"],
        (after["spill_moved_bytes"] - before["spill_moved_bytes"]) / len(timed),
    )


def _counts(pid: int) -> dict[str, int]:
    (process,) = (each for each in survey_once() if each["pid"] == pid)
    return next(row for row in process["memory"] if row["kind"] == "device")


if __name__ == "__main__":
    sys.exit(main())
