"""A PyTorch memory snapshot as a file, plain or gzip, which the report reads as it does a trace."""

import gzip
import os
import zlib
from collections.abc import Callable, Iterator

from tenure._trace import plain_pickle
from tenure._trace.file import RECORD_BYTES, VERSION, TraceError, TraceFile, is_snapshot
from tenure._trace.packed import GZIP_MAGIC, BombError, unpacked
from tenure._trace.snapshot import SnapshotError, convert

# A pickle has to be loaded whole, and then takes several times its size.
_MOST_BYTES = 2 << 30
_PIECE_BYTES = 1 << 24


def open_recording(path: str, on_read: Callable[[int], object] = lambda _: None) -> TraceFile:
    """A trace or a snapshot, whichever the file's first bytes say that it is."""
    return (SnapshotFile if is_snapshot(path) else TraceFile)(path, on_read)


class SnapshotFile(TraceFile):
    def __init__(self, path: str, on_read: Callable[[int], object] = lambda _: None) -> None:
        self.path, self._on_read = path, on_read
        try:
            status, data = os.stat(path), _contents(path)
            self.snapshot = convert(plain_pickle.load(data), most_entries=len(data))
        except plain_pickle.NotPlainError as error:
            raise TraceError(f"{path} {error}") from None
        except SnapshotError as error:
            raise TraceError(f"{path} is no PyTorch memory snapshot: {error}") from None
        except BombError as error:
            raise TraceError(f"{path}: {error}") from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise TraceError(f"{path} is a damaged gzip file ({error})") from None
        except OSError as error:
            raise TraceError(f"cannot read {path}: {error.strerror}") from None
        self.version = VERSION
        self.began, self.size = self.snapshot.began, len(self.snapshot.records)
        self.identity = status.st_dev, status.st_ino

    def chunks(self, records: int) -> Iterator[bytes]:
        for start in range(0, self.size, records * RECORD_BYTES):
            chunk = self.snapshot.records[start : start + records * RECORD_BYTES]
            self._on_read(len(chunk))
            yield chunk


def _contents(path: str) -> bytes:
    with open(path, "rb") as file:
        source = unpacked(file) if file.peek(2).startswith(GZIP_MAGIC) else file
        pieces, size = [], 0
        fits = os.fstat(file.fileno()).st_size <= _MOST_BYTES
        while fits and (piece := source.read(_PIECE_BYTES)):
            pieces.append(piece)
            fits = (size := size + len(piece)) <= _MOST_BYTES
    if not fits:
        raise TraceError(
            f"{path} is a pickle of over {_MOST_BYTES >> 30} GiB; "
            "record the snapshot with a lower max_entries"
        )
    return b"".join(pieces)
