"""Describes a buffer, a view or any library's array alike: where it lies, and who works on it."""

import dataclasses
import math
from typing import Any

import numpy as np

from tenure import _core, _dlpack
from tenure._arrays import Pin, is_under_a_pin
from tenure._buffer import Buffer
from tenure._layout import Array, Order, address_of, check_plain
from tenure._memory import Memory
from tenure._stream import handle_of
from tenure._view import View


@dataclasses.dataclass
class Operand:
    address: int
    nbytes: int
    orders: tuple[Order, ...] = ("C",)  # in which it is contiguous
    shape: tuple[int, ...] | None = None  # this and the type are None for plain bytes
    dtype: np.dtype[Any] | None = None
    writable: bool = True
    memory: Memory | None = None  # if it is a buffer or a view
    array: Array | None = None  # if NumPy can rearrange it
    stream: int | None = None  # that another library's work on it is on

    def precede(self, handle: int) -> None:
        if self.memory:
            self.memory.precede(handle)
        elif self.stream:
            _core.stream_wait(handle, self.stream)

    def follow(self, handle: int) -> None:
        if self.memory:
            self.memory.follow(handle)
        elif self.array is None and _core.query(self.address)["block"]:
            _core.record_use(self.address, handle)
        if self.stream:
            _core.stream_wait(self.stream, handle)

    def is_the_callers_to_reuse(self) -> bool:
        """Whether it is an array that its owner has not pinned. A dropped pin may still do so."""
        if self.array is None or is_under_a_pin(self.address, self.nbytes):
            return False
        info = _core.query(self.address)
        return not info["block"] or info["kind"] not in (_core.PINNED, _core.MANAGED)


def describe(thing: object, role: str) -> Operand:
    if isinstance(thing, Buffer):
        memory = thing._open_memory()
        return Operand(memory.block.address, memory.block.nbytes, memory=memory)
    if isinstance(thing, View):
        orders = _orders(thing.shape, None, 1)
        return Operand(
            thing.address, thing.nbytes, orders, thing.shape, thing.dtype, memory=thing._memory
        )
    if isinstance(thing, np.ndarray | Pin):
        return of_array(np.asarray(thing))
    if (interface := getattr(thing, "__cuda_array_interface__", None)) is not None:
        return _of_device_array(interface, role)
    try:
        array = np.asarray(memoryview(thing))  # type: ignore[arg-type]
    except (BufferError, TypeError, ValueError) as error:
        # The buffer protocol has no bfloat16, so an array may offer it and yet refuse.
        if not _dlpack.is_offered_by(thing):
            if not isinstance(error, TypeError):
                raise
            raise TypeError(
                f"the {role} must be a buffer, a view, a NumPy array or a device array, or offer "
                f"DLPack, not {type(thing).__name__}"
            ) from None
    else:
        end = of_array(array)
        plain_bytes = array.ndim == 1 and array.dtype == np.uint8
        return dataclasses.replace(end, shape=None, dtype=None) if plain_bytes else end
    return of_array(_dlpack.cpu_array(thing, f"the {role}"))


def of_array(array: Array) -> Operand:
    check_plain(array.dtype)
    orders = _orders(array.shape, array.strides, array.itemsize)
    writable = array.flags.writeable
    return Operand(
        address_of(array), array.nbytes, orders, array.shape, array.dtype, writable, array=array
    )


def _of_device_array(interface: dict[str, Any], role: str) -> Operand:
    if interface.get("mask") is not None:
        raise ValueError(f"the {role} is masked, which a copy of bytes cannot honour")
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    check_plain(dtype)
    address, read_only = interface["data"]
    orders = _orders(shape, interface.get("strides"), dtype.itemsize)
    if not orders:
        raise ValueError(
            f"the {role} is a device array with gaps (strides {interface['strides']}); "
            "have its library make it contiguous"
        )
    stream = None if interface.get("stream") is None else handle_of(interface["stream"])
    nbytes = math.prod(shape) * dtype.itemsize
    return Operand(address or 0, nbytes, orders, shape, dtype, not read_only, stream=stream)


def _orders(
    shape: tuple[int, ...], strides: tuple[int, ...] | None, itemsize: int
) -> tuple[Order, ...]:
    if 0 in shape or (strides is None and sum(size > 1 for size in shape) < 2):
        return ("C", "F")
    if strides is None:
        return ("C",)
    axes = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size > 1]
    fastest_first: dict[Order, list[tuple[int, int]]] = {"C": axes[::-1], "F": axes}
    return tuple(order for order, each in fastest_first.items() if _is_dense(each, itemsize))


def _is_dense(axes: list[tuple[int, int]], step: int) -> bool:
    for size, stride in axes:
        if stride != step:
            return False
        step *= size
    return True
