"""Takes another library's CPU array through DLPack, as a NumPy array over the same bytes.

`numpy.from_dlpack` would not do: it refuses bfloat16, and some releases make every array read-only.
"""

from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np

from tenure import _core
from tenure._element_types import from_dlpack
from tenure._layout import Array

# DLPack's device types.
CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
# The first release with codes for 8-bit floats.
_VERSION = (1, 1)


class CpuArray(Protocol):
    """A NumPy array, or any other in host memory that offers DLPack."""

    def __dlpack_device__(self) -> Any: ...


def is_offered_by(thing: object) -> bool:
    return hasattr(thing, "__dlpack__")


def cpu_array(thing: Any, name: str) -> Array:
    """The result keeps the producer's memory alive. `name` is what errors call the array."""
    if isinstance(thing, np.ndarray):
        return thing
    _check_device(thing.__dlpack_device__()[0], name)
    # PyTorch would export such a tensor's bytes, which have the opposite sign of its values.
    if callable(is_neg := getattr(thing, "is_neg", None)) and is_neg():
        raise BufferError(f"{name} is negated lazily; call its resolve_neg() first")
    capsule = _capsule_of(thing)
    tensor = _core.dlpack_describe(capsule)
    _check_device(tensor["device_type"], name)
    if tensor["copied"]:
        raise BufferError(f"{name} gave a copy of itself through DLPack, not its own memory")
    if (dtype := from_dlpack(*tensor["type"])) is None:
        code, bits, lanes = tensor["type"]
        raise TypeError(
            f"{name} has an unknown type (DLPack's code {code}, {lanes} x {bits} bits); "
            "have its library view it as bytes"
        )
    if 0 in tensor["shape"]:  # it may have no address
        return np.empty(tensor["shape"], dtype)
    if not tensor["address"]:
        raise BufferError(f"{name} has elements, but no memory")
    strides = tensor["strides"]
    read_only = tensor["read_only"] if tensor["versioned"] else _may_be_immutable(thing)
    interface = {
        "version": 3,
        "data": (tensor["address"], read_only),
        "shape": tensor["shape"],
        "strides": strides and tuple(each * dtype.itemsize for each in strides),
        "typestr": f"V{dtype.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, capsule=capsule)).view(dtype)


def _check_device(device_type: int, name: str) -> None:
    if device_type not in (CPU, CUDA_HOST):
        raise TypeError(f"{name} is not in host memory: its DLPack device type is {device_type:d}")


def _capsule_of(thing: Any) -> object:
    try:
        return thing.__dlpack__(max_version=_VERSION, copy=False)
    except TypeError:  # the protocol's way to learn that a producer is from before DLPack 1.0
        return thing.__dlpack__()


def _may_be_immutable(thing: Any) -> bool:
    """The older capsule has no flag for this, but JAX's arrays tell the buffer protocol."""
    try:
        with memoryview(thing) as view:
            return view.readonly
    except TypeError:  # it has no buffer protocol
        return False
    except (BufferError, ValueError):  # it has one, but not for this type, as with bfloat16
        return True
