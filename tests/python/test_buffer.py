"""Buffers and views: their lifetimes, and how other libraries take them."""

import copy
import ctypes
import gc
import pickle
import weakref

import cuda_calls as cuda
import numpy as np
import pytest
from cuda_calls import MIB, live

import tenure
from tenure import _core

pytestmark = pytest.mark.usefixtures("driver")
KINDS = ["device", "host", "pinned", "managed", "shared"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_buffer_is_freed_by_its_last_reference_or_by_with(kind):
    buffer = tenure.Buffer(1000, kind)
    assert (buffer.nbytes, buffer.kind, live(kind)) == (1000, kind, 1000)
    assert buffer.device == (0 if kind == "device" else None)
    del buffer
    assert live(kind) == 0
    with tenure.Buffer(99, kind) as buffer:
        assert live(kind) == 99
    assert (live(kind), buffer.closed) == (0, True)
    buffer.close()
    for use in (lambda: buffer.address, buffer.view, lambda: memoryview(buffer), buffer.__enter__):
        with pytest.raises(ValueError, match="closed"):
            use()


def test_bad_requests_are_named_and_change_nothing():
    for arguments, error, text in [
        ({"nbytes": -1}, ValueError, "cannot be -1"),
        ({"nbytes": 1.5}, TypeError, "integer"),
        ({"nbytes": 2**70}, tenure.OutOfMemoryError, "Check how the size was computed"),
        ({"kind": "gpu"}, ValueError, "the kinds are device, host"),
        ({"alignment": 48}, ValueError, "power of two"),
        ({"device": 99}, tenure.Error, "no device 99"),
        ({"device": 2**32}, tenure.Error, "no device"),
        ({"huge_pages": True}, tenure.InvalidArgumentError, "do not apply"),
        ({"stream": "fast"}, TypeError, "a stream is"),
        ({"stream": 15}, ValueError, "no stream's handle"),
    ]:
        with pytest.raises(error, match=text):
            tenure.Buffer(**{"nbytes": 8, **arguments})
    assert tenure.stats().allocations == 0


def test_running_out_is_a_memory_error_with_the_figures():
    tenure.set_option("device_limit", "4MiB")
    kept = tenure.Buffer(3 * MIB)
    with pytest.raises(MemoryError, match=r"3\.0 MiB of the limit of 4\.0 MiB is live") as caught:
        tenure.Buffer(2 * MIB)
    assert pickle.loads(pickle.dumps(caught.value)).status == "TENURE_OUT_OF_MEMORY"
    kept.close()
    assert tenure.Buffer(4 * MIB, alignment=2 * MIB).address % (2 * MIB) == 0


def test_whatever_points_into_a_closed_buffer_keeps_its_memory():
    for take in [
        memoryview,
        np.asarray,
        lambda buffer: np.frombuffer(buffer, np.uint8),
        lambda buffer: np.ndarray(64, np.uint8, buffer),
        lambda buffer: np.ndarray(64, np.uint8, memoryview(buffer)),
        lambda buffer: (ctypes.c_uint8 * 64).from_buffer(buffer),
        lambda buffer: np.asarray(buffer.view()[:]),
        lambda buffer: np.from_dlpack(buffer.view()),
    ]:
        with tenure.Buffer(64, "host") as buffer:
            memoryview(buffer)[:] = bytes(range(64))
            taken = take(buffer)
        del buffer
        assert live("host") == 64
        assert bytes(taken) == bytes(range(64))
        del taken
        assert live("host") == 0


def test_a_finished_loan_does_not_outlast_the_with_block():
    with tenure.Buffer(64, "host") as buffer:
        np.frombuffer(buffer)[:] = 1
        assert bytes(buffer) == np.ones(8).tobytes()
    assert live("host") == 0


def test_the_cpu_is_kept_out_of_device_memory_and_kernels_out_of_pageable():
    with pytest.raises(BufferError, match=r"tenure\.copy"):
        memoryview(tenure.Buffer(8))
    with pytest.raises(TypeError, match=r"tenure\.copy"):
        np.asarray(tenure.Buffer(8))
    assert not hasattr(tenure.Buffer(8, "host").view(), "__cuda_array_interface__")


def test_views_stay_inside_their_buffer():
    buffer = tenure.Buffer(100)
    rows = buffer.view("f4", (4, 5), offset=20)[1:3]
    assert (rows.shape, rows.address - buffer.address, rows.nbytes) == ((2, 5), 40, 40)
    assert rows[5:9].shape == (0, 5)
    assert buffer.view("2f4", offset=4).shape == (12, 2)
    for arguments, text in [
        ({"dtype": "f4", "shape": 26}, "does not fit"),
        ({"offset": 101}, "does not fit"),
        ({"offset": -1}, "cannot be -1"),
        ({"dtype": "f8"}, "no whole number"),
        ({"dtype": "c8", "shape": 1, "offset": 4}, "not aligned"),
        ({"shape": (-2, -2)}, "negative"),
    ]:
        with pytest.raises(ValueError, match=text):
            buffer.view(**arguments)
    for use in (lambda: buffer.view(object, 1), lambda: rows[::2], lambda: rows[0]):
        with pytest.raises(TypeError):
            use()


def test_nothing_is_duplicated_by_accident():
    buffer = tenure.Buffer(8)
    for thing in (buffer, buffer.view(), tenure.Stream(), tenure.pin(np.ones(4))):
        for duplicate in (copy.copy, pickle.dumps):
            with pytest.raises(TypeError, match="cannot be"):
                duplicate(thing)


def test_the_array_interface_names_a_stream_that_follows_the_latest_work():
    stream = tenure.Stream()
    view = tenure.Buffer(24).view("i4", (2, 3))
    assert view.__cuda_array_interface__ == {
        "version": 3,
        "shape": (2, 3),
        "typestr": "<i4",
        "descr": [("", "<i4")],
        "data": (view.address, False),
        "strides": None,
        "stream": None,
    }
    source = tenure.pinned_empty((2, 3), "i4")
    cuda.use_device()
    with cuda.held(stream.handle):
        tenure.copy(view, source, stream=stream)
        assert (view.__cuda_array_interface__["stream"], cuda.is_busy(1)) == (1, True)
    own = tenure.Buffer(8, stream=stream).view()
    assert own.__cuda_array_interface__["stream"] == stream.handle


@pytest.mark.parametrize("kind", KINDS)
def test_no_bytes_are_no_trouble(kind):
    buffer = tenure.Buffer(0, kind)
    tenure.copy(buffer, np.empty(0))
    for view in (buffer.view("f8", (0, 3)), tenure.Buffer(64, kind).view()[64:]):
        assert view.address == 0
        assert getattr(view, "__cuda_array_interface__", {"data": [0]})["data"][0] == 0
        assert np.from_dlpack(view, device="cpu").shape == view.shape
    del view
    tenure.pin(np.empty(0)).close()
    assert tenure.pinned_empty(0).size == tenure.shared_empty((3, 0)).size == 0
    assert live(kind) == 0


def test_dlpack_carries_every_type_that_it_knows():
    for dtype in ["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8", "c16"]:
        expected = np.arange(6).reshape(2, 3).astype(dtype)
        view = tenure.Buffer(expected.nbytes, "pinned").view(dtype, (2, 3))
        tenure.copy(view, expected)
        taken = np.from_dlpack(view)
        np.testing.assert_array_equal(taken, expected, strict=True)
        assert (taken.ctypes.data, taken.flags.writeable) == (view.address, True)
    for dtype in [">i4", "M8[s]", "S4", "i4,i4", np.longdouble]:
        with pytest.raises(BufferError, match="no type"):
            tenure.Buffer(64).view(dtype).__dlpack__()


def test_dlpack_copies_only_when_it_may():
    view = tenure.Buffer(32).view("i8")
    tenure.copy(view, np.arange(4))
    assert view.__dlpack_device__() == (2, 0)
    assert np.from_dlpack(view, device="cpu").tolist() == [0, 1, 2, 3]
    with pytest.raises(BufferError, match="without a copy"):
        np.from_dlpack(view, device="cpu", copy=False)
    host = tenure.Buffer(8, "host").view()
    assert np.from_dlpack(host, copy=True).ctypes.data != host.address


def test_write_combined_memory_is_not_lent_to_kernels_at_the_cpus_address():
    view = tenure.Buffer(32, "pinned", write_combined=True).view()
    with pytest.raises(AttributeError, match="another address"):
        _ = view.__cuda_array_interface__
    with pytest.raises(BufferError, match="without a copy"):
        view.__dlpack__(dl_device=(2, 0), copy=False)
    assert np.from_dlpack(view, device="cpu").ctypes.data == view.address


def test_an_unused_capsule_of_either_version_lets_go():
    for max_version, name in [(None, '"dltensor"'), ((1, 1), '"dltensor_versioned"')]:
        capsule = tenure.Buffer(8).view().__dlpack__(max_version=max_version)
        assert name in repr(capsule)
        assert live() == 8
        del capsule
        assert live() == 0


def test_a_dlpack_consumers_stream_waits_for_the_producers():
    cuda.use_device()
    producer, consumer = tenure.Stream(), tenure.Stream()
    view = tenure.Buffer(MIB, stream=producer).view()
    with cuda.held(producer.handle):
        cuda.fill(view.address, MIB, 0x11, producer.handle)
        view.__dlpack__(stream=-1)
        assert not cuda.is_busy(consumer.handle)
        view.__dlpack__(stream=consumer.handle)
        cuda.fill(view.address, MIB, 0x22, consumer.handle)
        assert cuda.is_busy(consumer.handle)
    assert cuda.values_at(view.address, MIB) == [0x22]


@pytest.mark.parametrize("kind", ["pinned", "device"])
def test_a_cpu_consumer_waits_for_the_producer(kind):
    cuda.use_device()
    stream = tenure.Stream()
    view = tenure.Buffer(64, kind, stream=stream).view()
    cuda.slow_down(stream.handle)
    cuda.fill(view.address, 64, 7, stream.handle)
    assert np.from_dlpack(view, device="cpu").tolist() == [7] * 64


@pytest.mark.parametrize("case", ["no stream", "own stream", "exported", "lent", "plain handle"])
def test_memory_is_reused_only_behind_its_work(case):
    cuda.use_device()
    stream = tenure.Stream()

    def allocate(size):
        given = {"no stream": None, "own stream": stream, "plain handle": stream.handle}
        view = tenure.Buffer(size, stream=given.get(case, tenure.Stream())).view()
        assert case != "lent" or view.__dlpack__(stream=stream.handle)
        assert case != "exported" or view.__cuda_array_interface__
        return view

    cuda.check_reuse_follows_every_stream(allocate, lambda view: view.address, stream.handle)


def test_a_buffer_keeps_its_stream_and_outlives_a_plain_handle():
    cuda.use_device()
    stream = tenure.Stream()
    watcher = weakref.ref(stream)
    cycle = [tenure.Buffer(8, stream=stream)]
    cycle.append(cycle)
    del stream, cycle
    assert watcher()
    gc.collect()
    assert not watcher()

    handle = cuda.make("cuStreamCreate", 1)
    buffer = tenure.Buffer(8, stream=handle)
    cuda.call("cuStreamDestroy", handle)
    del buffer
    assert live() == 0


def test_a_finalizer_runs_later_and_under_the_context_of_its_memory():
    cuda.use_device()
    home = cuda.current_context()
    address, contexts = cuda.make("cuMemAlloc", 4096), []

    def finalizer():
        contexts.append(cuda.current_context())
        cuda.call("cuMemFree", address)

    watcher = weakref.ref(finalizer)
    buffer = tenure.adopt(address, 4096, finalizer)
    assert (buffer.address, live()) == (address, 4096)
    cuda.new_context()
    del buffer, finalizer
    with tenure.defer_cleanup(), tenure.defer_cleanup():
        tenure.trim()
    # Through the stand-in, the block beneath is Tenure's too until the finalizer frees it.
    assert (contexts, live()) == ([], 4096 * _core.driver_info()["intercepting"])
    tenure.trim()
    assert (contexts, watcher(), live()) == ([home], None, 0)


def test_a_refused_adoption_leaves_the_memory_with_its_owner():
    array, calls = np.ones(8), []
    with pytest.raises(ValueError, match="to the driver it is unknown"):
        tenure.adopt(array.ctypes.data, 64, lambda: calls.append(1))
    with pytest.raises(TypeError, match="callable"):
        tenure.adopt(array.ctypes.data, 64, None, "host")
    tenure.trim()
    assert calls == []


def test_no_dead_stream_reaches_the_driver():
    cuda.use_device()
    handle, source = cuda.make("cuStreamCreate", 1), tenure.pinned_empty(8, "u1")
    source[:] = 5
    copied, held = tenure.Buffer(8), tenure.Buffer(8, stream=tenure.Stream())
    tenure.copy(copied, source, stream=handle)
    cuda.call("cuStreamDestroy", handle)
    tenure.synchronize()
    cuda.call("cuDevicePrimaryCtxReset", 0)
    cuda.use_device()
    del held
    assert (set(np.from_dlpack(copied.view(), device="cpu")), live()) == ({5}, 8)


def test_a_loop_on_another_librarys_stream_reuses_its_memory():
    cuda.use_device()
    handle = cuda.make("cuStreamCreate", 1)
    for _ in range(100):
        tenure.Buffer(16 * MIB, stream=handle)
        cuda.call("cuCtxSynchronize")
    assert tenure.stats().peak_reserved_bytes <= 256 * MIB


def test_a_buffer_without_a_stream_waits_for_every_context_that_tenure_knows():
    cuda.use_device()
    cuda.new_context()
    stream = tenure.Stream()
    cuda.make("cuCtxPopCurrent")
    cuda.check_reuse_follows_every_stream(tenure.Buffer, lambda it: it.address, stream.handle)
