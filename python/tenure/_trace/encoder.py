"""Makes the records of a trace in memory, so that another tool's file is reported like a trace."""

import struct
from collections.abc import Iterable

from tenure._trace import records as r
from tenure._trace.definitions import IN_LIBRARY, LONGEST_TEXT, TEXT_BYTES, Frame

_RECORD = struct.Struct("<QQII")
_TEXT_RECORD = struct.Struct(f"<Q{TEXT_BYTES}s")


class Encoder:
    """Each definition is written when it is first asked for."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._texts = {"": 0}
        self._places: dict[Frame, int] = {}
        self._numbers: dict[int, dict[tuple[int, ...], int]] = {
            type: {} for type in (r.STACK, r.CALL, r.ORIGIN)
        }

    def add(
        self, type: int, flags: int = 0, a: int = 0, b: int = 0, c: int = 0, d: int = 0
    ) -> None:
        self.data += _RECORD.pack(type | flags << 8 | a << 16, b, c, d)

    def text(self, text: str) -> int:
        if text not in self._texts:
            self._texts[text] = len(self._texts)
            content = text.encode(errors="backslashreplace")[:LONGEST_TEXT]
            for start in range(0, len(content) + 1, TEXT_BYTES):
                piece = content[start : start + TEXT_BYTES]
                self.data += _TEXT_RECORD.pack(r.TEXT | len(piece) << 16, piece)
        return self._texts[text]

    def stack(self, frames: Iterable[Frame]) -> int:
        """The outermost frame comes first."""
        stack = 0
        for frame in frames:
            stack = self._define(r.STACK, 0, 0, 0, self._place(frame), stack)
        return stack

    def call(self, stack: int, stream: int) -> int:
        return self._define(r.CALL, 0, 0, stream, stack)

    def origin(self, call: int, device: int, owner: str) -> int:
        return self._define(r.ORIGIN, r.Kind.DEVICE, device + 1, call, self.text(owner))

    def _place(self, frame: Frame) -> int:
        number = self._places.get(frame)
        if number is None:
            number = self._places[frame] = len(self._places) + 1
            file, function = self.text(frame.place.file), self.text(frame.place.function)
            flags = IN_LIBRARY if frame.in_library else 0
            self.add(r.PLACE, flags, number, frame.place.line, file, function)
        return number

    def _define(self, type: int, *fields: int) -> int:
        numbers = self._numbers[type]
        if fields not in numbers:
            numbers[fields] = len(numbers) + 1
            self.add(type, *fields)
        return numbers[fields]
