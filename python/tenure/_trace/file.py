"""A trace as a file, plain or gzip: its header and the bytes of its records."""

import contextlib
import fcntl
import gzip
import io
import os
import stat
import struct
import weakref
import zlib
from collections.abc import Callable, Iterator

from tenure._trace.packed import GZIP_MAGIC

MAGIC = b"\x89TENURE\n"
# A pickle begins with its protocol, from the second on.
_PICKLE_MAGICS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
VERSION = 2
HEADER = struct.Struct("<8sIIQ")
RECORD_BYTES = 24
# Over two thousand years. Sums of a few such times still fit in 64 bits.
LONGEST_MICROSECONDS = 1 << 56


class TraceError(Exception):
    """A file that cannot be read as a trace, and the cause."""


def decode(text: bytes) -> str:
    """Bytes that are not UTF-8 are spelt out, so the result can be written anywhere."""
    return text.decode(errors="backslashreplace")


def is_trace(path: str) -> bool:
    return _first_bytes(path) == MAGIC


def is_snapshot(path: str) -> bool:
    return _first_bytes(path).startswith(_PICKLE_MAGICS)


def is_locked(descriptor: int) -> bool:
    """A recorder holds a shared lock on its file for as long as it writes."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


def _first_bytes(path: str) -> bytes:
    """Leaves a pipe unread."""
    try:
        with _open(path) as (_, source):
            return _read(source, len(MAGIC))
    except TraceError:
        return b""


class TraceFile:
    """`on_read` is told how many of the file's bytes each step has covered."""

    is_gzip = is_being_written = False

    def __init__(self, path: str, on_read: Callable[[int], object] = lambda _: None) -> None:
        self.path = path
        self._on_read = on_read
        with _open(path) as (raw, source):
            self.version, self.began = self._parse_header(_read(source, HEADER.size))
            status = os.fstat(raw.fileno())
            self.is_gzip = source is not raw
            self.is_being_written = is_locked(raw.fileno())
            self._source = self._hold(raw.fileno()) if self.is_being_written else path
        self.position = 0  # in the file, after the last chunk
        self.size = status.st_size
        self.identity = status.st_dev, status.st_ino

    def damaged(self, cause: str, record: int | None = None) -> TraceError:
        where = "" if record is None else f" at record {record + 1:,}"
        return TraceError(f"{self.path} is damaged{where}: {cause}")

    def chunks(self, records: int) -> Iterator[bytes]:
        """Yields that many records at a time. The last chunk may end within one."""
        with _open(self._source) as (raw, source):
            _read(source, HEADER.size)
            covered = 0
            while chunk := _read(source, records * RECORD_BYTES):
                self._on_read(raw.tell() - covered)
                covered = self.position = raw.tell()
                yield chunk
                # A busy program could write faster than this reads.
                if self.is_being_written and covered >= self.size:
                    return

    def _hold(self, descriptor: int) -> str:
        """A path to this very file. A recording with a limit puts new ones in its place."""
        held = os.dup(descriptor)
        weakref.finalize(self, os.close, held)
        return f"/proc/self/fd/{held}"

    def _parse_header(self, header: bytes) -> tuple[int, int]:
        if not header:
            raise TraceError(f"{self.path} is empty")
        if not MAGIC.startswith(header[: len(MAGIC)]):
            raise TraceError(
                f"{self.path} is not a trace or a PyTorch memory snapshot; "
                "`tenure run -o FILE` records a trace"
            )
        if len(header) < HEADER.size:
            raise self.damaged("it ends within its header")
        _, version, record_bytes, began = HEADER.unpack(header)
        if version > VERSION:
            raise TraceError(
                f"{self.path} is a trace of version {version}, and this release reads up to "
                f"version {VERSION}; upgrade Tenure"
            )
        if version == 0 or record_bytes != RECORD_BYTES or began > LONGEST_MICROSECONDS:
            raise self.damaged("its header has impossible numbers")
        return version, began


@contextlib.contextmanager
def _open(path: str) -> Iterator[tuple[io.BufferedReader, io.BufferedIOBase]]:
    try:
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            raise TraceError(f"{path} is a folder; name the traces in it")
        if not stat.S_ISREG(mode):
            raise TraceError(f"{path} is not a regular file; a trace is read more than once")
        with open(path, "rb") as raw:
            is_gzip = raw.peek(2).startswith(GZIP_MAGIC)
            yield raw, gzip.GzipFile(fileobj=raw) if is_gzip else raw
    except (gzip.BadGzipFile, zlib.error) as error:
        raise TraceError(f"{path} is a damaged gzip file ({error})") from None
    except OSError as error:
        raise TraceError(f"cannot read {path}: {error.strerror}") from None


def _read(source: io.BufferedIOBase, count: int) -> bytes:
    """Unlike read(), this keeps what comes before the cut in a gzip file."""
    parts = []
    with contextlib.suppress(EOFError):
        while count and (part := source.read1(count)):
            parts.append(part)
            count -= len(part)
    return b"".join(parts)
