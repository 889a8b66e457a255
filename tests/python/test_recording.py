"""What `tenure run -o` and TENURE_TRACE_FILE write, read back by `tenure report`."""

import json
import os
import signal
import subprocess
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import pytest
from support import (
    DATA,
    PATIENCE,
    PROGRAMS,
    compile_c,
    compile_library,
    environment,
    recorded,
    tenure,
)

from tenure._trace.file import VERSION


def record(folder, *command, **variables):
    return recorded(folder, *command, variables=environment(**variables))


def at_peak(found, heap="device 0"):
    (facts,) = (each for each in found["heaps"] if each["name"] == heap)
    return {each["at"]["line"]: each["bytes"] for each in facts["peak"]["lines"]}


def test_every_kind_has_its_line_and_tag(script, tmp_path):
    kinds = ("device", "host", "pinned", "managed", "shared")
    lines = [f"{kind} = tenure.Buffer(100, '{kind}', tag='my {kind}')" for kind in kinds]
    ended, found = record(tmp_path, *script(*lines))
    held = {
        each["tags"][0]: (each["at"]["line"], each["bytes"])
        for heap in found["heaps"]
        for each in heap["exit"]["lines"]
    }
    assert held == {f"my {kind}": (line, 100) for line, kind in enumerate(kinds, 2)}
    assert (found["leaks"], found["processes"][0]["ending"]) == ([], "whole")
    assert ended.stderr.endswith(f"tenure report {tmp_path / 'trace'}\n")


def test_threads_keep_their_own_lines_and_lose_no_event(script, tmp_path):
    program = script(
        "def first(): return [tenure.Buffer(3) for _ in range(5000)]",
        "def second(): return [tenure.Buffer(5) for _ in range(5000)]",
        "from concurrent.futures import ThreadPoolExecutor",
        "with ThreadPoolExecutor(4) as pool:",
        "    kept = [pool.submit(each) for each in (first, second) * 2]",
    )
    assert at_peak(record(tmp_path, *program)[1]) == {2: 30_000, 3: 50_000}


def test_a_killed_program_leaves_all_that_it_did(script, tmp_path):
    program = script("kept = [tenure.Buffer(10) for _ in range(20_000)]", "os.kill(os.getpid(), 9)")
    ended, found = record(tmp_path, *program)
    assert (at_peak(found), found["processes"][0]["ending"]) == ({2: 200_000}, "cut short")
    assert ended.returncode == -signal.SIGKILL


@pytest.mark.parametrize("room", [1000, 300_000])
def test_a_file_that_cannot_grow_stops_the_recording_and_not_the_program(script, tmp_path, room):
    program = script(
        "import resource, signal",
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)",
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))",
        "for _ in range(20_000): tenure.Buffer(10, 'host')",
        "print('finished')",
    )
    trace = tmp_path / "trace"
    ended = tenure("run", "-o", trace, *program)
    assert (ended.returncode, ended.stdout) == (0, "finished\n")
    assert ended.stderr.count("File too large. The program goes on") == 1
    assert trace.exists() == (room > 1000)
    assert room == 1000 or "disk filled" in tenure("report", trace).stdout


def test_children_and_ranks_get_their_own_files(script, tmp_path):
    program = script(
        "kept = tenure.Buffer(1 + len(sys.argv), 'host')",
        "if sys.argv[1:]: sys.exit()",
        "if not os.fork(): kept = tenure.Buffer(40, 'host'); sys.exit()",
        "os.wait()",
        "for rank in '01':",
        "    subprocess.run([sys.executable, __file__, ''], env=os.environ | {'RANK': rank})",
    )
    for _ in range(2):
        found = record(tmp_path, *program)[1]
        names = [os.path.basename(each["file"]) for each in found["processes"]]
        assert names == [
            "trace",
            f"trace.{found['processes'][1]['pid']}",
            "trace.rank0",
            "trace.rank1",
        ]
    assert (at_peak(found, "host"), found["heaps"][0]["allocations"]) == ({2: 2, 4: 40}, 4)


def test_another_file_is_never_replaced(script, tmp_path):
    interpreter, path = script("tenure.Buffer(1)")
    text = path.read_text()
    ended = tenure("run", "-o", path, interpreter, path)
    assert (ended.returncode, "is not a trace" in ended.stderr) == (2, True)
    variables = environment(TENURE_TRACE_FILE=str(path))
    subprocess.run([interpreter, path], env=variables, check=True, timeout=PATIENCE)
    (trace,) = tmp_path.glob("script.py.*")
    assert (path.read_text(), "script.py:2" in tenure("report", trace).stdout) == (text, True)


def test_running_out_names_the_lines_that_hold_most(script, tmp_path):
    program = script(
        "small = tenure.Buffer(1 << 20)",
        "large = [tenure.Buffer(2 << 20) for _ in range(2)]",
        "try: tenure.Buffer(4 << 20)",
        "except tenure.OutOfMemoryError as error: print(error)",
    )
    ended, found = record(tmp_path, *program, TENURE_DEVICE_LIMIT="8MiB")
    first, second = ended.stdout.partition("Most is held by: ")[2].split("; ")
    assert (first[:7], "script.py:3 " in first) == ("4.0 MiB", True)
    assert (second[:7], "script.py:2 " in second) == ("1.0 MiB", True)
    assert [each["at"]["line"] for each in found["failures"]] == [4]


def test_a_block_that_a_plugins_destructor_frees_is_no_leak(
    script: Callable[..., tuple[str, Path]], tmp_path: Path
) -> None:
    plugin = compile_library(PROGRAMS / "tidy_plugin.c", tmp_path, name="plugin.so")
    program = script(
        "from ctypes import *",
        "core, it = CDLL(tenure.get_library()), c_void_p()",
        "assert core.tenure_alloc(byref(it), c_size_t(8), 2, None) == 0",
        f"CDLL({str(plugin)!r}).free_at_exit(core.tenure_free, it)",
    )
    found = record(tmp_path, *program)[1]
    assert (found["leaks"], found["heaps"][0]["freed_bytes"]) == ([], 8)


def test_a_recorded_trace_replays(script, tmp_path):
    record(
        tmp_path, *script("a, b = tenure.Buffer(100), tenure.Buffer(20, stream=tenure.Stream())")
    )
    result = json.loads(tenure("replay", tmp_path / "trace", "--json").stdout)
    assert (result["events"], result["peak_live_bytes"], result["streams"]) == (4, 120, 2)


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_trace_of_each_version_opens_whole(version):
    found = json.loads(tenure("report", DATA / f"version-{version}.trace.gz", "--json").stdout)
    assert [each["ending"] for each in found["processes"]] == ["whole"]
    assert {heap["name"]: heap["allocations"] for heap in found["heaps"]} == {
        "device 0": 3,
        "pinned": 2,
    }
    assert [(each["at"]["line"], each["bytes"]) for each in found["leaks"]] == [(60, 1000)]
    assert {each["what"]: each["allocated_at"]["line"] for each in found["misuses"]} == {
        "repeated free": 61,
        "overrun": 62,
        "write after free": 63,
    }


def test_a_profiler_sees_the_slow_paths_and_not_the_fast(script, tmp_path):
    try:
        headers = metadata.distribution("nvidia-nvtx").locate_file("nvidia/cu13/include")
    except metadata.PackageNotFoundError:
        pytest.skip("nvidia-nvtx is not installed")
    listener = compile_c(PROGRAMS / "listener.c", tmp_path, "-shared", "-fPIC", f"-I{headers}")
    program = script("for _ in range(9): tenure.Buffer(9, stream=0)", "tenure.trim()")
    ended = tenure("run", *program, NVTX_INJECTION64_PATH=str(listener))
    assert ended.stdout.splitlines() == ["grow", "end", "trim", "end"]
