"""Damaged traces and logs give a result, or a message with the cause; nothing else.

The examples are the same on every run. For a long one, set FUZZ_EXAMPLES to how many.
"""

import codecs
import contextlib
import gzip
import io
import json
import os
import resource
import sys
from unittest import mock

import pytest
import trace_writer as w
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA, log_text, row

from tenure import _cli

pytestmark = pytest.mark.only_on("cpu")

# No input here is larger than a few hundred KiB. This is room for the modules that are imported.
MOST_GROWTH_KIB = 128 << 10


def examples(usual):
    return settings(max_examples=int(os.getenv("FUZZ_EXAMPLES", usual)))


def command(name, path, *options):
    """What the command prints, or None if it refuses the file in one line that names it."""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with (
        mock.patch.object(sys, "argv", ["tenure", name, *map(str, (path, *options))]),
        mock.patch.object(_cli, "say") as say,
        mock.patch("tenure._cli.replay.say"),
        contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as output,
    ):
        status = _cli.main()
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < MOST_GROWTH_KIB
    printed = output.buffer.getvalue().decode()
    if status == 0:
        say.assert_not_called()
        assert printed.replace("\n", "").isprintable()
        return printed
    ((message,),) = (call.args for call in say.call_args_list)
    assert (status, printed) == (1, "")
    assert message.startswith(str(path))
    assert message.isprintable()
    return None


def spliced(content, splices):
    for position, removed, inserted in splices:
        start = position % (len(content) + 1)
        content = content[:start] + inserted + content[start + removed :]
    return content


def packed(content, packing, splices):
    """The splices damage the bytes of the file, which may be gzip's."""
    if packing == "gzip":
        content = gzip.compress(content, mtime=0)
    elif packing == "two members":
        content = gzip.compress(content[:30], mtime=0) + gzip.compress(content[30:], mtime=0)
    return spliced(content, splices)


POSITION = st.integers(0, 1 << 16)
SPLICE = st.tuples(POSITION, st.sampled_from([0, 1, 1, 4, 24, 1 << 20]), st.binary(max_size=4))
# Mostly none, since nearly every one ends the reading early.
SPLICES = st.integers(0, 4).flatmap(lambda n: st.lists(SPLICE, max_size=2 if n == 4 else 0))
PACKING = st.sampled_from(["plain", "gzip", "two members"])

# ---- Traces -------------------------------------------------------------------------------------


def every_record():
    trace = w.Writer(rank="3")
    for kind in (w.DEVICE, w.KERNEL, w.REGISTERED):
        for which in range(w.RESERVED, w.ALLOCATED_BYTES + 1):
            trace.level(kind, which, 1000 * which)
    kept = trace.allocate(300, 1, ("torch/nn.py", 7, "forward", 1), owner="torch", tag="weights")
    trace.allocate(50, ("gone.so", 0x1234, "1:1", 2), kind=w.PINNED)
    trace.allocate(60, 3, device=1, counted=True)
    for step in range(20):
        trace.clock(step)
        trace.allocate(10, 4)
    freed = trace.allocate(700, 5, stream=0xABC)
    trace.free(freed, 6, stream=2)
    trace.misuse(1, 7, freed, freed_at=6)
    trace.misuse(3, 8)
    trace.record(10, a=9000, c=trace.origin(9))
    trace.exit()
    trace.free(kept)
    return bytes(trace.end().data)


TRACES = [every_record(), gzip.decompress((DATA / "version-1.trace.gz").read_bytes())]
FIELD = st.sampled_from([(0, 1), (1, 1), (2, 6), (8, 8), (16, 4), (20, 4)])  # offset and width
EDGE = st.builds(lambda power, step: 2**power + step, st.integers(1, 64), st.integers(-1, 1))
RECORD_EDIT = st.one_of(
    st.tuples(st.sampled_from(["set", "set in all of its type"]), POSITION, FIELD, EDGE),
    st.tuples(
        st.sampled_from(["set", "set in all of its type"]), POSITION, FIELD, st.integers(0, 16)
    ),
    st.tuples(st.just("repeat"), POSITION, st.integers(0, 3) | st.just(300)),
    st.tuples(st.just("copy"), POSITION, POSITION),
)


def edited_trace(trace, edits):
    records = [trace[start : start + 24] for start in range(0, len(trace), 24)]
    for how, position, *details in edits:
        # Hypothesis favours zero, and most changes to the header end the reading.
        at = (position + len(records) // 2) % len(records)
        if how == "repeat":
            records[at : at + 1] *= details[0]
        elif how == "copy":
            records.insert(1 + details[0] % len(records), records[at])
        else:
            (offset, width), value = details
            field = min(value, 256**width - 1).to_bytes(width, "little")
            alike = [n for n, record in enumerate(records) if record[0] == records[at][0]]
            for n in [at] if how == "set" else alike:
                records[n] = records[n][:offset] + field + records[n][offset + width :]
    return b"".join(records)


TRACE = st.builds(
    packed,
    st.builds(edited_trace, st.sampled_from(TRACES), st.lists(RECORD_EDIT, min_size=1, max_size=4)),
    PACKING,
    SPLICES,
)


def test_a_damaged_trace_is_reported_and_played_or_refused(driver, tmp_path):
    path, other, page, log = (tmp_path / name for name in ("trace", "other", "page", "log"))
    other.write_bytes(TRACES[0])

    @examples(60)
    @given(TRACE, st.booleans())
    def check(content, with_other):
        path.write_bytes(content)
        played = command("replay", path, "--json")
        options = [other] if with_other else ["--csv", log]
        found = command("report", path, *options, "--json", "--html", page)
        if found is None:
            assert played is None or not content.startswith(w.MAGIC)
            return
        assert all(heap["peak"]["live_bytes"] >= 0 for heap in json.loads(found)["heaps"])
        assert page.read_text().rstrip().endswith("</html>")
        if with_other:
            assert command("report", path).startswith("process")
        elif played:
            again = command("replay", log, "--json")
            assert json.loads(again)["events"] == json.loads(played)["events"]

    check()


# ---- Logs ---------------------------------------------------------------------------------------

LOGS = [
    log_text(
        row("allocate", "0x10", 512),
        row("allocate", "0x20", '"1,048,576"', "0x2", thread=2),
        row("allocate failure", "(nil)", 1 << 40),
        row("allocate", "0x30", 0, "0xabc"),
        "# a comment",
        row("free", "0x10", "", "0xabc"),
        row("free", "0x40", 8),
        row("free", "0x20", 1048576),
    ).splitlines(),
    gzip.decompress((DATA / "gnn-train.csv.gz").read_bytes()).decode().splitlines()[:20],
]
PIECE = st.one_of(
    st.sampled_from(
        ["", "allocate", "free", "Action", "Size", "bytes", "#N/A", "0x", "1e9", "nil"]
    ),
    st.sampled_from("\"',;|.\t\r\n\0 _#(0\ufeff\u2019\u0663\u00b2\u0130\x1b"),
    st.builds(lambda form, number: form(number), st.sampled_from([str, hex, "{:,}".format]), EDGE),
    st.text(max_size=3),
)
# Long runs find a pattern that backtracks, and a number that is too long for int().
RUN = st.builds(str.__mul__, PIECE, st.sampled_from([1, 1, 1, 2, 5000, 60_000]))
ROW_EDIT = st.one_of(
    st.tuples(st.sampled_from(["set", "append", "insert"]), POSITION, POSITION, RUN),
    st.tuples(st.sampled_from(["remove", "copy"]), POSITION, POSITION, st.just("")),
)


def edited_log(lines, edits, separator, ending, encoding):
    rows = [line.split(",") for line in lines]
    for how, position, other, text in edits:
        cells = rows[position % len(rows)]
        at = other % len(cells)
        if how == "copy":
            rows.insert(other % len(rows), cells.copy())
        elif how == "remove":
            cells[:] = cells[:at] + cells[at + 1 :] or [""]
        else:
            cells[at : at + (how != "insert")] = [cells[at] + text if how == "append" else text]
    return codecs.encode("".join(separator.join(cells) + ending for cells in rows), encoding)


LOG = st.builds(
    packed,
    st.builds(
        edited_log,
        st.sampled_from(LOGS),
        st.lists(ROW_EDIT, min_size=1, max_size=3),
        st.sampled_from(",,;\t| "),
        st.sampled_from(["\n", "\r\n", "\r"]),
        st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]),
    ),
    PACKING,
    SPLICES,
)


def test_a_damaged_log_is_played_or_refused(driver, tmp_path):
    path = tmp_path / "log"

    @examples(120)
    @given(LOG)
    def check(content):
        path.write_bytes(content)
        if played := command("replay", path, "--json"):
            result = json.loads(played)
            assert result["peak_live_bytes"] <= result["peak_reserved_bytes"]

    check()
