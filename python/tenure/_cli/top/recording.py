"""Follows the trace that a running process is writing, and adds up what each line holds.

Each record is read once, so a long trace costs time only at the start.
"""

import contextlib
import itertools
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np

from tenure._cli.processes import Answer
from tenure._trace.definitions import Definitions, Place, RecordError
from tenure._trace.file import HEADER, RECORD_BYTES, TraceError, TraceFile, is_trace
from tenure._trace.records import CHUNK_RECORDS, ORIGIN, PROCESS, Column, Records, read_records

_MOST_LINES = 5
# A turn reads 24 MiB at most.
_CHUNKS_IN_A_TURN = 16

# The heap, the library and the place.
_Line = tuple[str, str, Place | None]


class Recording:
    def __init__(self, pid: int, trace_file: str) -> None:
        self.result: tuple[list[Answer], str] = [], "being read"
        """The lines, the largest first, or else why there are none. Any thread may read this."""
        self._pid = pid
        self._name = os.path.basename(trace_file)
        self._tail: _Tail | None = None

    def advance(self) -> bool:
        """Takes a turn at reading. Returns whether there is no more to read for now."""
        try:
            # A recorder can put a new file in the place of the one that it began with.
            if not self._tail or not self._tail.is_current():
                self._tail = _Tail(self._find_file())
            if not self._tail.read_on():
                if not self.result[0]:
                    self.result = [], f"being read: {self._tail.part_read():.0%}"
                return False
            self.result = self._tail.top_lines(), ""
        except (OSError, RecordError, TraceError) as error:
            self._tail = None
            self.result = [], f"cannot be read: {error}"
        return True

    def _find_file(self) -> str:
        """Ranks and children add to the name, and a process may have another folder or root than
        this one. So the trace is looked for among the files that it has open."""
        for link in Path(f"/proc/{self._pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if link.readlink().name.startswith(self._name) and is_trace(str(link)):
                    return str(link)
        raise TraceError("the process is not writing one")


class _Tail(TraceFile):
    """A trace whose records go on from where the last reading stopped."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._offset = HEADER.size
        self._definitions: list[tuple[int, ...]] = []
        self._bytes: Column = np.zeros(1, np.int64)  # by origin
        self._blocks: Column = np.zeros(1, np.int64)
        self._lines: list[_Line] = []
        self._origins = 1

    def is_current(self) -> bool:
        with contextlib.suppress(TraceError):
            now = TraceFile(self.path)
            self.size = now.size
            return (now.identity, now.began) == (self.identity, self.began)
        return False

    def part_read(self) -> float:
        return min(self._offset / self.size, 1)

    def chunks(self, records: int) -> Iterator[bytes]:
        with open(self.path, "rb") as file:
            status = os.fstat(file.fileno())
            file.seek(self._offset)
            while (status.st_dev, status.st_ino) == self.identity and (
                chunk := file.read(records * RECORD_BYTES)
            ):
                yield chunk

    def read_on(self) -> bool:
        """Returns whether it has got to the end."""
        count = 0
        for records in itertools.islice(read_records(self), _CHUNKS_IN_A_TURN):
            self._add(records)
            count += len(records)
        self._offset += count * RECORD_BYTES
        return count < _CHUNKS_IN_A_TURN * CHUNK_RECORDS

    def top_lines(self) -> list[Answer]:
        holders = np.flatnonzero(self._blocks > 0).tolist()
        if holders and holders[-1] >= len(self._lines):
            self._name_origins()
        sizes: Counter[_Line] = Counter()
        blocks: Counter[_Line] = Counter()
        for origin in holders:
            sizes[self._lines[origin]] += int(self._bytes[origin])
            blocks[self._lines[origin]] += int(self._blocks[origin])
        return [
            {"heap": heap, "library": library, "at": place and asdict(place)}
            | {"bytes": size, "blocks": blocks[heap, library, place]}
            for (heap, library, place), size in sizes.most_common(_MOST_LINES)
        ]

    def _add(self, records: Records) -> None:
        self._definitions += (row[1:] for row in records.rows(records.type <= PROCESS))
        self._origins += int(np.count_nonzero(records.type == ORIGIN))
        at, signs = records.block_changes()
        origins = records.c[at]
        if origins.max(initial=0) >= self._origins:
            raise RecordError("a block's origin is not defined")
        more = 0, self._origins - len(self._bytes)
        self._bytes, self._blocks = np.pad(self._bytes, more), np.pad(self._blocks, more)
        np.add.at(self._bytes, origins, records.a[at] * signs)
        np.add.at(self._blocks, origins, signs)

    def _name_origins(self) -> None:
        """Definitions can be finished only once, so they are made anew."""
        definitions = Definitions()
        for fields in self._definitions:
            definitions.add(*fields)
        definitions.finish()
        self._lines = [
            (str(origin.heap), origin.owner, definitions.users_line(origin.call.stack))
            for origin in definitions.origins
        ]
