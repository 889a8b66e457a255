import os
import pty
import re
import shlex
import signal
import subprocess
import sys

import pytest
from support import LIBRARY, PATIENCE, PROGRAMS, TENURE, compile_library, environment, tenure

PRELUDE = f"""
import ctypes, os
library = ctypes.CDLL({str(LIBRARY)!r})
DEVICE, HOST = 1, 2
def allocate(mib, kind):
    block = ctypes.c_void_p()
    assert library.tenure_alloc(ctypes.byref(block), ctypes.c_size_t(mib << 20), kind, None) == 0
    return block
def free(block):
    library.tenure_free(block, None)
"""


def python(code):
    return [sys.executable, "-c", PRELUDE + code]


def table(result):
    return [re.split(r"\s{2,}", line) for line in result.stderr.splitlines()[1:]]


@pytest.mark.parametrize("status", [0, 3, 255])
def test_status_and_streams_are_the_programs(status):
    result = tenure("run", "sh", "-c", f"cat; echo oops >&2; exit {status}", stdin="[b]in\n")
    assert (result.returncode, result.stdout) == (status, "[b]in\n")
    assert result.stderr.startswith("oops\ntenure: no summary: the program did not use Tenure")


@pytest.mark.parametrize("prefix", [[], ["--"]])
def test_arguments_are_the_programs(prefix):
    result = tenure("run", *prefix, "printf", "<%s>", "--help", "--", "", "a b", "--version")
    assert result.stdout == "<--help><--><><a b><--version>"


def test_the_environment_gains_only_the_summary_file_and_what_installs_python():
    variables = {"PATH": os.environ["PATH"]}
    output = subprocess.run([TENURE, "run", "env"], env=variables, capture_output=True, text=True)
    names = {line.partition("=")[0] for line in output.stdout.splitlines()}
    # Where the command's path is long or has a space, pip starts it through a shell.
    gained = names - {"PATH", "PWD", "SHLVL", "_"}
    assert gained == {"PYTHONPATH", "TENURE_CONTROL", "TENURE_INSTALL", "TENURE_SUMMARY_FILE"}


@pytest.mark.parametrize("name", ["SIGKILL", "SIGSEGV", "SIGINT", "SIGTERM", "SIGPIPE"])
def test_death_by_signal_is_passed_on(name):
    result = tenure("run", "sh", "-c", f"ulimit -c 0; kill -{name[3:]} $$")
    assert result.returncode == -signal.Signals[name]
    assert f"killed by {name}" in result.stderr


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1"])
def test_signals_reach_the_program(name):
    code = f"""
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.{name}])
print(flush=True)
sys.exit(42 if signal.sigtimedwait([signal.{name}], {PATIENCE}) else 1)
"""
    command = [TENURE, "run", sys.executable, "-c", code]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment()) as process:
        process.stdout.readline()
        process.send_signal(signal.Signals[name])
        assert process.wait() == 42


def test_ctrl_c_reaches_the_program_once():
    # The command is stopped until the program has taken the terminal's signal, so that a forwarded
    # one cannot merge with it. It would then arrive before SIGTERM, which has a higher number.
    code = """
import signal, sys
watched = [signal.SIGINT, signal.SIGTERM]
signal.pthread_sigmask(signal.SIG_BLOCK, watched)
print("ready", flush=True)
signal.sigwait(watched)
print("interrupted", flush=True)
sys.exit(signal.sigwait(watched))
"""
    child, descriptor = pty.fork()
    if child == 0:
        os.execve(TENURE, [TENURE, "run", sys.executable, "-c", code], environment())
    with open(descriptor, "r+b", buffering=0) as terminal:
        assert b"ready" in terminal.readline()
        os.kill(child, signal.SIGSTOP)
        os.waitpid(child, os.WUNTRACED)
        terminal.write(b"\x03")
        assert b"interrupted" in terminal.readline()
        os.kill(child, signal.SIGTERM)
        os.kill(child, signal.SIGCONT)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == signal.SIGTERM


def test_a_program_that_cannot_start_gets_the_shells_status(write, tmp_path):
    statuses = {"no-such-program": 127, "": 127, write("#!/bin/sh\n", "plain"): 126, tmp_path: 126}
    for program, status in statuses.items():
        result = tenure("run", program)
        (message,) = result.stderr.splitlines()
        assert result.returncode == status
        assert message.startswith(f"tenure: cannot run {program}")


def test_no_program_is_a_usage_error():
    result = tenure("run")
    assert result.returncode == 2
    assert "name the program" in result.stderr


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", ">&-", "<&-"])
def test_a_broken_stream_leaves_the_status_alone(redirection):
    command = shlex.join([str(TENURE), "run", *python("allocate(1, HOST); exit(5)")])
    result = subprocess.run(
        f"{command} {redirection}", shell=True, env=environment(), capture_output=True
    )
    assert (result.returncode, result.stdout) == (5, b"")


def test_the_summary_has_a_row_for_each_kind():
    code = "allocate(3, DEVICE); free(allocate(5, DEVICE)); free(allocate(7, HOST))"
    headings, device, host = table(tenure("run", *python(code)))
    assert headings == ["kind", "peak live", "peak reserved", "reserved at exit", "still live"]
    assert (device[0], device[1], device[4]) == ("device 0", "8.0 MiB", "3.0 MiB in 1 block")
    assert (host[0], host[1], host[4]) == ("host", "7.0 MiB", "0 B")


def test_each_process_has_its_own_rows():
    first, second = (shlex.join(python(f"allocate({n}, HOST); print(os.getpid())")) for n in (1, 2))
    result = tenure("run", "sh", "-c", f"{first}; cd /; {second}")
    one, two = result.stdout.split()
    rows = [cells[:3] for cells in table(result)[1:]]
    assert rows == [[one, "host", "1.0 MiB"], [two, "host", "2.0 MiB"]]


def test_wrong_frees_are_reported():
    result = tenure("run", *python("block = allocate(1, DEVICE); free(block); free(block)"))
    assert re.search(r"wrong frees refused in process \d+: 1\n", result.stderr)


def test_an_outer_run_sees_the_summary_too():
    result = tenure("run", TENURE, "run", *python("allocate(3, HOST)"))
    assert result.stderr.count("3.0 MiB in 1 block") == 2


def test_a_damaged_summary_is_reported():
    result = tenure("run", "sh", "-c", """printf '[]\n{"pid":1' > "$TENURE_SUMMARY_FILE" """)
    assert (result.returncode, result.stderr) == (
        0,
        "tenure: summaries that could not be read: 2\n",
    )


def test_a_transport_that_is_imported_late_gets_classic_memory_from_then_on(tmp_path):
    (tmp_path / "ucxx.py").write_text(f"import ctypes; ctypes.CDLL('{tmp_path}/libucp.so.0')")
    compile_library(PROGRAMS / "stub.c", tmp_path).rename(tmp_path / "libucp.so.0")
    program = "import tenure; tenure.Buffer(1).close(); import ucxx; tenure.Buffer(1).close()"
    variables = {"PYTHONPATH": str(tmp_path), "TENURE_INTERCEPT": "off"}
    said = tenure("run", sys.executable, "-c", program, **variables).stderr
    assert "cannot send" not in said
    assert "device memory was classic, since UCX needs that" in said


def test_allocations_that_kernels_were_refused_are_in_the_summary():
    line = '{"pid":7,"driver":"cpu","wrong_frees":0,"refused_in_kernels":3,"memory":[]}'
    result = tenure("run", "sh", "-c", f"echo '{line}' >> $TENURE_SUMMARY_FILE")
    assert "in-kernel allocations refused in process 7: 3\n" in result.stderr
