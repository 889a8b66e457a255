"""`tenure replay`: plays a trace, a PyTorch snapshot or an RMM log through the allocator."""

import json
import os
import sys
from dataclasses import asdict, dataclass

from tenure import _core
from tenure._cli.output import CommandError, format_bytes, format_table, say
from tenure._trace.file import TraceError, is_snapshot, is_trace
from tenure._trace.rmm_log import Log, read_log
from tenure._trace.table import LineError

# A pool grows in steps that suit its device, so the simulated one is as near to a real card as the
# log allows. Pages that are never touched cost nothing.
_SIMULATED_GIB = (80, 160, 320, 640)
_SIMULATED_HEADROOM = 1.1


@dataclass
class _Result:
    """Its fields are the keys of the JSON."""

    driver: str
    events: int
    streams: int
    peak_live_bytes: int
    peak_reserved_bytes: int
    ns_per_event: float
    earlier_frees: int
    failed_allocations: int
    zero_size_rows: int
    earlier_bytes: int
    pytorch_reserved_bytes: int | None


def replay(path: str, limit: str | None, as_json: bool) -> None:
    if limit is not None:
        try:
            _core.set_option("device_limit", limit)
        except _core.Error as error:
            raise CommandError(f"--limit: {error}") from None
    from_trace = is_trace(path) or is_snapshot(path)
    try:
        log = _read_trace(path) if from_trace else read_log(path)
    except TraceError as error:
        raise CommandError(str(error)) from None
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from None
    except LineError as error:
        raise CommandError(f"{path}: {error}") from None

    if log.cut_line:
        say(f"skipped line {log.cut_line}, the last, since it is cut short")
    result = _play(path, log, "record" if from_trace else "line")
    if result.earlier_frees:
        say(f"skipped frees of blocks from before the log began: {result.earlier_frees}")
    print(json.dumps(asdict(result)) if as_json else _describe(result))


def _read_trace(path: str) -> Log:
    # These import NumPy, which the other commands start faster without.
    from tenure._trace.export import to_log
    from tenure._trace.process import SNAPSHOT, WHOLE, Process
    from tenure._trace.snapshot_file import open_recording

    process = Process(open_recording(path))
    if process.ending not in (WHOLE, SNAPSHOT):
        say(f"the trace is incomplete ({process.ending}), and is played as far as it goes")
    return to_log(process)


def _simulated_memory(log: Log) -> str:
    needed = log.peak_live_bytes * _SIMULATED_HEADROOM / (1 << 30)
    return f"{next((gib for gib in _SIMULATED_GIB if gib >= needed), _SIMULATED_GIB[-1])}GiB"


def _start_driver() -> str:
    """Returns the name of the driver, which is the CPU driver if there is no other choice."""
    try:
        return _core.driver_info()["name"]
    except _core.Error as error:
        no_gpu = error.status in ("TENURE_NO_DRIVER", "TENURE_NO_DEVICE")
        if not no_gpu or os.getenv("TENURE_DRIVER"):
            raise
    say("no GPU can be used here, so the log is played on the CPU driver")
    _core.set_option("driver", "cpu")
    return _core.driver_info()["name"]


def _play(path: str, log: Log, unit: str) -> _Result:
    if not os.getenv("TENURE_CPU_MEMORY"):
        os.environ["TENURE_CPU_MEMORY"] = _simulated_memory(log)
    driver = _start_driver()
    try:
        nanoseconds = _core.replay(
            log.sizes, log.slots, log.streams, log.slot_count, log.stream_count
        )
    except _core.Error as error:
        if error._event is None:
            raise
        cause = "out of memory: " if isinstance(error, _core.OutOfMemoryError) else ""
        raise CommandError(f"{path}: {unit} {log.lines[error._event]}: {cause}{error}") from None
    stats = _core.stats(_core.DEVICE, _core.ALL_DEVICES)
    return _Result(
        driver=driver,
        events=len(log),
        streams=len(set(log.streams)),
        peak_live_bytes=stats["peak_live_bytes"],
        peak_reserved_bytes=stats["peak_reserved_bytes"],
        ns_per_event=round(nanoseconds / len(log), 1) if log else 0.0,
        earlier_frees=log.earlier_frees,
        failed_allocations=log.failed_allocations,
        zero_size_rows=log.zero_size_rows,
        earlier_bytes=log.earlier_bytes,
        pytorch_reserved_bytes=log.pytorch_reserved_bytes,
    )


def _beside_pytorch(pytorchs: int, reserved: int, earlier: int) -> list[tuple[str, str]]:
    """PyTorch's figure has the blocks from before the history in it, so Tenure's gets them too."""
    ours = reserved + earlier
    difference = f"{format_bytes(abs(pytorchs - ours))} {'less' if ours <= pytorchs else 'more'}"
    rows = [("from before the history", f"{format_bytes(earlier)}, not played")] if earlier else []
    return [
        *rows,
        ("PyTorch reserved", format_bytes(pytorchs)),
        ("Tenure would reserve", f"{format_bytes(ours)}, which is {difference}"),
    ]


def _describe(result: _Result) -> str:
    live, reserved = result.peak_live_bytes, result.peak_reserved_bytes
    ratio = f", {reserved / live:.3f} times peak live" if live else ""
    rows = [
        ("driver", result.driver),
        ("events", f"{result.events:,}"),
        ("streams", f"{result.streams:,}"),
        ("peak live", f"{format_bytes(live)} ({live:,} bytes)"),
        ("peak reserved", f"{format_bytes(reserved)} ({reserved:,} bytes){ratio}"),
        ("time per event", f"{result.ns_per_event:,.1f} ns"),
    ]
    if result.pytorch_reserved_bytes is not None:
        rows += _beside_pytorch(result.pytorch_reserved_bytes, reserved, result.earlier_bytes)
    skipped = {
        "frees of earlier blocks": result.earlier_frees,
        "failed allocations": result.failed_allocations,
        "zero-size rows": result.zero_size_rows,
    }
    rows += [(name, f"{count:,}, skipped") for name, count in skipped.items() if count]
    return format_table(sys.stdout, rows)
