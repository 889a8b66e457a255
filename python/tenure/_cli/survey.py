"""Asks all of this user's processes for their counts, for `tenure top` and `tenure metrics`.

A survey is the list that `tenure top --json` prints, whose keys docs/command.md describes.
"""

import contextlib
import select
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from tenure._cli import nvml
from tenure._cli.processes import Answer, NoAnswerError, Process, connect, socket_names
from tenure._trace.file import decode

STATES = RUNNING, PAUSED, WAITS_FOR_ROOM, NOT_ANSWERING = (
    "running",
    "paused",
    "waits for room",
    "not answering",
)
# The kinds of memory that lie on a card. Managed memory may be anywhere.
ON_A_CARD = ("device", "kernel")

# For all processes together. One that is not stopped takes a millisecond or so.
_ANSWER_SECONDS = 1.0
# An answer is sent in one piece, so its end is not far behind its start.
_REST_OF_ANSWER_SECONDS = 0.1
_UUID_GROUPS = ((0, 8), (8, 12), (12, 16), (16, 20), (20, 32))


class Surveyor:
    """For one thread at a time."""

    def __init__(self) -> None:
        # A stopped process is not asked again until it has answered. Each new connection would
        # stay in its socket's queue, and once that is full nobody can reach it.
        self._silent: dict[str, Process] = {}

    def close(self) -> None:
        while self._silent:
            self._silent.popitem()[1].close()

    def survey(self) -> list[Answer]:
        for name in _with_news(self._silent, 0):
            self._silent.pop(name).close()
        names = socket_names() - self._silent.keys()
        asked = {name: process for name in names if (process := connect(name))}
        for process in asked.values():
            process.tell("counts")

        found = []
        deadline = time.monotonic() + _ANSWER_SECONDS
        while asked and (ready := _with_news(asked, deadline - time.monotonic())):
            for process in map(asked.pop, ready):
                with contextlib.closing(process), contextlib.suppress(NoAnswerError):
                    found.append(_describe(process.pid, process.hear(_REST_OF_ANSWER_SECONDS)))
        self._silent |= asked
        found += [_describe(process.pid, None) for process in self._silent.values()]

        found.sort(key=lambda process: process["pid"] or 0)
        _add_whole_cards(found)
        return found


def survey_once() -> list[Answer]:
    with contextlib.closing(Surveyor()) as surveyor:
        return surveyor.survey()


def state_of(process: Answer) -> str:
    """One of STATES."""
    return WAITS_FOR_ROOM if process["waits_for_room"] else process["state"] or NOT_ANSWERING


def cards_of(processes: list[Answer]) -> list[Answer]:
    """Each card once. Only the figures of the whole card mean anything here."""
    cards = {card["uuid"]: card for process in processes for card in process["cards"]}
    return sorted(cards.values(), key=lambda card: card["number"])


def rows_of(rows: list[Answer], kinds: Collection[str], device: int) -> Iterator[Answer]:
    """Takes a process's `memory` or its `libraries`."""
    return (row for row in rows if row["kind"] in kinds and row["device"] == device)


def _with_news(processes: dict[str, Process], seconds: float) -> list[str]:
    """Waits until some have answered or ended, and returns their names."""
    poller = select.poll()
    for process in processes.values():
        poller.register(process, select.POLLIN)
    ready = dict(poller.poll(max(seconds, 0) * 1e3))
    return [name for name, process in processes.items() if process.fileno() in ready]


def _describe(pid: int, counts: Answer | None) -> Answer:
    """The id in the counts is the one that the process knows, which differs in a container."""
    process: Answer = {"pid": None, "state": None, "waits_for_room": False, "trace_file": ""}
    process |= {"memory": [], "libraries": [], "cards": []} | (counts or {})
    process |= {"pid": pid or None, "command": _command_of(pid)}
    for card in process["cards"]:
        rows = rows_of(process["memory"], ON_A_CARD, card["device"])
        reserved = sum(row["reserved_bytes"] - row["spilled_bytes"] for row in rows)
        card["held_bytes"] = card["staying_bytes"] if process["state"] == PAUSED else reserved
        card["uuid"] = "-".join(["GPU", *(card["uuid"][a:b] for a, b in _UUID_GROUPS)])
    return process


def _command_of(pid: int) -> list[str]:
    try:
        words = Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return []
    return decode(words.rstrip(b"\0")).split("\0") if words else []


def _add_whole_cards(processes: list[Answer]) -> None:
    shares: dict[str, list[Answer]] = {}
    for process in processes:
        for card in process["cards"]:
            shares.setdefault(card["uuid"], []).append(card)
    known = {uuid: card for uuid in shares if (card := nvml.read_card(uuid))}
    numbers = {card.number for card in known.values()}

    for uuid, own in shares.items():
        held = sum(share["held_bytes"] for share in own)
        whole: Answer = {"name": None, "tenure_bytes": held, "rest_bytes": None, "free_bytes": None}
        if card := known.get(uuid):
            whole |= card._asdict()
            whole["rest_bytes"] = max(card.total_bytes - card.free_bytes - held, 0)
        else:
            # Two processes can have the same number for different cards.
            whole["number"] = own[0]["device"]
            while whole["number"] in numbers:
                whole["number"] += 1
            numbers.add(whole["number"])
        for share in own:
            share.update(whole)
