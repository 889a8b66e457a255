"""Copies between buffers, views, NumPy arrays and other libraries' arrays."""

import numpy as np

from tenure import _core
from tenure._element_types import as_record, name_of
from tenure._layout import Order
from tenure._operand import Operand, describe, of_array
from tenure._stream import AnyStream, handle_of


def copy(target: object, source: object, *, stream: AnyStream = None) -> None:
    """Copies all of `source` into `target`, which have the same size, in any direction.

    Without a stream it returns when the copy is done. With one it returns when the copy is queued,
    unless an array is neither in Tenure's pinned or managed memory nor under an open pin.
    """
    handle = _core.STREAM_LEGACY if stream is None else handle_of(stream)
    to, start = describe(target, "target"), describe(source, "source")
    _check(to, start)
    if not to.nbytes:
        return
    order = _choose_order(to, start)
    scattered = None
    if order not in to.orders and to.array is not None:
        scattered, to = to.array, of_array(np.empty(to.array.shape, to.array.dtype, order))
    if order not in start.orders and start.array is not None:
        _core.synchronize(handle)
        start = of_array(np.array(start.array, order=order))
    if abs(to.address - start.address) < to.nbytes:
        if to.address == start.address:
            return
        raise ValueError("the target and the source overlap; copy through a third buffer")

    for end in (to, start):
        end.precede(handle)
    _core.copy(to.address, start.address, to.nbytes, handle)
    if stream is None or to.is_the_callers_to_reuse() or start.is_the_callers_to_reuse():
        _core.synchronize(handle)
    else:
        for end in (to, start):
            end.follow(handle)
    if scattered is not None:
        scattered[...] = to.array


def _check(to: Operand, start: Operand) -> None:
    if not to.writable:
        raise ValueError("the target is read-only")
    if to.dtype is not None and start.dtype is not None:
        if to.shape != start.shape:
            raise ValueError(f"the target has the shape {to.shape}, but the source {start.shape}")
        # Device arrays give their records as opaque bytes.
        ours, theirs = as_record(to.dtype), as_record(start.dtype)
        opaque = any(each.kind == "V" and not each.names for each in (ours, theirs))
        if ours != theirs and not (opaque and ours.str == theirs.str):
            raise TypeError(
                f"the target holds {name_of(ours)}, but the source {name_of(theirs)}; "
                "convert it first"
            )
    if to.nbytes != start.nbytes:
        raise ValueError(f"the target has {to.nbytes} bytes, but the source {start.nbytes}")


def _choose_order(to: Operand, start: Operand) -> Order:
    """One that suits both, or at least the ends that cannot be rearranged. Bytes are in C order."""
    typed = to.shape is not None and start.shape is not None
    candidates: tuple[Order, ...] = ("C", "F") if typed else ("C",)
    for ends in ([to, start], [end for end in (to, start) if end.array is None]):
        for order in candidates:
            if all(order in end.orders for end in ends):
                return order
    raise ValueError(
        "one end is a device array in Fortran order, and the other is in C order; "
        "have its library rearrange it"
    )
