"""`tenure top`. Other Tenure processes may be running, so each test looks only at its own."""

import contextlib
import fcntl
import json
import os
import re
import select
import signal
import struct
import subprocess
import termios
import time
from pathlib import Path

import pytest
from puppets import ON_THE_DRIVER, command, puppet
from rich.cells import cell_len
from support import PATIENCE, PROGRAMS, TENURE, compile_library, environment
from trace_writer import Writer

from tenure._cli.survey import Surveyor
from tenure._cli.top import recording
from tenure._cli.top.view import describe

MIB = 1 << 20
AWKWARD = "[red]\x1b[2J日本\n"
SPELT_OUT = r"[red]\x1b[2J日本\n"
HOLDINGS = f"""
unowned, elsewhere = tenure.Buffer(4 * MIB), tenure.Buffer(2 * MIB, device=1)
owner = tenure._core.owner_create({AWKWARD!r})
weights = [tenure._core.allocate(1, 2 * MIB, 0, owner) for _ in range(3)]
staging = tenure._core.allocate(3, MIB, 0, owner)
"""


def own_card(folder):
    return {"TENURE_CPU_CARD": str(folder / "card"), "TENURE_CPU_MEMORY": "64MiB"}


def cells(lines):
    return [re.split(" {2,}", line.strip()) for line in lines]


def shown(process, width=None, encoding="utf-8"):
    return [line.plain for line in describe([process], width, encoding)]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A rank that records, so that its trace does not have the name that it was given."""
    folder = tmp_path_factory.mktemp("top")
    options = {"arguments": [AWKWARD, b"\xff"], "RANK": "3", **own_card(folder)}
    with puppet("-o", folder / "trace", **options) as job:
        job.do(HOLDINGS, f"/{AWKWARD}.py")
        yield job


@pytest.fixture(scope="module")
def facts(job):
    return job.seen_once("lines_note", "")


def test_the_json_has_the_rows_of_the_summary_file(tmp_path):
    with puppet(TENURE_SUMMARY_FILE=str(tmp_path / "summary")) as job:
        job.do(f"{ON_THE_DRIVER}\nmake('cuMemAlloc', 3 * MIB); make('cuMemHostAlloc', MIB, 0)")
        seen = job.seen()
        job.finish()
    summary = json.loads((tmp_path / "summary").read_text())
    assert (seen["state"], seen["memory"]) == ("running", summary["memory"])
    live = {row["kind"]: row["live_bytes"] for row in seen["memory"]}
    assert (live, seen["lines"]) == ({"device": 3 * MIB, "pinned": MIB}, [])


def test_a_ranks_trace_gives_its_largest_lines(facts):
    lines = [(it["heap"], it["at"]["line"], it["bytes"], it["blocks"]) for it in facts["lines"]]
    assert lines == [
        ("device 0", 4, 6 * MIB, 3),
        ("device 0", 2, 4 * MIB, 1),
        ("device 1", 2, 2 * MIB, 1),
        ("pinned", 5, MIB, 1),
    ]


def test_without_a_terminal_it_prints_once_and_users_text_stays_text(job, facts):
    output, pid = command("top", FORCE_COLOR="1"), str(job.pid)
    assert "\x1b" not in output
    process, library, remainder, *lines = (it for it in cells(output.split("\n")) if it[0] == pid)
    assert (process[1], process[3]) == ("running", "10.0 MiB")
    assert process[-1].endswith(rf" {SPELT_OUT} \xff")
    assert (library[1], *library[3:]) == (SPELT_OUT, "6.0 MiB", "0 B", "0 B", "1.0 MiB")
    assert (remainder[1], remainder[3]) == ("no library", "4.0 MiB")
    assert lines[-1][-2:] == [f"/{SPELT_OUT}.py:5", "<module>"]


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_every_row_fits_a_narrow_terminal_and_keeps_what_matters_most(facts, encoding):
    for width in range(20, 120, 3):
        lines = shown(facts, width, encoding)
        assert max(map(cell_len, lines)) <= width
        assert "10.0 MiB" in next(line for line in lines if str(facts["pid"]) in line)
        assert all(line.isprintable() for line in lines)
        assert encoding != "ascii" or all(map(str.isascii, lines))
    assert re.fullmatch(r" *\d+ +1.0 MiB +\.\.\..*\.py:5", shown(facts, 34, encoding)[-1])


def test_the_rest_of_the_card_is_nvmls_and_blank_without_it(job, facts, tmp_path):
    first, second = sorted(facts["cards"], key=lambda card: card["device"])
    assert (first["total_bytes"], first["rest_bytes"], first["free_bytes"]) == (
        64 * MIB,
        None,
        None,
    )
    assert re.fullmatch(r"GPU-\w{8}(-\w{4}){3}-\w{12}", first["uuid"])

    compile_library(PROGRAMS / "nvml_cards.c", tmp_path).rename(tmp_path / "libnvidia-ml.so.1")
    seen = job.seen(LD_LIBRARY_PATH=str(tmp_path), MOCK_UUID=first["uuid"])
    rest = {card["uuid"]: card["rest_bytes"] for card in seen["cards"]}
    assert rest == {first["uuid"]: 60 * MIB - first["held_bytes"], second["uuid"]: None}
    (card,) = (row for row in cells(shown(seen)) if "Mock GPU" in row)
    assert card[:6] == ["5", "Mock GPU", "100.0 MiB", "10.0 MiB", "50.0 MiB", "40.0 MiB"]


def test_a_paused_process_has_nothing_on_the_card_and_may_wait_for_room(tmp_path):
    take = f"{ON_THE_DRIVER}\nblock = make('cuMemAlloc', 48 * MIB)"
    with puppet(**own_card(tmp_path)) as first, puppet(**own_card(tmp_path)) as second:
        first.do(f"{take}; tenure.pause()")
        second.do(take)
        first.tell("fill(block, 1, 1)")
        seen = first.seen_once("waits_for_room", True)
    (card,) = seen["cards"]
    assert seen["state"] == "paused"
    assert (card["held_bytes"], card["saved_bytes"], card["tenure_bytes"]) == (
        0,
        48 * MIB,
        48 * MIB,
    )
    headings, row = cells(shown(seen))[3:5]
    assert (row[1], row[headings.index("saved")]) == ("waits for room", "48.0 MiB")


def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    deadline = time.monotonic() + PATIENCE
    while "\nState:\tT" not in Path(f"/proc/{pid}/status").read_text():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_stopped_processes_are_shown_and_not_asked_again(job):
    def states():
        found = {process["pid"]: process for process in surveyor.survey()}
        return [found[each.pid]["state"] for each in (first, second, job)], found[first.pid]

    def connection():
        (kept,) = (each for each in surveyor._silent.values() if each.pid == first.pid)
        return kept

    with puppet() as first, puppet() as second, contextlib.closing(Surveyor()) as surveyor:
        for each in first, second:
            each.do("from tenure import _core; block = _core.allocate(1, MIB, 0)")
            stop(each.pid)
        assert states()[0] == [None, None, "running"]
        before, (again, seen) = connection(), states()
        assert (again, connection()) == ([None, None, "running"], before)
        assert cells(shown(seen | {"lines": [], "lines_note": ""}))[1][1] == "not answering"
        for each in first, second:
            os.kill(each.pid, signal.SIGCONT)
        assert any(states()[0] == ["running"] * 3 for _ in range(PATIENCE))


def test_a_long_trace_is_read_in_turns_and_then_followed(tmp_path, monkeypatch):
    def lines():
        return [(line["at"]["line"], line["bytes"]) for line in followed.result[0]]

    def append(writer, file):
        file.write(writer.data[file.tell() :])
        file.flush()

    monkeypatch.setattr(recording, "_CHUNKS_IN_A_TURN", 1)
    followed, writer = recording.Recording(os.getpid(), "/elsewhere/own.trace"), Writer()
    first = writer.allocate(100, 1)
    writer.briefly(5, 2)  # the next one needs no definitions
    start = len(writer.data)
    writer.briefly(5, 2)
    writer.data += writer.data[start:] * 50_000
    with (tmp_path / "own.trace.77").open("wb") as file:
        append(writer, file)
        assert (followed.advance(), followed.result) == (
            False,
            ([], "being read: 66%"),
        )
        assert (followed.advance(), lines()) == (True, [(1, 100)])
        writer.allocate(300, 3)
        writer.allocate(200, 4)
        writer.free(first, 5)
        append(writer, file)
        assert (followed.advance(), lines()) == (True, [(3, 300), (4, 200)])

    writer = Writer()
    writer.allocate(7, 6)
    with (tmp_path / "own.trace.78").open("wb") as file:
        append(writer, file)
        assert (followed.advance(), lines()) == (True, [(6, 7)])
        writer.record(8, 0, 1, 1, 4_000_000_000)
        append(writer, file)
        assert (followed.advance(), lines()) == (True, [])
        assert followed.result[1] == "cannot be read: a block's origin is not defined"


class Screen:
    """A terminal with `tenure top` in it."""

    def __init__(self, stack):
        self.outer, self.inner = os.openpty()
        stack.callback(os.close, self.outer)
        stack.callback(os.close, self.inner)
        self.modes, self.written = termios.tcgetattr(self.inner), b""
        self.resize(100, 200)
        # It is the leader of its session, so the terminal becomes its own as it opens that.
        words = ["sh", "-c", 'exec "$0" top <>"$1" >&0', TENURE, os.ttyname(self.inner)]
        variables = environment(TERM="xterm", COLUMNS="500", LINES="500")
        self.top = stack.enter_context(
            subprocess.Popen(words, env=variables, start_new_session=True)
        )
        stack.callback(self.top.kill)

    def resize(self, width, height):
        fcntl.ioctl(self.outer, termios.TIOCSWINSZ, struct.pack("4H", height, width, 0, 0))

    def read_until(self, pattern):
        """Returns the lines of the frame in which it is found, as far as that."""
        for _ in range(10 * PATIENCE):
            if found := re.search(pattern, self.written):
                frame = self.written[: found.end()].rpartition(b"\x1b[H")[2]
                self.written = self.written[found.end() :]
                return re.sub(r"\x1b\[[\d;]*m", "", frame.decode()).splitlines()
            if select.select([self.outer], [], [], 0.1)[0]:
                self.written += os.read(self.outer, 1 << 16)
        raise AssertionError(f"{pattern} is not in {self.written[-1000:]}")

    def check_restored(self, status):
        self.read_until(rb"\x1b\[\?1049l.*\x1b\[\?25h")
        assert (self.top.wait(PATIENCE), termios.tcgetattr(self.inner)) == (status, self.modes)


@pytest.fixture
def screen():
    with contextlib.ExitStack() as stack:
        yield Screen(stack)


def test_the_live_view_follows_the_terminals_size_scrolls_and_ends_at_q(job, screen):
    screen.read_until(b"%d +(\x1b[^m]*m)?running" % job.pid)
    screen.resize(50, 4)
    lines = screen.read_until(rb"1-3 of \d+ lines")
    assert (len(lines), max(map(cell_len, lines)), lines[0].split()[0]) == (4, 50, "GPU")
    os.write(screen.outer, b"\x1b[Bj")
    screen.read_until(rb"3-5 of")
    os.write(screen.outer, b"q")
    screen.check_restored(0)


def test_the_terminal_is_restored_after_ctrl_c(screen):
    screen.read_until(b"q quits")
    assert termios.tcgetattr(screen.inner) != screen.modes
    os.write(screen.outer, b"\x03")
    screen.check_restored(-signal.SIGINT)
