"""What a buffer and its views share: the block, and the stream that its work is ordered by."""

import functools
import operator
from typing import Self

from tenure import _core
from tenure._pool import KINDS, Kind
from tenure._stream import AnyStream, handle_of, is_lasting, may_be_capturing

_KIND_NAMES = {number: name for name, number in KINDS.items()}


def check_size(value: int, what: str) -> int:
    size = operator.index(value)
    if not 0 <= size < 2**63:
        raise ValueError(f"{what} cannot be {size}")
    return size


class Memory:
    def __init__(self, block: _core.Block, stream: AnyStream = None, token: str = "") -> None:
        self.block = block
        self.kind: Kind = _KIND_NAMES[block.kind]
        self.token = token  # that it was imported by
        self.write_combined = False  # then kernels may know it by another address
        self._stream = stream
        self._has_own_stream = stream is not None

    @classmethod
    def allocate(
        cls,
        kind: int,
        nbytes: int,
        stream: AnyStream = None,
        alignment: int = 0,
        flags: int = 0,
        device: int | None = None,
        tag: str = "",
    ) -> Self:
        handle = _core.STREAM_UNKNOWN if stream is None else handle_of(stream)
        keeper = stream if stream is not None and device is None and is_lasting(stream) else None
        # The rest are freed on the unknown stream, and only an allocation there takes those back.
        if stream is not None and keeper is None and not may_be_capturing(handle):
            handle = _core.STREAM_UNKNOWN
        flags |= 0 if device is None else _core.ON_DEVICE
        label = str.encode(tag, errors="backslashreplace")
        block = _core.allocate(
            kind, nbytes, handle, 0, alignment, flags, device or 0, keeper, label
        )
        memory = cls(block, stream)
        memory.write_combined = bool(flags & _core.WRITE_COMBINED)
        if device is not None and kind == _core.DEVICE:
            memory.device = device
        return memory

    @functools.cached_property
    def device(self) -> int | None:
        if self.kind != "device":
            return None
        return _core.query(self.block.address)["device"] if self.block.address else 0

    @property
    def stream_handle(self) -> int | None:
        return None if self._stream is None else handle_of(self._stream)

    def expose(self) -> None:
        """No protocol says on which streams a consumer works, so the free must follow them all."""
        self.block.stream = _core.STREAM_UNKNOWN

    def precede(self, handle: int) -> None:
        """Makes a stream wait for the known work."""
        if (own := self.stream_handle) is not None:
            self._order(handle, own)

    def admit(self, handle: int) -> None:
        """The same for a consumer, whose work Tenure will not hear of."""
        self.precede(handle)

    def follow(self, handle: int) -> None:
        """Notes work that has just been queued, on a stream that `precede` was called for."""
        if not self._has_own_stream:
            # That stream may be gone by the next use, and the default one never is.
            self._stream = _core.STREAM_LEGACY
            _core.record_use(self.block.address, handle)
        self._order(handle_of(self._stream), handle)

    def _order(self, handle: int, earlier: int) -> None:
        try:
            _core.stream_wait(handle, earlier)
        except _core.Error as error:
            # Ordering a graph's launches with the default stream is up to whoever makes them.
            if self._has_own_stream or error.status != "TENURE_CAPTURING":
                raise

    def finish(self) -> None:
        """Waits for the known work."""
        if (own := self.stream_handle) is not None:
            _core.synchronize(own)
