"""The in-kernel heap and deep copy, from Python."""

import ctypes
import gc
import importlib
import shutil
from ctypes import POINTER, c_char_p, c_float, c_int, c_short, pointer

import cuda_calls as calls
import numpy as np
import pytest
from cuda_calls import MIB, live

import tenure
from tenure import clone, heap

pytestmark = pytest.mark.usefixtures("driver")


class Weights(ctypes.Structure):
    _fields_ = (("count", c_short), ("values", POINTER(c_float)), ("xyz", POINTER(c_float)))
    _counts_ = {"values": "count", "xyz": 3}  # noqa: RUF012


class Node(ctypes.Structure):
    _counts_ = {"edges": "edge_count"}  # noqa: RUF012


Node._fields_ = (
    ("name", c_char_p),
    ("children", POINTER(Node) * 2),
    ("weights", Weights),
    ("edges", POINTER(POINTER(Node))),
    ("edge_count", c_int),
)


def place(pointer_):
    return ctypes.cast(pointer_, ctypes.c_void_p).value


@pytest.mark.parametrize("kernel_free", [False, True])
def test_nulls_sharing_cycles_strings_and_arrays_come_back(kernel_free):
    leaf = Node(b"leaf", weights=Weights(2, (c_float * 2)(1, 2), (c_float * 3)(3, 4, 5)))
    root = Node(b"root", (pointer(leaf), pointer(leaf)), edge_count=3)
    root.edges = (POINTER(Node) * 3)(pointer(root), None, pointer(leaf))
    with clone.to_device(root, kernel_free=kernel_free) as sent:
        assert live("kernel" if kernel_free else "device") > 0
        back = sent.to_host()
    assert (live(), live("kernel")) == (0, 0)
    assert place(back.edges[0]) == ctypes.addressof(back)
    assert place(back.children[0]) == place(back.children[1]) == place(back.edges[2])
    assert (back.name, place(back.edges[1]), place(back.weights.xyz)) == (b"root", None, None)
    child = back.children[1].contents
    del back
    gc.collect()
    assert (child.name, child.weights.values[:2], child.weights.xyz[:3]) == (
        b"leaf",
        [1, 2],
        [3, 4, 5],
    )
    del child
    assert live("host") == 0


@pytest.mark.parametrize("kernel_free", [False, True])
def test_ragged_lists_come_back_with_what_changed_on_the_device(kernel_free):
    rows = [np.arange(9, dtype="i2")[::3], [], np.full(1000, 7, "i2")]
    with clone.ragged_to_device(rows, kernel_free=kernel_free) as sent:
        table = np.from_dlpack(heap.view(sent.address, "u8", (3, 2)), device="cpu")
        assert table[:, 1].tolist() == [3, 0, 1000]
        tenure.copy(heap.view(table[0, 0], "i2", 3), np.array([5, 6, 7], "i2"))
        assert [each.tolist() for each in sent.to_host()] == [[5, 6, 7], [], [7] * 1000]
    with clone.ragged_to_device([]) as empty:
        assert empty.to_host() == []
    clone.ragged_to_device(rows)
    del table
    assert live() + live("kernel") + live("host") == 0


@pytest.mark.parametrize("dtype", ["u1", "f4", "S3", "i8,f4"])
@pytest.mark.parametrize(("rows", "longest"), [(0, 1), (3, 1), (9000, 6), (40, 2000)])
def test_ragged_rows_go_both_ways_as_offsets_and_values(rows, longest, dtype):
    lots = np.random.default_rng(0)
    offsets = np.append(0, np.cumsum(lots.integers(longest, size=rows)))
    values = np.frombuffer(lots.bytes(offsets[-1] * np.dtype(dtype).itemsize), dtype)
    with clone.ragged_from_offsets(offsets, values, kernel_free=True) as sent:
        back_offsets, back_values = sent.to_host()
        listed = clone.ragged_to_host(sent.address, rows, dtype)
    assert (back_offsets.tolist(), back_values.dtype) == (offsets.tolist(), values.dtype)
    assert back_values.tobytes() == b"".join(row.tobytes() for row in listed) == values.tobytes()


def test_offsets_follow_the_rows_order_and_not_their_addresses():
    shared = np.arange(6, dtype="i4")
    with clone.ragged_to_device([shared[4:], [], shared, shared[:2]]) as sent:
        offsets, values = clone.ragged_to_offsets(sent.address, 4, "i4")
    assert offsets.tolist() == [0, 2, 2, 8, 10]
    assert values.tolist() == [4, 5, 0, 1, 2, 3, 4, 5, 0, 1]


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        (0, 4096, "row 1 is 0x1000, which is in no"),
        (1, 999, "count of 999"),
        (1, -1, "count of -1"),
    ],
)
def test_a_bad_row_is_named_and_loses_nothing(column, value, cause):
    with clone.ragged_from_offsets([0, 1, 3], [7, 8, 9]) as sent:
        tenure.copy(heap.view(int(sent.address) + 16 + 8 * column, "i8", 1), np.array([value]))
        with pytest.raises((ValueError, tenure.Error), match=cause):
            sent.to_host()
        with pytest.raises(ValueError, match="has 999 rows"):
            clone.ragged_to_offsets(sent.address, 999, "i8")
        assert live("host") == 0
        tenure.copy(heap.view(int(sent.address) + 16, "i8", 2), np.array([0, 0]))
        assert sent.to_host()[1].tolist() == [7]


@pytest.mark.parametrize("offsets", [[], [0.0, 1.0], [[0, 1]], [-1, 2], [0, 4], [0, 2, 1]])
def test_offsets_that_leave_the_values_are_refused(offsets):
    with pytest.raises(ValueError, match="offsets must"):
        clone.ragged_from_offsets(offsets, [1, 2, 3])


def test_a_bad_pointer_or_description_is_named_and_loses_nothing():
    with clone.to_device(Weights(2, (c_float * 2)())) as sent:
        tenure.copy(heap.view(sent.address, "i2", 1), np.array([999], "i2"))
        with pytest.raises(ValueError, match=r"Weights\.values .* count of 999"):
            sent.to_host()
        tenure.copy(heap.view(sent.address, "i2", 1), np.array([2], "i2"))
    with pytest.raises(ValueError, match="closed"):
        sent.to_host()

    def structure(base=ctypes.Structure, counts=None, **fields):
        return type("T", (base,), {"_fields_": list(fields.items()), "_counts_": counts or {}})

    for root, text in [
        (structure(counts={"q": 1}, p=POINTER(c_int)), "'q', which is no field"),
        (structure(counts={"p": "n"}, p=POINTER(c_int), n=c_float), "whole integer field"),
        (structure(counts={"p": 2}, p=ctypes.c_void_p), "no typed pointer"),
        (structure(text=ctypes.c_wchar_p), "means nothing on a device"),
        (structure(either=structure(ctypes.Union, p=c_char_p, n=c_int)), "union"),
        (list, "ctypes structure or array"),
    ]:
        with pytest.raises(TypeError, match=text):
            clone.to_device(root())
    with pytest.raises(ValueError, match="array 1 has the shape"):
        clone.ragged_to_device([[1], [1.5]])
    assert live() + live("host") == 0


def test_the_heap_is_sized_counted_and_cleared_and_views_stay_in_their_block():
    assert heap.resize(4 * MIB) == heap.info().handle != 0
    assert heap.info().capacity_bytes == tenure.stats("kernel").cached_bytes == 4 * MIB
    address = heap.allocate(100)
    assert (heap.view(address + np.uint64(4), "i4", 24).nbytes, live()) == (96, 100)
    with pytest.raises(ValueError, match="does not fit"):
        heap.view(address, "i4", 26)
    heap.free(address)
    with pytest.raises(ValueError, match="no live block"):
        heap.view(address, "i4", 1)
    with pytest.raises(tenure.Error, match="freed already"):
        heap.free(address)
    with pytest.warns(ResourceWarning, match="not closed"):
        clone.ragged_to_device([[1, 2]], kernel_free=True)
    assert live("kernel") > 0
    heap.clear()
    assert live("kernel") + live() == 0


BUILD_ROWS = """
#include <tenure/device.h>
struct row { int *data; long long count; };
extern "C" __global__ void build(tenure_heap heap, row *rows, void *spent) {
    int i = threadIdx.x;
    rows[i] = row{(int *)tenure_heap_alloc(heap, i * sizeof(int)), i};
    for (int j = 0; j < i && rows[i].data; j++)
        rows[i].data[j] = j;
    if (i == 0)
        tenure_heap_free(heap, spent);
}
"""


def numba_kernel():
    cuda = pytest.importorskip("numba.cuda")
    carray = importlib.import_module("numba.cuda.np.numpy_support").carray
    alloc, free, as_pointer = heap.numba_functions(cuda)

    def build(handle, address, spent):
        i = cuda.threadIdx.x
        rows = carray(as_pointer(address), (64, 2), np.uint64)
        rows[i, 0], rows[i, 1] = alloc(handle, 4 * i), i
        data = carray(as_pointer(rows[i, 0]), i, np.int32)
        for j in range(i if rows[i, 0] else 0):
            data[j] = j
        if i == 0:
            free(handle, spent)

    return cuda, build


def launch_with(library, *arguments):
    if library == "numba":
        cuda, build = numba_kernel()
        cuda.jit(build)[1, 64](*arguments)
    elif library == "cupy":
        options = ("-I" + tenure.get_include(),)
        pytest.importorskip("cupy").RawKernel(BUILD_ROWS, "build", options)((1,), (64,), arguments)
    else:
        pytest.importorskip("pycuda.autoprimaryctx")
        options = {"include_dirs": [tenure.get_include()], "no_extern_c": True}
        module = importlib.import_module("pycuda.compiler").SourceModule(BUILD_ROWS, **options)
        module.get_function("build")(*arguments, block=(64, 1, 1))


@pytest.mark.only_on("gpu")
@pytest.mark.parametrize("library", ["numba", "cupy", "pycuda"])
def test_each_librarys_kernels_build_rows_and_free_the_hosts_block(library):
    calls.use_device()
    with clone.ragged_to_device([np.empty(0, "i4")] * 64) as sent:
        launch_with(library, heap.resize(2 * MIB), sent.address, heap.allocate(8))
        assert [each.tolist() for each in sent.to_host()] == [list(range(i)) for i in range(64)]
    tenure.synchronize()
    assert live() + live("kernel") == heap.info().failed_allocations == 0


@pytest.mark.only_on("cpu")
def test_a_numba_kernel_compiles_with_the_heap():
    if not shutil.which("nvcc"):
        pytest.skip("there is no CUDA toolkit")
    cuda, build = numba_kernel()
    parts, _ = cuda.compile_all(
        build, "void(uint64, uint64, uint64)", device=False, cc=(9, 0), abi="numba", output="ptx"
    )
    assert "tenure_numba_alloc" in parts[0]
    assert b"match.any" in parts[1].code
