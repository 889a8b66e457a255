"""A memory resource for cuda.core: `device.memory_resource = MemoryResource(device.device_id)`."""

import functools
from typing import Any, Literal

from cuda import core

from tenure import _core
from tenure._pool import LIBRARY_ALIGNMENT, OWNERS, has_classic_tenants, kind_number, use_device
from tenure._stream import handle_of

__all__ = ["MemoryResource"]

_OWNER = OWNERS["cuda.core"]


class MemoryResource(core.MemoryResource):  # type: ignore[misc]
    """Device memory on one device, or pinned or managed memory, in stream order."""

    def __init__(
        self, device_id: int = 0, kind: Literal["device", "pinned", "managed"] = "device"
    ) -> None:
        if kind not in ("device", "pinned", "managed"):
            raise ValueError(f"the kind is device, pinned or managed, not {kind!r}")
        self._device = device_id
        self._kind = kind_number(kind)
        self._blocks: dict[int, _core.Block] = {}

    def allocate(self, size: int, *, stream: Any) -> Any:
        flags = _flags_for(self._device) if self._kind == _core.DEVICE else 0
        place = (0, 0) if self._kind == _core.MANAGED else (_core.ON_DEVICE | flags, self._device)
        alignment = LIBRARY_ALIGNMENT if self._kind == _core.DEVICE else 0
        block = _core.allocate(self._kind, size, _handle(stream), _OWNER, alignment, *place)
        use_device(self._device)
        buffer = core.Buffer.from_handle(block.address, size, mr=self, stream=stream)
        self._blocks[block.address] = block
        return buffer

    def deallocate(self, ptr: Any, size: int, *, stream: Any) -> None:
        address = int(ptr or 0)
        block = self._blocks.pop(address, None)
        if block is None and address:
            raise ValueError(f"{address:#x} is not a live buffer of this memory resource")
        if block is not None and stream is not None:
            block.stream = _handle(stream)

    @property
    def is_device_accessible(self) -> bool:
        return True

    @property
    def is_host_accessible(self) -> bool:
        return self._kind != _core.DEVICE

    @property
    def is_managed(self) -> bool:
        return self._kind == _core.MANAGED

    @property
    def device_id(self) -> int:
        return -1 if self._kind == _core.PINNED else self._device


@functools.cache
def _flags_for(device: int) -> int:
    """Its blocks are no tenant's, but it copies between devices with the same plain call."""
    return _core.CLASSIC if has_classic_tenants(device) else 0


def _handle(stream: Any) -> int:
    """A graph builder has a stream, which is capturing."""
    return handle_of(getattr(stream, "stream", stream))
