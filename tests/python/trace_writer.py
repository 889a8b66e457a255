"""Writes traces as docs/trace-format.md describes them, with no help from the package."""

import struct

DEVICE, HOST, PINNED, MANAGED, SHARED, REGISTERED, KERNEL = range(1, 8)
RESERVED, OUTSIDE, LIVE_BYTES, LIVE_BLOCKS, ALLOCATIONS, ALLOCATED_BYTES = range(1, 7)
REFUSED = 9
MAGIC = b"\x89TENURE\n"
BEGAN = 1_700_000_000_000_000


class Writer:
    """A frame is a line of app.py, or (file, line, function, flags). The outermost comes first."""

    def __init__(self, pid=100, rank="", began=BEGAN, command="python app.py"):
        self.data = bytearray(struct.pack("<8sIIQ", MAGIC, 2, 24, began))
        self._numbers = {}
        self._address = 0x7F00_0000_0000
        self.record(6, 0, pid, self.text("cuda"), self.text(command), self.text(rank))

    def record(self, type, flags=0, a=0, b=0, c=0, d=0):
        self.data += struct.pack("<QQII", type | flags << 8 | a << 16, b, c, d)

    def text(self, text):
        raw = text.encode() if isinstance(text, str) else text
        texts = self._numbers.setdefault(1, {b"": 0})
        if raw not in texts:
            texts[raw] = len(texts)
            for start in range(0, len(raw) + 1, 16):
                part = raw[start : start + 16]
                self.data += struct.pack("<Q16s", 1 | len(part) << 16, part)
        return texts[raw]

    def _define(self, type, *fields):
        known = self._numbers.setdefault(type, {})
        if fields not in known:
            known[fields] = len(known) + 1
            flags, a, *rest = fields
            self.record(type, flags, len(known) if type == 2 else a, *rest)
        return known[fields]

    def call(self, *frames, thread=1, stream=0):
        stack = 0
        for frame in frames:
            file, line, name, flags = ("app.py", frame, "main", 0) if type(frame) is int else frame
            place = self._define(2, flags, 0, line, self.text(file), self.text(name))
            stack = self._define(3, 0, 0, 0, place, stack)
        return self._define(4, 0, thread, stream, stack)

    def origin(self, *frames, kind=DEVICE, device=0, owner="", tag="", counted=False, stream=0):
        a = (device + 1 if kind == DEVICE else 0) + 256 * counted
        call = self.call(*frames, stream=stream)
        return self._define(5, kind, a, call, self.text(owner), self.text(tag))

    def allocate(self, size, *frames, address=None, **options):
        block = size, address or self._address, self.origin(*frames, **options)
        self._address += size
        self.record(8, 0, *block)
        return block

    def free(self, block, *frames, stream=0):
        self.record(9, 0, *block, self.call(*frames, stream=stream))

    def briefly(self, size, *frames, **options):
        self.free(self.allocate(size, *frames, **options))

    def clock(self, seconds):
        self.record(7, b=round(seconds * 1e6))

    def level(self, kind, which, value):
        self.record(11, kind, int(kind in (DEVICE, KERNEL)), value, which)

    def misuse(self, what, line, block=None, freed_at=None, offset=0):
        call = self.call(line)
        if block:
            self.record(12, 0, *block, self.call(freed_at) if freed_at else 0)
        self.record(13, what, 1, (block[1] if block else 0) + offset, 0, call)

    def exit(self):
        self.record(14, c=self.text("exit"))

    def fail(self, size, *frames, limit=0, **options):
        self.record(10, int(limit > 0), size, limit, self.origin(*frames, **options))

    def end(self, disk_full=False, status=0):
        self.record(15, int(disk_full), status)
        return self
