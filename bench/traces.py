"""Packs allocation logs into the files that worker/trace.hpp plays."""

import struct
import sys
from dataclasses import dataclass
from pathlib import Path

# Tenure's own reader, from the source tree: it needs nothing to be built or installed.
sys.path.append(str(Path(__file__).resolve().parent.parent / "python"))
from tenure._trace.rmm_log import read_log
from tenure._trace.table import LineError

_HEADER = struct.Struct("=QQQQ")
_EVENT = struct.Struct("=QIHH")


class TraceError(Exception):
    pass


@dataclass(frozen=True)
class Trace:
    name: str
    packed: Path
    events: int
    peak_live_bytes: int


def pack_all(logs: Path, folder: Path) -> list[Trace]:
    """`logs` is one log, or a directory of *.csv.gz."""
    paths = sorted(logs.glob("*.csv.gz")) if logs.is_dir() else [logs]
    if not paths:
        raise TraceError(f"{logs} holds no *.csv.gz logs")
    return [_pack(path, folder / f"{index}.trace") for index, path in enumerate(paths)]


def _pack(path: Path, packed: Path) -> Trace:
    try:
        log = read_log(path)
    except (OSError, LineError) as error:
        raise TraceError(f"cannot read {path}: {error}") from None
    if not log:
        raise TraceError(f"{path} allocates nothing")

    # RMM has to be told the size of the block that is freed.
    held = [0] * log.slot_count
    live = peak = 0
    events = bytearray()
    for size, slot, stream in zip(log.sizes, log.slots, log.streams, strict=True):
        events += _EVENT.pack(size or held[slot], slot, stream, size == 0)
        live += size - held[slot]
        held[slot] = size
        peak = max(peak, live)

    packed.write_bytes(_HEADER.pack(len(log), peak, log.slot_count, log.stream_count) + events)
    return Trace(path.name.removesuffix(".gz").removesuffix(".csv"), packed, len(log), peak)
