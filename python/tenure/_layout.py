"""Shapes, types and extents of arrays."""

import math
import operator
from collections.abc import Iterable
from typing import Any, Literal, SupportsIndex

import numpy as np
import numpy.typing as npt

from tenure._element_types import read_type

Array = npt.NDArray[Any]
Order = Literal["C", "F"]
Shape = SupportsIndex | Iterable[SupportsIndex]


def read_layout(shape: Shape, dtype: npt.DTypeLike) -> tuple[tuple[int, ...], np.dtype[Any], int]:
    """The shape and type as NumPy would make them, and the bytes that they take."""
    sizes: tuple[int, ...]
    try:
        sizes = (operator.index(shape),)  # type: ignore[arg-type]
    except TypeError:
        sizes = tuple(map(operator.index, shape))  # type: ignore[arg-type]
    if any(size < 0 for size in sizes):
        raise ValueError(f"the shape {sizes} has a negative size")
    whole = read_type(dtype)
    check_plain(whole)
    if not whole.itemsize:
        raise TypeError(f"the type {whole} has no size; give it one, as in 'S8'")
    return (*sizes, *whole.shape), whole.base, math.prod(sizes) * whole.itemsize


def check_plain(dtype: np.dtype[Any]) -> None:
    if dtype.hasobject:
        raise TypeError(f"the type {dtype} holds references, which cannot be treated as bytes")


def array_in(
    holder: Any,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    *,
    offset: int = 0,
    strides: tuple[int, ...] | None = None,
    order: Order = "C",
) -> Array:
    """An array over the holder's bytes, with the holder as its base."""
    return np.ndarray(shape, dtype, holder, offset, strides, order)


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def extent_of(array: Array) -> tuple[int, int]:
    """The lowest address of any element, and the bytes from there to the end of the highest."""
    if not array.size:
        return 0, 0
    spans = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    below = sum(span for span in spans if span < 0)
    return address_of(array) + below, sum(map(abs, spans)) + array.itemsize


def cuda_interface(
    address: int, shape: tuple[int, ...], dtype: np.dtype[Any], **rest: object
) -> dict[str, object]:
    """Version 3 of __cuda_array_interface__, for a writable, C-contiguous array unless told."""
    return {
        "version": 3,
        "shape": shape,
        "typestr": dtype.str,
        "descr": dtype.descr,
        "data": (address if math.prod(shape) else 0, False),
        "strides": None,
        "stream": None,
        **rest,
    }
