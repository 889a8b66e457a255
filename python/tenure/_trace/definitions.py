"""What a trace's numbers stand for: texts, places, stacks, calls and origins."""

import functools
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from tenure._trace.file import decode
from tenure._trace.records import CALL, ORIGIN, PLACE, STACK, TEXT, Heap, Kind
from tenure._trace.symbols import look_up

_T = TypeVar("_T")
TEXT_BYTES = 16
# The recorder cuts texts to this length.
LONGEST_TEXT = 4096
# Each address in a binary has a copy of its path.
_LONGEST_BINARY = 400
# For all binaries together, since a trace can name any number of them.
_LOOK_UP_SECONDS = 60
IN_LIBRARY = 1
_NOT_LOOKED_UP = 2
_ONLY_COUNTED = 256
DEEPEST_STACK = 256  # as in the recorder
# Stands for every call of `backward`, since PyTorch runs that pass on threads of its own.
BACKWARD_PASS = 1
# The files from which compilers time their kernels.
_TUNER = re.compile(r"/(jax/_src/compiler|runtime/(autotuner|benchmarking)|select_algorithm)\.py$")


class RecordError(Exception):
    """A record that makes no sense."""


@dataclass(frozen=True, slots=True)
class Place:
    file: str
    line: int  # zero where it is not known
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


@dataclass(frozen=True, slots=True)
class Frame:
    place: Place
    in_library: bool


Stack = tuple[Frame, ...]  # the outermost frame first


class Call(NamedTuple):
    thread: int
    stream: int
    stack: int


class Statement(NamedTuple):
    """The user's part of a stack, and the library's function that it calls, if any."""

    stack: int
    callee: str


class Origin(NamedTuple):
    heap: Heap
    only_counted: bool
    call: Call
    owner: str
    tag: str


def defined(table: Sequence[_T], number: int, noun: str) -> _T:
    if number >= len(table):
        raise RecordError(f"{noun} {number} is not defined")
    return table[number]


def heap_of(kind: int, device_plus_one: int) -> Heap:
    if not Kind.DEVICE <= kind <= Kind.KERNEL:
        raise RecordError(f"there is no kind {kind}")
    if device_plus_one >= _ONLY_COUNTED:
        raise RecordError(f"there is no device {device_plus_one - 1}")
    return Heap.of(kind, device_plus_one)


class Definitions:
    """Each table has a stand-in for "none" at zero. Frames are there once `finish` has run."""

    def __init__(self) -> None:
        self.stacks = [(0, 0)]  # the innermost frame, and the caller's stack
        self.calls = [Call(0, 0, 0)]
        self.origins = [Origin(Heap.of(Kind.HOST, 0), False, self.calls[0], "", "")]
        self.frames: list[Frame] = []
        self.pid, self.driver, self.command, self.rank = 0, "", "", ""
        self._texts = [b""]
        # One string for each text, however many records name it.
        self._decode = functools.cache(decode)
        self._unfinished_text = b""
        self._places = [(IN_LIBRARY, 0, b"", b"")]
        self._users_frames = [0]
        self._first_alike = [0]
        self._passes = [0]
        self._tunes = [False]
        self._statements = [Statement(0, "")]

    def add(self, type: int, flags: int, a: int, b: int, c: int, d: int) -> None:
        if type == TEXT:
            self._add_text(a, (b | c << 64 | d << 96).to_bytes(TEXT_BYTES, "little"))
        elif type == PLACE:
            if not 1 <= a <= len(self._places):
                raise RecordError(f"place {a} is out of order")
            file, function = defined(self._texts, c, "text"), defined(self._texts, d, "text")
            self._places[a : a + 1] = [(flags, b, file, function)]
        elif type == STACK:
            defined(self._places, c, "place")
            defined(self.stacks, d, "stack")
            self.stacks.append((c, d))
        elif type == CALL:
            defined(self.stacks, c, "stack")
            self.calls.append(Call(a, b, c))
        elif type == ORIGIN:
            heap, only_counted = heap_of(flags, a & ~_ONLY_COUNTED), bool(a & _ONLY_COUNTED)
            self.origins.append(
                Origin(heap, only_counted, self.call(b), self.text(c), self.text(d))
            )
        else:
            self.pid = a
            self.driver, self.command, self.rank = map(self.text, (b, c, d))

    def text(self, number: int) -> str:
        return self._decode(defined(self._texts, number, "text"))

    def call(self, number: int) -> Call:
        return defined(self.calls, number, "call")

    def finish(self) -> None:
        """A place can be replaced until the trace ends, so only then is the user's line known."""
        wanted = defaultdict(list)
        for number, (flags, line, file, function) in enumerate(self._places):
            in_library = bool(flags & IN_LIBRARY)
            if flags & _NOT_LOOKED_UP:
                path = self._decode(file)
                dots = "..." if len(path) > _LONGEST_BINARY else ""
                place = Place(f"{dots}{path[-_LONGEST_BINARY:]}+{line:#x}", 0, "")
                if not in_library:
                    wanted[file, function].append(number)
            else:
                place = Place(self._decode(file), line, self._decode(function))
            self.frames.append(Frame(place, in_library))

        deadline = time.monotonic() + _LOOK_UP_SECONDS
        for (binary, stamp), numbers in wanted.items():
            addresses = [self._places[number][1] for number in numbers]
            answers = look_up(binary, stamp, addresses, deadline - time.monotonic())
            for number, symbol in zip(numbers, answers, strict=False):
                source = symbol.file if symbol.line else self.frames[number].place.file
                place = Place(source, symbol.line, symbol.function)
                self.frames[number] = Frame(place, symbol.in_library)

        for frame, caller in self.stacks[1:]:
            in_library = self.frames[frame].in_library
            self._users_frames.append(self._users_frames[caller] if in_library else frame)
        self._compare_stacks()

    def first_alike(self, stack: int) -> int:
        """The first stack with the same lines. The recorder tells apart the calls on one line."""
        return self._first_alike[stack]

    def pass_of(self, stack: int) -> int:
        """A number for the stack's outermost call of `forward` or `backward`, as PyTorch and its
        like name the passes through a model. Zero if it has neither."""
        return self._passes[stack]

    def statement_of(self, stack: int) -> Statement:
        return self._statements[stack]

    def is_tuning(self, stack: int) -> bool:
        return self._tunes[stack]

    def is_users(self, stack: int) -> bool:
        """Whether any of its frames is outside the libraries."""
        return bool(self._users_frames[stack])

    def frames_of(self, stack: int) -> Stack:
        frames: list[Frame] = []
        while stack and len(frames) < DEEPEST_STACK:
            frame, stack = self.stacks[stack]
            frames.append(self.frames[frame])
        return tuple(reversed(frames))

    def users_line(self, stack: int) -> Place | None:
        frame = self._users_frames[stack] or self.stacks[stack][0]
        return self.frames[frame].place if frame else None

    def _compare_stacks(self) -> None:
        numbers: dict[Frame, int] = {}
        alike = [numbers.setdefault(frame, len(numbers)) for frame in self.frames]
        names = [frame.place.function.rpartition(".")[2] for frame in self.frames]
        tuners = [it.in_library and bool(_TUNER.search(it.place.file)) for it in self.frames]
        firsts: dict[tuple[int, int], int] = {}
        for stack, (frame, caller) in enumerate(self.stacks[1:], 1):
            first_caller, within = self._first_alike[caller], self._passes[caller]
            self._first_alike.append(firsts.setdefault((alike[frame], first_caller), stack))
            if not within and names[frame] == "backward":
                within = BACKWARD_PASS
            elif not within and names[frame] == "forward":
                within = BACKWARD_PASS + 1 + first_caller
            self._passes.append(within)
            self._tunes.append(self._tunes[caller] or tuners[frame])
            statement = self._statements[caller]
            if not self.frames[frame].in_library:
                statement = Statement(self._first_alike[stack], "")
            elif not statement.callee:
                statement = Statement(statement.stack, self.frames[frame].place.function)
            self._statements.append(statement)

    def _add_text(self, used: int, content: bytes) -> None:
        if used > TEXT_BYTES:
            raise RecordError(f"a text cannot use {used} of {TEXT_BYTES} bytes")
        self._unfinished_text += content[:used]
        if len(self._unfinished_text) > LONGEST_TEXT:
            raise RecordError(f"a text is longer than {LONGEST_TEXT:,} bytes")
        if used < TEXT_BYTES:
            self._texts.append(self._unfinished_text)
            self._unfinished_text = b""
