"""Tells a gzip bomb from a trace that merely packs well."""

import numpy as np

from tenure._trace.definitions import TEXT_BYTES
from tenure._trace.file import RECORD_BYTES, TraceError, TraceFile
from tenure._trace.packed import ADVICE, TOO_LARGE, unpacks_too_far
from tenure._trace.records import PROCESS, TEXT, Records

# A tight loop packs as well as a bomb does, but the recorder's clock ticks every 0.1 ms meanwhile.
_MOST_RECORDS_IN_A_TICK = 100_000
# Definitions stay in memory. Each real one brings a new number, which takes a byte to pack.
_HARMLESS_DEFINITIONS = 100_000


class BombWatch:
    def __init__(self, file: TraceFile) -> None:
        self._file = file
        self._ticks = 0
        self._definitions = 0

    def check(self, records: Records) -> None:
        """Takes each chunk of the file's first reading."""
        if not self._file.is_gzip:
            return
        packed_bytes, count = self._file.position, records.first + len(records)
        self._ticks += int(np.count_nonzero(np.diff(records.time)))
        is_frozen = count > self._ticks * _MOST_RECORDS_IN_A_TICK
        if is_frozen and unpacks_too_far(packed_bytes, count * RECORD_BYTES):
            raise TraceError(f"{self._file.path} {TOO_LARGE}")

        goes_on = (records.type == TEXT) & (records.a == TEXT_BYTES)
        self._definitions += int(np.count_nonzero((records.type <= PROCESS) & ~goes_on))
        if self._definitions > max(_HARMLESS_DEFINITIONS, packed_bytes):
            raise TraceError(f"{self._file.path} has more definitions than bytes; {ADVICE}")
