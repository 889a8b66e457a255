"""`tenure run --spill`: what it says, and what the other commands show of it."""

import json
import subprocess
import sys

import pytest
from puppets import ON_THE_DRIVER, command, puppet
from support import ROOT, environment, recorded, tenure

MIB = 1 << 20
JOB = f"""
import sys, tenure
{ON_THE_DRIVER}
blocks = [make("cuMemAlloc", 8 << 20) for _ in range(3)]
for value in range(12):
    fill(blocks[value % 3], 8 << 20, value)
assert [values_at(block, 8 << 20) for block in blocks] == [[9], [10], [11]]

def free(block):
    call("cuMemFree", block)
"""
SPILL = "--spill", "--limit", "16MiB"


def run(*options, code=JOB, **variables):
    return tenure("run", *options, sys.executable, "-c", code, **variables)


def test_it_says_once_that_it_spills_and_the_summary_says_how_much():
    ended = run(*SPILL)
    assert ended.returncode == 0
    assert ended.stderr.count("spills to the host") == 1
    assert (
        "spilled up to 8.0 MiB of device 0 to the host, moved 0 B, and lost about" in ended.stderr
    )


def test_a_job_that_fits_hears_nothing_of_it():
    ended = run("--spill")
    assert (ended.returncode, "spill" in ended.stderr) == (0, False)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"TENURE_CPU_HOST_PAGES": "0"}, "the driver has no host pages"),
        ({"TENURE_CPU_VERSION": "12010"}, "They need CUDA 12.2"),
        ({"TENURE_DEVICE_BACKING": "classic"}, "its memory is classic"),
    ],
)
def test_a_device_that_cannot_spill_says_so_before_it_is_full(variables, cause):
    ended = run("--spill", **variables)
    assert (ended.returncode, ended.stderr.count("cannot spill")) == (0, 1)
    assert cause in ended.stderr


def test_without_the_stand_in_the_program_does_not_start():
    ended = run("--spill", code="print('started')", TENURE_INTERCEPT="off")
    assert (ended.returncode, ended.stdout) == (2, "")
    assert "--spill needs the stand-in" in ended.stderr


def test_the_variable_without_the_command_says_why_nothing_spills():
    ended = subprocess.run(
        [sys.executable, "-c", "import tenure; tenure.Buffer(24 << 20)"],
        env=environment(TENURE_SPILL="on", TENURE_DEVICE_LIMIT="16MiB"),
        capture_output=True,
        text=True,
    )
    assert "do not pass the stand-in" in ended.stderr
    assert "OutOfMemoryError" in ended.stderr


def test_the_counts_and_top_show_it_and_a_peak_outlasts_a_measurement():
    with puppet(*SPILL) as job:
        job.do(JOB)
        seen = job.seen()
        assert seen["cards"][0]["held_bytes"] == 16 * MIB
        assert [row["spilled_bytes"] for row in seen["memory"]] == [8 * MIB]
        heading, *rows = command("top").split("\n\n")[1].splitlines()
        assert all(word in heading.split() for word in ("spilled", "moved", "lost"))
        assert ["8.0 MiB" in row for row in rows if row.split()[0] == str(job.pid)] == [True]
        job.do("for block in blocks: free(block)\ntenure.trim()\nwith tenure.measure_peak(): pass")
        counts = job.do("vars(tenure.stats())")
        assert (counts["spilled_bytes"], counts["peak_spilled_bytes"]) == (0, 8 * MIB)
        assert counts["spill_nanoseconds"] > 0


def test_the_report_shows_it(tmp_path):
    homecoming = "free(blocks[0]); tenure.trim()\nwhile tenure.stats().spilled_bytes: pass"
    job = sys.executable, "-c", JOB + homecoming
    ended, report = recorded(tmp_path, *SPILL, *job, variables=environment())
    (heap,) = report["heaps"]
    assert (ended.returncode, heap["peak_spilled_bytes"], heap["spill_moved_bytes"]) == (
        0,
        8 * MIB,
        8 * MIB,
    )
    assert heap["spill_seconds"] > 0
    text = command("report", tmp_path / "trace")
    assert "Up to 8.0 MiB of device 0 was spilled to the host. That moved 8.0 MiB" in text
    assert (
        json.loads(command("replay", "--json", tmp_path / "trace"))["peak_live_bytes"] == 24 * MIB
    )


def test_the_log_plays_through_the_simulator_and_overwrites_nothing(tmp_path):
    log = tmp_path / "log"
    assert run(*SPILL, TENURE_SPILL_LOG=str(log)).returncode == 0
    written = log.read_text()
    played = subprocess.run(
        [ROOT / "build/tests/unit/spill_replay", log], capture_output=True, text=True, check=True
    )
    rows = [line.strip("| ").split(" | ") for line in played.stdout.splitlines()[2:]]
    assert int(rows[-1][0]) == written.count("launch") == 15
    assert sum(float(row[-1]) for row in rows) > 0
    assert "cannot make the new file" in run(*SPILL, TENURE_SPILL_LOG=str(log)).stderr
    assert log.read_text() == written
