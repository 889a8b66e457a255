"""CuPy's device and pinned allocators. `tenure.install()` sets both, as these two calls do:

cupy.cuda.set_allocator(tenure.cupy.allocate)
cupy.cuda.set_pinned_memory_allocator(tenure.cupy.allocate_pinned)
"""

import functools
from typing import Any

import cupy
from cupy.cuda import BaseMemory, MemoryPointer, PinnedMemoryPointer, get_current_stream
from cupy_backends.cuda.api.driver import ctxGetCurrent
from cupy_backends.cuda.api.runtime import CUDARuntimeError, getDevice, setDevice

from tenure import _core
from tenure._core import DEVICE, PINNED, STREAM_UNKNOWN
from tenure._pool import LIBRARY_ALIGNMENT, OWNERS, cache_emptiers, use_device

__all__ = ["allocate", "allocate_pinned"]

_OWNER = OWNERS["cupy"]
# cudaErrorMemoryAllocation, on which CuPy falls back to copying without a pinned buffer.
_RUNTIME_OUT_OF_MEMORY = 2
# A promise costs more than an allocation, so those of the latest streams outlive their blocks.
_PROMISES_KEPT = 16


class _Promise:
    """Holds one of CuPy's streams, and promises it for as long as it does."""

    def __init__(self, stream: Any) -> None:
        _core.stream_promise(stream.ptr)
        self._stream = stream

    def __del__(self, withdraw: Any = _core.stream_withdraw) -> None:
        if hasattr(self, "_stream"):
            withdraw(self._stream.ptr)


@functools.lru_cache(_PROMISES_KEPT)
def _promise(stream: Any) -> _Promise:
    return _Promise(stream)


def _keep(stream: Any) -> object:
    """What holds the stream for a block; None if it may be gone, or mean another, at the free."""
    # Only a stream that CuPy itself created is of this class and has a device.
    if stream.device_id < 0 or not isinstance(stream, cupy.cuda.Stream):
        return None
    try:
        return _promise(stream)
    except _core.Error as error:
        if error.status != "TENURE_CAPTURING":
            raise
        return stream


def _use(device: int) -> None:
    # On a new thread the runtime has yet to make its context current, and Tenure would pick any.
    if not ctxGetCurrent():
        setDevice(device)
    use_device(device)


def _prepare(device: int, stream: Any) -> tuple[object, int, object]:
    """Called when a thread's device, or anyone's stream, is not that of the last allocation."""
    _use(device)
    return stream, stream.ptr, _keep(stream) if stream.ptr > _core.STREAM_LEGACY else stream


def _out_of_memory(error: MemoryError, size: int, device: int) -> Exception:
    live = _core.stats(DEVICE, device, _OWNER)["live_bytes"]
    return _reworded(cupy.cuda.memory.OutOfMemoryError(size, live), error)


allocate = _core.cupy_allocator(
    getDevice,
    get_current_stream,
    BaseMemory,
    MemoryPointer,
    _prepare,
    _out_of_memory,
    _OWNER,
    LIBRARY_ALIGNMENT,
)


class _PinnedMemory:
    __slots__ = ("block", "ptr", "size")

    def __init__(self, block: _core.Block) -> None:
        self.block, self.ptr, self.size = block, block.address, block.nbytes


def allocate_pinned(size: int) -> Any:
    """Pinned memory, whose free waits for the current stream and for any other that copied it."""
    device = getDevice()
    _use(device)
    stream = get_current_stream(device)
    # Only an allocation on the unknown stream takes back what was freed on it.
    capturing = stream.ptr > _core.STREAM_LEGACY and stream.is_capturing()
    try:
        block = _core.allocate(PINNED, size, stream.ptr if capturing else STREAM_UNKNOWN, _OWNER)
    except _core.OutOfMemoryError as error:
        raise _reworded(CUDARuntimeError(_RUNTIME_OUT_OF_MEMORY), error) from None
    return PinnedMemoryPointer(_PinnedMemory(block), 0)


def _reworded(theirs: Exception, ours: Exception) -> Exception:
    theirs.args = ours.args
    return theirs


def _empty_own_pools(kind: int) -> None:
    if kind == DEVICE and ctxGetCurrent():
        cupy.get_default_memory_pool().free_all_blocks()
    elif kind == PINNED:
        cupy.get_default_pinned_memory_pool().free_all_blocks()


def _bytes_in(pool: Any) -> int:
    """Without starting CUDA, which would keep a forked child from using it."""
    try:
        return int(pool.total_bytes()) if ctxGetCurrent() else 0
    except Exception:  # of many types, where the driver is missing or has not been started
        return 0


def _install(_: object) -> str | None:
    pool = cupy.get_default_memory_pool()
    if cupy.cuda.get_allocator() not in (pool.malloc, allocate):
        return "is not on Tenure's pool: it has been given another allocator"
    cupy.cuda.set_allocator(allocate)
    cupy.cuda.set_pinned_memory_allocator(allocate_pinned)
    if not _bytes_in(pool):
        return None
    cache_emptiers.append(_empty_own_pools)
    pool.free_all_blocks()
    if not (outside := pool.used_bytes()):
        return None
    return (
        f"had allocated {outside:,} bytes before tenure.install(). They stay outside Tenure's "
        "pool; later arrays are in it"
    )
