"""Shares memory with any process of the same user, through a short text."""

from tenure import _core, _transport
from tenure._buffer import Buffer
from tenure._operand import describe


def export_token(memory: object) -> str:
    """Makes a token for a buffer, a view or a contiguous array, in device or shared memory.

    It first waits for the work on those bytes. The token does not keep them: it can be imported
    until they are freed or this process ends.
    """
    exported = describe(memory, "memory to export")
    if not exported.nbytes:
        raise ValueError("there are no bytes to export")
    if not exported.orders:
        raise ValueError("the array is not contiguous; export the whole array that it is a view of")
    if exported.memory:
        return _transport.token_of(exported.memory, exported.address, exported.nbytes)
    if exported.array is None:  # another library's device array, which any stream may be writing
        _core.synchronize(_core.STREAM_UNKNOWN)
    elif _core.query(exported.address)["kind"] != _core.SHARED:
        raise TypeError("the array is not in shared memory; make it with tenure.shared_empty()")
    return _core.export_token(exported.address, exported.nbytes)


def import_token(token: str) -> Buffer:
    """Maps a token's bytes, which stay for as long as the buffer, whatever the exporter does."""
    if not isinstance(token, str):
        raise TypeError(f"a token is a str, not {type(token).__name__}")
    # One that has come through a pipe or a file ends in a newline.
    return Buffer._around(_transport.open_token(token.strip()))
