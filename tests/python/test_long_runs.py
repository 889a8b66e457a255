"""Recordings of real processes: how they end, while they run, and when they run for long."""

import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import isolation
import pytest
from reporting import facts, lines, run
from support import PATIENCE, PROGRAMS, TENURE, compile_library, environment, tenure

from tenure._trace.file import TraceFile
from tenure._trace.process import Process

MIB = 1 << 20
Script = Callable[..., tuple[str, Path]]


def record(folder: Path, *command: object, **variables: str | None) -> tuple[str, Any]:
    """What the run printed, and the report's JSON."""
    options = {"capture_output": True, "text": True, "timeout": PATIENCE}
    words = [TENURE, "run", "-o", folder / "trace", *command]
    ended = subprocess.run(words, env=environment(**variables), **options)
    return ended.stdout + ended.stderr, facts([str(folder / "trace")])


def test_at_exit_is_one_moment_for_the_summary_and_the_report(
    script: Script, tmp_path: Path
) -> None:
    program = script(
        "kept = tenure.Buffer(1000)",
        "def hold(never_freed): threading.Event().wait()",
        "threading.Thread(target=hold, args=[tenure.Buffer(24)], daemon=True).start()",
    )
    printed, found = record(tmp_path, *program)
    (heap,) = found["heaps"]
    assert (heap["exit"]["live_bytes"], found["leaks"]) == (1024, [])
    assert "1.0 KiB in 2 blocks" in printed
    assert "1000 B in 1 block" in tenure("run", *script("freed = tenure.Buffer(1000)")).stderr


@pytest.mark.parametrize(("last", "status"), [("pass", 0), ("1 / 0", 1), ("sys.exit(7)", 7)])
def test_a_raw_block_is_a_leak_only_if_the_program_ends_well(
    script: Script, tmp_path: Path, last: str, status: int
) -> None:
    program = script(
        "from ctypes import *",
        "cuda, it = CDLL('libcuda.so.1'), c_void_p()",
        "cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(byref(it), 0), cuda.cuCtxSetCurrent(it)",
        "assert cuda.cuMemAlloc_v2(byref(it), c_size_t(100)) == 0",
        last,
    )
    found = record(tmp_path, *program)[1]
    assert found["processes"][0]["exit_status"] == status
    assert lines(found["leaks"]) == ([] if status else [(5, 100)])


def test_running_out_names_the_stack_that_grows(script: Script, tmp_path: Path) -> None:
    (packages := tmp_path / "site-packages").mkdir()
    (packages / "model.py").write_text(
        "import tenure\n"
        "def linear(size): return tenure.Buffer(size)\n"
        "def _call(size): return linear(size)\n"
        "def head(): return _call(1 << 16)\n"
        "def train(hook):\n"
        "    while True: _call(1000), hook(head())\n"
    )
    program = script(
        "import model",
        "weights = tenure.Buffer(4 << 20)",
        "state = tenure.Buffer(4 << 20)",
        "more = tenure.Buffer(4 << 20)",
        "model.train([].append)",
    )
    printed, found = record(
        tmp_path, *program, TENURE_DEVICE_LIMIT="14MiB", PYTHONPATH=str(packages)
    )
    (failure,) = found["out_of_memory"]
    blocks = failure["holders"][3]["blocks"]
    assert (failure["limit_bytes"], failure["live_bytes"] // MIB) == (14 * MIB, 13)
    assert (
        "script.py:6 in <module> > model.py:4 in head > model.py:2 in linear "
        f"({blocks} blocks of 64.0 KiB, and growing)"
    ) in printed


def test_a_running_job_is_reported_with_its_ranks_and_called_running(
    script: Script, tmp_path: Path
) -> None:
    program = script("kept = tenure.Buffer(10, 'host')", "print(flush=True)", "input()")
    trace = tmp_path / "job"
    variables = environment(TENURE_TRACE_FILE=str(trace))
    subprocess.run(program, input=b"\n", env=variables | {"RANK": "0"}, timeout=PATIENCE)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(program, env=variables | {"RANK": "1"}, **pipes) as job:
        job.stdout.readline()
        found, (status, text) = facts([str(trace)]), run([str(trace)])
        job.kill()
    assert [each["ending"] for each in found["processes"]] == ["whole", "running"]
    assert (status, f"Still running: rank 1 (process {job.pid})" in text) == (0, True)
    assert facts([f"{trace}.rank1"])["processes"][0]["ending"] == "cut short"


def test_a_recording_with_a_limit_keeps_the_leak_the_misuse_and_the_end(
    script: Script, tmp_path: Path
) -> None:
    program = script(
        "from ctypes import *; os.chdir('/')",
        "weights, kept = tenure.Buffer(500, tag='weights'), []",
        "for _ in range(2): CDLL(tenure.get_library()).tenure_free(c_void_p(8), None)",
        "for step in range(100):",
        "    for _ in range(600): tenure.Buffer(8)",
        "    kept.append(tenure.Buffer(10))",
        "tenure.Buffer(1 << 40)",
    )
    found = record(tmp_path, *program, TENURE_TRACE_LIMIT="1MiB")[1]
    assert sorted(each.name for each in tmp_path.iterdir()) == ["script.py", "trace"]
    status = (tmp_path / "trace").stat()
    assert (status.st_size <= MIB, status.st_mode) == (True, program[1].stat().st_mode)
    (process,), (heap,) = found["processes"], found["heaps"]
    assert process["left_out_allocations"] > 40_000
    assert process["left_out_allocations"] + heap["allocations"] == 60_101
    assert lines(found["leaks"]) == [(7, 1000)]
    assert [(it["at"]["line"], it["count"]) for it in found["misuses"]] == [(4, 2)]
    assert [it["live_bytes"] for it in found["out_of_memory"]] == [1500]
    assert (heap["exit"]["lines"][1]["tags"], heap["peak_reserved_bytes"] > 0) == (
        ["weights"],
        True,
    )
    assert "came and went in the first" in run([str(tmp_path / "trace")])[1]


def test_a_report_goes_on_with_the_file_that_a_limit_replaces(
    script: Script, tmp_path: Path
) -> None:
    program = script(
        "kept = tenure.Buffer(10, 'host'); print(flush=True); input()",
        "for _ in range(30_000): tenure.Buffer(8, 'host')",
    )
    trace = tmp_path / "trace"
    variables = environment(TENURE_TRACE_FILE=str(trace), TENURE_TRACE_LIMIT="1MiB")
    with subprocess.Popen(
        program, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as job:
        job.stdout.readline()
        opened = TraceFile(str(trace))
        job.communicate(b"\n", PATIENCE)
    assert (Process(opened).left_out_turns, Process(opened).ending) == (0, "running")
    assert Process(TraceFile(str(trace))).left_out_turns > 0


@pytest.mark.parametrize(
    ("limit", "cause"),
    [("1MiB", "need more than TENURE_TRACE_LIMIT"), ("9", "must be 1MiB or more")],
)
def test_a_limit_that_is_too_low_stops_the_recording_and_not_the_program(
    script: Script, tmp_path: Path, limit: str, cause: str
) -> None:
    program = script("kept = [tenure.Buffer(8, 'host') for _ in range(45_000)]")
    ended = tenure("run", "-o", tmp_path / "trace", *program, TENURE_TRACE_LIMIT=limit)
    assert (ended.returncode, ended.stderr.count(cause)) == (0, 1)
    if limit != "9":
        assert facts([str(tmp_path / "trace")])["processes"][0]["ending"] == "at its limit"


@pytest.mark.parametrize(
    ("others", "hidden_ids", "is_split"), [(1, 0, True), (0, 1, True), (1, 1, False)]
)
def test_memory_outside_tenure_is_split_where_nvml_knows_this_process(
    script: Script, tmp_path: Path, others: int, hidden_ids: int, is_split: bool
) -> None:
    settings = f"-DOTHERS={others}", f"-DHIDDEN_IDS={hidden_ids}", f"-DOWN_BYTES={30 * MIB}"
    compile_library(PROGRAMS / "nvml.c", tmp_path, *settings, name="libnvidia-ml.so.1")
    program = script(
        "from ctypes import *",
        "cuda, it = CDLL('libcuda.so.1'), c_void_p()",
        "cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(byref(it), 0), cuda.cuCtxSetCurrent(it)",
        "assert cuda.cuMemAlloc_v2(byref(it), c_size_t(100 << 20)) == 0",
        "kept = tenure.Buffer(8)",
    )
    path = f"{tmp_path}:{isolation.SIMULATED.parent}"
    (heap,) = record(tmp_path, *program, TENURE_DRIVER=None, LD_LIBRARY_PATH=path)[1]["heaps"]
    own = 30 * MIB - heap["peak_reserved_bytes"]
    assert heap["outside_bytes"] == 100 * MIB
    split = (own, 100 * MIB - own) if is_split else (None, None)
    assert (heap["outside_own_bytes"], heap["outside_others_bytes"]) == split
    assert ("in other processes" in run([str(tmp_path / "trace")])[1]) == is_split
