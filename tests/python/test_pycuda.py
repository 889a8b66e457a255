"""PyCUDA on the pool."""

import importlib
import multiprocessing
import os
import sys

import cuda_calls as calls
import numpy as np
import pytest
from cuda_calls import MIB, live
from test_pool import check_exit

import tenure

pytestmark = pytest.mark.usefixtures("driver")


def load(context="autoinit", install=True):
    if install:
        tenure.install()
    # It links many more calls than the CPU driver has, or than it makes here.
    sys.setdlopenflags(os.RTLD_LAZY)
    driver = pytest.importorskip("pycuda.driver")
    importlib.import_module(f"pycuda.{context}")
    return driver, importlib.import_module("pycuda.gpuarray")


@pytest.mark.parametrize("context", ["autoinit", "autoprimaryctx"])
@pytest.mark.parametrize("install_first", [True, False])
def test_the_default_allocator_is_the_pool(context, install_first):
    driver, gpuarray = load(context, install_first)
    tenure.install()
    arrays = [gpuarray.to_gpu(np.arange(4)), gpuarray.empty(4, "f8"), gpuarray.empty(0, "f8")]
    arrays += [driver.to_device(np.arange(4)), driver.pagelocked_zeros(4, "f8")]
    assert (live(owner="pycuda"), live("pinned", owner="pycuda")) == (96, 32)
    assert arrays[0].get().tolist() == driver.from_device(arrays[3], 4, int).tolist()
    assert all(int(each.gpudata) % 512 == 0 for each in arrays[:2])
    del arrays
    assert live() + live("pinned") == 0


def test_a_name_that_was_imported_too_early_is_reported():
    driver, _ = load(install=False)
    globals()["mem_alloc"] = driver.mem_alloc
    with pytest.warns(tenure.InstallWarning, match="test_pycuda imported its mem_alloc"):
        tenure.install()


def test_the_allocator_works_without_install():
    driver, gpuarray = load(install=False)
    from tenure.pycuda import mem_alloc, pagelocked_empty

    array = gpuarray.to_gpu(np.arange(4), allocator=mem_alloc)
    assert (array.get(pagelocked_empty(4, int)).tolist(), live()) == ([0, 1, 2, 3], 32)
    array.gpudata.free()
    assert live() == 0
    for use in (array.get, array.gpudata.free):
        with pytest.raises(driver.LogicError, match="has been freed"):
            use()


def test_running_out_is_pycudas_own_error():
    driver, _ = load()
    tenure.set_option("device_limit", 2 * MIB)
    with pytest.raises(driver.MemoryError, match="TENURE_DEVICE_LIMIT"):
        driver.mem_alloc(4 * MIB)


def test_arrays_are_dropped_under_any_context_or_none():
    driver, gpuarray = load()
    first = calls.current_context()
    second = driver.Device(0).make_context()
    arrays = [gpuarray.to_gpu(np.arange(4)) for _ in range(3)]
    second.pop()
    del arrays[0]
    assert calls.current_context() == first
    calls.on_threads(arrays.pop)
    second.detach()
    assert arrays.pop().get().tolist() == [0, 1, 2, 3]
    assert (live(), calls.current_context()) == (0, first)


def test_memory_is_reused_only_behind_work_on_any_stream():
    driver, _ = load()
    stream = driver.Stream(1)
    calls.check_reuse_follows_every_stream(driver.mem_alloc, int, stream.handle)


def test_a_dropped_pagelocked_array_waits_for_its_upload():
    driver, gpuarray = load()
    stream = driver.Stream(1)

    def upload(source):
        assert source.base.get_device_pointer() == source.ctypes.data
        target = gpuarray.to_gpu_async(source, stream=stream)
        return target, target.ptr

    calls.check_upload_outlasts_its_source(
        lambda size: driver.pagelocked_empty(size, "u1"), upload, stream.handle
    )


def test_another_librarys_allocation_collects_pycudas_garbage():
    driver, _ = load()
    calls.check_garbage_is_collected(driver.mem_alloc, tenure.Buffer)


def read_ipc(handle):
    driver, _ = load()
    opened = driver.IPCMemoryHandle(handle)
    values = driver.from_device(opened, 4, int).tolist()
    opened.close()
    return values


def test_ipc_handles_and_address_ranges_name_the_block():
    driver, _ = load()
    _neighbour, memory = driver.mem_alloc(8), driver.to_device(np.arange(4))
    assert driver.mem_get_address_range(int(memory) + 8) == (int(memory), 32)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(read_ipc, [driver.mem_get_ipc_handle(memory)]) == [0, 1, 2, 3]


@pytest.mark.only_on("gpu")
@pytest.mark.parametrize("context", ["autoinit", "autoprimaryctx"])
def test_kernels_take_the_pointers_beside_code_of_the_runtime(context):
    driver, gpuarray = load(context)
    cupy = pytest.importorskip("cupy")
    from pycuda.compiler import SourceModule

    kernel = SourceModule("__global__ void f(long *x) { x[threadIdx.x]++; }").get_function("f")
    memory = driver.to_device(np.arange(4))
    kernel(memory, block=(4, 1, 1))
    kernel.prepare("P").prepared_call((1, 1), (4, 1, 1), memory)
    array = 2 * gpuarray.GPUArray(4, int, gpudata=memory)
    assert (cupy.asarray(array) + 1).get().tolist() == [5, 7, 9, 11]
    assert gpuarray.sum(array).get() == 28


@pytest.mark.only_on("gpu")
def test_exit_is_quiet_in_any_order_of_imports():
    load()
    imports = ["import tenure, numpy", "import pycuda.autoinit, pycuda.gpuarray"]
    # A GPUArray needs a context that PyCUDA has pushed, which the second thread has not.
    theirs = "pycuda.driver.mem_alloc(9), pycuda.driver.pagelocked_empty(9, 'f4')"
    check_exit(imports, theirs, rounds=2)
