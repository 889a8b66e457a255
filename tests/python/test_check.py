"""`tenure run --check` names the line of each planted fault, and nothing in a clean program."""

import importlib.util
import os
import shutil
import subprocess
import sys

import pytest
from support import PATIENCE, PROGRAMS, ROOT, compile_c, line_of, recorded

pytestmark = pytest.mark.usefixtures("driver")

FAULTS = "leak, repeated free, overrun, write after free"
LIBRARIES = {
    "cpu": ("tenure", "numba.cuda", "tenure.cuda_core"),
    "gpu": ("torch", "cupy", "numba.cuda"),
}


def check_faults(source, command, folder, *arguments):
    def place(at):
        return at and (os.path.basename(at["file"]), at["line"])

    def expected(comment):
        return source.name, line_of(source, comment)

    ended, found = recorded(folder, "--check", *command, FAULTS, *arguments)
    misuses = {each["what"]: each for each in found["misuses"]}
    assert [place(each["at"]) for each in found["leaks"]] == [expected("leak")]
    assert sorted(misuses) == ["overrun", "repeated free", "write after free"]
    for what, misuse in misuses.items():
        assert (place(misuse["allocated_at"]), misuse["count"]) == (expected(what), 1)
    assert (misuses["overrun"]["offset"], misuses["write after free"]["offset"]) == (1000, 7)
    assert place(misuses["write after free"]["freed_at"]) == expected("stale from here")
    assert place(misuses["repeated free"]["freed_at"]) == expected("first free")
    assert place(misuses["repeated free"]["at"]) == expected("second free")
    for fault in FAULTS.split(", "):
        assert f"{source.name}:{line_of(source, fault)} " in ended.stderr

    ended, clean = recorded(folder, "--check", *command, "none", *arguments)
    assert (clean["leaks"], clean["misuses"], clean["growing"]) == ([], [], [])
    assert source.name not in ended.stderr
    return found


@pytest.mark.skipif(not shutil.which("addr2line"), reason="addr2line is not installed")
def test_a_c_programs_faults_are_named(tmp_path):
    source = PROGRAMS / "planted.c"
    found = check_faults(source, [compile_c(source, tmp_path)], tmp_path)
    assert found["leaks"][0]["at"]["function"] == "main"


def test_faults_in_three_libraries_are_named(driver, tmp_path):
    needed = {"cpu": ("numba_cuda", "cuda"), "gpu": ("numba_cuda", "torch", "cupy")}[driver]
    if missing := [name for name in needed if not importlib.util.find_spec(name)]:
        pytest.skip(f"{missing[0]} is not installed")
    os.environ["PYTHONPATH"] = os.pathsep.join([str(PROGRAMS.parent), os.getenv("PYTHONPATH", "")])
    source = PROGRAMS / "planted.py"
    found = check_faults(source, [sys.executable, source], tmp_path, *LIBRARIES[driver])
    assert len({each["library"] for each in found["leaks"] + found["misuses"]}) == 3


@pytest.mark.only_on("gpu")
def test_compute_sanitizer_sees_single_blocks(tmp_path):
    if not (shutil.which("nvcc") and shutil.which("compute-sanitizer")):
        pytest.skip("the CUDA toolkit is not installed")
    program, build = tmp_path / "planted", ROOT / "build"
    link = [f"-I{ROOT / 'include'}", f"-L{build}", "-ltenure", f"-Xlinker=-rpath={build}"]
    subprocess.run(["nvcc", "-x", "cu", PROGRAMS / "planted.c", *link, "-o", program], check=True)
    os.environ["TENURE_CHECK"] = "sanitizer"
    for fault in ("none", "overrun", "write after free"):
        command = ["compute-sanitizer", "--nvtx=yes", "--report-api-errors=no", program, fault]
        output = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE).stdout
        assert ("SUMMARY: 0 errors" if fault == "none" else "Invalid __global__ write") in output
