"""CuPy on the pool. It links the CUDA runtime, which the CPU driver cannot serve."""

import gc
import importlib
import os

import cuda_calls as calls
import numpy as np
import pytest
from cuda_calls import MIB, live
from test_pool import check_exit

import tenure

pytestmark = [pytest.mark.usefixtures("driver"), pytest.mark.only_on("gpu")]


def load():
    tenure.install()
    return pytest.importorskip("cupy")


def test_arrays_are_counted_as_cupys():
    cupy = load()
    part, pinned = cupy.empty(100)[5:], cupy.cuda.alloc_pinned_memory(64)
    assert (live(owner="cupy"), live("pinned", owner="cupy")) == (800, pinned.size())
    assert cupy.get_default_memory_pool().used_bytes() == 1024
    assert cupy.empty(0).__cuda_array_interface__["data"][0] == 0
    del part, pinned
    assert live() + live("pinned") == 0


def test_running_out_is_cupys_own_error():
    cupy = load()
    tenure.set_option("device_limit", 2 * MIB)
    tenure.set_option("pinned_limit", 2 * MIB)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="TENURE_DEVICE_LIMIT"):
        cupy.empty(MIB)
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="TENURE_PINNED_LIMIT"):
        cupy.cuda.alloc_pinned_memory(4 * MIB)


def test_installing_late_keeps_the_old_arrays_and_says_so():
    cupy = pytest.importorskip("cupy")
    old = cupy.empty(64)
    with pytest.warns(tenure.InstallWarning, match=f"had allocated {old.nbytes} bytes"):
        tenure.install()
    assert cupy.empty(1).nbytes == tenure.stats().peak_live_bytes


@pytest.mark.parametrize("case", ["null", "own", "per thread", "external"])
def test_a_block_is_freed_on_the_stream_that_it_was_allocated_on(case):
    cupy = load()
    calls.use_device()
    stream = {
        "null": lambda: cupy.cuda.Stream.null,
        "own": lambda: cupy.cuda.Stream(non_blocking=True),
        "per thread": lambda: cupy.cuda.Stream.ptds,
        "external": lambda: cupy.cuda.Stream.from_external(tenure.Stream()),
    }[case]()

    def allocate(size):
        with stream:
            return cupy.empty(size, "u1")

    calls.check_reuse_follows_every_stream(allocate, lambda array: array.data.ptr, stream.ptr)


def test_a_stream_that_gets_a_busy_ones_handle_leaves_its_temporaries_alone():
    cupy, addresses = load(), set()
    for _ in range(3):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            calls.slow_down(stream.ptr)
            addresses.add(cupy.empty(MIB).data.ptr)
        del stream
    assert len(addresses) == 3


def test_streams_come_and_go_without_piling_up():
    cupy = load()
    for _ in range(200):
        with cupy.cuda.Stream():
            array = cupy.empty(1000)
    del array
    assert sum(type(each) is cupy.cuda.Stream for each in gc.get_objects()) < 5
    assert live() == 0


def test_a_dropped_pinned_array_passes_to_others_only_after_its_upload():
    cupy = load()
    stream = cupy.cuda.Stream(non_blocking=True)
    tenure.set_option("pinned_limit", 2 * MIB)
    source = np.frombuffer(cupy.cuda.alloc_pinned_memory(2 * MIB), "u1")
    source[:], target = 0x11, cupy.empty(2 * MIB, "u1")
    calls.slow_down(stream.ptr)
    target.set(source, stream)
    del source
    np.frombuffer(tenure.Buffer(2 * MIB, kind="pinned"), "u1")[:] = 0x22
    assert calls.values_at(target.data.ptr, 2 * MIB) == [0x11]


def test_another_librarys_allocation_collects_cupys_garbage():
    cupy = load()
    calls.check_garbage_is_collected(lambda size: cupy.empty(size, "u1"), tenure.Buffer, 4)


def test_a_new_thread_allocates_and_launches():
    cupy, sums = load(), []
    calls.on_threads(lambda: sums.append(int(cupy.arange(5).sum())))
    assert sums == [10]


def test_a_graph_keeps_its_temporaries():
    cupy = load()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        total = cupy.zeros(1000)
        total += cupy.ones(1000) * 2
        stream.begin_capture()
        total += cupy.ones(1000) * 2
        graph = stream.end_capture()
        sentinels = [cupy.full(1000, 7.0) for _ in range(50)]
        tenure.trim()
        for _ in range(9):
            graph.launch()
        assert set(total.get()) == {20}
        assert all(set(each.get()) == {7} for each in sentinels)


@pytest.mark.parametrize("allocator", ["stock", "tenure"])
def test_graphs_on_one_stream_share_their_temporaries(allocator):
    cupy = load() if allocator == "tenure" else pytest.importorskip("cupy")
    graphs = []
    with cupy.cuda.Stream(non_blocking=True) as stream:
        ones, out = cupy.ones(4 * MIB, "f4"), cupy.zeros(4 * MIB, "f4")

        def step(number):
            out[...] = (ones * 2 + number) * (ones + 1)

        step(0)
        stream.synchronize()
        for number in range(20):
            stream.begin_capture()
            step(number)
            graphs.append(stream.end_capture())
    others = [cupy.full(4 * MIB, 9, "f4") for _ in range(4)]
    cupy.cuda.Device().synchronize()
    # Two arrays, three temporaries outside the graphs and three in them, and the four others.
    assert cupy.get_default_memory_pool().total_bytes() <= 13 * out.nbytes
    if allocator == "tenure":
        assert tenure.stats().reserved_bytes <= 13 * out.nbytes
    for number, graph in enumerate(graphs):
        graph.launch(stream)
        stream.synchronize()
        assert (out.get() == 2 * (2 + number)).all()
    assert all((each.get() == 9).all() for each in others)


@pytest.mark.parametrize("consumer", ["cupy", "torch", "jax.numpy"])
def test_views_pass_by_dlpack_and_come_back_by_copy(consumer):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    cupy, library = load(), pytest.importorskip(consumer)
    stream = tenure.Stream()
    view = tenure.Buffer(4096, stream=stream).view("i4")
    address = view.address
    calls.slow_down(stream.handle)
    calls.fill(address, 4096, 1, stream.handle)
    theirs = library.from_dlpack(view)
    del view
    assert (cupy.from_dlpack(theirs).data.ptr, live()) == (address, 4096)
    tenure.copy(seen := np.empty(1024, "i4"), cupy.from_dlpack(theirs + 1))
    assert set(seen) == {0x01010102}


@pytest.mark.fills_the_card
def test_phases_of_cupy_and_numba_each_get_most_of_the_card():
    cupy, cuda = load(), importlib.import_module("numba.cuda")
    size, pieces = int(0.7 * cupy.cuda.runtime.memGetInfo()[1]) // 8, 8
    for value in range(1, 4):
        arrays = [cupy.full(size, value, "u1") for _ in range(pieces)]
        assert {int(each[-1]) for each in arrays} == {value}
        del arrays
        arrays = [cuda.device_array(size, "u1") for _ in range(pieces)]
        for array in arrays:
            array[size - 1] = value
        assert {array[size - 1] for array in arrays} == {value}
        del arrays, array
    assert tenure.stats(owner="numba").peak_live_bytes >= size * pieces


def test_exit_is_quiet_in_any_order_of_imports():
    load()
    check_exit(["import tenure, numpy", "import cupy"], "cupy.asarray(numpy.ones(9))", rounds=2)
