import gzip
import itertools
import subprocess
import sys

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import DATA, HEADER, ROOT, TRACES, log_text, row

from tenure._trace.rmm_log import read_log
from tenure._trace.table import LineError


def live_bytes(log):
    """The live bytes after each event."""
    held, changes = {}, []
    for size, slot in zip(log.sizes, log.slots, strict=True):
        assert (slot in held) == (size == 0)
        changes.append(held.setdefault(slot, size) if size else -held.pop(slot))
    return list(itertools.accumulate(changes))


@pytest.mark.parametrize("name", TRACES)
def test_real_traces_give_their_events_and_peak(name):
    log = read_log(DATA / name)
    assert (len(log), max(live_bytes(log))) == TRACES[name]
    assert log.peak_live_bytes == TRACES[name][1]


@st.composite
def histories(draw):
    """Rows of cells, and the live bytes after each."""
    rows, totals, live = [], [], {}
    steps = st.tuples(st.integers(1, 6), st.integers(1, 1 << 40), st.sampled_from([0, 0xABC0]))
    for block, size, stream in draw(st.lists(steps, max_size=20)):
        if block in live:
            action, size = "free", live.pop(block)
        else:
            action, live[block] = "allocate", size
        rows.append(row(action, hex(0x7FAB00000000 + block), size, hex(stream)).split(","))
        totals.append(sum(live.values()))
    return rows, totals


@given(
    history=histories(),
    order=st.permutations(range(6)),
    separator=st.sampled_from([",", ";", "\t", "|", ", ", " "]),
    quote=st.sampled_from(["", '"', "'"]),
    case=st.sampled_from([str, str.upper, str.lower, str.title]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    titles=st.sampled_from(
        [[], ["sep=;"], ["Größe: action, pointer, size and stream", ""], ['"GPU 0', ",,,"]]
    ),
    filler=st.sampled_from([[], [""], ["  "], ["# a note"]]),
    mark=st.sampled_from(["", "\ufeff"]),
    encoding=st.sampled_from(["utf-8", "utf-16-le", "utf-16-be"]),
    compress=st.sampled_from([bytes, gzip.compress]),
)
def test_every_way_to_save_a_log_reads_the_same(
    write, history, order, separator, quote, case, newline, titles, filler, mark, encoding, compress
):
    rows, totals = history
    lines = list(titles)
    for cells in [HEADER.split(","), *rows]:
        lines += [separator.join(quote + case(cells[i]) + quote for i in order), *filler]
    log = read_log(write(compress((mark + newline.join(lines)).encode(encoding))))

    assert live_bytes(log) == totals
    assert list(log.streams) == [int(cells[5] != "0x0") for cells in rows]
    step = 1 + len(filler)
    assert list(log.lines) == [len(titles) + 1 + step * (i + 1) for i in range(len(rows))]


@given(st.data())
def test_any_damage_is_read_or_named_but_never_a_crash(write, data):
    text = log_text(row("allocate", "0x10", 512), row("free", "0x10", 512)).encode()
    content = data.draw(st.sampled_from([text, gzip.compress(text, mtime=0)]))
    start = data.draw(st.integers(0, len(content)))
    end = data.draw(st.integers(start, len(content)))
    try:
        log = read_log(write(content[:start] + data.draw(st.binary(max_size=4)) + content[end:]))
    except LineError as error:
        message = str(error)
    else:
        assert all(total >= 0 for total in live_bytes(log))
        return
    assert message.startswith("line ")


def test_rows_that_are_not_events_are_counted(write):
    text = log_text(
        row("free", "0x900", 64),
        row("allocate", "0x0", 0),
        row("allocate", "(nil)", 0),
        row("allocate", "0x900", 0),
        row("allocate", "0x900", 100),
        row("allocate failure", "(nil)", 1 << 50),
        row("Allocate_Failure", "0x0", 1 << 50),
        row("free", "0x900", 0),
        row("free", "(nil)", 0),
        row("free", "0x900", 100),
    )
    log = read_log(write(text))
    assert live_bytes(log) == [100, 0]
    assert list(log.lines) == [6, 11]
    assert (log.earlier_frees, log.failed_allocations, log.zero_size_rows) == (1, 2, 5)


def test_the_layout_of_2019_is_read(write):
    header = "Event Type,Device ID,Address,Stream,Size (bytes),Free Memory,Elapsed,Location\n"
    events = [("Alloc", "0x10", 700), ("Alloc", "0", 1 << 50), ("Free", "0x10", 0)]
    rows = [f"{action},0,{at},0,{size},0,9e-06,app.cu:1\n" for action, at, size in events]
    log = read_log(write("".join([header, *rows[:2], header, rows[2]])))
    assert (live_bytes(log), log.failed_allocations) == ([700, 0], 1)


def test_the_layout_of_2020_is_read(write):
    rows = [f"10:00:00:000100,{action},0x10,8,0\n" for action in ("allocate", "free")]
    assert live_bytes(read_log(write("Time,Action,Pointer,Size,Stream\n" + "".join(rows)))) == [
        8,
        0,
    ]


def test_an_old_heading_beside_the_present_one_is_ignored(write):
    text = "Address,Action,Pointer,Size,Stream,Event Type\nnode1,allocate,0x10,8,0,gpu\n"
    assert live_bytes(read_log(write(text))) == [8]


def test_deallocate_is_a_free(write):
    log = read_log(write(log_text(row("allocate", "0x10", 8), row("deallocate", "0x10", 8))))
    assert live_bytes(log) == [8, 0]


def test_a_failure_row_may_be_separated_by_spaces(write):
    text = log_text(row("allocate failure", "0x0", 9), row("allocate", "0x10", 8))
    log = read_log(write(text.replace(",", "  ")))
    assert (live_bytes(log), log.failed_allocations) == ([8], 1)


@pytest.mark.parametrize("size", ["", "0"])
def test_a_free_need_not_state_its_size(write, size):
    log = read_log(write(log_text(row("allocate", "0x10", 8), row("free", "0x10", size))))
    assert live_bytes(log) == [8, 0]


@pytest.mark.parametrize("pointer", ["0X7FAB", "00007fab", "0x0007fab", "32683"])
def test_a_pointer_is_the_same_however_it_is_spelled(write, pointer):
    log = read_log(write(log_text(row("allocate", "0x7fab", 8), row("free", pointer, 8))))
    assert live_bytes(log) == [8, 0]


def test_streams_follow_the_meaning_of_cudas_handles(write):
    streams = [("0x0", 1), ("0", 2), ("(nil)", 1), ("0x1", 1)]
    streams += [("0x2", 1), ("0x2", 2), ("0x2", 1), ("0xf", 1), ("0xF", 2)]
    rows = [row("allocate", i + 1, 8, *stream) for i, stream in enumerate(streams)]
    log = read_log(write(log_text(*rows)))
    assert list(log.streams) == [0, 0, 0, 0, 1, 2, 1, 3, 3]
    assert log.stream_count == 4


def test_slots_are_used_again(write):
    rows = [row(action, i, 8) for i in range(1, 100) for action in ("allocate", "free")]
    assert read_log(write(log_text(*rows))).slot_count == 1


def test_joined_files_may_repeat_the_header(write):
    parts = [log_text(row("allocate", "0x10", 8)), log_text(row("free", "0x10", 8))]
    joined = b"".join(gzip.compress(part.encode("utf-8-sig")) for part in parts)
    assert live_bytes(read_log(write(joined))) == [8, 0]


@pytest.mark.parametrize("encoding", ["cp1252", "mac_roman", "utf-32"])
def test_a_title_may_be_in_another_encoding(write, encoding):
    text = "Größe\n" + log_text(row("allocate", "0x10", 8))
    assert live_bytes(read_log(write(text.encode(encoding)))) == [8]


def test_a_spreadsheet_error_in_an_unused_column_is_not_a_comment(write):
    assert live_bytes(read_log(write(log_text(row("allocate", 1, 8, thread="#N/A"))))) == [8]


@given(size=st.integers(10**6, 2**64 - 1), mark=st.sampled_from(",.' \u00a0"))
@example(size=1024, mark=",")
@example(size=1000, mark=",")
def test_thousands_separators_are_read(write, size, mark):
    cell = f"{size:,}".replace(",", mark)
    assert list(read_log(write(log_text(row("allocate", 1, f'"{cell}"')))).sizes) == [size]


@pytest.mark.parametrize(("cell", "size"), [("131.072", 131072), ("512,0", 512), ("512.00", 512)])
def test_sizes_of_a_semicolon_file_are_read(write, cell, size):
    log = read_log(write(f"Action;Pointer;Size (bytes);Stream\nallocate;0x10;{cell};0\n"))
    assert list(log.sizes) == [size]


@pytest.mark.parametrize(
    ("bad_row", "cause"),
    [
        (row("allocate", "0x10", 8), "the block of line 2 has not been freed"),
        (row("free", "0x20", 8), "already freed on line 4"),
        (row("free", "0x10", 9), "line 2 allocated 8"),
        (row("allocate", "(nil)", 8), "null pointer"),
        (row("resize", "0x30", 8), "action 'resize'"),
        (row("", "0x30", 8), "action ''"),
        (row("allocate", "0x3g", 8), "pointer '0x3g'"),
        (row("allocate", "1.39876E+14", 8), "scientific notation"),
        (row("allocate", "0x30", "2.00001E+08"), "scientific notation"),
        (row("allocate", "0x30", "1.000"), "decimal mark or a thousands separator"),
        (row("allocate", "0x30", "1.024"), "decimal mark or a thousands separator"),
        (row("allocate", "0x30", "1.5"), "size '1.5'"),
        (row("allocate", "0x30", "-8"), "size '-8'"),
        (row("allocate", "0x30", "8 MB"), "size '8 MB'"),
        (row("allocate", "0x30", ""), "size ''"),
        (row("allocate", "0x30", 1 << 64), "does not fit in 64 bits"),
        (row("allocate", "0x30", "1,024"), "expected 6 fields, but found 7"),
        (row("allocate", "0x30", 8, "main"), "stream 'main'"),
        ("1,00:00:00.000000,allocate,0x3", "expected 6 fields, but found 4"),
        ('1,"00:00,allocate,0x30,8,0x0\n1,00:01",allocate,0x40,8,0x0', "quote is not closed"),
        ("\0\0\0\0", "binary data"),
        pytest.param("x" * 100_000, "longer than", id="long line"),
    ],
)
def test_a_bad_row_gets_its_line_and_cause(write, bad_row, cause):
    rows = [row("allocate", "0x10", 8), row("allocate", "0x20", 8), row("free", "0x20", 8)]
    with pytest.raises(LineError) as caught:
        read_log(write(log_text(*rows, bad_row, row("free", "0x10", 8))))
    assert caught.value.line == 5
    assert cause in str(caught.value)


LAST_ROW = row("free", "0x7f10", 1024, "0x55aa")


@pytest.mark.parametrize("length", range(1, len(LAST_ROW) + 1))
def test_a_last_line_that_a_kill_has_cut_is_left_out(write, length):
    rows = row("allocate", "0x7f10", 1024, "0x55aa")
    log = read_log(write(log_text(rows) + LAST_ROW[:length]))
    expected = ([1024, 0], 0) if length == len(LAST_ROW) else ([1024], 3)
    assert (live_bytes(log), log.cut_line, log.stream_count) == (*expected, 2)


def test_a_last_line_without_its_break_is_still_checked(write):
    with pytest.raises(LineError, match="line 2: the size 'big'"):
        read_log(write(log_text() + row("allocate", "0x10", "big")))


COMPRESSED = gzip.compress(log_text(row("allocate", "0x10", 8)).encode(), mtime=0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: the file is empty"),
        (row("allocate", "0x10", 8), "line 1: no header"),
        ("My log\nAction,Pointer,Stream\n", "line 2: the header has no column named Size"),
        ("Action,Pointer,Size (MB),Stream\n", "line 1: the header has no column named Size"),
        (f"{HEADER},Size\n", "line 1: the header has two Size columns"),
        (b"PK\3\4\24\0\0\0", "line 1: binary data; save the log as CSV in UTF-8"),
        pytest.param(log_text().encode("cp037"), "no header.* in UTF-8 or UTF-16", id="EBCDIC"),
        pytest.param(
            log_text(row("allocate", 1, "1\u00a0024")).encode("cp1252"),
            "line 2: the size .* is in another encoding; save the log as CSV in UTF-8",
            id="code page",
        ),
        pytest.param(COMPRESSED[:-4], "gzip file is cut short", id="cut short"),
        pytest.param(COMPRESSED[:-8] + bytes(8), "gzip file is damaged", id="bad checksum"),
    ],
)
def test_a_bad_file_gets_its_cause(write, content, message):
    with pytest.raises(LineError, match=message):
        read_log(write(content))


def test_the_reader_needs_only_the_standard_library():
    code = "import sys, tenure._trace.rmm_log as m; print(len(m.read_log(sys.argv[1])))"
    command = [sys.executable, "-S", "-c", code, DATA / "cupy-analytics.csv.gz"]
    assert subprocess.check_output(command, cwd=ROOT / "python") == b"5732\n"
