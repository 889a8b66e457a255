"""A loop that only loads data is no leak, and one that works is, however long either takes."""

import fcntl
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import trace_writer as w
from reporting import facts, lines
from support import environment, recorded
from trace_writer import Writer

MIB = 1 << 20
ITEMS = 100
Save = Callable[..., list[str]]
Step = Callable[[Writer, int], object]


def call(function: str, line: int = 1) -> tuple[str, int, str, int]:
    return "/env/site-packages/library.py", line, function, 1


def keep(trace: Writer, size: int, *frames: Any) -> None:
    trace.allocate(size, *frames, owner="torch")


def use(trace: Writer, size: int, *frames: Any, times: int = 1, kind: int = w.DEVICE) -> None:
    for _ in range(times):
        trace.briefly(size, *frames, owner="torch", kind=kind)


LOADS: dict[str, Step] = {
    "plain": lambda t, _: keep(t, MIB, 5),
    "with labels": lambda t, _: (keep(t, MIB, 5), keep(t, 8, 6)),
    "converted": lambda t, _: (use(t, MIB, 5, times=3), keep(t, MIB, 5)),
    "by two calls": lambda t, _: (use(t, MIB, 5, call("zeros")), keep(t, MIB, 5, call("add"))),
    "by one call": lambda t, _: (
        use(t, MIB, 5, call("asarray", 1)),
        keep(t, MIB, 5, call("asarray", 2)),
    ),
    "through the host": lambda t, _: (use(t, MIB, 4, kind=w.PINNED), keep(t, MIB, 5)),
    "with progress": lambda t, n: (keep(t, MIB, 5), use(t, 8, 6, times=int(n % 25 == 0))),
}
LEAKS: dict[str, Step] = {
    "one temporary": lambda t, _: (use(t, MIB, 4), keep(t, MIB, 5)),
    "a small temporary": lambda t, _: (use(t, 8, 4), keep(t, MIB, 5)),
    "a compiled step's loss": lambda t, _: (use(t, MIB, 5), keep(t, 4, 5)),
    "a compiled step's output": lambda t, _: (use(t, 8, 5, times=10), keep(t, MIB, 5)),
    "a library's loop": lambda t, _: (
        use(t, 8, 5, call("fit", 1)),
        keep(t, MIB, 5, call("fit", 2)),
    ),
    "a model's call": lambda t, _: (keep(t, MIB, 5, call("Model.forward")), use(t, 8, 5)),
}


def repeated(step: Step, times: int = ITEMS, trace: Writer | None = None) -> Writer:
    trace = trace or Writer()
    for number in range(times):
        step(trace, number)
    return trace


def leaking_lines(save: Save, trace: Writer, rest: float = 0, is_killed: bool = False) -> list[int]:
    trace.clock(rest)
    if not is_killed:
        trace.exit()
        trace.end()
    return [leak["at"]["line"] for leak in facts(save(trace))["leaks"]]


@pytest.mark.parametrize("name", [*LOADS, *LEAKS])
def test_the_verdict_is_the_same_however_and_whenever_the_script_ends(
    save: Save, name: str
) -> None:
    for rest, is_killed in (0, False), (60, False), (0, True), (60, True):
        trace = repeated((LOADS | LEAKS)[name])
        assert leaking_lines(save, trace, rest, is_killed) == [5] * (name in LEAKS)


def test_work_before_and_after_does_not_make_loading_a_leak(save: Save) -> None:
    trace = Writer()
    use(trace, MIB, 2, times=50)
    use(repeated(LOADS["plain"], 32, trace), MIB, 9, times=3)
    assert leaking_lines(save, trace) == []


@pytest.mark.parametrize("leaks", [False, True])
def test_a_large_dataset_does_not_hide_its_jobs_leak(save: Save, leaks: bool) -> None:
    trace = repeated(lambda t, _: keep(t, MIB, 2), 2000)
    repeated(lambda t, _: (use(t, MIB, 4, times=4), (keep if leaks else use)(t, 8, 5)), 40, trace)
    assert leaking_lines(save, trace) == [5] * leaks


def test_an_evaluation_does_not_hide_the_losses_that_a_small_loop_kept(save: Save) -> None:
    trace = repeated(lambda t, _: (use(t, MIB, 4, times=4), keep(t, 4, 5)))
    use(trace, MIB, 9, times=50)
    assert leaking_lines(save, trace) == [5]


@pytest.mark.parametrize(("owner", "is_leak"), [("libtorch", False), ("cuBLAS", True)])
def test_in_c_a_frameworks_weights_are_no_leak_but_endless_handles_are(
    save: Save, owner: str, is_leak: bool
) -> None:
    for rest in 0, 60:
        trace = repeated(lambda t, _: t.allocate(MIB, ("main.c", 5, "main", 0), owner=owner))
        trace.clock(rest)
        assert lines(facts(save(trace.end()))["leaks"]) == [(5, ITEMS * MIB)] * is_leak


def test_a_running_c_program_that_loaded_long_ago_has_no_leak(save: Save) -> None:
    trace = repeated(lambda t, _: t.allocate(MIB, ("main.c", 5, "main", 0), owner="program"))
    (path,) = save(trace)
    with open(path, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        found = facts([path])
    assert (found["processes"][0]["ending"], found["leaks"]) == ("running", [])


def test_a_real_script_that_only_uploads_has_no_leak(
    script: Callable[..., tuple[str, Path]], tmp_path: Path
) -> None:
    program = script("data = [tenure.Buffer(1 << 16) for _ in range(200)]")
    found = recorded(tmp_path, *program, variables=environment())[1]
    assert found["leaks"] == []
    assert [it["no_leak_because"] for it in found["growing"]] == ["its loop only loads data"]
