"""Finds the call stacks of one process whose live memory keeps growing.

The run is cut into windows of equally many allocations, and a stack's floor in a window is the
least that it holds there. Warm-up levels off and a sawtooth comes back down, but a leak lifts the
floor. A *turn* is one allocation of the process, by any stack but a compiler's: trying out kernels
can take more of them than all of a short job's steps.
"""

import functools
import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tenure._trace.definitions import BACKWARD_PASS
from tenure._trace.owners import has_an_owner
from tenure._trace.process import BLOCKS, BYTES, Process
from tenure._trace.records import Column, run_starts, stable_order
from tenure._trace.work import Work

REPLACED = "larger blocks took the place of smaller ones"
LOADING = "it is a model being built or loaded"
FILLING = "its loop only loads data"
ONE_PASS = "it is one pass through a model's layers"

_WINDOWS = 16
_FEWEST_RISES = 6
_LAST_WINDOWS = 4  # the floor must rise in one of these
# A handful of buffers that are made in a row show no trend.
_FEWEST_ALLOCATIONS = 16
# A loop that makes weights keeps most of what it allocates, whereas a leak is a small part of each
# step. The line between them is one allocation in so many.
_BUSY_GAP = 16
# A stack has stopped once it has missed this many of its longest gaps.
_MISSED_GAPS = 4
# It has rested once it has made nothing for longer than it grew, and than this.
_SHORTEST_REST_MICROSECONDS = 1_000_000
# A layer keeps at least so many results for the backward pass, and no model is deeper than this.
_FEWEST_STACKS_OF_A_LAYER = 8
_MOST_LAYERS = 256
# The sites that allocate once a step are at least this share of those that recur, and their periods
# are this near to each other.
_STEP_SHARE, _ALIKE = 0.05, 0.9
# Frames that make a model's weights, as "FILE:FUNCTION".
_LOADER = re.compile(
    r"/torch/nn/.*[:.](__init__|_apply)$|/torch/serialization\.py:|/safetensors/|from_pretrained$"
)
_NEVER = np.iinfo(np.int64).max


class Trend(NamedTuple):
    """What a growing site held when its process made its last allocation."""

    bytes: int
    blocks: int
    floor_bytes: int  # in the last window
    steps: int  # of the program's main loop, while it grew; zero if that is not known
    excuse: str | None  # why it is no leak, even if it was still held at exit


def growing_sites(process: Process) -> dict[int, Trend]:
    """By index into the process's sites."""
    tuning = np.array([process.definitions.is_tuning(it.stack) for it in process.sites], bool)
    takes_turns = ~tuning[process.site_of]  # by origin
    untaken = process.allocations[~takes_turns[: len(process.allocations)]].sum()
    if (total_turns := process.turns_before_exit - int(untaken)) < _FEWEST_ALLOCATIONS:
        return {}
    history = _read_history(process, takes_turns, range(total_turns))
    trends = _trends(process, history)
    # A dataset's items can outnumber all that its job allocates, and leave that too few windows.
    rest = range(history.turns_of_loading(), total_turns)
    if _FEWEST_ALLOCATIONS <= len(rest) <= total_turns // 2:
        del history
        trends = _trends(process, _read_history(process, takes_turns, rest)) | trends
    return trends


def _trends(process: Process, history: "_History") -> dict[int, Trend]:
    floors = history.floors()
    rises = _rises(floors) & (history.allocations >= _FEWEST_ALLOCATIONS)
    rising = np.flatnonzero(rises.any(axis=0))
    if not len(rising):
        return {}
    # Of all rising sites, since a model's weights come from many stacks.
    kept_blocks = int(history.live[BLOCKS, rising].sum())
    work = Work(process, history.made, history.live, rises[BLOCKS], history.pass_of > 0)

    def was_start_up(site: int) -> bool:
        keeps_much = history.span(site) < _BUSY_GAP * kept_blocks and not work.dwarfs(site)
        return keeps_much and bool(history.stopped[site] or _has_rested(process, history, site))

    sites = [site for site in rising.tolist() if not was_start_up(site)]
    in_one_pass = _in_one_pass(process, history, sites)
    # A trace that was held to a limit has lost the short-lived blocks that show the steps.
    step_turns = 0.0 if process.left_out_turns else history.turns_in_a_step()
    # Loading keeps most of what it allocates, and only some of its stacks are known by name.
    filling = {site for site in sites if history.span(site) < 2 * kept_blocks}
    loading = filling if any(_is_a_loader(process, site) for site in filling) else set()
    trends = {}
    for site in sites:
        excuse = None
        if site in in_one_pass:
            excuse = ONE_PASS
        elif site in loading:
            excuse = LOADING
        elif not rises[BLOCKS, site]:
            excuse = REPLACED
        elif not work.goes_with(site) and has_an_owner(process, process.first_origins[site]):
            excuse = FILLING
        trends[site] = Trend(
            bytes=int(history.live[BYTES, site]),
            blocks=int(history.live[BLOCKS, site]),
            floor_bytes=int(floors[BYTES, -1, site]),
            steps=round(history.span(site) / step_turns) + 1 if step_turns and not excuse else 0,
            excuse=excuse,
        )
    return trends


def _has_rested(process: Process, history: "_History", site: int) -> bool:
    """A C program's steps need not allocate, so its loading and its leak can be the same calls.
    If it never got to free them, only time tells them apart. Nothing else is judged by the clock.
    """
    first, last = history.times(site)
    return (
        not process.ended_well
        and process.last_seen - last > max(last - first, _SHORTEST_REST_MICROSECONDS)
        and not has_an_owner(process, process.first_origins[site])
    )


def _is_a_loader(process: Process, site: int) -> bool:
    """Some libraries load on threads of their own, whose stacks have no frame of the user's."""
    stack = process.stack_of(process.first_origins[site])
    return bool(stack) and (
        all(frame.in_library for frame in stack)
        or any(_LOADER.search(f"{it.place.file}:{it.place.function}") for it in stack)
    )


def _rises(floors: Column) -> Column:
    """For bytes and for blocks, which sites' floors keep rising."""
    steps = np.diff(floors, axis=1)
    rises: Column = (
        (steps >= 0).all(axis=1)
        & ((steps > 0).sum(axis=1) >= _FEWEST_RISES)
        & (steps[:, -_LAST_WINDOWS:] > 0).any(axis=1)
    )
    return rises


def _in_one_pass(process: Process, history: "_History", sites: list[int]) -> set[int]:
    """Activations and gradients pile up layer by layer, just as a leak does step by step.

    A training loop shows by leaving its forward and backward calls and entering them again. A loop
    that only calls its model does not, but it keeps few results, and the program ends well.
    One call can keep few too, its keys and values, but then the model's head runs only after them.
    """
    growing_in: dict[int, list[int]] = defaultdict(list)
    for site in sites:
        growing_in[int(history.pass_of[site])].append(site)

    def is_one_pass(number: int, own: list[int]) -> bool:
        if not number or history.entries[number] >= _FEWEST_RISES:
            return False
        if number == BACKWARD_PASS:
            return True
        like_layers = (
            len(own) >= _FEWEST_STACKS_OF_A_LAYER
            or not process.ended_well
            or history.ends_once(number, own)
        )
        return like_layers and history.live[BLOCKS, own].max() <= _MOST_LAYERS

    return {site for number, own in growing_in.items() if is_one_pass(number, own) for site in own}


def _read_history(process: Process, takes_turns: Column, judged: range) -> "_History":
    """All that comes before the judged turns counts towards the first of them."""
    history = _History(process, len(judged))
    done = 0
    for records in process.reread():
        at, signs = records.block_changes()
        # Frees count towards the next allocation, which leaves out the clean-up after the last.
        is_turn = (signs > 0) & takes_turns[records.c[at]]
        turns = done + np.cumsum(is_turn) - is_turn
        done += int(np.sum(is_turn))
        if process.left_out_turns:
            left_out = np.cumsum(records.left_out_turns())
            turns, done = turns + left_out[at], done + int(left_out[-1])
        count = np.searchsorted(turns, judged.stop)
        at, signs, turns = at[:count], signs[:count], np.maximum(turns[:count] - judged.start, 0)
        if count:
            sites = process.site_of[records.c[at]]
            history.add(sites, records.a[at], signs, turns, records.time[at])
    return history


class _History:
    def __init__(self, process: Process, total_turns: int) -> None:
        sites = len(process.sites)
        self.allocations = np.zeros(sites, np.int64)
        self.live = np.zeros((2, sites), np.int64)
        self.made = np.zeros((2, _WINDOWS, sites))  # floats, since the bytes can pass 64 bits
        self.pass_of = np.array([process.definitions.pass_of(it.stack) for it in process.sites])
        self.entries = np.zeros(self.pass_of.max() + 1, np.int64)  # into each pass
        # A library's own thread works in the middle of a pass, and does not end it.
        users = [process.definitions.is_users(site.stack) for site in process.sites]
        self._shows_the_pass = (self.pass_of > 0) | np.array(users)
        self._last_pass = 0
        self._total_turns = total_turns
        self._lowest = np.full((2, _WINDOWS, sites), _NEVER)
        self._changes = np.zeros((2, _WINDOWS, sites), np.int64)
        self._first = np.full((2, sites), _NEVER)  # the turn and the time of an allocation
        self._last = np.zeros((2, sites), np.int64)
        self._longest_gap = np.zeros(sites, np.int64)

    def add(
        self, sites: Column, sizes: Column, signs: Column, turns: Column, times: Column
    ) -> None:
        passes = np.append(
            self._last_pass, self.pass_of[sites[(signs > 0) & self._shows_the_pass[sites]]]
        )
        np.add.at(self.entries, passes[run_starts(passes)[1:]], 1)
        self._last_pass = int(passes[-1])

        order = stable_order(sites)
        sites, sizes, signs, turns = sites[order], sizes[order], signs[order], turns[order]
        grows = np.flatnonzero(signs > 0)
        self._add_allocations(sites[grows], turns[grows], times[order[grows]])

        starts = run_starts(sites)
        lengths = np.diff(starts, append=len(sites))
        cells = turns * _WINDOWS // self._total_turns * len(self.allocations) + sites
        cell_starts = run_starts(cells)
        cells = cells[cell_starts]
        for row, changes in ((BYTES, sizes * signs), (BLOCKS, signs)):
            sums = np.cumsum(changes)
            offsets = self.live[row, sites[starts]] - (sums[starts] - changes[starts])
            live = sums + np.repeat(offsets, lengths)
            lowest = self._lowest[row].ravel()
            lowest[cells] = np.minimum(lowest[cells], np.minimum.reduceat(live, cell_starts))
            self._changes[row].ravel()[cells] += np.add.reduceat(changes, cell_starts)
            made = np.add.reduceat(np.maximum(changes, 0), cell_starts, dtype=float)
            self.made[row].ravel()[cells] += made
            self.live[row, sites[starts]] = live[starts + lengths - 1]

    def _add_allocations(self, sites: Column, turns: Column, times: Column) -> None:
        """They are sorted by site, and then by turn."""
        if not len(sites):
            return
        starts = run_starts(sites)
        ends, own = np.append(starts[1:], len(sites)) - 1, sites[starts]
        gaps = np.diff(turns, prepend=0)
        gaps[starts] = np.where(self.allocations[own], turns[starts] - self._last[0, own], 0)
        self._longest_gap[own] = np.maximum(
            self._longest_gap[own], np.maximum.reduceat(gaps, starts)
        )
        self.allocations[own] += ends - starts + 1
        for row, values in enumerate((turns, times)):
            self._first[row, own] = np.minimum(self._first[row, own], values[starts])
            self._last[row, own] = values[ends]

    def floors(self) -> Column:
        """By bytes or blocks, window and site."""
        at_start = np.cumsum(self._changes, axis=1) - self._changes
        floors: Column = np.minimum(at_start, self._lowest)
        return floors

    def span(self, site: int) -> int:
        return int(self._last[0, site] - self._first[0, site])

    def times(self, site: int) -> tuple[int, int]:
        """Of its first and its last allocation."""
        return int(self._first[1, site]), int(self._last[1, site])

    @functools.cached_property
    def stopped(self) -> Column:
        """A mask of the sites."""
        stopped: Column = self._total_turns - 1 - self._last[0] > _MISSED_GAPS * self._longest_gap
        return stopped

    def turns_of_loading(self) -> int:
        """The longest start of the run that filled sites which have since stopped."""
        filled = np.flatnonzero(self.stopped & (self.live[BLOCKS] >= _FEWEST_ALLOCATIONS))
        order = filled[np.argsort(self._last[0, filled])]
        ends = self._last[0, order] + 1
        return int(ends[ends < _BUSY_GAP * np.cumsum(self.live[BLOCKS, order])].max(initial=0))

    def ends_once(self, number: int, sites: list[int]) -> bool:
        """Whether that pass went on, after those sites, to others that have hardly recurred."""
        later = (self.pass_of == number) & (self._first[0] > self._last[0, sites].max())
        return bool((later & (self.allocations > 0) & (self.allocations < _FEWEST_RISES)).any())

    def turns_in_a_step(self) -> float:
        """The longest period that several of the recurring sites share, or zero.

        Sites in an inner loop have shorter ones, and only a few, such as logging, a longer one.
        """
        spans = self._last[0] - self._first[0]
        recurring = (self.allocations >= _FEWEST_ALLOCATIONS) & (2 * spans >= self._total_turns)
        periods = np.sort(spans[recurring] / (self.allocations[recurring] - 1))
        alike = np.searchsorted(periods, periods, "right") - np.searchsorted(
            periods, _ALIKE * periods
        )
        shared = periods[alike >= max(min(2, len(periods)), _STEP_SHARE * len(periods))]
        return float(shared[-1]) if len(shared) else 0.0
