"""Tokens in the place of CUDA's legacy IPC handles, which cannot name mapped pages."""

from tenure import _core

HANDLE_BYTES = 64
_MARK = b"tenure"


def export_handle(address: int, nbytes: int) -> bytes:
    return _core.export_token(address, nbytes).encode().ljust(HANDLE_BYTES, b"\0")


def is_ours(handle: bytes) -> bool:
    return handle.startswith(_MARK)


def import_handle(handle: bytes, owner: int, device: int) -> _core.Block:
    """Maps the bytes for kernels on `device`."""
    return _core.import_token(handle.partition(b"\0")[0].decode(errors="replace"), owner, device)


def pooled_extent(address: int) -> tuple[int, int] | None:
    """The start and size of the block there, unless the driver knows it by that very extent."""
    info = _core.query(address)
    return (info["block"], info["nbytes"]) if info["block"] and not info["adopted"] else None
