import gzip
import io
import json
import os
import pty
import random
import re
import shlex
import shutil
import struct
import subprocess
from itertools import accumulate

import pytest
import trace_writer as w
from hypothesis import given, settings
from hypothesis import strategies as st
from reporting import facts, lines, page, run
from support import PATIENCE, TENURE, environment, tenure
from trace_writer import Writer

from tenure._cli.output import CommandError
from tenure._cli.report import print_problems
from tenure._trace import records
from tenure._trace.export import to_log, write_csv
from tenure._trace.file import TraceError, TraceFile
from tenure._trace.process import Process

MIB = 1 << 20
IN_TORCH = ("torch/nn.py", 7, "forward", 1)


@pytest.fixture(params=[3, 1 << 16], ids=["tiny chunks", "one chunk"])
def _any_chunks(request, monkeypatch):
    monkeypatch.setattr(records, "CHUNK_RECORDS", request.param)
    monkeypatch.setattr("tenure._trace.changes._FEWEST_RECORDS", 3)
    monkeypatch.setattr("tenure._trace.pool_map.CHUNK_RECORDS", 3)


def sample():
    trace = Writer()
    trace.level(w.DEVICE, w.RESERVED, 2000)
    trace.level(w.DEVICE, w.OUTSIDE, 512)
    weights = trace.allocate(300, 1, 10, IN_TORCH, owner="torch", tag="weights")
    trace.clock(1)
    scratch = trace.allocate(700, 1, 20, owner="cupy", stream=0xABC)
    trace.free(scratch, 21, stream=0xABC)
    trace.clock(2)
    trace.misuse(1, 22, scratch, freed_at=21)
    trace.misuse(1, 22, scratch, freed_at=21)
    trace.misuse(3, 23)
    trace.record(10, a=9000, c=trace.origin(24))
    trace.allocate(50, 30, kind=w.PINNED)
    trace.allocate(60, 31, counted=True)
    trace.level(w.KERNEL, w.LIVE_BYTES, 40)
    trace.level(w.KERNEL, w.LIVE_BLOCKS, 2)
    trace.level(w.KERNEL, w.ALLOCATIONS, 5)
    trace.level(w.KERNEL, w.ALLOCATED_BYTES, 100)
    trace.level(w.REGISTERED, w.LIVE_BYTES, 4096)
    trace.exit()
    trace.free(weights)
    return trace


def test_text_and_page_give_paths_from_the_current_folder(save, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inside, beside = f"{tmp_path}/src/a.py", f"{tmp_path}2/b.py"
    trace = Writer()
    for file in inside, beside:
        trace.allocate(100, (file, 1, "main", 0))
    paths = save(trace.end())
    for shown in run(paths)[1], json.dumps(page(paths)):
        assert ("src/a.py:1" in shown, inside in shown, beside in shown) == (True, False, True)
    assert {leak["at"]["file"] for leak in facts(paths)["leaks"]} == {inside, beside}


@pytest.mark.usefixtures("_any_chunks")
def test_each_heap_has_its_totals_peak_and_exit(save):
    heaps = {heap["name"]: heap for heap in facts(save(sample().end()))["heaps"]}
    assert list(heaps) == ["device 0", "pinned", "registered", "in-kernel 0"]
    device, kernel = heaps["device 0"], heaps["in-kernel 0"]
    assert (device["allocations"], device["allocated_bytes"], device["freed_bytes"]) == (
        3,
        1060,
        1000,
    )
    assert (device["peak_reserved_bytes"], device["outside_bytes"]) == (2000, 512)
    assert (device["peak"]["live_bytes"], device["peak_seconds"]) == (1000, 1)
    assert device["peak"]["libraries"] == {"cupy": 700, "torch": 300}
    assert lines(device["peak"]["lines"]) == [(20, 700), (10, 300)]
    assert lines(device["exit"]["lines"]) == [(10, 300), (31, 60)]
    assert heaps["registered"]["allocated_bytes"] == 4096
    assert device["exit"]["lines"][0]["tags"] == ["weights"]
    assert (kernel["allocations"], kernel["freed_bytes"], kernel["exit"]["live_bytes"]) == (
        5,
        60,
        40,
    )


@pytest.mark.usefixtures("_any_chunks")
def test_leaks_misuses_and_failures_have_their_lines(save):
    found = facts(save(sample().end()))
    assert lines(found["leaks"]) == [(30, 50), (None, 40)]
    repeated, unknown = found["misuses"]
    assert (repeated["what"], repeated["count"]) == ("repeated free", 2)
    assert [repeated[key]["line"] for key in ("at", "allocated_at", "freed_at")] == [22, 20, 21]
    assert unknown["at"] == {"file": "app.py", "line": 23, "function": "main"}
    assert unknown["allocated_at"] is None
    assert [(f["at"]["line"], f["largest_bytes"]) for f in found["failures"]] == [(24, 9000)]


def test_the_command_prints_text_and_fails_only_when_asked(save):
    (path,) = save(sample().end())
    result = tenure("report", path)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"300 B +1 +torch +app.py:10 in main +weights", result.stdout)
    assert re.search(r"first freed at +app.py:21", result.stdout)
    assert tenure("report", path, "--fail-on-leak").returncode == 1


def test_what_kernels_were_refused_is_among_the_failures(save):
    trace = sample()
    trace.level(w.KERNEL, w.REFUSED, 3)
    paths = save(trace.end())
    assert re.search(r"^in-kernel 0 +3 +no line", run(paths)[1], re.MULTILINE)
    assert "in-kernel 0 refused 3 of the kernels' allocations." in page(paths)["notes"]


def test_a_clean_trace_passes(save, capfd):
    trace = Writer()
    trace.briefly(8, 1)
    status, text = run(save(trace.end()))
    assert (status, text.splitlines()[-1]) == (0, "No leaks, and no misuse.")
    print_problems(save(trace))
    assert capfd.readouterr() == ("", "")


def test_print_problems_names_leaks_and_unreadable_files(save, capfd):
    print_problems(save(b"", sample().end()))
    out, err = capfd.readouterr()
    assert (out, "is empty" in err, "app.py:30" in err, "repeated" in err) == (
        "",
        True,
        True,
        False,
    )


@pytest.mark.parametrize("cut", ["end", "within a record", "zeros", "gzip", "disk"])
def test_an_incomplete_trace_says_so_and_has_no_leaks(save, cut):
    data = bytes(sample().data)
    content = {
        "end": data,
        "within a record": data[:-5],
        "zeros": data + bytes(48) + b"\xff" * 24,
        "gzip": gzip.compress(data)[:-9],
        "disk": sample().end(disk_full=True),
    }[cut]
    found = facts(save(content))
    assert (found["leaks"], found["heaps"][0]["peak"]["live_bytes"]) == ([], 1000)
    assert ("disk filled" if cut == "disk" else "cut short") in run(save(content))[1]


def steps(trace, count, each=lambda step: None, temporaries=3):
    for step in range(count):
        each(step)
        for _ in range(temporaries):
            trace.briefly(MIB, 50)


@pytest.mark.parametrize("temporaries", [0, 3, 40])
@pytest.mark.parametrize("ending", ["cut", "freed after exit", "freed before exit", "never freed"])
def test_a_line_that_keeps_growing_is_found(save, temporaries, ending, monkeypatch):
    monkeypatch.setattr(records, "CHUNK_RECORDS", 100)
    trace, kept = Writer(), []
    steps(trace, 20, lambda _: kept.append(trace.allocate(10, 5)), temporaries)
    if ending == "freed after exit":
        trace.exit()
    for block in kept if ending.startswith("freed") else ():
        trace.free(block)
    found = facts(save(trace if ending == "cut" else trace.end()))
    assert [row["at"]["line"] for row in found["growing"]] == [5]
    only_loads = ending == "freed after exit" and not temporaries
    is_leak = ending != "freed before exit" and not only_loads
    assert lines(found["leaks"]) == [(5, 200)] * is_leak


@pytest.mark.parametrize("owner", ["cuBLAS", "XLA", "libtorch", "CUDA driver"])
def test_what_a_closed_library_keeps_is_a_leak_only_if_it_grows(save, owner):
    trace = Writer()
    trace.allocate(1000, 1, owner=owner)
    for line, other in enumerate(["program", "libmine.so", "torch"], 2):
        trace.allocate(500 - line, line, owner=other)
    steps(trace, 20, lambda _: trace.allocate(10, 5, owner=owner))
    found = facts(save(trace.end()))
    assert lines(found["leaks"]) == [(2, 498), (3, 497), (4, 496), (5, 200)]
    assert (found["leaks"][-1]["why"], lines(found["growing"])) == ("kept growing", [(5, 200)])
    assert found["heaps"][0]["exit"]["libraries"][owner] == 1200


@pytest.mark.parametrize("shape", ["warm-up", "weights", "weights, then kernels", "2", "7", "33"])
def test_start_up_and_sawtooths_are_not_growth(save, shape):
    trace, kept = Writer(), []

    def sawtooth(step):
        while step % (200 // int(shape)) == 0 and kept:
            trace.free(kept.pop())
        kept.append(trace.allocate(10, 5))

    if shape == "warm-up":
        steps(trace, 200, lambda step: step < 100 and trace.allocate(10, 5))
    elif shape.startswith("weights"):
        steps(trace, 300, lambda _: trace.allocate(MIB, 5), temporaries=1)
        steps(trace, 5) if shape == "weights" else trace.clock(5)
    else:
        steps(trace, 200, sawtooth)
    assert facts(save(trace))["growing"] == []


@pytest.mark.usefixtures("_any_chunks")
def test_processes_are_merged_on_the_wall_clock(save):
    first, second = Writer(1, rank="0"), Writer(2, rank="1", began=w.BEGAN + 2_000_000)
    later = Writer(3, began=w.BEGAN + 9_000_000)
    first.briefly(500, 1)
    first.clock(1)
    first.allocate(400, 2)
    first.clock(3)
    second.allocate(300, 2)
    second.clock(0.5)
    later.briefly(600, 3)
    paths = save(first.end(), second.end(), later.end())
    found = facts([*paths, paths[0]])
    assert [process["rank"] for process in found["processes"]] == ["0", "1", None]
    assert (found["heaps"][0]["peak"]["live_bytes"], found["heaps"][0]["peak_seconds"]) == (700, 2)
    assert [(leak["bytes"], leak["processes"]) for leak in found["leaks"]] == [(700, [0, 1])]
    assert "rank 0 (process 1), rank 1 (process 2)" in run(paths)[1]


@pytest.mark.usefixtures("_any_chunks")
def test_the_peak_and_its_pictures_agree_with_a_plain_count(save):
    dice, traces, changes = random.Random(1), [Writer(pid) for pid in range(3)], []
    live = [[] for _ in traces]
    for tick in range(300):
        index = dice.randrange(len(traces))
        trace, own = traces[index], live[index]
        trace.clock(tick / 1e3)
        if own and dice.random() < tick / 300:
            trace.free(block := own.pop(dice.randrange(len(own))))
            changes.append(-block[0])
        else:
            size, owner = dice.randint(1, 999), f"library {dice.randrange(12)}"
            own.append(trace.allocate(size, 1, dice.randint(2, 9), IN_TORCH, owner=owner))
            changes.append(size)
    for trace in traces:
        trace.clock(1)
    peak = max(accumulate(changes))

    (heap,) = page(save(*traces))["heaps"]
    libraries = [library["live"] for library in heap["timeline"]["libraries"]]
    totals = list(map(sum, zip(*libraries, strict=True)))
    assert heap["peak_live_bytes"] == max(totals) == heap["flame"]["bytes"] == peak
    assert (len(libraries), len(totals), totals[-2]) == (8, 1000, sum(changes))
    assert sum(size for stretch in heap["map"] for _, size, _ in stretch["blocks"]) == peak
    assert [stretch["process"] for stretch in heap["map"]] == [f"process {n}" for n in range(3)]
    assert heap["flame"]["children"][0]["place"] == "app.py:1"


def test_the_pages_data_is_bounded(save):
    trace = Writer()
    trace.allocate(MIB, *range(1, 1200))
    for n in range(5500):
        trace.allocate(64, n, address=(n % 100 + 1 << 32) + n * 64)
    data = page(save(trace.end()))
    (heap,) = data["heaps"]
    nodes, level, depth = 0, [heap["flame"]], 0
    while level:
        nodes, depth = nodes + len(level), depth + 1
        level = [child for node in level for child in node["children"]]
    blocks = [block for stretch in heap["map"] for block in stretch["blocks"]]
    assert (nodes, depth, len(heap["map"]), len(data["leaks"])) == (3000, 100, 64, 200)
    assert len(blocks) <= 5000
    assert max(label for _, _, label in blocks) < len(heap["labels"])


def test_names_stay_text(save):
    name = b"\x1b[31m[bold]=1+1\n\xff\xc2\x9b\xe2\x80\xae"
    trace = Writer(rank=name, command=name)
    frame = (name, 1, name, 0)
    trace.misuse(5, frame, trace.allocate(8, frame, owner=name, tag=name), offset=8)
    paths = save(trace.end(), Writer())
    text = run(paths)[1]
    assert all(line.isprintable() for line in text.split("\n"))
    assert r"\x1b[31m[bold]=1+1\n\xff\x9b\u202e:1" in text
    assert facts(paths)["leaks"][0]["tags"] == ["\x1b[31m[bold]=1+1\n\\xff\x9b\u202e"]


@pytest.mark.skipif(not shutil.which("addr2line"), reason="addr2line is not installed")
def test_addresses_are_looked_up_only_in_the_same_binary(save, tmp_path):
    source, binary = tmp_path / "leaky.c", tmp_path / "leaky.o"
    source.write_text("\nvoid leaky(void) {}\n")
    subprocess.run(
        [*shlex.split(os.getenv("CC", "cc")), "-g", "-c", source, "-o", binary], check=True
    )
    status, trace = binary.stat(), Writer()
    trace.allocate(8, (bytes(binary), 0, f"{status.st_size}:{int(status.st_mtime)}", 2))
    paths = save(trace.end())
    assert facts(paths)["leaks"][0]["at"] == {"file": str(source), "line": 2, "function": "leaky"}
    os.utime(binary, (0, 0))
    assert facts(paths)["leaks"][0]["at"]["file"] == f"{binary}+0x0"


@pytest.mark.parametrize("inner", ["libcudart_static_0a1b", "cudaMalloc", "__cudaLaunchKernel"])
def test_the_runtime_and_its_header_within_a_program_are_not_the_users_line(save, tmp_path, inner):
    compiler, binary = shlex.split(os.getenv("CC", "cc")), tmp_path / "program"
    (tmp_path / "runtime.c").write_text(f"void {inner}(void) {{}}")
    (tmp_path / "main.c").write_text(
        'int main(void) {}\n#line 9 "/opt/cuda/include/cuda_runtime.h"\nvoid wrapper(void) {}'
    )
    subprocess.run([*compiler, "-c", "runtime.c"], cwd=tmp_path, check=True)
    subprocess.run([*compiler, "-g", "main.c", "runtime.o", "-o", binary], cwd=tmp_path, check=True)
    listed = subprocess.check_output(["nm", "--defined-only", binary], text=True).split()
    addresses = dict(zip(listed[2::3], listed[::3], strict=True))
    stamp, trace = f"{binary.stat().st_size}:{int(binary.stat().st_mtime)}", Writer()
    names = "main", "wrapper", inner
    trace.allocate(8, *((bytes(binary), int(addresses[name], 16), stamp, 2) for name in names))
    assert facts(save(trace.end()))["leaks"][0]["at"]["function"] == "main"


def test_memory_at_made_up_addresses_is_drawn_and_written_exactly(save, tmp_path):
    trace, first = Writer(), (1 << 56) + 1
    trace.allocate(MIB, 1, owner="program")
    pages = trace.allocate(3, 2, owner="program", address=first)
    trace.allocate(5, 3, owner="CUDA driver", address=first + 3)
    trace.free(pages)
    paths = save(trace.end())
    pooled, made_up = page(paths)["heaps"][0]["map"]
    assert (pooled["bytes"], made_up["start"]) == (MIB, hex(first))
    assert [block[:2] for block in made_up["blocks"]] == [[0, 3], [3, 5]]
    run(paths, csv=str(tmp_path / "log.csv"))
    assert f",free,{first:#x},3," in (tmp_path / "log.csv").read_text()
    for played in paths[0], tmp_path / "log.csv":
        assert json.loads(tenure("replay", "--json", played).stdout)["peak_live_bytes"] == MIB + 8


def test_a_later_place_replaces_an_address(save):
    trace = Writer()
    trace.allocate(8, ("a.out", 0x1234, "1:1", 2))
    trace.record(2, 0, 1, 12, trace.text("a.c"), trace.text("main"))
    assert lines(facts(save(trace.end()))["leaks"]) == [(12, 8)]


def after_sample(*fields):
    trace = sample()
    trace.record(*fields)
    return trace


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"Thread,Time", "is not a trace"),
        (w.MAGIC, "ends within its header"),
        (struct.pack("<8sIIQ", w.MAGIC, 3, 32, 0), "version 3.*upgrade"),
        (struct.pack("<8sIIQ", w.MAGIC, 1, 1 << 31, 0), "impossible numbers"),
        (b"\x1f\x8b" + bytes(40), "damaged gzip"),
        (after_sample(99), r"record \d+: there is no type 99"),
        (after_sample(8, 0, 1, 1, 2**32 - 1), "origin is not defined"),
        (after_sample(9, 0, 1, 1, 1), "never allocated"),
        (after_sample(2, 0, 1 << 40), "out of order"),
        (after_sample(7, 0, 0, 1 << 63), "time is impossible"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_its_cause(save, content, cause):
    with pytest.raises(CommandError, match=cause):
        run(save(content))


def test_what_is_not_a_file_gets_its_cause(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in {"": "folder", "pipe": "not a regular file", "gone": "No such"}.items():
        with pytest.raises(CommandError, match=cause):
            run([str(tmp_path / name)])


SAMPLE = bytes(sample().end().data)
FIELDS = [(0, 1), (1, 1), (2, 6), (8, 8), (16, 4), (20, 4)]
WILD = st.integers(0, 16) | st.sampled_from([255, 256, 2**31, 2**47, 2**55, 2**63, 2**64 - 1])
CHANGE = st.tuples(st.integers(0, len(SAMPLE) // 24 - 1), st.sampled_from(FIELDS), WILD)


@settings(max_examples=60)
@given(st.lists(CHANGE, min_size=1, max_size=3))
def test_wild_numbers_give_a_report_or_a_message(save, changes):
    data = bytearray(SAMPLE)
    for record, (offset, width), value in changes:
        start = record * 24 + offset
        data[start : start + width] = min(value, 256**width - 1).to_bytes(width, "little")
    paths = save(data)
    try:
        outcome = run(paths)[1]
        page(paths)
        process = Process(TraceFile(paths[0]))
        write_csv(process, io.StringIO())
        to_log(process)
    except (CommandError, TraceError) as error:
        outcome = str(error)
    assert outcome.startswith((paths[0], "process"))


def test_outputs_never_replace_a_trace(save, tmp_path):
    first, second = save(sample(), sample())
    (link := tmp_path / "link").symlink_to(first)
    for options in ({"csv": str(link)}, {"html": second}):
        with pytest.raises(CommandError, match="not overwritten"):
            run([first], **options)
    with pytest.raises(CommandError, match="one trace"):
        run([first, second], csv=str(tmp_path / "log.csv"))
    with pytest.raises(CommandError, match="cannot write"):
        run([first], csv=str(tmp_path))


def test_a_trace_and_its_csv_replay_alike(save, tmp_path):
    (path,) = save(gzip.compress(sample().end().data))
    log = tmp_path / "log.csv"
    run([path], csv=str(log))
    assert re.fullmatch(
        r"1,\d\d:\d\d:21.000000,free,0x7f000000012c,700,0xabc", log.read_text().splitlines()[3]
    )
    for file in (path, log):
        result = json.loads(tenure("replay", file, "--json").stdout)
        keys = "events", "streams", "peak_live_bytes", "failed_allocations"
        assert [result[key] for key in keys] == [4, 2, 1000, 1]


def test_a_terminal_is_shown_progress(save):
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as terminal, open(theirs, "wb") as stderr:
        command = [TENURE, "report", "--json", *save(sample())]
        variables = environment(TERM="xterm")
        output = subprocess.check_output(command, stderr=stderr, env=variables, timeout=PATIENCE)
        assert b"reading" in terminal.read(4096)
    assert json.loads(output)["heaps"]
