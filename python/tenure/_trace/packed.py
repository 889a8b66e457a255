"""How far a gzip file may unpack, and a reader that holds it to that."""

import gzip
import io
import zlib
from typing import Any

GZIP_MAGIC = b"\x1f\x8b"
# Real logs unpack about tenfold. Bytes that only repeat unpack 137-fold at the least.
MOST_EXPANSION = 100
# So little does no harm, however well it was packed.
HARMLESS_BYTES = 8 << 20
TOO_LARGE = (
    f"unpacks to over {MOST_EXPANSION} times its size; "
    "it may be a gzip bomb, so if you trust it, unpack it with gunzip first"
)


class BombError(Exception):
    """A gzip file that unpacks too far."""


def unpacks_too_far(packed_bytes: int, unpacked_bytes: int) -> bool:
    """Takes the bytes so far, so that a bomb is found early however long it is."""
    return unpacked_bytes > max(HARMLESS_BYTES, MOST_EXPANSION * packed_bytes)


def unpacked(file: io.BufferedReader) -> io.BufferedReader:
    """Reading raises BombError, or gzip's own errors once all that precedes them has been read."""
    reader: io.BufferedReader = io.BufferedReader(_Unpacker(file), HARMLESS_BYTES + 1)
    # Unpacking is far faster than parsing, so filling the buffer finds a bomb at once.
    reader.peek()
    return reader


class _Counter:
    """A pipe cannot tell how much has been read from it."""

    def __init__(self, file: io.BufferedReader) -> None:
        self.count = 0
        self._file = file

    def read(self, size: int) -> bytes:
        data = self._file.read(size)
        self.count += len(data)
        return data

    def seek(self, _: int) -> None:
        raise io.UnsupportedOperation


class _Unpacker(io.RawIOBase):
    def __init__(self, file: io.BufferedReader) -> None:
        self._packed = _Counter(file)
        self._source = gzip.GzipFile(fileobj=self._packed, mode="rb")
        self._unpacked_bytes = 0
        self._error: Exception | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        view, count = memoryview(buffer), 0
        try:
            while not self._error and (part := self._source.read1(len(view) - count)):
                view[count : count + len(part)] = part
                count += len(part)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            self._error = error
        if self._error and not count:
            raise self._error
        self._unpacked_bytes += count
        if unpacks_too_far(self._packed.count, self._unpacked_bytes):
            raise BombError(f"the file {TOO_LARGE}")
        return count
