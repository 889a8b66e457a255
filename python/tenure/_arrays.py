"""NumPy arrays in pinned and shared memory, and pinning those that exist."""

import weakref
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from tenure import _core, _dlpack, _transport
from tenure._layout import (
    Array,
    Order,
    Shape,
    address_of,
    array_in,
    check_plain,
    cuda_interface,
    extent_of,
    read_layout,
)
from tenure._pool import follow_numba_settings


def pinned_empty(shape: Shape, dtype: npt.DTypeLike = float, order: Order = "C") -> Array:
    """`numpy.empty` in page-locked memory, which is not reused until the GPU is done with it."""
    return _empty(_core.PINNED, shape, dtype, order)


def shared_empty(shape: Shape, dtype: npt.DTypeLike = float, order: Order = "C") -> Array:
    """`numpy.empty` in shared memory. `multiprocessing` passes it, or any view of it, uncopied."""
    _transport.carry_shared_arrays()
    return _empty(_core.SHARED, shape, dtype, order)


def _empty(kind: int, shape: Shape, dtype: npt.DTypeLike, order: Order) -> Array:
    shape, dtype, nbytes = read_layout(shape, dtype)
    return array_in(_core.allocate(kind, nbytes, _core.STREAM_UNKNOWN), shape, dtype, order=order)


class Pin:
    """Keeps an array page-locked, and alive, until it is closed or dropped. `pin` makes one."""

    def __init__(self, array: Array, registration: _core.Registration, base: object) -> None:
        self._base = base
        self._array: Array | None = array
        self._registration = registration
        _open_pins[self] = extent_of(array)

    @property
    def base(self) -> Any:
        """The array as it was given; None once this is closed."""
        return self._base

    def close(self) -> None:
        """Waits for the device, unpins the array, and lets go of it."""
        if self._array is not None and self._array.size:
            _core.synchronize(_core.STREAM_UNKNOWN)
        _open_pins.pop(self, None)
        self._registration.end()
        self._array = self._base = None

    def __enter__(self) -> Self:
        self._open_array()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        array = self._open_array()
        return np.asarray(array, dtype) if copy is None else np.array(array, dtype, copy=copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        array = self._open_array()
        address = address_of(array) if array.size else 0
        return cuda_interface(
            address,
            array.shape,
            array.dtype,
            data=(address, not array.flags.writeable),
            strides=None if array.flags.c_contiguous else array.strides,
        )

    def __reduce__(self) -> str:
        raise TypeError("a pin cannot be copied or pickled; pin the array in each process")

    def _open_array(self) -> Array:
        if (array := self._array) is None:
            raise ValueError("the pin is closed")
        return array


_open_pins: weakref.WeakKeyDictionary[Pin, tuple[int, int]] = weakref.WeakKeyDictionary()


def is_under_a_pin(address: int, nbytes: int) -> bool:
    # Copied in one step, since other threads open and close pins.
    extents = list(_open_pins.data.values())  # type: ignore[attr-defined]
    return any(start <= address and address + nbytes <= start + size for start, size in extents)


def pin(array: _dlpack.CpuArray) -> Pin:
    """Page-locks an array where it is, from its lowest byte to its highest."""
    if not _dlpack.is_offered_by(array):
        raise TypeError(
            f"only a NumPy array or one that offers DLPack can be pinned in place, not "
            f"{type(array).__name__}; numpy.frombuffer() makes one of any buffer"
        )
    base, array = array, _dlpack.cpu_array(array, "the array to pin")
    check_plain(array.dtype)
    follow_numba_settings(True)
    start, nbytes = extent_of(array)
    try:
        return Pin(array, _core.Registration(start, nbytes, False, array), base)
    except _core.Error:
        # Not tried first, since another view of the same memory may be a copy's target.
        if array.flags.writeable:
            raise
    return Pin(array, _core.Registration(start, nbytes, True, array), base)
