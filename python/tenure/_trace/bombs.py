"""Holds a gzip trace to the limit of packed.py.

A tight loop packs as well as a bomb does, but the recorder's clock steps every 0.1 ms meanwhile.
So each step takes the events before it off the count. Definitions stay on it, as they stay in
memory.
"""

import numpy as np

from tenure._trace.definitions import TEXT_BYTES
from tenure._trace.file import RECORD_BYTES, TraceError, TraceFile
from tenure._trace.packed import TOO_LARGE, unpacks_too_far
from tenure._trace.records import PROCESS, TEXT, Records


class BombWatch:
    def __init__(self, file: TraceFile) -> None:
        self._file = file
        self._now = file.began
        self._definitions = 0
        self._since_step = 0

    def check(self, records: Records) -> None:
        """Takes each chunk of the file's first reading."""
        if not self._file.is_gzip:
            return
        if (now := int(records.time[-1])) > self._now:
            self._now, self._since_step = now, 0
        # A text is one definition, however many records it takes.
        goes_on = (records.type == TEXT) & (records.a == TEXT_BYTES)
        defines = (records.type <= PROCESS) & ~goes_on
        self._definitions += int(np.count_nonzero(defines))
        self._since_step += int(np.count_nonzero(~defines & (records.time == now)))
        counted_bytes = (self._definitions + self._since_step) * RECORD_BYTES
        if unpacks_too_far(self._file.position, counted_bytes):
            raise TraceError(f"{self._file.path} {TOO_LARGE}")
