"""An external memory manager for numba-cuda and numba-cuda-mlir. It imports neither.

Select it with `tenure.install()`, `NUMBA_CUDA_MEMORY_MANAGER=tenure.numba`, or
`cuda.set_memory_manager(tenure.numba.MemoryManager)`.
"""

import contextlib
import ctypes
import functools
import importlib
import sys
import weakref
from types import ModuleType, SimpleNamespace
from typing import Any

from tenure import _core, _pool
from tenure._adapters import ipc
from tenure._adapters.backlog import Backlog, free_bytes
from tenure._stream import handle_of

__all__ = ["MemoryManager"]

_OWNER = _pool.OWNERS["numba"]
_backlog = Backlog(_OWNER)
_NEEDS_NUMBA_CUDA = "its built-in CUDA target is not supported. Run `pip install numba-cuda`"


class _Deallocations:
    """Counts frees as Numba's own queue does, so as to wait only where that would be flushed."""

    def __init__(self, config: Any, memory_capacity: int) -> None:
        self.memory_capacity = memory_capacity
        self._config = config
        self._count = self._size = 0

    def add(self, size: int) -> None:
        self._count += 1
        self._size += size
        due = (
            self._count > self._config.CUDA_DEALLOCS_COUNT
            or self._size > self.memory_capacity * self._config.CUDA_DEALLOCS_RATIO
        )
        if due and not self.is_disabled:
            self._count = self._size = 0
            _backlog.settle()

    def clear(self) -> None:
        if not self.is_disabled:
            self._count = self._size = 0
            _backlog.trim()

    def disable(self) -> contextlib.AbstractContextManager[None]:
        return _pool.defer_cleanup()

    @property
    def is_disabled(self) -> bool:
        return _pool.is_cleanup_deferred()

    def __len__(self) -> int:
        return self._count


class MemoryManager:
    """Numba makes one for each context, and one with none to read `interface_version`."""

    interface_version = 1

    def __init__(self, *, context: Any) -> None:
        self.context = context
        if context is None:
            return
        # The two packages each have a copy of the classes, in the module that the context is from.
        self._driver = sys.modules[type(context).__module__]
        self._classes = _extend(self._driver)
        self._device = int(getattr(context.device, "id", context.device))
        self._weak_context = weakref.proxy(context)
        self._pointers: weakref.WeakSet[Any] = weakref.WeakSet()
        capacity = _core.device_info(self._device)["total_bytes"]
        self.deallocations = _Deallocations(self._driver.config, capacity)
        self._stock = self._driver.NumbaCUDAMemoryManager(context=context)
        self._stock.deallocations.memory_capacity = capacity

    @property
    def allocations(self) -> dict[int, Any]:
        """The device arrays' memory, by address."""
        return {each.block.address: each for each in self._pointers if each.block.address}

    def initialize(self) -> None:
        _pool.follow_numba_settings(True)
        _pool.use_device(self._device)

    def memalloc(self, size: int) -> Any:
        block = self._allocate(_core.DEVICE, size)
        pointer = self._classes.Pointer(self._weak_context, block)
        self._pointers.add(pointer)
        return pointer

    def memhostalloc(
        self, size: int, mapped: bool = False, portable: bool = False, wc: bool = False
    ) -> Any:
        # Numba asks the driver about the pointer, and the driver knows nothing of NULL.
        block = self._allocate(_core.PINNED, size or 1, _core.WRITE_COMBINED if wc else 0, mapped)
        return self._wrap_pinned(block.address, size, mapped, owner=block)

    def mempin(self, owner: object, pointer: int, size: int, mapped: bool = False) -> Any:
        if not size:
            return self.memhostalloc(0, mapped)
        try:
            registration = _core.Registration(pointer, size, False, owner)
        except _core.Error as error:
            raise self._translate(error) from None
        # It ends at once, as Numba's own does: the caller may unmap the memory next.
        return self._wrap_pinned(pointer, size, mapped, owner=owner, finalizer=registration.end)

    def memallocmanaged(self, size: int, attach_global: bool = True) -> Any:
        if not attach_global:  # a stream can attach only a whole allocation of the driver's
            return self._stock.memallocmanaged(size, attach_global)
        block = self._allocate(_core.MANAGED, size or 1)
        address = self._driver.binding.CUdeviceptr(block.address)
        memory = self._driver.ManagedMemory(self._weak_context, address, size, owner=block)
        return self._driver.ManagedOwnedPointer(memory)

    def get_ipc_handle(self, memory: Any) -> Any:
        driver, address = self._driver, int(memory.handle)
        extent = ipc.pooled_extent(address) if address else (0, 0)
        if not extent:
            return driver.GetIpcHandleMixin.get_ipc_handle(self, memory)
        # Slices of a classic block cannot be open together, so all share the block's handle.
        handle = _handle_with(driver, ipc.export_handle(*extent))
        identity = self.context.device.get_device_identity()
        return self._classes.Handle(memory, handle, memory.size, identity, address - extent[0])

    def get_memory_info(self) -> Any:
        free, total = self._driver.driver.cuMemGetInfo()
        return self._driver.MemoryInfo(free_bytes(self._device, free), total)

    def reset(self) -> None:
        """Frees this context's device arrays. Memory that NumPy points into stays until dropped."""
        if self.context is None:
            return
        # A slice has its own copy of the address, so what has one goes with its last reference.
        for pointer in list(self._pointers):
            if pointer.refct == 1:
                pointer.release()
        self._pointers.clear()
        self._stock.reset()
        self.deallocations.clear()
        _core.trim()

    def defer_cleanup(self) -> contextlib.AbstractContextManager[None]:
        return _pool.defer_cleanup()

    def _allocate(self, kind: int, size: int, flags: int = 0, counted: bool = True) -> _core.Block:
        add = self.deallocations.add
        try:
            # Numba counts no bytes for pinned memory that is not mapped.
            return _backlog.allocate(kind, size, flags, add if counted else lambda _: add(0))
        except _core.OutOfMemoryError as error:
            raise self._translate(error) from None

    def _wrap_pinned(self, address: int, size: int, mapped: bool, **holders: object) -> Any:
        if not mapped:
            return self._driver.PinnedMemory(self._weak_context, address, size, **holders)
        # own() would hold it only weakly.
        memory = self._classes.Mapped(self._weak_context, address, size, **holders)
        return self._driver.MappedOwnedPointer(memory)

    def _translate(self, error: _core.Error) -> Exception:
        results = self._driver.binding.CUresult
        full = isinstance(error, _core.OutOfMemoryError)
        code = results.CUDA_ERROR_OUT_OF_MEMORY if full else results.CUDA_ERROR_INVALID_VALUE
        translated: Exception = self._driver.CudaAPIError(code, str(error))
        return translated


@functools.cache
def _extend(driver: ModuleType) -> SimpleNamespace:
    """Mends what a plugin has no hook for, and returns Tenure's subclasses of Numba's classes."""
    if _is_built_into_numba(driver):
        raise ImportError(f"Numba cannot use Tenure: {_NEEDS_NUMBA_CUDA}")
    numba: Any = driver
    numba.BaseCUDAMemoryManager.register(MemoryManager)
    to_pointer = numba.binding.CUdeviceptr
    stock_extents = numba.device_extents

    class Pointer(numba.MemoryPointer):  # type: ignore[misc]
        """Holds its block, which is cheaper than a finalizer. Its views hold it in turn."""

        def __init__(self, context: Any, block: _core.Block) -> None:
            super().__init__(context, to_pointer(block.address), block.nbytes)
            self.block = block
            self.is_managed = True

        def own(self) -> Any:
            return numba.OwnedPointer(self)

        def free(self) -> None:
            if self.size and not self.block.address:
                raise RuntimeError("Freeing dead memory")
            self.release()

        def release(self) -> None:
            """Later use is an error from the driver, and not a write to someone else's block."""
            self.device_pointer = self.handle = to_pointer(0)
            self.block.free()

    class Mapped(numba.MappedMemory):  # type: ignore[misc]
        def free(self) -> None:
            """`cuda.mapped` calls this, and so does the last reference after it."""
            if self.is_managed:
                self._finalizer()

    class Handle(numba.IpcHandle):  # type: ignore[misc]
        def __reduce__(self) -> tuple[Any, ...]:
            fields = _bytes_of(self.handle), self.size, self.source_info, self.offset
            return _rebuild_handle, (driver.__name__, *fields)

    class Importer(numba._CudaIpcImpl):  # type: ignore[misc]
        _opened: ipc.Import | None = None

        def open(self, context: Any) -> Any:
            handle = _bytes_of(self.handle)
            if not ipc.is_ours(handle) or self.base is not None:
                return super().open(context)
            self._opened = ipc.import_handle(handle, _OWNER, int(context.device.id))
            block = self._opened.block
            if self.offset + self.size > block.nbytes:
                raise ValueError(
                    f"the handle is for {block.nbytes} bytes, not {self.offset + self.size}"
                )
            pointer = Pointer(weakref.proxy(context), block)
            pointer.opened = self._opened  # it may outlive the handle
            return pointer.view(self.offset, self.offset + self.size)

        def close(self) -> None:
            opened, self._opened = self._opened, None
            if opened:
                opened.close()
            else:
                super().close()

    def device_extents(memory: Any) -> tuple[int, int]:
        """The driver would give the page or slab, and a memset of that would wipe other blocks."""
        if extent := ipc.pooled_extent(numba.device_pointer(memory) or 0):
            return extent[0], extent[0] + extent[1]
        return stock_extents(memory)  # type: ignore[no-any-return]

    numba._CudaIpcImpl = Importer
    numba.device_to_device = functools.partial(_copy_on_devices, numba, numba.device_to_device)
    numba.device_extents = device_extents
    return SimpleNamespace(Pointer=Pointer, Mapped=Mapped, Handle=Handle)


@functools.cache
def _has_several_devices() -> bool:
    return _core.driver_info()["device_count"] > 1


def _copy_on_devices(
    numba: Any, stock: Any, dst: Any, src: Any, size: int, stream: Any = 0
) -> None:
    """Numba's `device_to_device`, whose plain call does not reach another device's pages."""
    if not size or not _has_several_devices():
        stock(dst, src, size, stream)
        return
    ends = numba.device_pointer(dst), numba.device_pointer(src)
    with numba.driver.get_active_context() as active:
        others = {_core.query(each)["device"] for each in ends} - {-1, active.devnum}
    if not others:
        stock(dst, src, size, stream)
    elif stream:
        _core.copy(*ends, size, handle_of(stream))
    else:
        # CUDA puts a copy that names no stream in order with both devices' default streams.
        for other in others:
            context = numba.driver.get_device(other).get_primary_context()
            context.push()
            try:
                _core.synchronize(_core.STREAM_LEGACY)
            finally:
                context.pop()
        _core.copy(*ends, size, _core.STREAM_LEGACY)
        _core.synchronize(_core.STREAM_LEGACY)


def _rebuild_handle(driver_name: str, handle: bytes, *fields: object) -> Any:
    """Lets a process that has not chosen this memory manager open its handles too."""
    driver = importlib.import_module(driver_name)
    return _extend(driver).Handle(None, _handle_with(driver, handle), *fields)


# Not every release of cuda.bindings has an attribute for a handle's bytes.
def _bytes_of(handle: Any) -> bytes:
    return ctypes.string_at(handle.getPtr(), ipc.HANDLE_BYTES)


def _handle_with(driver: Any, content: bytes) -> Any:
    handle = driver.binding.CUipcMemHandle()
    ctypes.memmove(handle.getPtr(), content.ljust(ipc.HANDLE_BYTES, b"\0"), ipc.HANDLE_BYTES)
    return handle


def _is_built_into_numba(driver: ModuleType) -> bool:
    """numba-cuda's modules take the same names, from a folder of its own."""
    if driver.__name__ != "numba.cuda.cudadrv.driver":
        return False
    return not str(driver.__file__).endswith("/numba_cuda/numba/cuda/cudadrv/driver.py")


def _install(driver: Any) -> str | None:
    if _is_built_into_numba(driver):
        return f"is not on Tenure's pool: {_NEEDS_NUMBA_CUDA}"
    chosen = driver._memory_manager
    if chosen is MemoryManager:
        return None
    if any(device.primary_context for device in driver.driver.devices.values()):
        return (
            "is not on Tenure's pool: it has made a context already. Call tenure.install() before "
            "its first use, or start the script with `tenure run`"
        )
    variable = driver.config.CUDA_MEMORY_MANAGER
    if variable not in ("default", __name__) or chosen not in (None, driver.NumbaCUDAMemoryManager):
        return "is not on Tenure's pool: it has been given another memory manager"
    _extend(driver)
    driver.set_memory_manager(MemoryManager)
    return None


_numba_memory_manager = MemoryManager
