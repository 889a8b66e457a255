"""An unchanged program of the driver's API under `tenure run`, on the CPU driver."""

import importlib.util
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support import (
    CPU_DRIVER,
    PATIENCE,
    PROGRAMS,
    TENURE,
    compile_library,
    environment,
    line_of,
    recorded,
    tenure,
)

SOURCE = PROGRAMS / "unchanged.c"
SMALL_CARD = {"TENURE_CPU_MEMORY": "64MiB"}
NO_DRIVER = 3  # the program's status


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    packages = getattr(importlib.util.find_spec("nvidia"), "submodule_search_locations", [])
    headers = [each for root in packages for each in Path(root).glob("*/include/cuda.h")]
    if not headers:
        pytest.skip("nvidia-cuda-runtime, which has cuda.h, is not installed")

    def build(*options):
        program = tmp_path_factory.mktemp("program") / "unchanged"
        command = [*shlex.split(os.getenv("CC", "cc")), "-g", f"-I{headers[0].parent}", SOURCE]
        subprocess.run([*command, *options, "-ldl", "-o", program], check=True, timeout=PATIENCE)
        return program

    return build


@pytest.fixture(scope="module")
def opening(build):
    return build()


@pytest.fixture(scope="module")
def linked(build, tmp_path_factory):
    return build("-DLINKED", compile_library(PROGRAMS / "stub.c", tmp_path_factory.mktemp("stub")))


@pytest.fixture(params=["opening", "linked"])
def program(request):
    return request.getfixturevalue(request.param)


def place(at):
    return os.path.basename(at["file"]), at["line"]


def marked(comment):
    return SOURCE.name, line_of(SOURCE, comment)


def test_its_memory_is_in_the_summary(program):
    ended = tenure("run", program, "copy", "leak")
    assert ended.returncode == 0, ended.stderr
    assert re.search(r"^device 0 +3\.0 MiB .* 1000 B in 1 block$", ended.stderr, re.MULTILINE)
    assert re.search(r"^pinned +1\.0 MiB .* 0 B$", ended.stderr, re.MULTILINE)


@pytest.mark.parametrize(("limit", "mib"), [("16MiB", 16), ("50%", 32), ("12.5 %", 8)])
def test_the_limit_is_its_total_and_all_that_it_gets(program, limit, mib):
    ended = tenure("run", "--limit", limit, program, "fill", "fill", **SMALL_CARD)
    assert (ended.returncode, ended.stdout) == (0, f"{mib} {mib}\n" * 2), ended.stderr


@pytest.mark.parametrize("limit", ["", "lots", "0.5", "101%", "8GiB%", "%"])
def test_a_bad_limit_stops_the_command_before_the_program(limit):
    ended = tenure("run", "--limit", limit, "echo", "started")
    assert (ended.returncode, ended.stdout) == (2, "")
    assert re.match(rf'tenure: --limit: .*"{limit}".*512MiB.*percentage', ended.stderr)


def test_a_leak_has_its_line(program, tmp_path):
    _, found = recorded(tmp_path, program, "copy", "leak", variables=environment())
    leaks = [(place(each["at"]), each["library"], each["bytes"]) for each in found["leaks"]]
    assert leaks == [(marked("leak"), "program", 1000)]


def test_a_program_that_dies_has_its_lines_too(linked, tmp_path):
    _, found = recorded(tmp_path, linked, "leak", "die", variables=environment())
    assert [place(each["at"]) for each in found["heaps"][0]["exit"]["lines"]] == [marked("leak")]


def test_checking_finds_an_overrun_and_nothing_in_a_clean_run(program, tmp_path):
    ended, found = recorded(tmp_path, "--check", program, "overrun", variables=environment())
    misuses = [(each["what"], place(each["allocated_at"])) for each in found["misuses"]]
    assert misuses == [("overrun", marked("overrun"))]
    assert "{}:{} ".format(*marked("overrun")) in ended.stderr
    _, clean = recorded(tmp_path, "--check", program, "copy", variables=environment())
    assert (clean["leaks"], clean["misuses"]) == ([], [])


def test_wrong_frees_are_named(program, tmp_path):
    ended, found = recorded(tmp_path, program, "free", variables=environment())
    assert [(each["what"], place(each["at"])) for each in found["misuses"]] == [
        ("free inside a block", marked("inner free")),
        ("repeated free", marked("second free")),
    ]
    assert place(found["misuses"][0]["allocated_at"]) == marked("freed wrongly")
    assert re.search(r"wrong frees refused in process \d+: 2\n", ended.stderr)


def test_its_own_pages_are_in_every_form_of_the_report(linked, tmp_path):
    _, found = recorded(tmp_path, linked, "pages", variables=environment())
    peak = found["heaps"][0]["peak"]
    assert (peak["live_bytes"], place(peak["lines"][0]["at"])) == (11 << 20, marked("pages"))
    assert [place(each["at"]) for each in found["leaks"]] == [marked("leaked pages")]
    trace, page, log = (tmp_path / name for name in ("trace", "page.html", "log.csv"))
    assert tenure("report", "--html", page, "--csv", log, trace).returncode == 0
    assert re.search(r"0x1[0-9a-f]{14}", page.read_text())
    # No pool has served the pages, so they are not played.
    first, second = (json.loads(tenure("replay", "--json", each).stdout) for each in (trace, log))
    assert first["peak_live_bytes"] == second["peak_live_bytes"] == 3 << 20


def test_each_child_process_has_the_limit(opening, linked):
    script = f"{shlex.quote(str(opening))} fill; cd /; {shlex.quote(str(linked))} fill"
    ended = tenure("run", "--limit", "8MiB", "sh", "-c", script)
    assert (ended.stdout, ended.stderr.count("device 0")) == ("8 8\n" * 2, 2)


def test_a_daemon_has_the_stand_in_after_the_command_has_ended(opening):
    listed = tenure("run", "--limit", "8MiB", "env", "-0").stdout.split("\0")[:-1]
    variables = dict(each.split("=", 1) for each in listed)
    ended = subprocess.run([opening, "fill"], env=variables, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (0, "8 8\n")


def test_a_child_of_install_has_the_stand_in(linked):
    code = "import subprocess, sys, tenure; tenure.install(); subprocess.run(sys.argv[1:])"
    variables = environment(TENURE_DEVICE_LIMIT="8MiB")
    command = [sys.executable, "-c", code, linked, "fill"]
    assert subprocess.check_output(command, env=variables, text=True, timeout=PATIENCE) == "8 8\n"


@pytest.mark.parametrize(
    ("arguments", "mode", "served"),
    [
        ([], None, True),
        ([], "off", False),
        ([], "on", True),
        (["--limit", "8MiB"], None, True),
        (["--limit", "8MiB"], "off", False),
        (["--limit", "8MiB", "env", "TENURE_INTERCEPT=off"], None, False),
        (["--limit", "8MiB", "env", "TENURE_INTERCEPT=off", TENURE, "run"], None, False),
        (["--limit", "8MiB", TENURE, "run"], None, True),
    ],
)
def test_an_installed_driver_gets_the_stand_in_unless_it_is_turned_off(
    opening, installed, arguments, mode, served
):
    variables = installed(CPU_DRIVER) | {"TENURE_INTERCEPT": mode, "TENURE_DEVICE_LIMIT": "8MiB"}
    ended = tenure("run", *arguments, opening, "copy", "fill", **variables, **SMALL_CARD)
    assert (ended.returncode, ended.stdout) == (0, "8 8\n" if served else "64 64\n"), ended.stderr


def test_with_no_driver_the_program_still_finds_none(opening):
    without = {"TENURE_DRIVER": None, "LD_LIBRARY_PATH": None}
    if subprocess.run([opening], env=environment(**without)).returncode != NO_DRIVER:
        pytest.skip("this machine has a GPU")
    assert tenure("run", "--limit", "8MiB", opening, **without).returncode == NO_DRIVER


def test_a_program_that_never_touches_cuda_loads_nothing():
    maps = tenure("run", "--limit", "8MiB", "cat", "/proc/self/maps").stdout
    assert ("libc." in maps, "libtenure" in maps, "libcuda" in maps) == (True, False, False)


def test_a_program_with_address_sanitizer_needs_no_option(build):
    ended = tenure("run", "--limit", "8MiB", build("-fsanitize=address"), "copy", "fill")
    assert (ended.returncode, ended.stdout) == (0, "8 8\n"), ended.stderr
    assert "Sanitizer" not in ended.stderr
