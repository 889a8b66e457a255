"""Allocation for Numba and PyCUDA, which name no streams and have no pools.

Their own frees wait for the device, and programs lean on that. So a freed block is set aside until
the library would have waited, and Tenure waits then too.
"""

import sys
from collections.abc import Callable

from tenure import _core, _pool

# The share of the card that is kept idle for them. The driver's other users would have had it all.
_KEPT = 64
_KINDS = (_core.DEVICE, _core.PINNED, _core.MANAGED)


class Backlog:
    """One library's freed blocks."""

    def __init__(self, owner: int) -> None:
        self._owner = owner
        self._kept_bytes = 0
        self._kinds: set[int] = set()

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
        if nbytes and not self._kept_bytes:
            self._kept_bytes = _core.device_info(0)["total_bytes"] // _KEPT
        receipt.terms = self._kinds, kind, nbytes, on_free
        return block

    def settle(self) -> None:
        """For a moment at which the library would wait for the device."""
        for kind in () if _pool.is_cleanup_deferred() else tuple(self._kinds):
            self._kinds.discard(kind)
            _core.tenant_settle(self._owner, kind, _core.ALL_DEVICES)
            if self._keeps_too_much(kind):
                _core.tenant_trim(self._owner, kind, _core.ALL_DEVICES)

    def _keeps_too_much(self, kind: int) -> bool:
        counts = _core.tenant_info(self._owner, kind, _core.ALL_DEVICES)
        if counts["reserved_bytes"] - counts["used_bytes"] <= self._kept_bytes:
            return False
        # Pinning is slow, so a loop's working set stays.
        peak = _core.stats(kind, _core.ALL_DEVICES, self._owner)["peak_live_bytes"]
        return kind != _core.PINNED or counts["reserved_bytes"] > 2 * peak

    def trim(self) -> None:
        self.settle()
        for kind in _KINDS:
            _core.tenant_trim(self._owner, kind, _core.ALL_DEVICES)


class _Receipt:
    """A block lets go of this just after its free."""

    terms: tuple[set[int], int, int, Callable[[int], None]] | None = None

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self.terms and not is_finalizing():
            kinds, kind, nbytes, on_free = self.terms
            kinds.add(kind)
            on_free(nbytes)


def free_bytes(device: int, drivers_count: int) -> int:
    """What an allocation could get: the pool's idle bytes too, up to its limit."""
    counts = _core.stats(_core.DEVICE, device)
    idle = counts["cached_bytes"] + counts["waiting_bytes"]
    if _core.driver_info()["intercepting"]:
        # The stand-in has counted idle memory as free, but for what tenants keep for themselves.
        tenants = (_core.tenant_info(each, _core.DEVICE, device) for each in _pool.OWNERS.values())
        idle = min(idle, sum(each["reserved_bytes"] - each["used_bytes"] for each in tenants))
    return min(drivers_count + idle, max(_pool.device_limit(device) - counts["live_bytes"], 0))
