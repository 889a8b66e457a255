"""The pool as a whole: kinds, options, owners, clean-up and pressure."""

import contextlib
import functools
import gc
import operator
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from tenure import _core, _tracing

Kind = Literal["device", "host", "pinned", "managed", "shared"]
KINDS: dict[Kind, int] = {
    "device": _core.DEVICE,
    "host": _core.HOST,
    "pinned": _core.PINNED,
    "managed": _core.MANAGED,
    "shared": _core.SHARED,
}
# What cuMemAlloc gives, and what textures need. Libraries count on it for device memory.
LIBRARY_ALIGNMENT = 512
NO_LIMIT = 2**64 - 1

# How long to wait for a collection that is going on elsewhere. It may be further up this stack.
_COLLECTION_PATIENCE_SECONDS = 0.5

OWNERS = {
    name: _core.owner_create(name) for name in ("cuda.core", "cupy", "numba", "pycuda", "torch")
}
# Functions that empty another library's cache of a kind of memory.
cache_emptiers: list[Callable[[int], None]] = []

_devices_in_use: set[int] = set()
_options_set: set[str] = set()
_deferrals: list[None] = []


def device_number(device: int) -> int:
    if not 0 <= operator.index(device) < 2**31:
        raise ValueError(f"there is no device {device}")
    return device


def kind_number(kind: Kind) -> int:
    if kind not in KINDS:
        raise ValueError(f"{kind!r} is no kind of memory; the kinds are {', '.join(KINDS)}")
    return KINDS[kind]


def trim() -> None:
    """Waits for freed blocks' work, runs the deferred clean-ups and gives idle memory back."""
    _core.trim()


@contextlib.contextmanager
def defer_cleanup() -> Iterator[None]:
    """Within this scope, which nests, no thread starts a clean-up that may stall the device."""
    _core.defer_begin()
    _deferrals.append(None)
    try:
        yield
    finally:
        _deferrals.pop()
        _core.defer_end()


def is_cleanup_deferred() -> bool:
    return bool(_deferrals)


def set_option(name: str, value: str | int | None) -> None:
    """Sets an option of this process: `set_option("device_limit", "4GiB")`. None is no limit."""
    if not isinstance(value, str):
        value = "none" if value is None else str(operator.index(value))
    _core.set_option(name, value)
    _options_set.add(name)


def get_option(name: str) -> str:
    """An option's value in force, as text that `set_option` takes."""
    return describe_option(name)["value"]


def describe_option(name: str) -> "_core.Option":
    options = {each["name"]: each for each in map(_core.get_option, range(_core.option_count()))}
    if name not in options:
        raise ValueError(f"there is no option {name!r}; the options are {', '.join(options)}")
    return options[name]


def device_limit(device: int) -> int:
    """In bytes. A percentage has no number of its own, since it depends on the device."""
    option = describe_option("device_limit")
    percent, is_share, _ = option["value"].partition("%")
    if not is_share:
        return option["number"]
    return int(_core.device_info(device)["total_bytes"] * float(percent) / 100)


def _is_traced() -> bool:
    return bool(get_option("trace_file")) or get_option("check") != "off"


def get_include() -> str:
    """The folder that holds tenure/tenure.h."""
    return str(Path(_core.__file__).with_name("include"))


def get_library() -> str:
    """The path of the library that Python uses. C code that links it shares the pool."""
    return str(Path(_core.__file__).with_name("lib") / "libtenure.so.0")


def use_device(device: int) -> None:
    """Opens the devices in use to each other, as the libraries' own calls do not reach pages.

    The core knows of every device that has memory, whoever allocates there, now or later.
    """
    if device not in _devices_in_use:
        _core.enable_peer_access(device, _core.ALL_DEVICES)
        _devices_in_use.add(device)


def opens_devices() -> bool:
    return bool(_devices_in_use)


def has_classic_tenants(device: int) -> bool:
    """Puts the device in use first, since the answer depends on what the driver says to that."""
    use_device(device)
    return _core.device_info(device)["classic_tenants"]


@functools.cache
def follow_numba_settings(with_device: bool) -> None:
    """Applies Numba's caps on pending deallocations. The ratio needs the driver started."""
    count = _numba_setting("NUMBA_CUDA_MAX_PENDING_DEALLOCS_COUNT", int, "deferred_count")
    if count is not None:
        _core.set_option("deferred_count", str(count))
    ratio = _numba_setting("NUMBA_CUDA_MAX_PENDING_DEALLOCS_RATIO", float, "deferred_limit")
    if ratio is not None and with_device:
        _core.set_option("deferred_limit", str(int(ratio * _core.device_info(0)["total_bytes"])))


def _numba_setting(variable: str, parse: Callable[[str], float], option: str) -> float | None:
    """None where it is not set, or where Tenure's own option is."""
    text = os.getenv(variable)
    if not text or option in _options_set or os.getenv(describe_option(option)["variable"]):
        return None
    with contextlib.suppress(ValueError):
        if 0 <= (value := parse(text)) < 2**20:
            return value
    raise ValueError(f"{variable} is {text!r}, but must be a number from 0 up to a million")


def _collections() -> int:
    return int(gc.get_stats()[-1]["collections"])


def _relieve(kind: int) -> None:
    # While any collection is going on, gc.collect() returns at once and has done nothing.
    deadline = time.monotonic() + _COLLECTION_PATIENCE_SECONDS
    while time.monotonic() < deadline:
        before = _collections()
        if gc.collect() or _collections() == before + 1:
            break
        time.sleep(0.001)
    for empty in cache_emptiers:
        empty(kind)


_core.on_pressure(_relieve)
_tracing.follow_python(_is_traced)
