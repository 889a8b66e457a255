"""Processes under `tenure run` that do as a test tells them, and the commands that act on them."""

import contextlib
import json
import os
import random
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

from support import PATIENCE, TENURE, environment, tenure

# It runs each piece of code that it is sent, and answers with the value if that is an expression.
_SCRIPT = """
import json, os, sys, tenure
MIB = 1 << 20
for line in sys.stdin:
    code, file = json.loads(line)
    try:
        compiled = compile(code, file, "eval")
    except SyntaxError:
        compiled = compile(code, file, "exec")
    print(json.dumps(eval(compiled)), flush=True)
"""
# Makes it a program of the driver's API.
ON_THE_DRIVER = f"""
sys.path.append({str(Path(__file__).parent)!r})
from cuda_calls import *
use_device()
"""
_POLL_SECONDS = 0.05
_LONGEST_GAP_SECONDS = 0.1


@contextlib.contextmanager
def _started(*command, **variables):
    """Under `tenure run`. All of its processes are gone afterwards."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [TENURE, "run", *command], env=environment(**variables), process_group=0, **pipes
    ) as run:
        try:
            yield run
        finally:
            if run.returncode is None:
                # `tenure run` passes this on, and then removes its folder.
                run.terminate()
                os.killpg(run.pid, signal.SIGCONT)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    run.wait(PATIENCE)
            if run.returncode is None:
                os.killpg(run.pid, signal.SIGKILL)


def _next_line(run):
    assert select.select([run.stdout], [], [], 5 * PATIENCE)[0], "the process hangs"
    line = run.stdout.readline()
    assert line, "the process has ended"
    return line


class Puppet:
    def __init__(self, run):
        self._run = run
        self.pid = self.do("os.getpid()")

    def tell(self, code, file="<told>"):
        print(json.dumps([code, file]), file=self._run.stdin, flush=True)

    def hear(self):
        return json.loads(_next_line(self._run))

    def do(self, code, file="<told>"):
        self.tell(code, file)
        return self.hear()

    def finish(self):
        self._run.communicate(timeout=PATIENCE)
        assert self._run.returncode == 0

    def seen(self, **variables):
        """What `tenure top --json` says of it."""
        listed = json.loads(command("top", "--json", **variables))
        (found,) = (process for process in listed if process["pid"] == self.pid)
        return found

    def seen_once(self, key, value):
        """The same, as soon as that has the value."""
        deadline = time.monotonic() + PATIENCE
        while (found := self.seen())[key] != value:
            assert time.monotonic() < deadline, found
            time.sleep(_POLL_SECONDS)
        return found


@contextlib.contextmanager
def puppet(*options, arguments=(), **variables):
    """The options are those of `tenure run`."""
    with _started(*options, sys.executable, "-c", _SCRIPT, *arguments, **variables) as run:
        yield Puppet(run)


def command(*words, **variables):
    """The output of a `tenure` command that succeeds."""
    result = tenure(*map(str, words), **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout


def check_pauses_change_nothing(program, pauses, folder, **variables):
    """The program takes the most steps to do, and a file whose appearance ends it sooner.

    It prints "ready" once it has used the GPU, and at last its steps and its results."""
    stop = folder / "stop"
    with _started(*program, str(10**9), stop, **variables) as run:
        assert _next_line(run) == "ready\n"
        for _ in range(pauses):
            time.sleep(random.uniform(0, _LONGEST_GAP_SECONDS))
            assert "is on the host" in command("pause", run.pid)
            time.sleep(random.uniform(0, _LONGEST_GAP_SECONDS))
            assert "is running" in command("resume", run.pid)
        stop.touch()
        steps, *results = run.communicate(timeout=PATIENCE)[0].split()
    assert (run.returncode, int(steps) > 1, bool(results)) == (0, True, True)

    with _started(*program, steps, folder / "never", **variables) as run:
        undisturbed = run.communicate(timeout=5 * PATIENCE)[0].split()
    assert (run.returncode, undisturbed) == (0, ["ready", steps, *results])
