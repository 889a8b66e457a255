"""Typed views of a buffer, and how other libraries take them."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

from tenure import _core
from tenure._dlpack import CPU, CUDA, CUDA_HOST, CUDA_MANAGED
from tenure._element_types import name_of, to_dlpack
from tenure._layout import Array, array_in, cuda_interface
from tenure._memory import Memory
from tenure._pool import Kind
from tenure._stream import handle_of

_DLPACK_DEVICES = {"device": CUDA, "pinned": CUDA_HOST, "managed": CUDA_MANAGED}
_NO_ORDERING = -1


class View:
    """A C-contiguous array in a buffer, which it keeps alive. `Buffer.view` makes one."""

    def __init__(
        self, memory: Memory, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._memory = memory
        self._offset = offset
        self._shape = shape
        self._dtype = dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self._shape) * self._dtype.itemsize

    @property
    def kind(self) -> Kind:
        return self._memory.kind

    @property
    def device(self) -> int | None:
        """None unless it is device memory."""
        return self._memory.device

    @property
    def address(self) -> int:
        """Zero if the view is empty."""
        return self._memory.block.address + self._offset if self.nbytes else 0

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("a view of no dimensions has no length")
        return self._shape[0]

    def __getitem__(self, rows: slice) -> "View":
        """A range of the first axis."""
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise TypeError(
                "a view takes only a range of rows, as in view[2:5]; index it through a library"
            )
        chosen = range(len(self))[rows]
        row_bytes = math.prod(self._shape[1:]) * self._dtype.itemsize
        shape = (len(chosen), *self._shape[1:])
        return View(self._memory, self._offset + chosen.start * row_bytes, shape, self._dtype)

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        if self.kind == "device":
            raise TypeError("the CPU cannot reach device memory; use tenure.copy() to fetch it")
        self._memory.expose()
        array = array_in(self._memory.block, self._shape, self._dtype, offset=self._offset)
        if copy is False and dtype is not None and np.dtype(dtype) != self._dtype:
            raise ValueError(f"a view of {self._dtype} cannot become {dtype} without a copy")
        return array.astype(self._dtype if dtype is None else dtype, copy=bool(copy))

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        if self.kind not in _DLPACK_DEVICES:
            raise AttributeError(f"kernels cannot reach {self.kind} memory; see tenure.pin()")
        if self._memory.write_combined:
            raise AttributeError("write-combined memory has another address in kernels; copy it")
        self._memory.expose()
        stream = self._memory.stream_handle
        return cuda_interface(self.address, self._shape, self._dtype, stream=stream)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_DEVICES.get(self.kind, CPU), self.device or 0

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        dtype = to_dlpack(self._dtype)
        place = (int(dl_device[0]), dl_device[1]) if dl_device else self.__dlpack_device__()
        view = self
        if copy or not self._is_reachable_from(place):
            if copy is False:
                raise BufferError(f"{self.kind} memory cannot be on {place} without a copy")
            view = self._copy_for(place)
        view._hand_over(stream, place[0])
        versioned = max_version is not None and max_version[0] >= 1
        return _core.dlpack_capsule(
            view._memory, view.address, self._shape, dtype, place, versioned, view is not self
        )

    def __reduce__(self) -> str:
        raise TypeError("a view cannot be pickled, except by multiprocessing")

    def __repr__(self) -> str:
        return f"<tenure.View of {self.kind} memory, shape {self._shape}, {name_of(self._dtype)}>"

    def _is_reachable_from(self, place: tuple[int, int]) -> bool:
        if place == self.__dlpack_device__():
            return True
        shared_with = (CPU,) if self._memory.write_combined else (CPU, CUDA)
        return self.kind in ("pinned", "managed") and place[0] in shared_with

    def _copy_for(self, place: tuple[int, int]) -> "View":
        kinds = {
            CPU: _core.HOST,
            CUDA: _core.DEVICE,
            CUDA_HOST: _core.PINNED,
            CUDA_MANAGED: _core.MANAGED,
        }
        if place[0] not in kinds:
            raise BufferError(f"Tenure has no memory for the DLPack device {place}")
        device = place[1] if place[0] == CUDA else None
        memory = Memory.allocate(kinds[place[0]], self.nbytes, device=device)
        self._memory.precede(_core.STREAM_LEGACY)
        _core.copy(memory.block.address, self.address, self.nbytes, _core.STREAM_LEGACY)
        _core.synchronize(_core.STREAM_LEGACY)
        return View(memory, 0, self._shape, self._dtype)

    def _hand_over(self, stream: int | None, device_type: int) -> None:
        """Orders the consumer after the known work. Without a stream it may be the CPU."""
        self._memory.expose()
        if stream is None and device_type != CUDA:
            self._memory.finish()
        elif stream != _NO_ORDERING:
            if device_type == CPU:
                raise BufferError(f"the CPU has no streams, but the consumer named {stream}")
            self._memory.admit(handle_of(stream or _core.STREAM_LEGACY))
