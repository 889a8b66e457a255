"""Numba and its successor, each on the pool."""

import gc
import importlib
import multiprocessing
import os
import pickle

import cuda_calls as calls
import numpy as np
import pytest
from cuda_calls import MIB, live
from test_pool import check_exit

import tenure

PACKAGES = {"numba.cuda": "numba_cuda", "numba_cuda_mlir.numba_cuda": "numba_cuda_mlir"}
pytestmark = [pytest.mark.usefixtures("driver"), pytest.mark.parametrize("package", PACKAGES)]


def load(package, install=True):
    """Returns the module that users call `cuda`."""
    if not importlib.util.find_spec(PACKAGES[package]):
        pytest.skip(f"{PACKAGES[package]} is not installed")
    if install:
        tenure.install()
    return importlib.import_module(
        "numba.cuda" if package == "numba.cuda" else "numba_cuda_mlir.cuda"
    )


def internals(package):
    return importlib.import_module(f"{package}.cudadrv.driver")


def test_every_kind_is_counted_as_numbas_until_its_last_view_goes(package):
    cuda = load(package)
    for kind, make in [
        ("device", cuda.device_array),
        ("pinned", cuda.pinned_array),
        ("pinned", cuda.mapped_array),
        ("managed", cuda.managed_array),
    ]:
        assert make(0).size == 0
        part = make(100)[10:20]
        gc.collect()
        assert live(kind, owner="numba") == 800
        tenure.copy(part, np.arange(10.0))
        assert list(part) == list(range(10))
        del part
        gc.collect()
        assert live(kind) == 0
    assert cuda.device_array(0).__cuda_array_interface__["data"][0] == 0


def test_the_variable_selects_it_without_install(package):
    os.environ["NUMBA_CUDA_MEMORY_MANAGER"] = "tenure.numba"
    array = load(package, install=False).to_device(np.arange(4))
    assert (array.copy_to_host().tolist(), live(owner="numba")) == ([0, 1, 2, 3], 32)


def test_installing_after_the_import_works_until_there_is_a_context(package):
    cuda = load(package, install=False)
    tenure.install()
    assert cuda.device_array(1).nbytes == 8
    assert tenure.stats(owner="numba").allocations == 1


def test_installing_too_late_says_so(package):
    cuda = load(package, install=False)
    cuda.device_array(1)
    with pytest.warns(tenure.InstallWarning, match="has made a context already"):
        tenure.install()
    assert (cuda.device_array(1).size, tenure.stats(owner="numba").allocations) == (1, 0)


def test_running_out_is_numbas_own_error(package):
    cuda = load(package)
    tenure.set_option("device_limit", 8 * MIB)
    kept = cuda.device_array(6 * MIB, "u1")
    assert cuda.current_context().get_memory_info().free == 8 * MIB - kept.nbytes
    with pytest.raises(internals(package).CudaAPIError, match=r"numba 6\.0 MiB") as caught:
        cuda.device_array(4 * MIB, "u1")
    assert caught.value.code.name == "CUDA_ERROR_OUT_OF_MEMORY"


def test_memory_is_reused_only_behind_work_on_any_stream(package):
    cuda, stream = load(package), tenure.Stream()
    calls.check_reuse_follows_every_stream(
        lambda size: cuda.device_array(size, "u1"),
        lambda array: array.__cuda_array_interface__["data"][0],
        stream.handle,
    )


def test_a_dropped_pinned_array_waits_for_its_upload(package):
    cuda = load(package)
    stream = cuda.stream()

    def upload(source):
        target = cuda.to_device(source, stream=stream)
        return target, target.__cuda_array_interface__["data"][0]

    calls.check_upload_outlasts_its_source(
        lambda size: cuda.pinned_array(size, "u1"), upload, int(stream.handle)
    )


def test_pinning_ends_with_its_block_even_when_cleanup_is_deferred(package):
    cuda, array = load(package), np.arange(100)
    with cuda.defer_cleanup():
        for pinning in (cuda.pinned, cuda.mapped, cuda.pinned):
            with pinning(array, array[:0]), pinning(array[5:]):
                assert live("registered") == array.nbytes
            assert live("registered") == 0


def test_a_blocks_extent_is_its_own_and_not_its_slabs(package):
    cuda = load(package)
    arrays = [cuda.mapped_array(10), cuda.device_array(10)]
    assert [internals(package).device_memory_size(each) for each in arrays] == [80, 80]


def test_another_librarys_allocation_collects_numbas_garbage(package):
    cuda = load(package)
    cuda.current_context()  # Numba does not start safely from several threads
    calls.check_garbage_is_collected(lambda size: cuda.device_array(size, "u1"), tenure.Buffer, 4)


@pytest.mark.parametrize("whole_device", [False, True])
def test_a_reset_frees_numbas_arrays_and_no_others(package, whole_device):
    cuda = load(package)
    old, host, other = cuda.device_array(MIB, "u1"), cuda.pinned_array(4), tenure.Buffer(MIB)
    cuda.device_array(MIB, "u1")
    host[:] = 7
    calls.fill(other.address, MIB, 0x11)
    cuda.synchronize()
    (cuda.close if whole_device else cuda.current_context().reset)()
    assert (live(owner="numba"), set(host)) == (0, {7})

    new = cuda.to_device(np.full(MIB, 0x22, "u1"))
    del old
    gc.collect()
    cuda.to_device(np.zeros(MIB, "u1"))
    assert set(new.copy_to_host()) == {0x22}
    assert calls.values_at(other.address, MIB) == [0x11]


def read_pickled(message):
    with pickle.loads(message) as array:
        return array.copy_to_host().tolist()


def read_raw(package, handle):
    with load(package).open_ipc_array(handle, 4, "i8") as array:
        return array.copy_to_host().tolist()


def test_ipc_handles_open_in_another_process(package):
    cuda = load(package)
    _neighbour, array = cuda.device_array(3), cuda.to_device(np.arange(10))
    handle = cuda.current_context().get_ipc_handle(array.gpu_data).handle
    # The receiver of a pickled handle need not have Tenure installed.
    os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].partition(os.pathsep)[2]
    del os.environ["TENURE_INSTALL"]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(read_pickled, [pickle.dumps(array[3:6].get_ipc_handle())]) == [3, 4, 5]
        # Where this is missing, Numba cannot open raw handles at all.
        if hasattr(handle, "reserved"):
            assert pool.apply(read_raw, [package, handle.reserved]) == [0, 1, 2, 3]


def test_numba_takes_a_view_and_keeps_it(package):
    cuda = load(package)
    with tenure.Buffer(32, stream=cuda.stream()) as buffer:
        tenure.copy(buffer, np.arange(4))
        array = cuda.as_cuda_array(buffer.view("i8"))
    assert (array.copy_to_host().tolist(), live()) == ([0, 1, 2, 3], 32)


@pytest.mark.only_on("gpu")
def test_kernels_reach_every_kind(package):
    cuda = load(package)

    @cuda.jit
    def add_one(array):
        i = cuda.grid(1)
        if i < array.size:
            array[i] += 1

    with tenure.pin(np.empty(64)) as pinned:
        makers = [cuda.device_array, cuda.mapped_array, cuda.managed_array]
        for array in [*(make(64) for make in makers), tenure.Buffer(512).view("f8"), pinned]:
            tenure.copy(array, np.arange(64.0))
            add_one[1, 64](array)
            tenure.copy(seen := np.empty(64), array)
            assert seen.tolist() == list(range(1, 65))


def test_exit_is_quiet_in_any_order_of_imports(package):
    module = load(package).__name__
    theirs = "cuda.device_array(9), cuda.pinned_array(9), cuda.mapped_array(9)"
    theirs += ", *(tenure.Buffer(9, stream=cuda.stream()) for _ in range(16))"
    check_exit(["import tenure, numpy", f"import {module} as cuda"], theirs, rounds=2)


def test_a_slice_keeps_its_array_through_a_reset(package):
    cuda = load(package)
    part = cuda.to_device(np.arange(8))[4:]
    cuda.current_context().reset()
    assert (part.copy_to_host().tolist(), live()) == ([4, 5, 6, 7], 64)
