"""Does what each line of its input says, through the driver's API, and answers with a line."""

import ctypes
import sys
import threading

import tenure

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


def work(mebibytes):
    """Goes on making and dropping a temporary. A failure ends the process."""

    def loop():
        enter()
        while True:
            cache(mebibytes)
            working.set()
            threading.Event().wait(0.005)

    threading.excepthook = lambda _: ctypes.CDLL(None)._exit(1)
    threading.Thread(target=loop, daemon=True).start()
    working.wait()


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
