"""Processes that share a simulated card: lending, `tenure trim`, `pause` and `resume`."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import time

import pytest
from support import PATIENCE, PROGRAMS, TENURE, environment, tenure

from tenure._cli import orders, processes
from tenure._cli.output import CommandError

STEERED = [sys.executable, PROGRAMS / "steered.py"]
MIB = 1 << 20


class Job:
    def __init__(self, variables, *command):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.run = subprocess.Popen(
            [TENURE, "run", *command], env=variables, text=True, start_new_session=True, **pipes
        )
        self.pid = str(self.run.pid)

    def tell(self, line):
        print(line, file=self.run.stdin, flush=True)

    def hear(self):
        return self.run.stdout.readline().strip()

    def do(self, *lines):
        for line in lines:
            self.tell(line)
            assert self.hear() == "done"
        return self

    def has_answered(self):
        return bool(select.select([self.run.stdout], [], [], 0.3)[0])

    @contextlib.contextmanager
    def links(self):
        with processes.connected() as everyone:
            yield [each for each in everyone if processes.descends_from(each.pid, self.run.pid)]

    def counts(self):
        with self.links() as links:
            return [each.ask("counts", PATIENCE) for each in links]

    def states(self):
        return [each["state"] for each in self.counts()]

    def reserved(self):
        return self.counts()[0]["memory"][0]["reserved_bytes"] // MIB

    def signal(self, number):
        os.kill(self.counts()[0]["pid"], number)

    def finish(self):
        errors = self.run.communicate(timeout=PATIENCE)[1]
        return self.run.returncode, errors


@pytest.fixture
def start(tmp_path):
    card = {"TENURE_CPU_CARD": str(tmp_path / "card"), "TENURE_CPU_MEMORY": "100MiB"}
    jobs = []

    def start(*command, **variables):
        variables = environment(**card, **{"TENURE_LEND": "on"} | variables)
        jobs.append(Job(variables, *(command or STEERED)))
        return jobs[-1]

    yield start
    for job in jobs:
        with job.run:
            if job.run.poll() is None:
                os.killpg(job.run.pid, signal.SIGKILL)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_two_jobs_that_do_not_fit_together_take_turns(start):
    first, second = start().do("allocate 70"), start()
    second.tell("allocate 70")
    assert second.hear() == "error 2"
    assert "is paused: 70.0 MiB is on the host" in tenure("pause", first.pid).stdout
    first.tell("verify")
    second.do("allocate 70")

    refused = tenure("resume", first.pid)
    assert refused.returncode == 1
    assert "stays paused: 70.0 MiB is needed on device 0, and 30.0 MiB is free" in refused.stderr
    assert not first.has_answered()
    assert tenure("pause", second.pid).returncode == tenure("resume", first.pid).returncode == 0
    assert first.hear() == "done"
    assert first.finish()[0] == tenure("resume", second.pid).returncode == 0
    assert second.do("verify").finish()[0] == 0


def test_idle_memory_is_lent_and_a_working_jobs_is_not(start):
    resting, working = start().do("allocate 10", "cache 40"), start().do("work 30")
    borrower = start().do("allocate 56")
    assert resting.reserved() == 10
    borrower.tell("allocate 20")
    assert borrower.hear() == "error 2"
    assert working.reserved() == 30
    resting.do("verify")


def test_two_borrowers_at_once_both_fit_and_a_hopeless_one_takes_nothing(start):
    first, second = start().do("allocate 2"), start().do("allocate 2")
    lender = start().do("cache 90")
    first.tell("allocate 98")
    assert (first.hear(), lender.reserved()) == ("error 2", 90)
    first.tell("allocate 30")
    second.tell("allocate 30")
    assert first.hear() == second.hear() == "done"


def test_a_block_that_is_launched_on_just_after_its_free_stays(start):
    job = start().do("use_what_is_freed")
    for order in ("trim", "pause", "resume", "pause", "resume"):
        assert tenure(order, job.pid).returncode == 0
    assert job.do("verify").states() == ["running"]


def test_a_block_that_is_launched_on_long_after_its_free_is_kept_on_the_host(start):
    job = start().do("fill_and_free 40")
    said = tenure("trim", job.pid).stdout
    assert "gave back 40.0 MiB. The host keeps 40.0 MiB of freed blocks" in said
    start().do("allocate 100")
    job.do("verify")


def test_a_paused_job_handles_a_signal_and_runs_its_exit_handlers(start):
    signalled = start().do("handle_sigterm", "allocate 10")
    exiting = start().do("call_at_exit", "allocate 10")
    assert tenure("pause", signalled.pid).returncode == tenure("pause", exiting.pid).returncode == 0
    signalled.tell("verify")
    assert not signalled.has_answered()
    signalled.run.terminate()
    assert (signalled.finish()[0], exiting.finish()[0]) == (7, 0)


def test_a_pause_that_is_undone_leaves_an_idle_job_able_to_wake(start):
    job = start("--pause-idle", "300ms", *STEERED).do("allocate 10")
    eventually(lambda: job.states() == ["paused"])
    with job.links() as (link,):
        for order in ("hold 5000", "pause", "undo"):
            assert link.ask(order, PATIENCE)["status"] == "TENURE_OK"
    job.do("verify")


def test_a_lender_that_is_stopped_or_unwilling_gives_nothing(start):
    stopped, unwilling = start().do("cache 40"), start(TENURE_LEND="off").do("cache 40")
    pid = stopped.counts()[0]["pid"]
    os.kill(pid, signal.SIGSTOP)
    borrower = start()
    borrower.tell("allocate 50")
    assert borrower.hear() == "error 2"
    os.kill(pid, signal.SIGCONT)
    assert stopped.reserved() == unwilling.reserved() == 40
    borrower.do("allocate 50")


def test_trim_takes_idle_memory_and_breaks_no_capture(start):
    job = start().do("allocate 10", "cache 40", "begin_capture")
    assert tenure("trim", job.pid).returncode == 0
    job.do("end_capture")
    assert tenure("trim", job.pid).returncode == 0
    assert job.reserved() == 10


def test_a_job_is_paused_whole_or_not_at_all(start, tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "orders")
    script = f'"$@" < {tmp_path}/orders & "$@"; wait'
    job = start("sh", "-c", script, "sh", *STEERED).do("allocate 10")
    with open(tmp_path / "orders", "w", buffering=1) as other:
        other.write("allocate 20\nbegin_capture\n")
        assert job.hear() == job.hear() == "done"
        monkeypatch.setattr(orders, "_HOLD_MILLISECONDS", (50, 50))
        with pytest.raises(CommandError, match="a graph capture is open"):
            orders.pause(job.run.pid)
        assert job.states() == ["running"] * 2
        job.do("verify")
        other.write("end_capture\n")
        assert job.hear() == "done"
        assert tenure("pause", job.pid).stdout.count("is paused") == 2
        assert job.states() == ["paused"] * 2
    assert job.finish()[0] == 0, "a paused process can exit"


def test_a_command_that_dies_lets_go_of_its_hold(start):
    job = start().do("allocate 10")
    with job.links() as (link,):
        assert link.ask("pause", PATIENCE)["cause"] == "the order is unknown, or out of turn"
        assert link.ask("hold 5000", PATIENCE)["status"] == "TENURE_OK"
        job.tell("verify")
        assert not job.has_answered()
    assert job.hear() == "done"


def test_an_idle_job_is_paused_and_waits_for_room(start):
    job = start("--pause-idle", "300ms", *STEERED).do("allocate 70")
    eventually(lambda: job.states() == ["paused"])
    other = start().do("allocate 70")
    job.tell("verify")
    assert "is paused, and waits to resume: 70.0 MiB is needed" in job.run.stderr.readline()
    assert job.counts()[0]["waits_for_room"]
    other.finish()
    assert job.hear() == "done"


def test_python_pauses_and_discards(start):
    job = start().do("allocate 10")
    job.tell("pause_with_a_cache")
    assert job.hear() == "10 8"
    job.do("verify")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_job_gets_its_summary_and_leaves_the_card_free(start, number):
    job = start().do("allocate 70")
    assert tenure("pause", job.pid).returncode == 0
    time.sleep(1)
    job.signal(number)
    status, errors = job.finish()
    assert status == -number
    assert "70.0 MiB in 1 block" in errors
    assert f"killed by {number.name}\n" in errors
    start().do("allocate 100")


def test_without_the_stand_in_a_pause_says_what_to_do(start):
    program = "import tenure; kept = tenure.Buffer(1); print('done', flush=True); input()"
    job = start(sys.executable, "-c", program, TENURE_INTERCEPT="off")
    assert job.hear() == "done"
    assert "from `tenure run`" in tenure("pause", job.pid).stderr


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["pause", "12abc"], 2, "is no process id"),
        (["resume", "99999999"], 1, "there is no process 99999999"),
        (["run", "--pause-idle", "5", "true"], 2, "a time such as 30s"),
    ],
)
def test_bad_arguments_are_named(words, status, cause):
    ended = tenure(*words)
    assert ended.returncode == status
    assert cause in ended.stderr


def test_a_process_that_uses_no_gpu_takes_no_orders(start):
    job = start(sys.executable, "-c", "print('done', flush=True); input()")
    assert job.hear() == "done"
    assert "once it uses a GPU" in tenure("trim", job.pid).stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_gets_no_answer(start):
    job = start().do("allocate 10")
    pid = job.counts()[0]["pid"]
    (name,) = (each for each in processes.socket_names() if f"/{pid}." in each)
    with socket.socket(socket.AF_UNIX) as link:
        os.seteuid(65534)
        try:
            link.connect(f"\0{name}")
        finally:
            os.seteuid(0)
        with contextlib.suppress(ConnectionError):
            link.sendall(b"counts\n")
            assert link.recv(1) == b""
