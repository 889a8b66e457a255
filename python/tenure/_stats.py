"""The counts, and the peak of a stretch of code."""

import contextlib
import dataclasses
import itertools
import os
import threading
from collections.abc import Iterator
from typing import Literal

from tenure import _core
from tenure._pool import KINDS, OWNERS, Kind, kind_number

Counted = Kind | Literal["registered", "kernel"]
_ONLY_COUNTED = {"registered": _core.REGISTERED, "kernel": _core.KERNEL}
_ON_DEVICES = (_core.DEVICE, _core.KERNEL)
# (kind, device, owner), and the peaks of live, reserved and spilled bytes
_Account = tuple[int, int, int]
_Peaks = dict[_Account, tuple[int, int, int]]

# The core has one peak for each account, which every measurement restarts. So whoever wants one
# from before that keeps it here: stats() in the first, and each open measurement in its own.
_since_reset: _Peaks = {}
_watchers = {id(_since_reset): _since_reset}
_lock = threading.RLock()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stats:
    """The fields of `tenure_stats`. An owner has no idle memory, so there those are zero."""

    live_bytes: int
    live_blocks: int
    peak_live_bytes: int
    cached_bytes: int
    waiting_bytes: int
    reserved_bytes: int
    peak_reserved_bytes: int
    allocations: int
    spilled_bytes: int = 0
    peak_spilled_bytes: int = 0
    spill_moved_bytes: int = 0
    spill_nanoseconds: int = 0


@dataclasses.dataclass(kw_only=True)
class Peak:
    """What `measure_peak` found. It is filled in when the block ends."""

    live_bytes: int = 0
    reserved_bytes: int = 0
    added_bytes: int = 0  # how far `live_bytes` lies above what was live at the start


def stats(
    kind: Counted = "device", *, device: int | None = None, owner: str | None = None
) -> Stats:
    """The counts of one kind, on one device or summed over all, of everyone or of one library."""
    return _read(kind, device, owner, _since_reset)


def reset_peaks() -> None:
    """Lowers the peaks of `stats` to the present values."""
    with _lock:
        _restart_peaks()
        _since_reset.clear()


@contextlib.contextmanager
def measure_peak(
    kind: Counted = "device", *, device: int | None = None, owner: str | None = None
) -> Iterator[Peak]:
    """Measures the peak of all threads' memory within a `with` block. These scopes nest."""
    peak = Peak()
    own: _Peaks = {}
    with _lock:
        _restart_peaks()
        start = _read(kind, device, owner, own)
        _watchers[id(own)] = own
    try:
        yield peak
    finally:
        with _lock:
            end = _read(kind, device, owner, _watchers.pop(id(own)))
        peak.live_bytes, peak.reserved_bytes = end.peak_live_bytes, end.peak_reserved_bytes
        peak.added_bytes = end.peak_live_bytes - start.live_bytes


def _devices(kind: int) -> Iterator[int]:
    """Asking the driver for their number would start it, and fails in a forked child."""
    if kind not in _ON_DEVICES:
        yield 0
    elif any(_core.stats(kind, _core.ALL_DEVICES).values()):
        for device in itertools.count():
            try:
                _core.stats(kind, device)
            except _core.Error:
                return
            yield device


def _counts(account: _Account, earlier: _Peaks) -> "_core.Stats":
    counts = _core.stats(*account)
    live, reserved, spilled = earlier.get(account, (0, 0, 0))
    counts["peak_live_bytes"] = max(counts["peak_live_bytes"], live)
    counts["peak_reserved_bytes"] = max(counts["peak_reserved_bytes"], reserved)
    counts["peak_spilled_bytes"] = max(counts["peak_spilled_bytes"], spilled)
    return counts


def _read(kind: Counted, device: int | None, owner: str | None, earlier: _Peaks) -> Stats:
    number = _ONLY_COUNTED.get(kind) or kind_number(kind)  # type: ignore[arg-type]
    if owner is not None and owner not in OWNERS:
        raise ValueError(f"there is no owner {owner!r}; the owners are {', '.join(OWNERS)}")
    if device is not None and device < 0:
        raise ValueError(f"there is no device {device}")
    devices = _devices(number) if device is None or number not in _ON_DEVICES else [device]
    total = {field.name: 0 for field in dataclasses.fields(Stats)}
    with _lock:
        for each in devices:
            counts = _counts((number, each, OWNERS[owner] if owner else 0), earlier)
            for name in total:
                total[name] += counts[name]  # type: ignore[literal-required]
    return Stats(**total)


def _restart_peaks() -> None:
    for kind in (*KINDS.values(), *_ONLY_COUNTED.values()):
        for account in itertools.product([kind], _devices(kind), (0, *OWNERS.values())):
            for peaks in tuple(_watchers.values()):
                counts = _counts(account, peaks)
                peaks[account] = (
                    counts["peak_live_bytes"],
                    counts["peak_reserved_bytes"],
                    counts["peak_spilled_bytes"],
                )
    _core.reset_peaks()


def _open_lock_in_child() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_open_lock_in_child)
