"""Passes shared and device memory through multiprocessing, as tokens in place of the bytes."""

import contextlib
import functools
import os
import secrets
import socket
import threading
import time
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from multiprocessing.util import Finalize
from typing import Any, NamedTuple

import numpy as np

from tenure import _core
from tenure._layout import Array, address_of, array_in, extent_of
from tenure._memory import Memory
from tenure._pool import Kind, kind_number

_RECEIPT_BYTES = 16
# How long either side waits for the other, which may be stopped or gone.
_RECEIPT_PATIENCE_SECONDS = 5

register = ForkingPickler.register


class Parcel(NamedTuple):
    kind: Kind
    token: str = ""  # none for no bytes
    desk: bytes = b""  # the address that the receipt goes to
    receipt: bytes = b""


class _Desk:
    """Keeps what has been sent until its receipt arrives, since a token dies with its block."""

    def __init__(self) -> None:
        self.kept: dict[bytes, object] = {}
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.settimeout(None)
        self.socket.bind("")  # an abstract address, which leaves no file
        threading.Thread(target=self._serve, name="tenure-receipts", daemon=True).start()
        # Last of all, after the queues have sent what they hold.
        Finalize(None, self._linger, exitpriority=-100)

    def _linger(self) -> None:
        """A worker that has just returned its result would take the result's memory with it."""
        deadline = time.monotonic() + _RECEIPT_PATIENCE_SECONDS
        while self.kept and time.monotonic() < deadline:
            time.sleep(0.001)

    def _serve(self) -> None:
        while True:
            self.kept.pop(self.socket.recv(_RECEIPT_BYTES), None)


_desks: list[_Desk] = []


def _close_desks_in_child() -> None:
    while _desks:
        desk = _desks.pop()
        desk.socket.close()
        desk.kept.clear()


os.register_at_fork(after_in_child=_close_desks_in_child)


def _post(kind: Kind, token: str, holder: object) -> Parcel:
    if not _desks:
        _desks.append(_Desk())
    receipt = secrets.token_bytes(_RECEIPT_BYTES)
    _desks[0].kept[receipt] = holder
    return Parcel(kind, token, _desks[0].socket.getsockname(), receipt)


def _check_kind(memory: Memory) -> None:
    if memory.kind not in ("device", "shared"):
        raise TypeError(
            f"{memory.kind} memory cannot go to another process; use device or shared memory"
        )


def token_of(memory: Memory, address: int, nbytes: int) -> str:
    """Waits for the work on the memory, since nothing orders the two processes' streams."""
    _check_kind(memory)
    if memory.kind == "device" and memory.block.stream == _core.STREAM_UNKNOWN:
        _core.synchronize(_core.STREAM_UNKNOWN)
    memory.finish()
    # An import of device memory cannot be exported, but its own token can be passed on.
    if memory.token and nbytes == memory.block.nbytes:
        return memory.token
    return _core.export_token(address, nbytes)


def open_token(token: str) -> Memory:
    block = _core.import_token(token, 0)
    if block.kind == _core.SHARED:
        carry_shared_arrays()
    return Memory(block, token=token if block.kind == _core.DEVICE else "")


def send(memory: Memory) -> Parcel:
    _check_kind(memory)
    block = memory.block
    if not block.nbytes:
        return Parcel(memory.kind)
    return _post(memory.kind, token_of(memory, block.address, block.nbytes), memory)


def _acknowledge(parcel: Parcel) -> None:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as post:
        post.settimeout(_RECEIPT_PATIENCE_SECONDS)
        post.connect(parcel.desk)
        post.send(parcel.receipt)


class _Import(_core.Lender):
    """The base of received arrays. An import takes a descriptor, so a block's slices share one."""

    def __init__(self, token: str) -> None:
        self._block = _core.import_token(token, 0)

    def _lend(self, tracked: bool) -> _core.Block:
        return self._block


_imports: weakref.WeakValueDictionary[str, _Import] = weakref.WeakValueDictionary()


def receive(parcel: Parcel) -> Memory:
    if not parcel.token:
        return Memory.allocate(kind_number(parcel.kind), 0)
    try:
        return open_token(parcel.token)
    finally:
        _acknowledge(parcel)


@functools.cache
def carry_shared_arrays() -> None:
    """From now on, any NumPy array that lies in shared memory is sent in place."""
    earlier = ForkingPickler._extra_reducers.get(np.ndarray)  # type: ignore[attr-defined]
    register(np.ndarray, functools.partial(_send_array, earlier or np.ndarray.__reduce__))


def _send_array(send_a_copy: Callable[[Array], Any], array: Array) -> Any:
    info = _core.query(extent_of(array)[0])
    if info["kind"] != _core.SHARED or not info["block"]:
        return send_a_copy(array)
    parcel = _post("shared", _core.export_token(info["block"], info["nbytes"]), array)
    layout = array.shape, array.dtype, address_of(array) - info["block"], array.strides
    return _receive_array, (parcel, layout, array.flags.writeable)


def _receive_array(parcel: Parcel, layout: tuple[Any, ...], writeable: bool) -> Array:
    shape, dtype, offset, strides = layout
    try:
        _imports[parcel.token] = base = _imports.get(parcel.token) or _Import(parcel.token)
    finally:
        _acknowledge(parcel)
    carry_shared_arrays()
    array = array_in(base, shape, dtype, offset=offset, strides=strides)
    array.flags.writeable = writeable
    return array
