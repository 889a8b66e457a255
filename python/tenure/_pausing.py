"""Giving the cards back for a while."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from tenure import _core


@dataclass(frozen=True)
class Paused:
    """Where a paused process's device memory is."""

    saved_bytes: int
    """Moved to the host."""
    discarded_bytes: int
    """Given up without a copy."""
    staying_bytes: int
    """Still on the cards, since they cannot move."""


def pause() -> Paused:
    """Moves this process's device memory to the host, until resume() or its next GPU call.

    A pause that fails changes nothing.
    """
    return Paused(*_core.pause())


def resume() -> None:
    """Brings it all back to the same addresses, or raises OutOfMemoryError and stays paused."""
    _core.resume()


@contextlib.contextmanager
def discardable() -> Iterator[None]:
    """A pause need not save the device arrays that this thread makes in this scope.

    Afterwards each of their bytes is either as it was or zero.
    """
    _core.discardable_begin()
    try:
        yield
    finally:
        _core.discardable_end()
