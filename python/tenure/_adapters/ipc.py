"""Tokens in the place of CUDA's legacy IPC handles, which cannot name mapped pages."""

import weakref

from tenure import _core

HANDLE_BYTES = 64
_MARK = b"tenure"


def export_handle(address: int, nbytes: int) -> bytes:
    return _core.export_token(address, nbytes).encode().ljust(HANDLE_BYTES, b"\0")


def is_ours(handle: bytes) -> bool:
    return handle.startswith(_MARK)


class Import:
    """A handle's bytes. They go with the last `close`, or the last reference to the block."""

    def __init__(self, block: _core.Block) -> None:
        self.block = block
        self.openings = 1

    def close(self) -> None:
        self.openings -= 1
        if not self.openings:
            self.block.free()
        _core.synchronize(_core.STREAM_UNKNOWN)


_imports: weakref.WeakValueDictionary[tuple[str, int], Import] = weakref.WeakValueDictionary()


def import_handle(handle: bytes, owner: int, device: int) -> Import:
    """Maps the bytes for kernels on `device`.

    CUDA lets a program open a handle any number of times. A context can hold only one import of a
    classic block, so those openings share it.
    """
    token = handle.partition(b"\0")[0].decode(errors="replace")
    try:
        block = _core.import_token(token, owner, device)
    except _core.InvalidArgumentError:
        if (earlier := _imports.get((token, device))) and earlier.openings:
            earlier.openings += 1
            return earlier
        # An earlier one may have been dropped, and not yet have left the deferred queue.
        _core.synchronize(_core.STREAM_UNKNOWN)
        block = _core.import_token(token, owner, device)
    opened = _imports[token, device] = Import(block)
    return opened


def pooled_extent(address: int) -> tuple[int, int] | None:
    """The start and size of the block there, unless the driver knows it by that very extent."""
    info = _core.query(address)
    return (info["block"], info["nbytes"]) if info["block"] and not info["adopted"] else None
