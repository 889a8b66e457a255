"""Times `tenure report` on made-up traces of a training loop. It needs no GPU."""

import argparse
import os
import struct
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

RECORD = np.dtype([("head", "<u8"), ("b", "<u8"), ("c", "<u4"), ("d", "<u4")])
TEXT, PLACE, STACK, CALL, ORIGIN, PROCESS, CLOCK, ALLOCATE, FREE = range(1, 10)
END = 15
TEXTS = (b"train.py", b"step", b"torch", b"cupy", b"numba")
LINES = 5000
FAN_OUT = 3
EVENTS_PER_CLOCK = 10
CORES = 2


def record(type: int, flags: int = 0, a: int = 0, b: int = 0, c: int = 0, d: int = 0) -> bytes:
    return struct.pack("<QQII", type | flags << 8 | a << 16, b, c, d)


def definitions(pid: int) -> bytes:
    parts = [struct.pack("<8sIIQ", b"\x89TENURE\n", 1, RECORD.itemsize, 0), record(PROCESS, a=pid)]
    parts += [struct.pack("<Q16s", TEXT | len(text) << 16, text) for text in TEXTS]
    for n in range(1, LINES + 1):
        parts += [
            record(PLACE, a=n, b=n, c=1, d=2),
            record(STACK, c=n, d=n // FAN_OUT),
            record(CALL, a=pid, c=n),
            record(ORIGIN, flags=1, a=1, b=n, c=3 + n % 3),
        ]
    return b"".join(parts)


def write_trace(path: Path, events: int, pid: int) -> None:
    """Each step allocates at every line, then frees all but one block, in another order."""
    dice = np.random.default_rng(pid)
    sizes = dice.integers(512, 4 << 20, LINES, np.uint64)
    blocks = np.zeros(LINES, RECORD)
    blocks["head"] = sizes << np.uint64(16)
    blocks["b"] = np.cumsum(sizes) + np.uint64(0x7F00 << 32)
    blocks["c"] = np.arange(1, LINES + 1)
    step = np.concatenate([blocks, dice.permutation(blocks[1:])])
    step["head"][:LINES] += ALLOCATE
    step["head"][LINES:] += FREE
    step = np.insert(step, slice(1, None, EVENTS_PER_CLOCK), np.array((CLOCK, 0, 0, 0), RECORD))
    clocks = np.flatnonzero(step["head"] == CLOCK)
    with path.open("wb") as file:
        file.write(definitions(pid))
        for number in range(events // (2 * LINES)):
            step["b"][clocks] = (number * len(step) + clocks) * 10 + pid
            step["b"][0] -= sizes[0]
            file.write(step.tobytes())
        file.write(record(END))


def measure(*arguments: str | Path) -> str:
    command = [sys.executable, "-m", "tenure", "report", *map(str, arguments)]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    child = os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet)
    _, status, usage = os.wait4(child, 0)
    if status:
        sys.exit("tenure report failed")
    seconds, processor = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"{seconds:.1f} s ({processor:.1f} s of CPU), {usage.ru_maxrss >> 10} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    events = parser.parse_args().events
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])

    print("| events | files | report | with `--html` | page |\n| --- | --- | --- | --- | --- |")
    for total, files in ((events // 10, 1), (events, 1), (events * 2, 1), (events, 8)):
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{pid}.trace") for pid in range(1, files + 1)]
            for pid, path in enumerate(paths, 1):
                write_trace(path, total // files, pid)
            page = Path(folder, "page.html")
            plain, with_page = measure(*paths), measure(*paths, "--html", page)
            size = page.stat().st_size / 1e6
            print(f"| {total:,} | {files} | {plain} | {with_page} | {size:.1f} MB |", flush=True)


if __name__ == "__main__":
    main()
