"""`tenure trim`, `pause` and `resume`, each for a process and all that it has started."""

import contextlib
import os
import time
from collections.abc import Collection, Iterator

from tenure._cli.output import CommandError, format_bytes
from tenure._cli.processes import Answer, NoAnswerError, Process, connected, descends_from

# Work may be waiting for what a gate holds back, even another process's. So all let go between
# tries, and the first tries are short.
_HOLD_MILLISECONDS = (*[100] * 5, *[300] * 5, 1000, 1000, 2000, 4000)
_BETWEEN_TRIES_SECONDS = 0.02
_MAY_PASS = ("TENURE_BUSY", "TENURE_CAPTURING")
_ANSWER_SECONDS = 5
_WAKE_SECONDS = 0.2
# Moving a large card's memory takes a minute at most. This is for a process that is stopped.
_MOVE_SECONDS = 600
_WITHOUT_STAND_IN = ". It runs without the stand-in, so most of its idle memory cannot be taken"


def trim(pid: int) -> None:
    with _processes_of(pid) as processes:
        answers = _order(processes, "trim", _MOVE_SECONDS)
        for process, counts in _order(processes, "counts", _ANSWER_SECONDS).items():
            _require(process, answers[process], "trim")
            released = format_bytes(answers[process]["bytes"])
            note = _what_is_lodged(counts) if processes[process]["stand_in"] else _WITHOUT_STAND_IN
            print(f"process {process.pid} gave back {released}{note}")


def pause(pid: int) -> None:
    with _processes_of(pid) as processes:
        # Behind a closed gate, a library's cache would have to be saved like live memory.
        _order(processes, "trim", _MOVE_SECONDS)
        _hold_all(processes)
        answers = _order(processes, "pause", _MOVE_SECONDS)
        if any(answer["cause"] for answer in answers.values()):
            _undo_pause(answers)
        for process, counts in _order(processes, "counts", _ANSWER_SECONDS).items():
            places = _where_memory_is(counts) + _what_is_lodged(counts)
            print(f"process {process.pid} is paused{places}")


def resume(pid: int) -> None:
    with _found(pid) as processes:
        failures = []
        silent = {process: each for process, each in processes.items() if each.get("cause")}
        answers = _order(processes.keys() - silent.keys(), "resume", _MOVE_SECONDS) | silent
        for process in processes:
            answer = answers[process]
            if answer["cause"]:
                failures.append(f"process {process.pid} stays paused: {answer['cause']}")
            else:
                print(f"process {process.pid} is running")
        if failures:
            raise CommandError(f"{'; '.join(failures)}. The resume can be repeated")


def wake(pid: int) -> None:
    """Lets any call resume them, so that a thread which waits at the gate can handle a signal."""
    with connected() as everyone:
        _order([each for each in everyone if descends_from(each.pid, pid)], "wake", _WAKE_SECONDS)


@contextlib.contextmanager
def _found(pid: int) -> Iterator[dict[Process, Answer]]:
    """Each with its counts, or with the cause that it has given none."""
    with connected() as everyone:
        chosen = [each for each in everyone if descends_from(each.pid, pid)]
        if not chosen:
            raise CommandError(_why_not_found(pid))
        yield _order(chosen, "counts", _ANSWER_SECONDS)


@contextlib.contextmanager
def _processes_of(pid: int) -> Iterator[dict[Process, Answer]]:
    """The same, if all of them answer."""
    with _found(pid) as processes:
        for process, counts in processes.items():
            _require(process, counts, "reach")
        yield processes


def _why_not_found(pid: int) -> str:
    try:
        if os.stat(f"/proc/{pid}").st_uid != os.geteuid():
            return f"process {pid} is another user's"
    except OSError:
        return f"there is no process {pid}"
    return (
        f"neither process {pid} nor any that it has started takes orders. A process does once it "
        "uses a GPU under `tenure run` or install()"
    )


def _order(processes: Collection[Process], order: str, seconds: float) -> dict[Process, Answer]:
    """They carry it out at the same time. One that does not answer has that as its cause."""
    for process in processes:
        process.tell(order)
    answers = {}
    for process in processes:
        try:
            answers[process] = process.hear(seconds)
        except NoAnswerError as error:
            answers[process] = {"status": None, "cause": str(error)}
    return answers


def _require(process: Process, answer: Answer, action: str) -> None:
    if answer.get("cause"):
        raise CommandError(f"cannot {action} process {process.pid}: {answer['cause']}")


def _what_is_lodged(counts: Answer) -> str:
    lodged = sum(card["lodged_bytes"] for card in counts.get("cards", ()))
    note = f". The host keeps {format_bytes(lodged)} of freed blocks until it next allocates"
    return note if lodged else ""


def _hold_all(processes: dict[Process, Answer]) -> None:
    for milliseconds in _HOLD_MILLISECONDS:
        answers = _order(processes, f"hold {milliseconds}", milliseconds / 1e3 + _ANSWER_SECONDS)
        failed = {process: answer for process, answer in answers.items() if answer["cause"]}
        for process, answer in failed.items():
            if answer["status"] not in _MAY_PASS:
                _require(process, answer, "pause")
        if not failed:
            return
        _order(processes, "release", _ANSWER_SECONDS)
        time.sleep(_BETWEEN_TRIES_SECONDS)
    _require(*failed.popitem(), "pause")


def _undo_pause(answers: dict[Process, Answer]) -> None:
    causes = [
        f"cannot pause process {process.pid}: {answer['cause']}"
        for process, answer in answers.items()
        if answer["cause"]
    ]
    paused = [process for process, answer in answers.items() if not answer["cause"]]
    for process, answer in _order(paused, "undo", _MOVE_SECONDS).items():
        if answer["cause"]:
            causes.append(f"process {process.pid} stays paused: {answer['cause']}")
    raise CommandError("; ".join(causes))


def _where_memory_is(counts: Answer) -> str:
    places = {
        "saved_bytes": "is on the host",
        "discarded_bytes": "was discarded",
        "staying_bytes": "cannot move, and stays on the card",
    }
    sums = {key: sum(card[key] for card in counts.get("cards", [])) for key in places}
    parts = [f"{format_bytes(sums[key])} {place}" for key, place in places.items() if sums[key]]
    return f": {'; '.join(parts)}" if parts else ""
