"""Finds this user's Tenure processes, and talks to their control sockets."""

import contextlib
import json
import os
import socket
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Answer = dict[str, Any]

_LISTENS = "00010000"
_CREDENTIALS = struct.Struct("iII")


class NoAnswerError(Exception):
    """The process has ended, or is stopped. The message says which."""


class Process:
    """A connection to one process. Closing it ends a hold."""

    def __init__(self, link: socket.socket, pid: int) -> None:
        self.pid = pid
        """In this process's namespace. Zero if it has none there."""
        self._link = link
        self._lines = link.makefile("rb")

    def fileno(self) -> int:
        return self._link.fileno()

    def close(self) -> None:
        self._lines.close()
        self._link.close()

    def tell(self, order: str) -> None:
        """Several processes can be told before any is heard. A failure shows in `hear`."""
        with contextlib.suppress(OSError):
            self._link.sendall(f"{order}\n".encode())

    def hear(self, seconds: float | None) -> Answer:
        """After a `NoAnswerError` the connection is of no more use."""
        self._link.settimeout(seconds)
        try:
            answer: Answer = json.loads(self._lines.readline().decode(errors="replace"))
        except TimeoutError:
            raise NoAnswerError("it does not answer, and may be stopped") from None
        except (OSError, ValueError):
            raise NoAnswerError("it has ended") from None
        return answer

    def ask(self, order: str, seconds: float | None) -> Answer:
        self.tell(order)
        return self.hear(seconds)


@contextlib.contextmanager
def connected() -> Iterator[list[Process]]:
    """All of them, by their ids."""
    found = [process for name in socket_names() if (process := connect(name))]
    try:
        yield sorted(found, key=lambda process: process.pid)
    finally:
        for process in found:
            process.close()


def socket_names() -> set[str]:
    start = f"@tenure-control/{os.geteuid()}/"
    rows = map(str.split, Path("/proc/net/unix").read_text(errors="replace").splitlines())
    return {row[-1][1:] for row in rows if row and row[-1].startswith(start) and _LISTENS in row}


def connect(name: str) -> Process | None:
    """Anyone can take such a name, so its holder is checked."""
    link = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    with contextlib.suppress(OSError):
        link.connect(f"\0{name}")
        peer = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, user, _ = _CREDENTIALS.unpack(peer)
        if user == os.geteuid():
            return Process(link, pid)
    link.close()
    return None


def descends_from(pid: int, ancestor: int) -> bool:
    """A process counts as its own ancestor."""
    while pid and pid != ancestor:
        try:
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
        except OSError:
            return False
    return pid == ancestor
