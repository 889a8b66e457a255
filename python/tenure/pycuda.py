"""PyCUDA's allocations. `tenure.install()` puts these in the place of `pycuda.driver`'s own.

Without it, pass `allocator=tenure.pycuda.mem_alloc` to `GPUArray`.
"""

import abc
import ctypes
import inspect
import sys
from typing import Any

import numpy.typing as npt
from pycuda import driver

from tenure import _core
from tenure._adapters import ipc
from tenure._adapters.backlog import Backlog, free_bytes
from tenure._layout import Array, Order, Shape, array_in, read_layout
from tenure._pool import OWNERS, use_device

__all__ = ["DeviceAllocation", "mem_alloc", "pagelocked_empty"]

_OWNER = OWNERS["pycuda"]
_backlog = Backlog(_OWNER)
_stock: Any = sys.modules["pycuda._driver"]


class DeviceAllocation(driver.PointerHolderBase):  # type: ignore[misc]
    """A device pointer that kernels and copies take. `mem_alloc` makes one."""

    def __init__(self, block: _core.Block) -> None:
        super().__init__()
        self._block: _core.Block | None = block

    def get_pointer(self) -> int:
        if self._block is None:
            raise driver.LogicError("this device memory has been freed")
        return self._block.address

    __int__ = __index__ = get_pointer
    # What a launch that was not prepared looks for.
    gpudata = property(get_pointer)

    def free(self) -> None:
        self.get_pointer()
        self._block = None

    def as_buffer(self, size: int, offset: int = 0) -> memoryview:
        """For libraries such as MPI that take a device address so. The CPU cannot read it."""
        return memoryview((ctypes.c_ubyte * size).from_address(self.get_pointer() + offset)).cast(
            "B"
        )


class _Import(DeviceAllocation):
    def __init__(self, opened: ipc.Import) -> None:
        super().__init__(opened.block)
        self._opened: ipc.Import | None = opened

    def free(self) -> None:
        super().free()
        self._opened = None

    def close(self) -> None:
        self.free()
        _core.synchronize(_core.STREAM_UNKNOWN)


class _PagelockedAllocation(_core.Lender):
    """The base of a page-locked array."""

    def __init__(self, block: _core.Block, flags: int) -> None:
        self._block = block
        self._flags = flags

    def get_device_pointer(self) -> int:
        return self._block.address

    def get_flags(self) -> int:
        return self._flags

    def free(self) -> None:
        self._block.free()

    def _lend(self, tracked: bool) -> _core.Block:
        return self._block


def _allocate(kind: int, nbytes: int, flags: int = 0) -> _core.Block:
    try:
        return _backlog.allocate(kind, nbytes, flags, lambda _: _backlog.settle())
    except _core.OutOfMemoryError as error:
        raise driver.MemoryError(str(error)) from None


def mem_alloc(nbytes: int) -> DeviceAllocation:
    """Device memory that every context on the current one's device can use."""
    block = _allocate(_core.DEVICE, nbytes)
    if block.address:
        use_device(_core.query(block.address)["device"])
    return DeviceAllocation(block)


def pagelocked_empty(
    shape: Shape, dtype: npt.DTypeLike, order: Order = "C", mem_flags: int = 0
) -> Array:
    """A pinned array, which is always portable and mapped."""
    shape, dtype, nbytes = read_layout(shape, dtype)
    # Write-combined memory may have another address in kernels, so it is only for copies.
    flags = driver.host_alloc_flags
    combined = mem_flags & flags.WRITECOMBINED and not mem_flags & flags.DEVICEMAP
    block = _allocate(_core.PINNED, nbytes, _core.WRITE_COMBINED if combined else 0)
    return array_in(_PagelockedAllocation(block, mem_flags), shape, dtype, order=order)


def _current_device() -> int:
    current = driver.Context.get_device()
    return next(each for each in range(current.count()) if driver.Device(each) == current)


def _mem_get_info() -> tuple[int, int]:
    free, total = _stock.mem_get_info()
    return free_bytes(_current_device(), free), total


def _mem_get_address_range(pointer: Any) -> Any:
    return ipc.pooled_extent(int(pointer)) or _stock.mem_get_address_range(pointer)


def _mem_get_ipc_handle(pointer: Any) -> Any:
    extent = ipc.pooled_extent(int(pointer))
    return bytearray(ipc.export_handle(*extent)) if extent else _stock.mem_get_ipc_handle(pointer)


def _open_ipc_handle(handle: Any, *flags: Any) -> Any:
    if not ipc.is_ours(bytes(handle)):
        return _stock.IPCMemoryHandle(handle, *flags)
    return _Import(ipc.import_handle(bytes(handle), _OWNER, _current_device()))


def _replace_defaults(function: Any) -> None:
    def choose(value: object) -> object:
        return mem_alloc if value is _stock.mem_alloc else value

    if function.__defaults__:
        function.__defaults__ = tuple(map(choose, function.__defaults__))
    for name, value in (function.__kwdefaults__ or {}).items():
        function.__kwdefaults__[name] = choose(value)


def _either(theirs: type, ours: type) -> type:
    """Their class cannot be derived from, so this takes its name for `isinstance`."""
    both = abc.ABCMeta(theirs.__name__, (), {"__module__": theirs.__module__})
    both.register(theirs)
    both.register(ours)
    return both


def _install(_: object) -> str | None:
    driver.DeviceAllocation = _either(_stock.DeviceAllocation, DeviceAllocation)
    driver.PagelockedHostAllocation = _either(
        _stock.PagelockedHostAllocation, _PagelockedAllocation
    )
    driver.mem_alloc = mem_alloc
    driver.pagelocked_empty = pagelocked_empty
    driver.mem_get_info = _mem_get_info
    driver.mem_get_address_range = _mem_get_address_range
    driver.mem_get_ipc_handle = _mem_get_ipc_handle
    driver.IPCMemoryHandle = _open_ipc_handle
    # If it has been imported already, it has bound the stock allocator as a default argument.
    if gpuarray := sys.modules.get("pycuda.gpuarray"):
        for holder in (gpuarray, gpuarray.GPUArray):
            for function in filter(inspect.isfunction, vars(holder).values()):
                _replace_defaults(function)
    holders = [
        name
        for name, module in tuple(sys.modules.items())
        if name != _stock.__name__
        and getattr(module, "__dict__", {}).get("mem_alloc") is _stock.mem_alloc
    ]
    if not holders:
        return None
    return (
        f"is only partly on Tenure's pool: {', '.join(holders)} imported its mem_alloc by name "
        "before tenure.install()"
    )
