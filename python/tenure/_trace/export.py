"""A trace's device memory as RMM's log: written as CSV, or made ready to replay."""

import functools
import time
from collections.abc import Iterator
from typing import TextIO

import numpy as np

from tenure._trace.definitions import Call
from tenure._trace.file import TraceError
from tenure._trace.process import Process
from tenure._trace.records import ALLOCATE, FAILURE, FREE, Kind
from tenure._trace.rmm_log import Log, LogBuilder, TooLargeError

_ACTIONS = {ALLOCATE: "allocate", FREE: "free", FAILURE: "allocate failure"}


def write_csv(process: Process, file: TextIO) -> None:
    """Every cell is a number or an action, so nothing in it can be taken for a formula."""
    file.write("Thread,Time,Action,Pointer,Size,Stream\n")
    file.writelines(
        f"{call.thread},{_time_of_day(when)},{_ACTIONS[type]},{address:#x},{size},{call.stream:#x}\n"
        for _, type, address, size, call, when in _events(process)
    )


def to_log(process: Process) -> Log:
    """Its lines are the numbers of the trace's records."""
    builder = LogBuilder()
    for index, type, address, size, call, _ in _events(process):
        if type == FAILURE:
            builder.log.failed_allocations += 1
            continue
        add = builder.allocate if type == ALLOCATE else builder.free
        try:
            add(index + 1, address, size, builder.stream(call.stream, str(call.thread)))
        except TooLargeError as error:
            raise TraceError(f"{process.file.path}: record {index + 1}: {error}") from None
        except ValueError:
            cause = f"the allocations and frees of {address:#x} do not match"
            raise process.file.damaged(cause, index) from None
    log = builder.log
    if snapshot := process.snapshot:
        log.earlier_frees, log.earlier_bytes = snapshot.earlier_frees, snapshot.earlier_bytes
        log.pytorch_reserved_bytes = snapshot.peak_reserved_bytes
    return log


def _events(process: Process) -> Iterator[tuple[int, int, int, int, Call, int]]:
    """Leaves out what is only counted, which no pool served."""
    origins, calls = process.definitions.origins, process.definitions.calls
    wanted = np.array([each.heap.kind == Kind.DEVICE and not each.only_counted for each in origins])
    for records in process.reread():
        chosen = np.isin(records.type, list(_ACTIONS)) & wanted.take(records.c, mode="clip")
        rows = zip(records.rows(chosen), records.time[chosen].tolist(), strict=True)
        for (index, type, _, size, address, origin, freeing), when in rows:
            call = calls[freeing] if type == FREE and freeing else origins[origin].call
            yield index, type, address, size, call, when


@functools.lru_cache(maxsize=1)
def _time_of_day(microseconds: int) -> str:
    seconds, fraction = divmod(microseconds, 1_000_000)
    return f"{time.strftime('%H:%M:%S', time.localtime(seconds))}.{fraction:06}"
