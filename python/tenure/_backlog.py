"""Allocation for Numba and PyCUDA, which name no streams and have no pools.

Their own frees wait for the device, and so any work may use a block until then. Here a freed block
is set aside instead. The wait comes only once many bytes are, and only at a free that would have
waited anyway.
"""

import sys
from collections.abc import Callable

from tenure import _core, _pool

# Shares of the card: the freed bytes that are worth a wait, and the idle ones that are kept after
# it. The rest goes back to the driver, whose other users would have had it.
_WORTH_A_WAIT, _KEPT = 256, 64


class Backlog:
    """One library's freed blocks."""

    def __init__(self, owner: int) -> None:
        self._owner = owner
        self._card_bytes = 0
        self._freed = dict.fromkeys((_core.DEVICE, _core.PINNED, _core.MANAGED), 0)

    def allocate(
        self, kind: int, nbytes: int, flags: int, on_free: Callable[[int], None]
    ) -> _core.Block:
        alignment = _pool.LIBRARY_ALIGNMENT if kind == _core.DEVICE else 0
        flags |= _core.AS_TENANT
        receipt = _Receipt()
        block = _core.allocate(
            kind, nbytes, _core.STREAM_UNKNOWN, self._owner, alignment, flags, 0, receipt
        )
        # Not at the free, which may come in a forked child.
        if nbytes and not self._card_bytes:
            self._card_bytes = _core.device_info(0)["total_bytes"]
        receipt.terms = self._freed, kind, nbytes, on_free
        return block

    def settle(self) -> None:
        """For a moment at which the library would wait for the device."""
        for kind, freed in self._freed.items():
            if freed > self._card_bytes // _WORTH_A_WAIT and not _pool.is_cleanup_deferred():
                self._freed[kind] = 0
                end = _core.tenant_trim if self._holds_much(kind) else _core.tenant_settle
                end(self._owner, kind, _core.ALL_DEVICES)

    def trim(self) -> None:
        for kind in self._freed:
            self._freed[kind] = 0
            _core.tenant_trim(self._owner, kind, _core.ALL_DEVICES)

    def _holds_much(self, kind: int) -> bool:
        counts = _core.tenant_info(self._owner, kind, _core.ALL_DEVICES)
        idle = counts["reserved_bytes"] - counts["used_bytes"]
        return kind != _core.PINNED and idle > self._card_bytes // _KEPT


class _Receipt:
    """A block lets go of this just after its free."""

    terms: tuple[dict[int, int], int, int, Callable[[int], None]] | None = None

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self.terms and not is_finalizing():
            freed, kind, nbytes, on_free = self.terms
            freed[kind] += nbytes
            on_free(nbytes)


def free_bytes(device: int, drivers_count: int) -> int:
    """What an allocation could get: the pool's idle bytes too, up to its limit."""
    counts = _core.stats(_core.DEVICE, device)
    limit = _pool.describe_option("device_limit")["number"]
    free = drivers_count + counts["cached_bytes"] + counts["waiting_bytes"]
    return min(free, max(limit - counts["live_bytes"], 0))
