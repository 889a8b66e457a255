"""Times unchanged jobs under limits that they exceed, against the same jobs with no limit.

The excess is the live peak less the limit, and the floor is the time for that to cross the bus once
each way. It uses the tenure package that this Python finds."""

import argparse
import contextlib
import itertools
import sys
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import machine
import turns
from packages import UnavailableError
from spill_jobs import JOBS, PARTS_OF_A_TURN
from stand_in import RUN, print_heading, print_row
from tenure._cli.survey import survey_once
from toolchain import Toolchain

_BENCH = Path(__file__).resolve().parent
_NAMES = (*JOBS, "thrust")
_OVER = 1.1, 1.3
_GIB = 1 << 30
# One of its models fits such a limit, and a step is a long turn of each.
_TWO_MODELS_OVER = 1.7


class _Steps(NamedTuple):
    warming: int
    timed: int
    parts: int = 1  # that are run of each
    weight: int = 1  # how many parts each of those stands for


# The baseline learns nothing, and can take seconds for a step, or for a part of a long one.
_STEPS, _FEW_STEPS = _Steps(10, 12), _Steps(2, 1)
_LONG_STEPS, _SAMPLED_STEPS = _Steps(1, 1, 2 * PARTS_OF_A_TURN), _Steps(1, 1, 2, PARTS_OF_A_TURN)

# The commands of workers that take turns, and their steps.
_Order = tuple[list[list[str]], _Steps]


@dataclass
class _Run:
    seconds: float
    warming_seconds: float
    results: dict[int, float]  # by the number of the part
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
    toolchain = Toolchain()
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
        *("GiB moved", "s to warm up", "floors with the newest on the host", "results"),
    )
    script = [sys.executable, str(_BENCH / "spill_jobs.py")]
    jobs = {
        name: [str(toolchain.spill_sort)] if name == "thrust" else [*script, name] for name in names
    }
    try:
        return int(not _compare(jobs, bus, arguments))
    except turns.WorkerError as error:
        print(f"A job failed: {error}", file=sys.stderr)
        return 1


def _bus_bytes_a_second() -> float:
    with contextlib.ExitStack() as stack:
        worker = turns.Worker(stack, [sys.executable, str(_BENCH / "holding.py"), str(_GIB)])
        worker.wait_until_ready()
        return worker.ask("bus")


def _compare(jobs: dict[str, list[str]], bus: float, arguments: argparse.Namespace) -> bool:
    """Returns whether all runs of each job have had the same results."""
    steps = {name: _LONG_STEPS if name == "two-models" else _STEPS for name in jobs}
    pairs = [([[*RUN, *job], [*RUN, "--spill", *job]], steps[name]) for name, job in jobs.items()]
    with contextlib.closing(_run_each(pairs)) as runs:
        unlimited = dict(zip(jobs, runs, strict=True))
    equal = [_print_runs(name, 0, 0, it[0], it[1:], bus) for name, it in unlimited.items()]

    rows, orders = [], []
    for name, job in jobs.items():
        free = unlimited[name][0]
        for over in [_TWO_MODELS_OVER] if name == "two-models" else _OVER:
            limit = int(free.peak_bytes / over)
            command = [*RUN, "--spill", f"--limit={limit}", *job]
            log = [f"TENURE_SPILL_LOG={arguments.logs}/{name}-{over}"] if arguments.logs else []
            # The host's speed drifts, so a job with no limit takes turns with this one.
            orders.append(([[*RUN, *job], ["env", *log, *command]], steps[name]))
            has_baseline = not arguments.no_baseline
            baseline = ["env", "TENURE_SPILL_POLICY=newest", *command]
            if has_baseline and name == "two-models":
                orders.append(([[*baseline, "1"]], _SAMPLED_STEPS))
            elif has_baseline:
                orders.append(([baseline], _FEW_STEPS))
            rows.append((name, over, free.peak_bytes - limit, 1 + has_baseline))
    with contextlib.closing(_run_each(orders)) as runs:
        for name, over, excess, count in rows:
            free, *its_runs = itertools.chain(*itertools.islice(runs, count))
            equal.append(_print_runs(name, over, excess, free, its_runs, bus))
    return all(equal)


def _print_runs(
    name: str, over: float, excess: int, free: _Run, runs: list[_Run], bus: float
) -> bool:
    floors = [f"{(it.seconds - free.seconds) * bus / 2 / excess:.2f}" for it in runs if excess]
    ours, newest, *_ = *floors, "-", "-"
    equal = all(it.results.items() <= free.results.items() for it in runs)
    print_row(
        *(name, str(over or "it fits"), f"{excess / _GIB:.2f}"),
        *(f"{free.seconds * 1e3:.4g}", f"{runs[0].seconds * 1e3:.4g}", ours),
        *(f"{runs[0].moved_bytes / _GIB:.2f}", f"{runs[0].warming_seconds:.1f}", newest),
        "equal" if equal else "DIFFERENT",
    )
    return equal


def _run_each(orders: list[_Order]) -> Generator[list[_Run], None, None]:
    """The workers import their libraries all at once. Then each order has the GPU to itself."""
    with contextlib.ExitStack() as everything:
        stacks = [everything.enter_context(contextlib.ExitStack()) for _ in orders]
        teams = [
            [turns.Worker(stack, command) for command in commands]
            for stack, (commands, _) in zip(stacks, orders, strict=True)
        ]
        for worker in itertools.chain(*teams):
            worker.wait_until_ready()
        for stack, team, (_, steps) in zip(stacks, teams, orders, strict=True):
            with stack:
                runs = _run(team, *steps)
            yield runs


def _run(team: list[turns.Worker], warming: int, timed: int, parts: int, weight: int) -> list[_Run]:
    """They take turns, part by part."""
    steps: dict[turns.Worker, list[tuple[float, float]]] = {worker: [] for worker in team}

    def take(count: int) -> list[dict[str, int]]:
        for _, worker in itertools.product(range(count * parts), team):
            steps[worker].append(worker.ask("step"))
        return [_counts(worker.ask("pid")) for worker in team]

    return [
        _Run(
            sum(seconds for seconds, _ in taken[warming * parts :]) * weight / timed,
            sum(seconds for seconds, _ in taken[: warming * parts]),
            {number * weight: result for number, (_, result) in enumerate(taken)},
            after["peak_live_bytes"],
            (after["spill_moved_bytes"] - before["spill_moved_bytes"]) / timed,
        )
        for before, after, taken in zip(take(warming), take(timed), steps.values(), strict=True)
    ]


def _counts(pid: int) -> dict[str, int]:
    (process,) = (each for each in survey_once() if each["pid"] == pid)
    return next(row for row in process["memory"] if row["kind"] == "device")


if __name__ == "__main__":
    sys.exit(main())
