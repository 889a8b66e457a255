"""Shows the lines that processes append to TENURE_SUMMARY_FILE as they exit."""

import contextlib
import json
import signal
import sys
from dataclasses import dataclass

from tenure._cli.output import format_bytes, format_table, say

_SIZE_COLUMNS = {
    "peak live": "peak_live_bytes",
    "peak reserved": "peak_reserved_bytes",
    "reserved at exit": "reserved_bytes",
}
_NUMERIC = (*_SIZE_COLUMNS, "still live")


@dataclass
class _Process:
    pid: str
    driver: str
    wrong_frees: int
    transport: str | None
    rows: list[list[str]]
    refused_in_kernels: int
    spills: list[str]


def print_summary(lines: bytes, last_lines: list[bytes], killed_by: int | None) -> None:
    """`last_lines` are those that processes leave while they run, in case they cannot exit."""
    processes, damaged = _parse_all(lines.splitlines())
    exited = {process.pid for process in processes}
    cut_short = [each for each in _parse_all(sorted(last_lines))[0] if each.pid not in exited]
    processes += cut_short

    if any(process.rows for process in processes):
        say(_table(processes))
    elif processes:
        say("the program allocated nothing through Tenure")
    elif killed_by is None and not damaged:
        say(
            "no summary: the program did not use Tenure, or did not end through exit(). If it is "
            "Python under a launcher that changes PYTHONPATH, install Tenure in its environment"
        )

    for transport in sorted({str(each.transport) for each in processes if each.transport}):
        say(f"device memory was classic, since {transport} needs that")
    for process in processes:
        for spill in process.spills:
            say(f"process {process.pid} {spill}")
        if process.wrong_frees:
            say(f"wrong frees refused in process {process.pid}: {process.wrong_frees}")
        if refused := process.refused_in_kernels:
            say(f"in-kernel allocations refused in process {process.pid}: {refused}")
    if damaged:
        say(f"summaries that could not be read: {damaged}")
    if killed_by is not None:
        outcome = "" if processes else ", so it left no summary"
        say(f"the program was killed by {_signal_name(killed_by)}{outcome}")
    if cut_short:
        pids = ", ".join(process.pid for process in cut_short)
        say(f"these did not reach exit(), so their figures may be a quarter second old: {pids}")


def _parse_all(lines: list[bytes]) -> tuple[list[_Process], int]:
    """Also returns how many are damaged."""
    processes = []
    for line in lines:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            processes.append(_parse(line))
    return processes, len(lines) - len(processes)


def _parse(line: bytes) -> _Process:
    record = json.loads(line)
    rows = []
    for memory in record["memory"]:
        kind, device, blocks = memory["kind"], memory["device"], memory["live_blocks"]
        still_live = format_bytes(memory["live_bytes"])
        if blocks:
            still_live += f" in {blocks:,} block{'s' if blocks > 1 else ''}"
        sizes = [format_bytes(memory[key]) for key in _SIZE_COLUMNS.values()]
        rows.append([f"{kind} {device}" if device >= 0 else str(kind), *sizes, still_live])
    pid, driver = str(record["pid"]), str(record["driver"])
    refused = record.get("refused_in_kernels", 0)
    spills = [_spill(memory) for memory in record["memory"] if memory.get("peak_spilled_bytes")]
    return _Process(
        pid, driver, record["wrong_frees"], record.get("transport"), rows, refused, spills
    )


def _spill(memory: dict[str, int]) -> str:
    return (
        f"spilled up to {format_bytes(memory['peak_spilled_bytes'])} of device {memory['device']} "
        f"to the host, moved {format_bytes(memory['spill_moved_bytes'])}, and lost about "
        f"{memory['spill_nanoseconds'] / 1e9:.2f} s"
    )


def _table(processes: list[_Process]) -> str:
    headings = ["kind", *_NUMERIC]
    rows = processes[0].rows
    if len(processes) > 1:
        headings.insert(0, "process")
        rows = [[process.pid, *row] for process in processes for row in process.rows]
    simulated = any(process.driver == "cpu" for process in processes)
    title = "memory summary (CPU driver)" if simulated else "memory summary"
    return f"{title}\n{format_table(sys.stderr, rows, headings, _NUMERIC)}"


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
