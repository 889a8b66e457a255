"""A worker of pausing.py: an ordinary program of the driver's API, which holds so many bytes."""

import ctypes
import importlib
import os
import sys
import time
from collections.abc import Callable

import turns

_BLOCKS = 64
_MEMSETS = 5000
_LARGEST_UPLOAD = 1 << 30
_UPLOADS = 5
# On the card, each block is filled with its own number. So many bytes at its ends are checked.
_CHECKED_BYTES = 4096


class DriverError(Exception):
    pass


class Driver:
    """The first GPU's primary context."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        self.call("cuCtxSetCurrent", self.make("cuDevicePrimaryCtxRetain", 0))

    def call(self, name: str, *arguments: object) -> None:
        """Integers go as whole words."""
        if not hasattr(self._library, name):
            raise DriverError(f"the CUDA driver has no {name}")
        words = (ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments)
        if result := getattr(self._library, name)(*words):
            raise DriverError(f"{name} failed with error {result}")

    def make(self, name: str, *arguments: object) -> int:
        """For the calls whose first argument receives their result."""
        made = ctypes.c_uint64()
        self.call(name, ctypes.byref(made), *arguments)
        return made.value

    def free_bytes(self) -> int:
        return self.make("cuMemGetInfo_v2", ctypes.byref(ctypes.c_size_t()))


class _Holder:
    def __init__(self, size: int) -> None:
        self._driver, self._block_bytes = Driver(), size // _BLOCKS
        self._blocks: list[int] = []
        # This loads the code of a memset, which is then part of an empty context.
        block = self._driver.make("cuMemAlloc_v2", _CHECKED_BYTES)
        self._driver.call("cuMemsetD8_v2", block, 0, _CHECKED_BYTES)
        self._driver.call("cuMemFree_v2", block)

    def jobs(self) -> dict[str, Callable[[], object]]:
        return {
            "pid": os.getpid,
            "fill": self._fill,
            "fill and free": self._fill_and_free,
            "is whole": self._is_whole,
            "bus": self._upload_bytes_a_second,
            "memsets": self._memset_milliseconds,
        }

    def _fill(self) -> None:
        for value in range(1, 1 + _BLOCKS):
            self._blocks.append(self._driver.make("cuMemAlloc_v2", self._block_bytes))
            self._driver.call("cuMemsetD8_v2", self._blocks[-1], value, self._block_bytes)
        self._driver.call("cuCtxSynchronize")

    def _fill_and_free(self) -> None:
        """As a library on Tenure does. The blocks' addresses are kept, to be read after all."""
        core = importlib.import_module("tenure._core")
        size, owner, kept = self._block_bytes, core.owner_create("library"), []
        for value in range(1, 1 + _BLOCKS):
            kept.append(core.allocate(core.DEVICE, size, 0, owner, 0, core.AS_TENANT))
            self._blocks.append(kept[-1].address)
            self._driver.call("cuMemsetD8_v2", self._blocks[-1], value, size)
        self._driver.call("cuCtxSynchronize")

    def _is_whole(self) -> bool:
        seen = ctypes.create_string_buffer(_CHECKED_BYTES)
        for value, block in enumerate(self._blocks, 1):
            for address in block, block + self._block_bytes - _CHECKED_BYTES:
                self._driver.call("cuMemcpy", seen, address, _CHECKED_BYTES)
                if set(seen.raw) != {value}:
                    return False
        return True

    def _upload_bytes_a_second(self) -> float:
        """The best of a few copies from pinned memory."""
        size = min(self._block_bytes * _BLOCKS, _LARGEST_UPLOAD)
        source = self._driver.make("cuMemHostAlloc", size, 0)
        target = self._driver.make("cuMemAlloc_v2", size)
        seconds = min(self._seconds(1, "cuMemcpy", target, source, size) for _ in range(_UPLOADS))
        self._driver.call("cuMemFree_v2", target)
        self._driver.call("cuMemFreeHost", source)
        return size / seconds

    def _memset_milliseconds(self) -> float:
        return self._seconds(_MEMSETS, "cuMemsetD8Async", self._blocks[0], 1, 256, 0) * 1e3

    def _seconds(self, times: int, name: str, *arguments: object) -> float:
        start = time.perf_counter()
        for _ in range(times):
            self._driver.call(name, *arguments)
        self._driver.call("cuCtxSynchronize")
        return time.perf_counter() - start


if __name__ == "__main__":
    turns.serve(_Holder(int(sys.argv[1])).jobs())
