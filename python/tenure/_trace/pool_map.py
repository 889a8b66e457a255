"""Where the blocks lay when each heap was at its peak."""

from typing import NamedTuple

import numpy as np

from tenure._trace.peaks import Gauge, Peaks
from tenure._trace.process import BLOCKS
from tenure._trace.records import CHUNK_RECORDS, Column, run_starts

# Bounds the memory that matching takes, over all heaps.
_MOST_LIVE_BLOCKS = 2_000_000
# Spreads the accounts over 64 bits, so that one number stands for an address and an account.
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class Blocks(NamedTuple):
    address: Column
    account: Column
    bytes: Column


def blocks_at_peaks(peaks: Peaks, gauges: list[Gauge]) -> dict[Gauge, Blocks]:
    """Leaves out a heap that has too many blocks."""
    # Only the accounts that hold something at the peak matter, and only until then.
    until = np.zeros(len(peaks.accounts.all), np.int64)
    room, chosen = _MOST_LIVE_BLOCKS, []
    for gauge in sorted(gauges, key=lambda gauge: gauge.at_peak[BLOCKS].sum()):
        room -= gauge.at_peak[BLOCKS].sum()
        if room >= 0:
            until[gauge.accounts[gauge.at_peak[BLOCKS] > 0]] = gauge.changes_to_peak
            chosen.append(gauge)

    parts = [Blocks(np.zeros(0, np.uint64), np.zeros(0, np.int64), np.zeros(0, np.int64))]
    done, unmatched, last = 0, 0, until.max()
    for changes in peaks.accounts.changes():
        if done >= last:
            break
        at = np.flatnonzero(np.arange(done, done + len(changes.time)) < until[changes.account])
        parts.append(Blocks(changes.address[at], changes.account[at], changes.bytes[at]))
        done, unmatched = done + len(changes.time), unmatched + len(at)
        # Waiting until the new ones outnumber the live ones keeps the work linear.
        if unmatched > max(len(parts[0].bytes), CHUNK_RECORDS):
            parts, unmatched = [_left_over(parts)], 0
            if len(parts[0].bytes) > 2 * _MOST_LIVE_BLOCKS:
                return {}

    live = _left_over(parts)
    masks = {gauge: np.isin(live.account, gauge.accounts) for gauge in chosen}
    return {gauge: Blocks(*(column[mask] for column in live)) for gauge, mask in masks.items()}


def _left_over(parts: list[Blocks]) -> Blocks:
    """A free cancels its allocation, whose address, origin and size it repeats."""
    address, account, sizes = map(np.concatenate, zip(*parts, strict=True))
    keys = address + account.astype(np.uint64) * _GOLDEN_RATIO
    order = np.argsort(keys)
    starts = run_starts(keys[order])
    sums = np.add.reduceat(sizes[order], starts)
    live = order[starts[sums > 0]]
    return Blocks(address[live], account[live], sums[sums > 0])
