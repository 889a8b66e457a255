"""The heap that kernels and the host share. Blocks are addresses, as either side may free them."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tenure import _core
from tenure._buffer import Buffer
from tenure._layout import Shape
from tenure._memory import Memory, check_size
from tenure._pool import device_number, get_include
from tenure._stream import AnyStream, handle_of
from tenure._view import View

__all__ = [
    "Info",
    "NumbaFunctions",
    "allocate",
    "clear",
    "free",
    "info",
    "numba_functions",
    "resize",
    "view",
]

# Numba passes a place for the result first, and takes a status back.
_NUMBA_WRAPPERS = """
typedef unsigned long long word;
extern "C" __device__ int tenure_numba_alloc(word *block, word heap, word bytes) {
    *block = (word)tenure_heap_alloc((tenure_heap)heap, bytes);
    return 0;
}
extern "C" __device__ int tenure_numba_free(void *, word heap, word block) {
    tenure_heap_free((tenure_heap)heap, (void *)block);
    return 0;
}
extern "C" __device__ int tenure_numba_pointer(void **pointer, word block) {
    *pointer = (void *)block;
    return 0;
}
"""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Info:
    """The fields of `tenure_heap_info`."""

    handle: np.uint64
    capacity_bytes: int
    failed_allocations: int
    wrong_frees: int


def resize(nbytes: int, device: int = 0) -> np.uint64:
    """Sets how much kernels can allocate, and returns the handle to pass to them."""
    _core.heap_resize(device_number(device), check_size(nbytes, "a size"))
    return info(device).handle


def clear(device: int = 0) -> None:
    """Waits for the device, and frees every block in its heap."""
    _core.heap_clear(device_number(device))


def info(device: int = 0) -> Info:
    handle, capacity, failed, wrong = _core.heap_info(device_number(device))
    return Info(
        handle=np.uint64(handle),
        capacity_bytes=capacity,
        failed_allocations=failed,
        wrong_frees=wrong,
    )


def allocate(nbytes: int, *, stream: AnyStream = None) -> np.uint64:
    """The address of a device block that a kernel or `free` must free."""
    block = _core.allocate(_core.DEVICE, nbytes, _named(stream), 0, 0, _core.KERNEL_FREE)
    block.disown()
    return np.uint64(block.address)


def free(address: int, *, stream: AnyStream = None) -> None:
    """Frees either side's block, behind the work on the stream or else on all of them."""
    _core.free(check_size(address, "an address"), _named(stream))


def view(address: int, dtype: npt.DTypeLike, shape: Shape) -> View:
    """An array at the address, which must fit its block. It does not keep that from being freed."""
    start = check_size(address, "an address")
    found = _core.query(start)
    if start and (not found["block"] or found["kind"] != _core.DEVICE):
        raise ValueError(f"{start:#x} is in no live block of device memory")
    block = _core.borrow(_core.DEVICE, start, found["block"] + found["nbytes"] - start, None)
    return Buffer._around(Memory(block)).view(dtype, shape)


class NumbaFunctions(NamedTuple):
    alloc: Any  # (heap, nbytes) gives an address, or zero
    free: Any  # (heap, address)
    pointer: Any  # (address) gives what Numba's `carray` takes, with a dtype


@functools.cache
def numba_functions(cuda: Any) -> NumbaFunctions:
    """The heap's calls for the kernels of this `cuda` module, such as `numba.cuda`."""
    source = cuda.CUSource(f'#include "{get_include()}/tenure/device.h"\n{_NUMBA_WRAPPERS}')
    signatures = {
        "alloc": "uint64(uint64, uint64)",
        "free": "void(uint64, uint64)",
        "pointer": "voidptr(uint64)",
    }
    return NumbaFunctions(
        *(
            cuda.declare_device(f"tenure_numba_{name}", signature, link=[source])
            for name, signature in signatures.items()
        )
    )


def _named(stream: AnyStream) -> int:
    return _core.STREAM_UNKNOWN if stream is None else handle_of(stream)
