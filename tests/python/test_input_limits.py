"""The limits in docs/command.md, and inputs within them that are costly for their size."""

import contextlib
import gzip
import json
import os
import struct
import sys
import tracemalloc
from unittest import mock

import pytest
import trace_writer as w
from support import HEADER, log_text, row, tenure
from trace_writer import Writer

from tenure._cli.output import CommandError
from tenure._cli.report import report
from tenure._trace.export import to_log
from tenure._trace.file import TraceError, TraceFile
from tenure._trace.packed import HARMLESS_BYTES
from tenure._trace.process import Process
from tenure._trace.rmm_log import LogBuilder, read_log
from tenure._trace.table import LineError

MIB = 1 << 20
LONGEST_TEXT = 4096


def record(type, flags=0, a=0, b=0, c=0, d=0):
    return struct.pack("<QQII", type | flags << 8 | a << 16, b, c, d)


def bomb(start, repeated):
    """Unpacks to 4 GiB."""
    member = gzip.compress(repeated * (4 * MIB // len(repeated)))
    return gzip.compress(start) + member * 1024


def read(write, trace):
    return Process(TraceFile(str(write(bytes(getattr(trace, "data", trace))))))


# ---- Logs ---------------------------------------------------------------------------------------

PAIR = f"{row('allocate', 1, 8)}\n{row('free', 1, 8)}\n"


@pytest.mark.parametrize("repeated", ["\n", "x", "# \n", PAIR], ids=repr)
def test_a_log_that_is_a_bomb_is_refused_before_any_line_is_parsed(write, repeated):
    with pytest.raises(LineError, match=r"line 1: .* over 100 times its size.*gunzip"):
        read_log(write(bomb(log_text().encode(), repeated.encode())))


def test_a_bomb_is_found_behind_a_real_log(write):
    titles = "".join(f"# {os.urandom(500).hex()}\n" for _ in range(200))
    path = write(bomb((log_text() + titles).encode(), b"#" * 999 + b" \n"))
    result = tenure("replay", path)
    assert (result.returncode, "gzip bomb" in result.stderr) == (1, True)
    assert 8000 < int(result.stderr.split("line ")[1].split(":")[0]) < 20_000


def test_a_gzip_log_that_packs_as_real_ones_do_may_be_large(write):
    rows = [f"{row('allocate', n + 1, 8)},{n**99:>2000}" for n in range(5000)]
    text = "\n".join([f"{HEADER},Note", *rows])
    assert len(text) > HARMLESS_BYTES
    assert len(read_log(write(gzip.compress(text.encode(), 1)))) == 5000


def test_lines_without_data_may_not_go_on_for_ever(write, monkeypatch):
    monkeypatch.setattr("tenure._trace.table._MOST_SKIPPED_IN_A_ROW", 3)
    skipped = ["", "# note", HEADER]
    assert len(read_log(write(log_text(*skipped, PAIR[:-1], *skipped, PAIR[:-1])))) == 4
    with pytest.raises(LineError, match="line 3: over 3 lines without data"):
        read_log(write(log_text(PAIR[:-1], *skipped, "", "")))


@pytest.mark.parametrize("title", ["x\n" * 1000, ("x" * 60_000 + "\n") * 5], ids=["many", "long"])
def test_the_search_for_a_header_ends(write, title):
    with pytest.raises(LineError, match="no header"):
        read_log(write(title + log_text()))


def test_long_padding_in_a_heading_is_read_without_backtracking(write):
    # With backtracking, each of these lines takes many seconds.
    header = f"Action,Pointer,Size _ [bytes],Stream,x{'_' * 60_000}x\n"
    result = tenure("replay", write(header * 50 + "allocate,1,8,0,"), "--json")
    assert json.loads(result.stdout)["events"] == 1


def test_too_many_streams_are_not_played(write):
    trace = Writer()
    for stream in range(2, 10_002):
        trace.allocate(8, 1, stream=stream)
    with pytest.raises(TraceError, match=r"record \d+: more than 10,000 streams"):
        to_log(read(write, trace))
    rows = [row("allocate", n, 8, n) for n in range(2, 10_002)]
    with pytest.raises(LineError, match="line 10001: more than 10,000 streams"):
        read_log(write(log_text(*rows)))


def test_a_line_that_32_bits_cannot_number_is_not_played():
    with pytest.raises(ValueError, match="only the first 4,000,000,000"):
        LogBuilder().allocate(1 << 32, 1, 8, 0)


# ---- Traces -------------------------------------------------------------------------------------


def with_an_origin():
    trace = Writer()
    trace.origin(1)
    return bytes(trace.data)


BRIEF_BLOCK = record(8, 0, 256, 4096, 1) + record(9, 0, 256, 4096, 1)


@pytest.mark.parametrize(
    ("repeated", "cause"),
    [
        (BRIEF_BLOCK, "over 100 times its size"),
        (record(7, b=1), "over 100 times its size"),
        (record(3, c=1), "over 100 times its size"),
        (record(1, a=16), "longer than 4,096 bytes"),
    ],
    ids=["blocks", "clocks", "stacks", "text"],
)
def test_a_trace_that_is_a_bomb_is_refused_early(write, repeated, cause):
    path, steps = write(bomb(with_an_origin(), repeated)), []
    with pytest.raises(TraceError, match=cause):
        Process(TraceFile(str(path), steps.append))
    assert sum(steps) < path.stat().st_size / 100


def test_a_tight_loop_is_no_bomb_however_well_it_packs(write):
    ticks = (record(7, b=100 * tick) + BRIEF_BLOCK * 5000 for tick in range(40))
    plain = with_an_origin() + b"".join(ticks)
    packed = gzip.compress(plain)
    assert len(plain) > max(HARMLESS_BYTES, 300 * len(packed))
    assert read(write, packed).allocations.sum() == 200_000


def test_a_running_clock_does_not_excuse_definitions(write):
    steps = (record(7, b=100 * step) + record(3, c=1) * 5000 for step in range(80))
    with pytest.raises(TraceError, match=r"over 100 times its size.*gunzip"):
        read(write, gzip.compress(with_an_origin() + b"".join(steps)))


def test_a_bomb_is_found_behind_a_tight_loop(write):
    loop = b"".join(record(7, b=100 * step) + BRIEF_BLOCK * 10 for step in range(5000))
    path, steps = write(bomb(with_an_origin() + loop, BRIEF_BLOCK)), []
    with pytest.raises(TraceError, match="over 100 times its size"):
        Process(TraceFile(str(path), steps.append))
    assert sum(steps) < path.stat().st_size / 100


def test_a_recorded_loop_of_long_tags_is_no_bomb(write, tmp_path):
    code = "import tenure\nfor n in range(2000): tenure.Buffer(8, 'host', tag=f'{n:x>4000}')"
    assert tenure("run", "-o", tmp_path / "trace", sys.executable, "-c", code).returncode == 0
    plain = (tmp_path / "trace").read_bytes()
    assert len(plain) > HARMLESS_BYTES
    assert read(write, gzip.compress(plain)).allocations.sum() == 2000


def test_the_recorders_longest_text_is_the_readers(write, tmp_path):
    code = f"import tenure; kept = tenure.Buffer(8, 'host', tag='x' * {2 * LONGEST_TEXT})"
    assert tenure("run", "-o", tmp_path / "trace", sys.executable, "-c", code).returncode == 0
    (origin,) = read(write, (tmp_path / "trace").read_bytes()).definitions.origins[1:]
    assert origin.tag == "x" * LONGEST_TEXT
    with pytest.raises(TraceError, match="longer than 4,096 bytes"):
        read(write, Writer(command="x" * (LONGEST_TEXT + 1)))


def test_the_bytes_allocated_in_all_may_pass_64_bits(write, capsys):
    size, count = (1 << 47) + 1, 140_000
    pair = record(8, 0, size, 4096, 1) + record(9, 0, size, 4096, 1)
    report([str(write(with_an_origin() + pair * count))], True, False, None, None)
    (heap,) = json.loads(capsys.readouterr().out)["heaps"]
    assert (heap["allocated_bytes"], heap["peak"]["live_bytes"]) == (size * count, size)


@pytest.mark.parametrize("type", [8, 9], ids=["allocated", "freed"])
def test_more_live_bytes_than_there_are_addresses_are_refused(write, type):
    content = with_an_origin() + record(type, 0, 1 << 47, 4096, 1) * 600
    with pytest.raises(CommandError, match="sizes are impossible"):
        report([str(write(content))], True, False, None, None)


@pytest.mark.parametrize("as_json", [False, True], ids=["text", "json"])
def test_a_long_text_is_kept_once_however_often_it_is_named(write, as_json):
    text, count = b"\xff" * LONGEST_TEXT, 300
    trace = Writer()
    for line in range(count):
        trace.allocate(8, (text, line, text, 2), (text, line, text, 0), owner=text, tag=text)
    path = str(write(bytes(trace.end().data)))
    with (
        open(os.devnull, "w") as nowhere,
        contextlib.redirect_stdout(nowhere),
        mock.patch("tenure._cli.report_text.format_table", return_value=""),
    ):
        tracemalloc.start()
        try:
            report([path], as_json, False, None, None)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < count * len(text) * 4


def test_looking_up_binaries_stops_when_its_time_is_over(write, monkeypatch):
    status, trace = os.stat(sys.executable), Writer()
    for slashes in range(5):
        binary = "/" * slashes + sys.executable
        trace.allocate(8, (binary, 0, f"{status.st_size}:{int(status.st_mtime)}", 2))
    clock = mock.Mock(**{"monotonic.side_effect": range(0, 1000, 25)})
    monkeypatch.setattr("tenure._trace.definitions.time", clock)
    with mock.patch("subprocess.run", side_effect=OSError) as run:
        read(write, trace)
    assert [call.kwargs["timeout"] for call in run.call_args_list] == [35, 10]


def test_every_possible_heap_has_its_own_levels(write, capsys):
    levels = [
        record(11, kind, device + 1, 1000 * kind + device, w.LIVE_BYTES)
        for kind in (w.DEVICE, w.KERNEL)
        for device in range(255)
    ]
    report([str(write(with_an_origin() + b"".join(levels)))], True, False, None, None)
    heaps = json.loads(capsys.readouterr().out)["heaps"]
    assert [heap["exit"]["live_bytes"] for heap in heaps] == [
        *range(1000, 1255),
        *range(7000, 7255),
    ]
