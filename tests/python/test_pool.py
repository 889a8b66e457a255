"""Counts, options, pressure, contexts, forks and exits, from Python."""

import os
import signal
import subprocess
import sys
import threading

import cuda_calls as cuda
import numpy as np
import pytest
from cuda_calls import MIB, live
from support import PATIENCE

import tenure

pytestmark = pytest.mark.usefixtures("driver")


def test_peaks_are_measured_in_nested_scopes_without_harm_to_the_others():
    tenure.Buffer(900)
    kept = tenure.Buffer(10)
    with tenure.measure_peak() as outer:
        tenure.Buffer(500)
        with tenure.measure_peak() as inner, tenure.measure_peak("pinned") as pinned:
            tenure.Buffer(70)
            tenure.pinned_empty(1)
    assert (outer.live_bytes, outer.added_bytes) == (510, 500)
    assert (inner.live_bytes, inner.added_bytes, pinned.added_bytes) == (80, 70, 8)
    assert inner.reserved_bytes == tenure.stats().reserved_bytes
    assert tenure.stats().peak_live_bytes == 900
    with tenure.measure_peak() as across:
        tenure.Buffer(300)
        tenure.reset_peaks()
    assert (across.added_bytes, tenure.stats().peak_live_bytes) == (300, kept.nbytes)


@pytest.mark.only_on("cpu")
def test_each_device_is_counted_apart():
    buffer = tenure.Buffer(100, device=1)
    assert (buffer.device, buffer.view().__dlpack_device__()) == (1, (2, 1))
    assert (live(device=0), live(device=1), live()) == (0, 100, 100)
    for arguments in ({"device": -1}, {"owner": "me"}, {"kind": "all"}):
        with pytest.raises(ValueError, match="no"):
            tenure.stats(**arguments)


def test_limits_and_trim_give_memory_back():
    tenure.Buffer(64 * MIB)
    tenure.set_option("device_limit", 8 * MIB)
    assert (tenure.get_option("device_limit"), tenure.stats().reserved_bytes) == ("8388608", 0)
    tenure.set_option("device_limit", None)
    tenure.Buffer(64 * MIB)
    tenure.trim()
    assert tenure.stats().reserved_bytes == 0
    for bad in (lambda: tenure.set_option("device_limit", -1), lambda: tenure.get_option("size")):
        with pytest.raises(ValueError, match=r"must be a size|the options are"):
            bad()


@pytest.mark.parametrize("threads", [1, 4])
def test_garbage_is_collected_before_an_allocation_fails(threads):
    sys.setswitchinterval(1e-5)
    cuda.check_garbage_is_collected(tenure.Buffer, tenure.Buffer, threads)


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit])
def test_a_signals_exception_during_a_collection_is_not_lost(error):
    if error is SystemExit:
        signal.signal(signal.SIGINT, lambda *_: sys.exit())
    tenure.set_option("device_limit", 2 * MIB)
    kept = tenure.Buffer(2 * MIB)
    from tenure import _pool

    _pool.cache_emptiers.append(lambda kind: signal.raise_signal(signal.SIGINT))

    def allocate_and_go_on():
        try:
            tenure.Buffer(kept.nbytes)
        except MemoryError:
            threading.Event().wait(PATIENCE)

    with pytest.raises(error):
        allocate_and_go_on()


@pytest.mark.parametrize("wait", ["synchronize", "trim", "copy", "unpin", "allocate"])
def test_calls_that_wait_let_other_threads_run(wait):
    cuda.use_device()
    tenure.set_option("device_limit", 2 * MIB)
    stream, pinned = tenure.Stream(), tenure.pin(np.ones(8))
    buffer = tenure.Buffer(2 * MIB)
    with cuda.held(stream.handle) as opened:
        buffer.close()
        threading.Timer(0.05, opened.set).start()
        {
            "synchronize": tenure.synchronize,
            "trim": tenure.trim,
            "copy": lambda: tenure.copy(np.empty(8), pinned, stream=stream),
            "unpin": pinned.close,
            "allocate": lambda: tenure.Buffer(MIB),
        }[wait]()
        assert opened.is_set()


@pytest.mark.parametrize(
    ("variables", "kept"),
    [
        ({"NUMBA_CUDA_MAX_PENDING_DEALLOCS_COUNT": "2"}, 3),
        ({"NUMBA_CUDA_MAX_PENDING_DEALLOCS_RATIO": "0"}, 1),
        ({"NUMBA_CUDA_MAX_PENDING_DEALLOCS_COUNT": "2", "TENURE_DEFERRED_COUNT": "5"}, 6),
        ({}, 20),
    ],
)
def test_the_queue_follows_numbas_settings(variables, kept):
    os.environ.update(variables)
    most = 0
    for _ in range(20):
        tenure.pin(np.ones(1000))
        most = max(most, tenure.stats("registered").live_blocks)
    assert most == kept


def test_a_bad_setting_of_numbas_is_named():
    os.environ["NUMBA_CUDA_MAX_PENDING_DEALLOCS_RATIO"] = "nan"
    with pytest.raises(ValueError, match="RATIO is 'nan'"):
        tenure.pin(np.ones(1))


def test_a_drop_needs_no_context_and_leaves_the_current_one():
    home, other = cuda.new_context(), cuda.new_context()
    cuda.make("cuCtxPopCurrent")
    cuda.make("cuCtxPopCurrent")
    for round_ in range(300):
        cuda.call("cuCtxPushCurrent", home)
        held = [tenure.Buffer(256 * MIB)]
        cuda.make("cuCtxPopCurrent")
        current = other if round_ % 3 == 0 else 0
        cuda.call("cuCtxSetCurrent", current)
        if round_ % 3 == 1:
            cuda.on_threads(held.clear)
        held.clear()
        assert (cuda.current_context(), live()) == (current, 0)
    assert tenure.stats().peak_reserved_bytes <= 2048 * MIB


@pytest.mark.parametrize("flags", [{}, {"classic": True}, {"kind": "managed"}, {"kind": "pinned"}])
def test_a_drop_after_a_reset_does_not_free_a_newer_block(flags):
    cuda.use_device()
    old = tenure.Buffer(MIB, **flags)
    tenure.Buffer(MIB, **flags)
    cuda.call("cuDevicePrimaryCtxReset", 0)
    cuda.use_device()
    new = tenure.Buffer(MIB, **flags)
    cuda.fill(new.address, MIB, 0x22)
    del old
    cuda.fill(tenure.Buffer(MIB, **flags).address, MIB, 0x33)
    assert (cuda.values_at(new.address, MIB), live(new.kind)) == ([0x22], MIB)


def test_a_forked_child_drops_its_buffers_and_is_told_why_it_gets_no_more():
    cuda.use_device()
    held = [tenure.Buffer(MIB), tenure.pinned_empty(9), tenure.pin(np.ones(9)), tenure.Stream()]
    cuda.fill(held[0].address, MIB, 0x11)
    held[1][:] = 5
    done = threading.Event()

    def churn():
        while not done.is_set():
            tenure.Buffer(1000)
            tenure.stats()

    thread = threading.Thread(target=churn)
    thread.start()
    statuses = []
    for _ in range(10):
        if not (child := os.fork()):
            try:
                signal.alarm(PATIENCE)
                assert live("pinned") == held[1].nbytes
                held.clear()
                with pytest.raises(tenure.Error, match="fork"):
                    tenure.Buffer(1)
                os._exit(0)
            finally:
                os._exit(1)
        statuses.append(os.waitpid(child, 0)[1])
    done.set()
    thread.join()
    assert statuses == [0] * 10
    assert (cuda.values_at(held[0].address, MIB), set(held[1])) == ([0x11], {5})


EXIT = """
import ctypes, os, threading
{imports}

class Last:
    # Dropped after the script's globals, it fails the run if the CPU driver saw a dead handle.
    count = getattr(ctypes.CDLL("libcuda.so.1"), "tenure_cpu_violations", int)
    def __del__(self, end=os._exit):
        if type(self).count():
            end(3)

os.last = Last()
tenure.install()
tenure.set_option("device_limit", "64MiB")

def everything():
    stream, array = tenure.Stream(), numpy.ones(99)
    held = [tenure.Buffer(999, kind) for kind in ("device", "host", "pinned", "managed", "shared")]
    held += [tenure.Buffer(9, stream=stream), tenure.pin(array), held[0].view().__dlpack__()]
    held += [tenure.adopt(array.ctypes.data, 8, lambda: None, "host"), held]
    return held + [numpy.from_dlpack(held[2].view())] + [{theirs}]

def churn():
    try:
        local.held = everything()
    finally:
        started.set()
    while True:
        cycle = [tenure.Buffer(8 << 20), tenure.pin(numpy.ones(9))]
        cycle.append(cycle)

everything()
kept, local, started = everything(), threading.local(), threading.Event()
local.held = everything()
threading.Thread(target=churn, daemon=True).start()
started.wait()
"""


def check_exit(imports, theirs, rounds):
    for round_ in range(rounds):
        ordered = imports[round_ % len(imports) :] + imports[: round_ % len(imports)]
        code = EXIT.format(imports="\n".join(ordered), theirs=theirs)
        ended = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=PATIENCE)
        assert (ended.returncode, ended.stderr.decode()) == (0, "")


def test_exit_is_quiet_with_everything_held_and_a_thread_at_work():
    check_exit(["import tenure", "import numpy"], "", rounds=int(os.getenv("EXIT_ROUNDS", "10")))
