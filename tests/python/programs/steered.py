"""Does what each line of its input says, through the driver's API, and answers with a line."""

import ctypes
import signal
import sys
import threading
import time

import tenure
from tenure import _core

driver = ctypes.CDLL("libcuda.so.1")
MIB = 1 << 20
blocks = []
stream, capture = ctypes.c_void_p(), ctypes.c_void_p()
working = threading.Event()


def call(name, *arguments):
    if result := getattr(driver, name)(*arguments):
        raise RuntimeError(f"error {result}")


def enter():
    context = ctypes.c_void_p()
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)


def allocate(mebibytes):
    block, size = ctypes.c_uint64(), ctypes.c_size_t(int(mebibytes) * MIB)
    call("cuMemAlloc_v2", ctypes.byref(block), size)
    blocks.append((block, size))
    call("cuMemsetD8_v2", block, len(blocks), size)


def verify():
    for value, (block, size) in enumerate(blocks, 1):
        seen = ctypes.create_string_buffer(size.value)
        call("cuMemcpyDtoH_v2", seen, block, size)
        assert seen.raw == bytes([value]) * size.value


def cache(mebibytes):
    tenure.Buffer(int(mebibytes) * MIB).close()


def repeat(step):
    """A failure ends the process."""

    def loop():
        enter()
        while True:
            step()
            working.set()

    threading.excepthook = lambda _: ctypes.CDLL(None)._exit(1)
    threading.Thread(target=loop, daemon=True).start()
    working.wait()


def work(mebibytes):
    repeat(lambda: (cache(mebibytes), time.sleep(0.005)))


def use_what_is_freed():
    """As `kernel(x.contiguous().data_ptr())` does on a library's pool."""
    library, word = _core.owner_create("library"), ctypes.c_size_t(8)

    def step():
        block = _core.allocate(_core.DEVICE, 8 * MIB, 0, library, 0, _core.AS_TENANT)
        address, seen = ctypes.c_uint64(block.address), ctypes.create_string_buffer(8)
        call("cuMemsetD8_v2", address, 7, word)
        del block
        time.sleep(0.02)
        call("cuMemcpyDtoH_v2", seen, address, word)
        assert seen.raw == bytes([7]) * 8

    repeat(step)


def fill_and_free(mebibytes):
    size, library = int(mebibytes) * MIB, _core.owner_create("library")
    block = _core.allocate(_core.DEVICE, size, 0, library, 0, _core.AS_TENANT)
    blocks.append((ctypes.c_uint64(block.address), ctypes.c_size_t(size)))
    call("cuMemsetD8_v2", blocks[-1][0], len(blocks), blocks[-1][1])


def call_at_exit():
    """From C, and so after Python has ended. The call's argument is wrong, which does no harm."""
    ctypes.CDLL(None)["__cxa_atexit"](driver.cuMemcpy2D_v2, None, None)


def handle_sigterm():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))


def begin_capture():
    call("cuStreamCreate", ctypes.byref(stream), 1)
    call("cuStreamBeginCapture_v2", stream, 0)


def end_capture():
    call("cuStreamEndCapture", stream, ctypes.byref(capture))


def pause_with_a_cache():
    with tenure.discardable():
        scratch = tenure.Buffer(8 * MIB)
    paused = tenure.pause()
    tenure.resume()
    scratch.close()
    return f"{paused.saved_bytes // MIB} {paused.discarded_bytes // MIB}"


call("cuInit", 0)
enter()
for line in sys.stdin:
    name, *words = line.split()
    try:
        print(globals()[name](*words) or "done", flush=True)
    except (RuntimeError, tenure.Error) as error:
        print(error, flush=True)
