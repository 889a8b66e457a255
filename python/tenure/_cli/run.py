"""`tenure run`: starts a program on Tenure, passes signals on to it, then summarizes its memory."""

import contextlib
import errno
import os
import resource
import shlex
import signal
import tempfile
from pathlib import Path
from typing import NoReturn

from tenure import _core, _stand_in
from tenure._cli import recording
from tenure._cli.output import CommandError, say
from tenure._cli.summary import print_summary
from tenure._install import pass_to_children

_SUMMARY_VARIABLE = "TENURE_SUMMARY_FILE"

# The shell's statuses for a program that did not start.
_CANNOT_EXECUTE = 126
_NOT_FOUND = 127

_FORWARDED = {
    signal.SIGALRM,
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
_FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
_ENDING = {*_FROM_KEYBOARD, signal.SIGHUP, signal.SIGTERM}
_SENT_BY_KERNEL = 0x80  # SI_KERNEL
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def run(
    program: list[str],
    output: str | None,
    check: bool,
    limit: str | None,
    pause_idle: str | None,
    spill: bool,
) -> int:
    environment = _callers_environment()
    if limit is not None:
        _set_option(environment, "--limit", "device_limit", limit)
    if pause_idle is not None:
        _set_option(environment, "--pause-idle", "pause_idle", pause_idle)
        environment["TENURE_CONTROL"] = "on"
    if spill:
        _set_option(environment, "--spill", "spill", "on")
    given = {"--spill": spill or None, "--pause-idle": pause_idle, "--limit": limit}
    _place_stand_in(environment, next((flag for flag in given if given[flag] is not None), None))
    trace = None if output is None else recording.prepare(output)
    # From here on a signal is only ever taken by sigwaitinfo(), so none can cut the clean-up short.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    callers_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_FORWARDED, signal.SIGCHLD})

    with tempfile.TemporaryDirectory(prefix="tenure-", ignore_cleanup_errors=True) as folder:
        summary_file = Path(folder, "summary").absolute()
        summary_file.touch()
        last_counts = summary_file.with_suffix(".last")
        last_counts.mkdir()
        environment[_SUMMARY_VARIABLE] = str(summary_file)
        if check:
            environment["TENURE_CHECK"] = "on"
            trace = trace or summary_file.with_name("trace")
        if trace:
            environment["TENURE_TRACE_FILE"] = str(trace)
        pass_to_children(environment)
        status = _wait(_start(program, environment, callers_mask))
        # Whatever happens to the summary, the status stays the program's.
        with contextlib.suppress(OSError):
            lines = summary_file.read_bytes()
            _pass_on(lines)
            last_lines = [each.read_bytes() for each in last_counts.glob("*[0-9]")]
            print_summary(lines, last_lines, killed_by=-status if status < 0 else None)
            _tell_of_traces(recording.traces_of(trace) if trace else [], output, check)

    if status < 0:
        die_by(-status)
    return status


def _set_option(environment: dict[str, str], flag: str, name: str, value: str) -> None:
    try:
        _core.set_option(name, value)
    except _core.Error as error:
        raise CommandError(f"{flag}: {error}", 2) from None
    environment[f"TENURE_{name.upper()}"] = value


def _place_stand_in(environment: dict[str, str], needed_by: str | None) -> None:
    try:
        wanted = _stand_in.is_wanted(environment)
    except _stand_in.StandInError as error:
        raise CommandError(str(error), 2) from None
    if not wanted and needed_by in ("--spill", "--pause-idle"):
        raise CommandError(f"{needed_by} needs the stand-in, but TENURE_INTERCEPT is off", 2)
    if not wanted:
        _stand_in.take_off_path(environment)
        return
    try:
        _stand_in.put_on_path(environment)
    except _stand_in.NoDriverError as error:
        if needed_by == "--spill":
            say(f"nothing will be spilled, since {error}")
        elif needed_by:
            say(f"{needed_by} will not cover the program's own calls to CUDA, since {error}")
    except (_stand_in.StandInError, OSError) as error:
        if needed_by:
            message = f"{needed_by} needs the stand-in for the driver, but {error}"
            raise CommandError(message) from None
        say(f"the stand-in for the driver is not used: {error}")
        environment[_stand_in.MODE_VARIABLE] = "off"


def _tell_of_traces(traces: list[Path], output: str | None, check: bool) -> None:
    if check and traces:
        # It needs NumPy, which other runs need not wait for.
        from tenure._cli.report import print_problems

        print_problems([str(each) for each in traces])
    if output is not None and traces:
        say(f"see the lines with: tenure report {shlex.quote(output)}")


def die_by(number: int) -> NoReturn:
    """Ends this process by a signal, which a shell or a scheduler can tell from an exit status."""
    # A core file of this process would replace the program's.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # SIGKILL has no action to restore
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    signal.raise_signal(number)
    # The first process of a container is immune to its own signals.
    os._exit(128 + number)


def _callers_environment() -> dict[str, str]:
    """The environment as it was before Python started, which sets LC_CTYPE in the C locale."""
    try:
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    except OSError:
        return dict(os.environ)
    pairs = (os.fsdecode(entry).partition("=") for entry in entries)
    return {name: value for name, equals, value in pairs if name and equals}


def _start(program: list[str], environment: dict[str, str], mask: set[int]) -> int:
    name = program[0]
    try:
        return os.posix_spawnp(
            name, program, environment, setsigmask=mask, setsigdef=_IGNORED_BY_PYTHON
        )
    except ValueError:
        raise CommandError("cannot run a program with an empty name", _NOT_FOUND) from None
    except OSError as error:
        status = _NOT_FOUND if error.errno == errno.ENOENT else _CANNOT_EXECUTE
        hint = ""
        if status == _NOT_FOUND and os.path.isfile(name):
            hint = "; its interpreter is missing" if "/" in name else f"; try ./{name}"
        elif error.errno == errno.ENOEXEC:
            hint = "; a script needs a #! line"
        raise CommandError(f"cannot run {name}: {error.strerror}{hint}", status) from None


def _wait(child: int) -> int:
    """Forwards signals until the child ends. Returns its status, or minus its fatal signal."""
    while True:
        received = signal.sigwaitinfo({*_FORWARDED, signal.SIGCHLD})
        if received.si_signo == signal.SIGCHLD:
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
        elif not _has_reached(child, received):
            with contextlib.suppress(PermissionError):  # the program has become another user
                os.kill(child, received.si_signo)
        if received.si_signo in _ENDING:
            # It imports socket, which a run starts faster without.
            from tenure._cli.orders import wake

            with contextlib.suppress(OSError):
                wake(child)


def _has_reached(child: int, received: signal.struct_siginfo) -> bool:
    """The terminal signals the whole process group, and a second Ctrl-C means more than one."""
    typed = received.si_signo in _FROM_KEYBOARD and received.si_code == _SENT_BY_KERNEL
    return received.si_pid == child or (typed and os.getpgid(child) == os.getpgrp())


def _pass_on(lines: bytes) -> None:
    """Whoever set the variable for this process, such as an outer `tenure run`, gets them too."""
    if lines and (path := os.getenv(_SUMMARY_VARIABLE)):
        with contextlib.suppress(OSError), open(path, "ab") as file:
            file.write(lines)
