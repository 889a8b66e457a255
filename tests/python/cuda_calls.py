"""The tests' own way to the driver, and what the tests of every library have in common."""

import contextlib
import ctypes
import functools
import gc
import threading

import numpy as np

import tenure

MIB = 1 << 20
_SLOW_MICROSECONDS = 200_000
_GATE_SECONDS = 10
_NOT_READY = 600


@functools.cache
def _finder():
    library = ctypes.CDLL("libcuda.so.1")
    assert library.cuInit(0) == 0
    return library.cuGetProcAddress_v2


def result(name, *arguments, version=12000):
    """Calls the driver. Integers go as whole words."""
    found = ctypes.c_void_p()
    assert _finder()(name.encode(), ctypes.byref(found), version, ctypes.c_uint64(0), None) == 0
    words = [ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments]
    return ctypes.CFUNCTYPE(ctypes.c_int)(found.value)(*words)


def call(name, *arguments, version=12000):
    assert result(name, *arguments, version=version) == 0, name


def make(name, *arguments, version=12000):
    """For the calls whose first argument receives a handle or an address."""
    made = ctypes.c_uint64()
    call(name, ctypes.byref(made), *arguments, version=version)
    return made.value


def use_device(device=0):
    call("cuCtxSetCurrent", make("cuDevicePrimaryCtxRetain", device))


def new_context():
    """It is pushed."""
    return make("cuCtxCreate", 0, 0, version=3020)


def current_context():
    return make("cuCtxGetCurrent")


def slow_down(handle, microseconds=_SLOW_MICROSECONDS):
    """A slow kernel."""
    call("cuLaunchHostFunc", handle, ctypes.CDLL(None).usleep, microseconds)


def is_busy(handle):
    return result("cuStreamQuery", handle) == _NOT_READY


@contextlib.contextmanager
def held(handle):
    """Holds the stream up with a callback that needs the GIL, until the event that it gives is set.

    Fails if something has waited for the stream until the time ran out."""
    opened, in_time = threading.Event(), []
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(
        lambda _: in_time.append(opened.wait(_GATE_SECONDS))
    )
    call("cuLaunchHostFunc", handle, callback, 0)
    try:
        yield opened
    finally:
        opened.set()
        call("cuStreamSynchronize", handle)
    assert in_time == [True]


def fill(address, nbytes, value, handle=0):
    call("cuMemsetD8Async", address, value, nbytes, handle)


def values_at(address, nbytes):
    """The distinct bytes there, once all work is done."""
    call("cuCtxSynchronize")
    seen = np.empty(nbytes, np.uint8)
    call("cuMemcpy", seen.ctypes.data, address, nbytes)
    return np.unique(seen).tolist()


def live(kind="device", **which):
    return tenure.stats(kind, **which).live_bytes


def on_threads(function, count=1):
    failures = []

    def guarded():
        try:
            function()
        except BaseException as error:
            failures.append(error)

    threads = [threading.Thread(target=guarded) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if failures:
        raise failures[0]


def check_garbage_is_collected(make_garbage, allocate, threads=1):
    """With the collector off, drops cycles that each hold a tenth of the limit."""
    size = 8 * MIB
    tenure.set_option("device_limit", 10 * size)
    gc.disable()

    def work():
        for _ in range(100 // threads):
            cycle = [make_garbage(size)]
            cycle.append(cycle)
            del cycle
            allocate(size)

    on_threads(work, threads)
    gc.collect()
    assert live() == 0
    assert tenure.stats().allocations == 200


def check_reuse_follows_every_stream(allocate, address_of, handle):
    """A block that is dropped behind a slow writer does not harm its next user."""
    size = 8 * MIB
    tenure.set_option("device_limit", size)
    first = allocate(size)
    slow_down(handle)
    fill(address_of(first), size, 0x11, handle)
    del first
    rival = tenure.Stream()
    second = tenure.Buffer(size, stream=rival)
    fill(second.address, size, 0x22, rival.handle)
    call("cuStreamSynchronize", handle)
    assert values_at(second.address, size) == [0x22]


def check_upload_outlasts_its_source(allocate_pinned, upload, handle):
    """`upload(source)` queues a copy on the stream, and returns its target and the address."""
    tenure.set_option("pinned_limit", 2 * MIB)
    source = allocate_pinned(2 * MIB)
    source[:] = 0x11
    slow_down(handle)
    _target, address = upload(source)
    del source
    allocate_pinned(2 * MIB)[:] = 0x22
    assert values_at(address, 2 * MIB) == [0x11]
