"""Finds the blocks that a Python script let go only because its `main` returned.

That function's variables serve as the script's own, and would otherwise hide each leak in it.
"""

import numpy as np

from tenure._trace.definitions import Stack
from tenure._trace.process import BLOCKS, BYTES, Process
from tenure._trace.records import ALLOCATE, FREE, Column, groups


def freed_by_return(process: Process, sites: list[int]) -> Column:
    """A tally of those sites' blocks, if nothing was allocated afterwards."""
    tally = np.zeros_like(process.at_exit)
    outside = {site: _outside_main(process.stack_of(process.first_origins[site])) for site in sites}
    in_main = [site for site, frames in outside.items() if frames]
    if process.exit_record is None or not in_main:
        return tally
    definitions = process.definitions
    turns = process.left_out_turns
    for records in process.reread():
        made = turns + np.cumsum(records.type == ALLOCATE)
        turns = int(made[-1])
        at = np.flatnonzero((records.type == FREE) & (made >= process.turns_before_exit))
        at = at[records.first + at < process.exit_record]
        at = at[np.isin(process.site_of[records.c[at]], in_main)]
        for call, chosen in groups(records.d[at]):
            frames = _users(definitions.frames_of(definitions.call(int(call)).stack))
            returned = [site for site in in_main if outside[site] == frames]
            own = at[chosen][np.isin(process.site_of[records.c[at[chosen]]], returned)]
            np.add.at(tally[BYTES], records.c[own], records.a[own])
            np.add.at(tally[BLOCKS], records.c[own], 1)
    return tally


def _users(stack: Stack) -> Stack:
    return tuple(frame for frame in stack if not frame.in_library)


def _outside_main(stack: Stack) -> Stack:
    """The script's line that has called `main`, if there is one."""
    frames = _users(stack)[:2]
    return frames[:1] if [it.place.function for it in frames] == ["<module>", "main"] else ()
