"""CuPy's device and pinned allocators, for `set_allocator` and `set_pinned_memory_allocator`.

`tenure.install()` sets both, and has CuPy's two default pools answer for them.
"""

import functools
from typing import Any

import cupy
from cupy.cuda import (
    BaseMemory,
    MemoryHook,
    MemoryPointer,
    MemoryPool,
    PinnedMemoryPointer,
    PinnedMemoryPool,
    Stream,
    get_current_stream,
    memory_hook,
)
from cupy_backends.cuda.api.driver import ctxGetCurrent
from cupy_backends.cuda.api.runtime import CUDARuntimeError, getDevice, setDevice

from tenure import _core
from tenure._core import AS_TENANT, DEVICE, PINNED
from tenure._pool import (
    LIBRARY_ALIGNMENT,
    NO_LIMIT,
    OWNERS,
    cache_emptiers,
    use_device,
)

__all__ = ["allocate", "allocate_pinned"]

_OWNER = OWNERS["cupy"]
_POOL = cupy.get_default_memory_pool()
_PINNED_POOL = cupy.get_default_pinned_memory_pool()
# cudaErrorMemoryAllocation, on which CuPy falls back to copying without a pinned buffer.
_RUNTIME_OUT_OF_MEMORY = 2


def _rounded(size: int) -> int:
    return size + -size % LIBRARY_ALIGNMENT


def _use(device: int) -> None:
    # On a new thread the runtime has yet to make its context current, and Tenure would pick any.
    if not ctxGetCurrent():
        setDevice(device)
    use_device(device)


def _follow_limit(device: int) -> None:
    """CuPy's own pool keeps it, and has read it from the variable."""
    _core.tenant_set_limit(_OWNER, device, _POOL.get_limit() or NO_LIMIT)


def _prepare(device: int) -> None:
    """Called when a thread's device is not that of its last allocation."""
    _use(device)
    _follow_limit(device)


def _watch(stream: Any) -> list[bool] | None:
    """The life of a stream that CuPy has made: a list that is emptied when that is destroyed.

    An array must not hold its stream, since the handle has to go on to the next stream as it does
    on CuPy's own pool. The list holds whether the stream is promised.
    """
    if not isinstance(stream, Stream) or stream.device_id < 0:
        return None
    life: list[bool] = vars(stream).setdefault("_tenure_life", [False])
    if not life[0] and not stream.is_capturing():
        life[0] = True
        try:
            _core.stream_promise(stream.ptr)
        except _core.Error:  # another thread has begun a capture; the promise only saves time
            life[0] = False
    return life


def _destroy(
    stream: Any, stock: Any = Stream.__del__, withdraw: Any = _core.stream_withdraw
) -> None:
    life = vars(stream).get("_tenure_life")
    if life and life.pop():
        withdraw(stream.ptr)
    stock(stream)


Stream.__del__ = _destroy


def _counts(kind: int = DEVICE) -> "_core.TenantInfo":
    return _core.tenant_info(_OWNER, kind, getDevice() if kind == DEVICE else _core.ALL_DEVICES)


def _out_of_memory(error: MemoryError, size: int, device: int) -> Exception:
    total = _core.tenant_info(_OWNER, DEVICE, device)["reserved_bytes"]
    return _reworded(cupy.cuda.memory.OutOfMemoryError(size, total, _POOL.get_limit()), error)


_allocators = _core.cupy_allocators(
    getDevice,
    get_current_stream,
    BaseMemory,
    MemoryPointer,
    _POOL,
    _prepare,
    _watch,
    _out_of_memory,
    _OWNER,
    LIBRARY_ALIGNMENT,
)
allocate = _allocators[0]
_allocate_plainly = _allocators[1]


class _PinnedMemory:
    __slots__ = ("block", "ptr", "size")

    def __init__(self, block: _core.Block) -> None:
        self.block, self.ptr, self.size = block, block.address, block.nbytes

    def __int__(self) -> int:
        return self.ptr

    def free(self) -> None:
        self.ptr = self.size = 0
        self.block.free()


def allocate_pinned(size: int) -> Any:
    """Pinned memory. As from CuPy's own pool, keep it until the copies that use it have ended."""
    device = getDevice()
    _use(device)
    stream = get_current_stream(device).ptr
    try:
        block = _core.allocate(PINNED, _rounded(size), stream, _OWNER, 0, AS_TENANT)
    except _core.OutOfMemoryError as error:
        raise _reworded(CUDARuntimeError(_RUNTIME_OUT_OF_MEMORY), error) from None
    return PinnedMemoryPointer(_PinnedMemory(block), 0)


def _reworded(theirs: Exception, ours: Exception) -> Exception:
    theirs.args = ours.args
    return theirs


def _tell_hooks(event: str, **facts: int) -> None:
    for hook in memory_hook.get_memory_hooks().values():
        getattr(hook, event)(**facts)


def _allocate_with_hooks(size: int) -> Any:
    if not memory_hook.get_memory_hooks():
        return _allocate_plainly(size)
    block = {"device_id": getDevice(), "mem_size": _rounded(size)}
    _tell_hooks("malloc_preprocess", size=size, **block)
    growths, address, identity = _counts()["growths"], 0, 0
    try:
        pointer = _allocate_plainly(size)
        address, identity = pointer.ptr, id(pointer.mem)
        # That the pool has had to grow is known only afterwards.
        if _counts()["growths"] != growths:
            _tell_hooks("alloc_preprocess", **block)
            _tell_hooks("alloc_postprocess", mem_ptr=address, **block)
    finally:
        _tell_hooks("malloc_postprocess", size=size, mem_ptr=address, pmem_id=identity, **block)
    return pointer


def _tell_of_free(event: str, device: int, size: int, address: int, identity: int) -> None:
    _tell_hooks(event, device_id=device, mem_size=size, mem_ptr=address, pmem_id=identity)


def _watch_for_hooks() -> None:
    """Looking for hooks takes time, so it begins when the first is entered."""
    begin = functools.partial(_core.cupy_call_hooks, _allocate_with_hooks, _tell_of_free)
    stock_enter = MemoryHook.__enter__

    def enter(hook: Any) -> Any:
        begin()
        return stock_enter(hook)

    MemoryHook.__enter__ = enter
    if memory_hook.get_memory_hooks():
        begin()


_watch_for_hooks()


class _DefaultPool(MemoryPool):  # type: ignore[misc]
    """What CuPy's own has, from before Tenure was installed, and what CuPy has in Tenure's."""

    __slots__ = ()
    malloc = staticmethod(allocate)

    def free_all_blocks(self, stream: Any = None) -> None:
        super().free_all_blocks(stream)
        _core.tenant_trim(_OWNER, DEVICE, getDevice())

    def n_free_blocks(self) -> int:
        return int(super().n_free_blocks()) + _counts()["idle_blocks"]

    def used_bytes(self) -> int:
        return int(super().used_bytes()) + _counts()["used_bytes"]

    def free_bytes(self) -> int:
        counts = _counts()
        return int(super().free_bytes()) + counts["reserved_bytes"] - counts["used_bytes"]

    def total_bytes(self) -> int:
        return int(super().total_bytes()) + _counts()["reserved_bytes"]

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        super().set_limit(size, fraction)
        _follow_limit(getDevice())


class _DefaultPinnedPool(PinnedMemoryPool):  # type: ignore[misc]
    __slots__ = ()
    malloc = staticmethod(allocate_pinned)

    def free_all_blocks(self) -> None:
        super().free_all_blocks()
        _core.tenant_trim(_OWNER, PINNED, _core.ALL_DEVICES)

    def n_free_blocks(self) -> int:
        return int(super().n_free_blocks()) + _counts(PINNED)["idle_blocks"]


def _empty_own_pools(kind: int) -> None:
    if kind == DEVICE and ctxGetCurrent():
        MemoryPool.free_all_blocks(_POOL)
    elif kind == PINNED:
        PinnedMemoryPool.free_all_blocks(_PINNED_POOL)


def _bytes_in_own_pool() -> int:
    """Without starting CUDA, which would keep a forked child from using it."""
    try:
        return int(MemoryPool.total_bytes(_POOL)) if ctxGetCurrent() else 0
    except Exception:  # of many types, where the driver is missing or has not been started
        return 0


def _install(_: object) -> str | None:
    if cupy.cuda.get_allocator() not in (_POOL.malloc, allocate):
        return "is not on Tenure's pool: it has been given another allocator"
    # The program may hold these two already, so they are changed and not replaced.
    _core.cupy_change_class(_POOL, _DefaultPool)
    _core.cupy_change_class(_PINNED_POOL, _DefaultPinnedPool)
    cupy.cuda.set_allocator(allocate)
    cupy.cuda.set_pinned_memory_allocator(allocate_pinned)
    if not _bytes_in_own_pool():
        return None
    cache_emptiers.append(_empty_own_pools)
    MemoryPool.free_all_blocks(_POOL)
    if not (outside := MemoryPool.used_bytes(_POOL)):
        return None
    return (
        f"had allocated {outside:,} bytes before tenure.install(). They stay outside Tenure's "
        "pool; later arrays are in it"
    )
