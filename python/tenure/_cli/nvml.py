"""Asks NVML, the library behind nvidia-smi, how full a card is. That needs no CUDA context."""

import ctypes
import functools
from typing import NamedTuple

_NAME_BYTES = 96  # NVML_DEVICE_NAME_V2_BUFFER_SIZE


class Card(NamedTuple):
    number: int
    """As nvidia-smi has it, whatever CUDA_VISIBLE_DEVICES says."""
    name: str
    total_bytes: int
    free_bytes: int


class _Memory(ctypes.Structure):
    _fields_ = [(name, ctypes.c_ulonglong) for name in ("total", "free", "used")]


@functools.cache
def _library() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    return None if library.nvmlInit_v2() else library


def read_card(uuid: str) -> Card | None:
    """None if there is no NVML, or if it does not know the card."""
    library = _library()
    handle, number, memory = ctypes.c_void_p(), ctypes.c_uint(), _Memory()
    name = ctypes.create_string_buffer(_NAME_BYTES)
    if (
        library is None
        or library.nvmlDeviceGetHandleByUUID(uuid.encode(), ctypes.byref(handle))
        or library.nvmlDeviceGetIndex(handle, ctypes.byref(number))
        or library.nvmlDeviceGetName(handle, name, _NAME_BYTES)
        or library.nvmlDeviceGetMemoryInfo(handle, ctypes.byref(memory))
    ):
        return None
    return Card(number.value, name.value.decode(errors="replace"), memory.total, memory.free)
