"""Reads a PyTorch memory snapshot, as `torch.cuda.memory._dump_snapshot` writes it.

A snapshot has the allocator's segments as they are, and for each device the history that led to
them. The history becomes a trace. It may begin late, and what was live by then is only summed.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, TypeVar

from tenure._trace import records as r
from tenure._trace.definitions import DEEPEST_STACK, LONGEST_TEXT, Frame, Place
from tenure._trace.encoder import Encoder
from tenure._trace.file import LONGEST_MICROSECONDS

_T = TypeVar("_T")
Entry = dict[str, Any]

_OWNER = "torch"
_MOST_DEVICES = 255
_SIZE_END = 1 << 48
_WORD_END = 1 << 64
# Where a snapshot has no times, its events are this far apart.
_UNTIMED_MICROSECONDS = 1000
_RESERVING = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
# A block that other streams have used is not free for PyTorch until "free_completed".
_FREEING = ("free_completed", "free")
_PYTHON_FILE = re.compile(r"\.(py|pyx|ipynb)$|^<")
_LIBRARY_FILE = re.compile(r"/(site|dist)-packages/|/lib/python3|^<frozen ")
_AUTOGRAD_NODE = re.compile(r"(\w+Backward\d*)::apply\(")


class SnapshotError(Exception):
    """Data that is no snapshot, and the cause."""


@dataclass
class Snapshot:
    records: bytes
    began: int  # in microseconds since 1970
    is_timed: bool
    has_history: bool
    earlier_bytes: int  # in the blocks from before the history, at its start
    earlier_frees: int
    peak_reserved_bytes: int  # of all devices together


def convert(loaded: object, most_entries: int) -> Snapshot:
    """A pickle can name one list many times, so `most_entries` bounds how many are looked at."""
    # Before PyTorch 2.0, and from torch.cuda.memory_snapshot(), there are only the segments.
    content = {"segments": loaded} if isinstance(loaded, list) else loaded
    if not isinstance(content, dict) or not {"segments", "device_traces"} & content.keys():
        raise SnapshotError("it has neither 'segments' nor 'device_traces'")
    return _Converter(most_entries).convert(content)


def _field(entry: Entry, name: str, kind: type[_T], default: _T | None = None) -> _T:
    value = entry.get(name)
    value = default if value is None else value
    if not isinstance(value, kind):
        raise SnapshotError(f"an entry's {name!r} is missing, or is no {kind.__name__}")
    return value


def _number(entry: Entry, name: str, end: int = _WORD_END, default: int | None = None) -> int:
    value = _field(entry, name, int, default)
    if not 0 <= value < end:
        raise SnapshotError(f"an entry's {name!r} is {value}, which is impossible")
    return value


def _frames_to_show(places: list[Place]) -> list[Frame]:
    """Takes the innermost first. PyTorch mixes in a hundred frames of C++, which say little."""
    if python := [place for place in places if _PYTHON_FILE.search(place.file)]:
        return [Frame(place, bool(_LIBRARY_FILE.search(place.file))) for place in python]
    # The thread of the backward pass runs no Python.
    for place in places:
        if node := _AUTOGRAD_NODE.search(place.function):
            return [
                Frame(Place("(backward pass)", 0, name), True) for name in (node[1], "backward")
            ]
    allocator = [at for at, place in enumerate(places) if "CUDACachingAllocator" in place.function]
    return [Frame(place, True) for place in places[max(allocator, default=-1) + 1 :]]


class _Converter:
    def __init__(self, most_entries: int) -> None:
        self._entries_left = most_entries
        self._encoder = Encoder()
        self._stacks: dict[int, int] = {}  # by the identity of a list of frames
        self._stacks_by_places: dict[tuple[int, ...], int] = {}  # by those of its frames
        self._live: dict[tuple[int, int], tuple[int, int]] = {}  # device, address: size, origin
        self._reserved: Counter[int] = Counter()  # by device
        self._peak_reserved = self._earlier_bytes = self._earlier_frees = 0

    def convert(self, content: Entry) -> Snapshot:
        segments = self._entries(content.get("segments"))
        blocks = list(self._live_blocks(segments))
        history = list(self._history(_field(content, "device_traces", list, [])))
        has_history = any(event.get("action") == "alloc" for _, _, event in history)
        if not has_history:
            history = [(0, device, block) for device, block in blocks] + [
                (0, device, event) for _, device, event in history if event["action"] == "oom"
            ]
        history.sort(key=itemgetter(0))
        began = history[0][0] if history else 0

        self._encoder.add(r.PROCESS, b=self._encoder.text("cuda"))
        self._reserve_what_came_before(segments, history)
        for index, (time, device, event) in enumerate(history):
            if began or has_history:
                self._encoder.add(
                    r.CLOCK, b=time - began if began else index * _UNTIMED_MICROSECONDS
                )
            self._add(device, event)
        for device, block in blocks:
            if (device, block["addr"]) not in self._live:
                self._earlier_bytes += block["size"]
        return Snapshot(
            records=bytes(self._encoder.data),
            began=began,
            is_timed=bool(began),
            has_history=has_history,
            earlier_bytes=self._earlier_bytes,
            earlier_frees=self._earlier_frees,
            peak_reserved_bytes=self._peak_reserved,
        )

    def _entries(self, entries: object) -> list[Entry]:
        if entries is None:
            return []
        if not isinstance(entries, list) or not all(type(each) is dict for each in entries):
            raise SnapshotError("it has something else where a list of entries belongs")
        self._entries_left -= len(entries)
        if self._entries_left < 0:
            raise SnapshotError("it repeats its lists to give more entries than it has bytes")
        return entries

    def _live_blocks(self, segments: list[Entry]) -> Iterator[tuple[int, Entry]]:
        """Each with its device, as the event that would have allocated it."""
        for segment in segments:
            device, address = (
                _number(segment, "device", _MOST_DEVICES, 0),
                _number(segment, "address"),
            )
            for block in self._entries(segment.get("blocks")):
                size = _number(block, "size", _SIZE_END)
                if _field(block, "state", str).startswith("active"):
                    # PyTorch 2.0 keeps a block's frames, and the size asked for, in its history.
                    (record, *_) = self._entries(block.get("history")) or [block]
                    asked = _number(record, "real_size", _SIZE_END, size)
                    yield device, {
                        "action": "alloc",
                        "addr": _number(block, "address", default=address),
                        "size": _number(block, "requested_size", _SIZE_END, 0) or asked,
                        "stream": segment.get("stream"),
                        "frames": record.get("frames"),
                    }  # fmt: skip
                address += size

    def _history(self, traces: list[object]) -> Iterator[tuple[int, int, Entry]]:
        """Each event with its time and its device. Within a device the list's order holds."""
        if len(traces) > _MOST_DEVICES:
            raise SnapshotError(f"it has over {_MOST_DEVICES} devices")
        for device, trace in enumerate(traces):
            time = 0
            for event in self._entries(trace):
                _field(event, "action", str)
                time = max(time, _field(event, "time_us", int, 0))
                if time > LONGEST_MICROSECONDS:
                    raise SnapshotError(f"an entry's 'time_us' is {time}, which is impossible")
                yield time, device, event

    def _reserve_what_came_before(
        self, segments: list[Entry], history: list[tuple[int, int, Entry]]
    ) -> None:
        """That is what is reserved at the end, less what the history adds."""
        before: Counter[int] = Counter()
        for segment in segments:
            before[segment.get("device") or 0] += _number(segment, "total_size", _SIZE_END)
        for _, device, event in history:
            if sign := _RESERVING.get(event["action"]):
                before[device] -= sign * _number(event, "size", _SIZE_END)
        for device, size in before.items():
            self._reserve(device, size)

    def _reserve(self, device: int, change: int) -> None:
        size = self._reserved[device] = min(max(self._reserved[device] + change, 0), _SIZE_END)
        self._peak_reserved = max(self._peak_reserved, self._reserved.total())
        self._encoder.add(r.LEVEL, r.Kind.DEVICE, device + 1, size, r.RESERVED)

    def _add(self, device: int, event: Entry) -> None:
        """Other actions, such as "free_requested" and "snapshot", change no count."""
        action = event["action"]
        if action in _RESERVING:
            self._reserve(device, _RESERVING[action] * event["size"])
        elif action == "oom":
            size = min(_number(event, "size"), _SIZE_END - 1)
            self._encoder.add(r.FAILURE, a=size, c=self._origin(device, event))
        elif action == "alloc":
            address, size = _number(event, "addr"), _number(event, "size", _SIZE_END)
            # The free is missing if recording was switched off for a while.
            self._free(device, address)
            origin = self._origin(device, event)
            self._live[device, address] = size, origin
            self._encoder.add(r.ALLOCATE, 0, size, address, origin)
        elif action in _FREEING and not self._free(device, _number(event, "addr")):
            self._earlier_frees += 1
            self._earlier_bytes += _number(event, "size", _SIZE_END, 0)

    def _free(self, device: int, address: int) -> bool:
        block = self._live.pop((device, address), None)
        if block:
            self._encoder.add(r.FREE, 0, block[0], address, block[1])
        return block is not None

    def _origin(self, device: int, event: Entry) -> int:
        call = self._encoder.call(
            self._stack(event.get("frames")), _number(event, "stream", default=0)
        )
        return self._encoder.origin(call, device, _OWNER)

    def _stack(self, frames: object) -> int:
        """PyTorch stores each frame once, so identities find most stacks without reading them."""
        if id(frames) not in self._stacks:
            entries = self._entries(frames)
            key = tuple(map(id, entries))
            if key not in self._stacks_by_places:
                shown = _frames_to_show([_place(frame) for frame in entries])[:DEEPEST_STACK]
                self._stacks_by_places[key] = self._encoder.stack(reversed(shown))
            self._stacks[id(frames)] = self._stacks_by_places[key]
        return self._stacks[id(frames)]


def _place(frame: Entry) -> Place:
    file, function = (_field(frame, name, str, "")[:LONGEST_TEXT] for name in ("filename", "name"))
    return Place(file, min(max(_field(frame, "line", int, 0), 0), _WORD_END - 1), function)
