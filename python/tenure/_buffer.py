"""Buffers: blocks of any kind, as Python objects."""

from collections.abc import Callable
from typing import Self

import numpy as np
import numpy.typing as npt

from tenure import _core, _transport
from tenure._element_types import name_of, read_type
from tenure._layout import Array, Shape, read_layout
from tenure._memory import Memory, check_size
from tenure._pool import Kind, follow_numba_settings, kind_number, opens_devices, use_device
from tenure._stream import AnyStream
from tenure._view import View


class Buffer(_core.Lender):
    """A block of memory, which is freed once it is closed or dropped and its views are gone.

    Without a stream, any stream may use it. With one, it is for work in that stream's order.
    """

    _memory: Memory | None = None
    _lent_for_good: _core.Block | None = None

    def __init__(
        self,
        nbytes: int,
        kind: Kind = "device",
        *,
        stream: AnyStream = None,
        device: int | None = None,
        alignment: int = 0,
        classic: bool = False,
        huge_pages: bool = False,
        write_combined: bool = False,
        tag: str = "",
    ) -> None:
        if self._memory or self._lent_for_good:
            raise TypeError("a buffer cannot be initialised twice")
        flags = (
            (_core.CLASSIC if classic else 0)
            | (_core.HUGE_PAGES if huge_pages else 0)
            | (_core.WRITE_COMBINED if write_combined else 0)
        )
        self._memory = Memory.allocate(
            kind_number(kind), nbytes, stream, alignment, flags, device, tag
        )
        if kind == "device" and nbytes and not opens_devices():
            use_device(self._memory.device or 0)
        if kind == "shared":
            _transport.carry_shared_arrays()

    @classmethod
    def _around(cls, memory: Memory) -> Self:
        buffer = cls.__new__(cls)
        buffer._memory = memory
        return buffer

    @property
    def address(self) -> int:
        """Zero if the buffer is empty."""
        return self._open_memory().block.address

    @property
    def nbytes(self) -> int:
        return self._open_memory().block.nbytes

    @property
    def kind(self) -> Kind:
        return self._open_memory().kind

    @property
    def device(self) -> int | None:
        """None unless it is device memory."""
        return self._open_memory().device

    @property
    def closed(self) -> bool:
        return self._memory is None

    def view(
        self, dtype: npt.DTypeLike = np.uint8, shape: Shape | None = None, *, offset: int = 0
    ) -> View:
        """An array that starts `offset` bytes in. With no shape, it is flat and takes the rest."""
        memory = self._open_memory()
        room = memory.block.nbytes - check_size(offset, "an offset")
        if shape is None:
            shape, spare = divmod(max(room, 0), read_layout(1, dtype)[2])
            if spare:
                raise ValueError(f"{room} bytes are no whole number of {name_of(read_type(dtype))}")
        shape, dtype, nbytes = read_layout(shape, dtype)
        if nbytes > room:
            raise ValueError(
                f"a view of {nbytes} bytes at offset {offset} does not fit in a buffer of "
                f"{memory.block.nbytes}"
            )
        if (memory.block.address + offset) % (dtype.alignment * (2 if dtype.kind == "c" else 1)):
            raise ValueError(f"offset {offset} is not aligned for {dtype}, as kernels need")
        return View(memory, offset, shape, dtype)

    def close(self) -> None:
        """Lets go of the memory. Views keep it until they are gone."""
        self._memory = None

    def __enter__(self) -> Self:
        self._open_memory()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        """NumPy comes here when the buffer protocol has refused, and would go on to wrap this."""
        return self.view().__array__(dtype, copy)

    def __reduce__(self) -> str:
        raise TypeError("a buffer cannot be pickled, except by multiprocessing")

    def __repr__(self) -> str:
        if self._memory is None:
            return "<closed tenure.Buffer>"
        return f"<tenure.Buffer of {self.nbytes} bytes of {self.kind} memory at {self.address:#x}>"

    def _open_memory(self) -> Memory:
        if (memory := self._memory) is None:
            raise ValueError("the buffer is closed")
        return memory

    def _lend(self, tracked: bool) -> _core.Block:
        memory = self._open_memory()
        if memory.kind != "device":
            memory.expose()
            if not tracked:
                self._lent_for_good = memory.block
        return memory.block


def adopt(
    address: int, nbytes: int, finalizer: Callable[[], object], kind: Kind = "device"
) -> Buffer:
    """Takes over another allocator's memory. `finalizer()` frees it, as a deferred clean-up."""
    if not callable(finalizer):
        raise TypeError(f"the finalizer must be callable, not {finalizer!r}")
    number = kind_number(kind)
    follow_numba_settings(kind != "host")
    address, nbytes = check_size(address, "an address"), check_size(nbytes, "a size")
    return Buffer._around(Memory(_core.adopt(number, address, nbytes, finalizer)))


def _receive_buffer(parcel: _transport.Parcel) -> Buffer:
    return Buffer._around(_transport.receive(parcel))


def _receive_view(
    parcel: _transport.Parcel, offset: int, shape: tuple[int, ...], dtype: np.dtype[np.generic]
) -> View:
    return View(_transport.receive(parcel), offset, shape, dtype)


_transport.register(Buffer, lambda it: (_receive_buffer, (_transport.send(it._open_memory()),)))
_transport.register(
    View, lambda it: (_receive_view, (_transport.send(it._memory), it._offset, it.shape, it.dtype))
)
