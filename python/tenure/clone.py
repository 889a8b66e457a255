"""Deep copies of ctypes structures and of ragged lists of arrays, to the device and back."""

import ctypes
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from tenure import _core
from tenure._layout import Array, address_of, array_in, check_plain, read_layout
from tenure._memory import check_size
from tenure._schema import Schema
from tenure._stream import AnyStream, handle_of

__all__ = [
    "Clone",
    "ragged_from_offsets",
    "ragged_to_device",
    "ragged_to_host",
    "ragged_to_offsets",
    "to_device",
    "to_host",
]

_ROW = np.dtype([("data", "u8"), ("count", "i8")])


class Clone:
    """A structure on the device. `to_device` and `ragged_to_device` make one."""

    def __init__(
        self,
        root: int,
        count: int,
        ctype: Any,
        stream: AnyStream,
        kernel_free: bool,
        fetch: Callable[..., Any],
    ) -> None:
        self._address: int | None = None
        self._schema, self._count, self._fetch = Schema(ctype), count, fetch
        flags = _core.KERNEL_FREE if kernel_free else 0
        self._address, self._block = _core.clone(
            _core.DEVICE, root, count, self._schema.address, _named(stream), flags
        )

    @property
    def address(self) -> np.uint64:
        """Of the root, to pass to kernels."""
        if self._address is None:
            raise ValueError("the clone is closed")
        return np.uint64(self._address)

    def to_host(self, *, stream: AnyStream = None) -> Any:
        """A new copy of it as kernels have left it, in the form that it was made from."""
        return self._fetch(int(self.address), stream=stream)

    def close(self, *, stream: AnyStream = None) -> None:
        """Frees it, with the nodes that kernels have linked in."""
        if self._address is not None:
            _core.clone_free(self._address, self._count, self._schema.address, _named(stream))
            self._block.disown()
            self._address = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        # Its own block goes with it. Finding nodes in the heap would have to wait for the device.
        if self._address and not self._block.address:
            warnings.warn("a clone in the heap was not closed", ResourceWarning, stacklevel=1)

    def __reduce__(self) -> str:
        raise TypeError("a clone cannot be copied or pickled")


def to_device(root: Any, *, stream: AnyStream = None, kernel_free: bool = False) -> Clone:
    """Copies a ctypes structure or array, and all that its pointers reach."""
    element, count = _elements_of(type(root))
    fetch = functools.partial(to_host, ctype=type(root))
    return Clone(ctypes.addressof(root), count, element, stream, kernel_free, fetch)


def to_host(address: int, ctype: Any, *, stream: AnyStream = None) -> Any:
    """Copies the structure or array of this ctypes type from the device. It keeps all its nodes."""
    root, block = _fetch(address, *_elements_of(ctype), stream)
    return ctype.from_buffer(block, root - block.address)


def ragged_to_device(
    arrays: Sequence[npt.ArrayLike], *, stream: AnyStream = None, kernel_free: bool = False
) -> Clone:
    """Copies flat arrays of one type, as an array of `struct { T *data; long long count; }`."""
    rows = [np.asarray(each, order="C") for each in arrays]
    # An empty list says nothing of its type.
    dtype = next((each.dtype for each in rows if each.size), rows[0].dtype if rows else _ROW)
    check_plain(dtype)
    for index, row in enumerate(rows):
        if row.ndim != 1 or (row.size and row.dtype != dtype):
            raise ValueError(
                f"array {index} has the shape {row.shape} and holds {row.dtype}, but all must be "
                f"flat and hold {dtype}"
            )
    table = np.array([(address_of(row), len(row)) for row in rows], _ROW)
    fetch = functools.partial(ragged_to_host, count=len(rows), dtype=dtype)
    row_type = _row_type(dtype.itemsize)
    return Clone(address_of(table), len(rows), row_type, stream, kernel_free, fetch)


def ragged_to_host(
    address: int, count: int, dtype: npt.DTypeLike, *, stream: AnyStream = None
) -> list[Array]:
    """Copies `count` such rows from the device. The arrays share one block."""
    element, dtype, itemsize = read_layout((), dtype)
    root, block = _fetch(address, _row_type(itemsize), check_size(count, "a count"), stream)
    table = array_in(block, (count,), _ROW, offset=root - block.address)
    return [
        array_in(
            block, (size if data else 0, *element), dtype, offset=data and data - block.address
        )
        for data, size in table.tolist()
    ]


def ragged_from_offsets(
    offsets: npt.ArrayLike,
    values: npt.ArrayLike,
    *,
    stream: AnyStream = None,
    kernel_free: bool = False,
) -> Clone:
    """As `ragged_to_device`, for the rows `values[offsets[i]:offsets[i + 1]]`."""
    bounds, flat = np.asarray(offsets), np.asarray(values, order="C")
    check_plain(flat.dtype)
    if flat.ndim != 1 or bounds.ndim != 1 or not bounds.size or bounds.dtype.kind not in "iu":
        raise ValueError("both arrays must be flat, and the offsets must be one integer or more")
    if bounds[0] < 0 or bounds[-1] > flat.size or (bounds[1:] < bounds[:-1]).any():
        raise ValueError(f"the offsets must never fall, and must lie from 0 to {flat.size}")
    bounds = bounds.astype(np.int64)
    table = np.empty(len(bounds) - 1, _ROW)
    table["data"] = address_of(flat) + bounds[:-1] * flat.itemsize
    table["count"] = np.diff(bounds)
    fetch = functools.partial(ragged_to_offsets, count=len(table), dtype=flat.dtype)
    row_type = _row_type(flat.itemsize)
    return Clone(address_of(table), len(table), row_type, stream, kernel_free, fetch)


def ragged_to_offsets(
    address: int, count: int, dtype: npt.DTypeLike, *, stream: AnyStream = None
) -> tuple[Array, Array]:
    """As `ragged_to_host`, as `count + 1` offsets and all of the rows' values in one array."""
    element, dtype, itemsize = read_layout((), dtype)
    offsets = np.empty(check_size(count, "a count") + 1, np.int64)
    rows = check_size(address, "an address")
    block = _core.clone_rows(address_of(offsets), rows, len(offsets) - 1, itemsize, _named(stream))
    return offsets, array_in(block, (int(offsets[-1]), *element), dtype)


def _fetch(address: int, ctype: Any, count: int, stream: AnyStream) -> tuple[int, _core.Block]:
    schema, root = Schema(ctype), check_size(address, "an address")
    if count and not root:
        raise ValueError("there is no structure at address 0")
    return _core.clone(_core.HOST, root, count, schema.address, _named(stream), 0)


def _elements_of(ctype: Any) -> tuple[Any, int]:
    if not (isinstance(ctype, type) and issubclass(ctype, ctypes.Structure | ctypes.Array)):
        raise TypeError(f"the root must be a ctypes structure or array, not {ctype!r}")
    root: Any = ctype
    return (root._type_, root._length_) if issubclass(root, ctypes.Array) else (root, 1)


@functools.cache
def _row_type(itemsize: int) -> Any:
    fields = [("data", ctypes.POINTER(ctypes.c_char * itemsize)), ("count", ctypes.c_int64)]
    return type("row", (ctypes.Structure,), {"_fields_": fields, "_counts_": {"data": "count"}})


def _named(stream: AnyStream) -> int:
    return _core.STREAM_LEGACY if stream is None else handle_of(stream)
