"""Tells a loop that works, and keeps something of each step, from one that only loads data.

Both pile up blocks, and may take any time over it. But a working loop calls a model, or makes
temporaries that are no part of what it keeps. The run is judged in growth.py's windows.
"""

import re

import numpy as np

from tenure._trace.process import BLOCKS, BYTES, Process
from tenure._trace.records import Column, Kind

# Converting an item on its way into a list takes fewer temporaries than this, in blocks and bytes.
_LONGEST_CONVERSION = 8
# A step keeps no more blocks than this for each temporary. A rarer one is, say, a progress report.
_MOST_KEPT_FOR_A_TEMPORARY = 16
# No loading, even with quantizing, allocates so many bytes for each that it keeps. A step that
# keeps its loss does.
_BYTES_FOR_A_RESULT = 256
_ON_THE_HOST = (Kind.HOST, Kind.PINNED, Kind.SHARED)
# Libraries' functions whose temporaries all serve to bring in the array that they return.
_UPLOADER = re.compile(r"(as)?array|device_put")


class Work:
    """What a process did in each window, beside piling up blocks."""

    def __init__(
        self, process: Process, made: Column, live: Column, piling: Column, in_a_pass: Column
    ) -> None:
        """`made` has the allocations, by bytes or blocks, window and site. `live` has what is left
        of them, by bytes or blocks and site. The last two are masks of the sites."""
        self._made_blocks = made[BLOCKS]
        # A temporary may be freed much later, by a collector, so it counts where it was made.
        kept_share = (live / np.maximum(made.sum(axis=1), 1))[:, None]
        kept = (made * (kept_share * piling)).sum(axis=2)
        temporaries = made * (1 - kept_share)
        churn = temporaries.sum(axis=2)
        apart = temporaries[BLOCKS][:, ~_serve_the_piles(process, piling)].sum(axis=1)
        signs_of_work = apart + made[BLOCKS][:, in_a_pass].sum(axis=1)
        # A trace that was held to a limit has only the number of its earlier temporaries.
        signs_of_work += process.left_out_turns / len(signs_of_work)

        self._works = (signs_of_work * _MOST_KEPT_FOR_A_TEMPORARY > kept[BLOCKS]) | (
            churn >= _LONGEST_CONVERSION * kept
        ).any(axis=0)
        self._keeps_little = churn[BYTES] >= _BYTES_FOR_A_RESULT * kept[BYTES]

    def goes_with(self, site: int) -> bool:
        """Whether the process worked while that site allocated."""
        return self._mostly(self._works, site)

    def dwarfs(self, site: int) -> bool:
        """Whether the process kept hardly any of its bytes while that site allocated."""
        return self._mostly(self._keeps_little, site)

    def _mostly(self, windows: Column, site: int) -> bool:
        """The first and the last window also have what came before the loop, and after it."""
        own = windows[self._made_blocks[:, site] > 0]
        return bool(2 * own.sum() > len(own))


def _serve_the_piles(process: Process, piling: Column) -> Column:
    """A mask of the sites whose temporaries are stages of a kept block, as in
    `data.append(upload(item).float() / 255)`, or are its copy on the host."""
    statement_of = process.definitions.statement_of
    piles = [process.sites[site] for site in np.flatnonzero(piling).tolist()]
    stacks, heaps = {it.stack for it in piles}, {it.line.heap for it in piles}
    statements = {statement_of(stack) for stack in stacks}
    lines = {it.stack for it in statements}
    # One call, such as a trainer's, can have the whole loop inside it.
    loops = {it for it in statements if not _UPLOADER.fullmatch(it.callee)}

    def serves(stack: int) -> bool:
        statement = statement_of(stack)
        return stack in stacks or (statement.stack in lines and statement not in loops)

    return np.array(
        [
            serves(it.stack) or (it.line.heap.kind in _ON_THE_HOST and it.line.heap not in heaps)
            for it in process.sites
        ]
    )
