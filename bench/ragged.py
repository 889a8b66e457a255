"""Times fetching a million short rows from the in-kernel heap, as a list and as two arrays."""

import statistics
import sys
import timeit

import numpy as np

import machine
from stand_in import print_heading, print_row
from tenure import clone

_ROWS, _LONGEST, _ROUNDS = 1_000_000, 16, 5


def main() -> int:
    if not machine.announce():
        return 1
    offsets = np.append(0, np.cumsum(np.random.default_rng(0).integers(_LONGEST + 1, size=_ROWS)))
    values = np.arange(offsets[-1], dtype=np.int32)
    print_heading(f"a million rows of 0 to {_LONGEST} integers to the host", "s")
    with clone.ragged_from_offsets(offsets, values, kernel_free=True) as sent:
        ways = {
            "as a list": lambda: clone.ragged_to_host(int(sent.address), _ROWS, np.int32),
            "as offsets and values": sent.to_host,
        }
        for name, fetch in ways.items():
            seconds = timeit.repeat(fetch, number=1, repeat=_ROUNDS)
            print_row(name, f"{statistics.median(seconds):.3f}")
        return int(not np.array_equal(sent.to_host()[1], values))


if __name__ == "__main__":
    sys.exit(main())
