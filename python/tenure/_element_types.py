"""The types of array elements: NumPy's, those that it lacks, and DLPack's codes for both.

A type that NumPy lacks, such as bfloat16, is held as a record with one field of that name, which
has its bits. The ml_dtypes package gives NumPy real types of the same names, and those work too.
"""

from typing import Any

import numpy as np
import numpy.typing as npt

# DLPack's code and bits for each.
_IN_NUMPY = {
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    **{f"complex{bits}": (5, bits) for bits in (64, 128)},
    "bool": (6, 8),
}
_BEYOND_NUMPY = {
    "bfloat16": (4, 16),
    "complex32": (5, 32),
    "float8_e3m4": (7, 8),
    "float8_e4m3": (8, 8),
    "float8_e4m3b11fnuz": (9, 8),
    "float8_e4m3fn": (10, 8),
    "float8_e4m3fnuz": (11, 8),
    "float8_e5m2": (12, 8),
    "float8_e5m2fnuz": (13, 8),
    "float8_e8m0fnu": (14, 8),
}
_CODES = _IN_NUMPY | _BEYOND_NUMPY
_NAMES = {codes: name for name, codes in _CODES.items()}
_RECORDS = {
    name: np.dtype([(name, f"u{bits // 8}")], align=True)
    for name, (_, bits) in _BEYOND_NUMPY.items()
}
_RECORD_NAMES = {record: name for name, record in _RECORDS.items()}


def read_type(dtype: npt.DTypeLike) -> np.dtype[Any]:
    """As `numpy.dtype`, but it also knows the names of the types that NumPy lacks."""
    if isinstance(dtype, str) and dtype in _RECORDS and dtype not in np.sctypeDict:
        return _RECORDS[dtype]
    return np.dtype(dtype)


def as_record(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Makes a type of ml_dtypes equal to the record of its name, and leaves others as they are."""
    return _RECORDS.get(dtype.type.__name__, dtype) if dtype.isnative else dtype


def name_of(dtype: np.dtype[Any]) -> str:
    return _RECORD_NAMES.get(dtype) or str(dtype)


def to_dlpack(dtype: np.dtype[Any]) -> tuple[int, int]:
    name = _RECORD_NAMES.get(dtype) or dtype.name
    if name not in _CODES or not dtype.isnative:
        raise BufferError(f"DLPack has no type for {dtype}")
    return _CODES[name]


def from_dlpack(code: int, bits: int, lanes: int) -> np.dtype[Any] | None:
    name = _NAMES.get((code, bits))
    return read_type(name) if name and lanes == 1 else None
