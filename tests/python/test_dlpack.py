"""copy, pin and Pipeline take any CPU array that offers DLPack, and views can be bfloat16."""

import ctypes
import gc
import pickle
import weakref

import cuda_calls as cuda
import numpy as np
import pytest
from cuda_calls import MIB
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tenure
from tenure import _core, _pool

pytestmark = pytest.mark.usefixtures("driver")

# 1.0, -2.0 and 0.5
BFLOAT16_BITS = [0x3F80, 0xC000, 0x3F00]


class Foreign:
    """Offers an array by DLPack alone."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Older(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Altered(Foreign):
    """Changes fields of the capsule, which are given by their offset and type in DLPack 1.0."""

    MAJOR, FLAGS, DATA = (0, ctypes.c_uint32), (24, ctypes.c_uint64), (32, ctypes.c_uint64)
    DEVICE, CODE, LANES = (40, ctypes.c_int32), (52, ctypes.c_uint8), (54, ctypes.c_uint16)
    STRIDES, BYTE_OFFSET = (64, ctypes.c_uint64), (72, ctypes.c_uint64)

    def __init__(self, array, changes):
        self.array, self.changes = array, changes

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        for field, value in self.changes.items():
            field_of(capsule, field).value = value
        return capsule


def field_of(capsule, field):
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    start = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return field[1].from_address(start + field[0])


def bfloat16_tensor(bits):
    return Altered(np.array(bits, "u2"), {Altered.CODE: 4})


def test_any_layout_and_type_goes_to_the_device_and_back():
    @given(
        st.data(),
        arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4),
        st.sampled_from("?bHiQefdFD"),
        st.sampled_from([Foreign, Older]),
        st.booleans(),
    )
    def check(data, shape, dtype, offer, transposed):
        whole = (1 + np.arange(np.prod(shape))).astype(dtype).reshape(shape)
        chosen = (*(data.draw(st.slices(size)) for size in shape), ...)
        back, expected = np.zeros_like(whole), np.zeros_like(whole)
        source, target = (each[chosen].T if transposed else each[chosen] for each in (whole, back))
        view = tenure.Buffer(source.nbytes).view(dtype, source.shape)
        tenure.copy(view, offer(source))
        assert np.array_equal(np.from_dlpack(view, device="cpu"), source)
        tenure.copy(offer(target), view)
        expected[chosen] = whole[chosen]
        assert np.array_equal(back, expected)

    check()


def test_a_byte_offset_and_absent_strides_are_honoured():
    whole, target = np.arange(8, dtype="i4"), np.empty((2, 3), "i4")
    changes = {Altered.BYTE_OFFSET: 8, Altered.STRIDES: 0}
    tenure.copy(target, Altered(whole[:6].reshape(2, 3), changes))
    assert target.tolist() == [[2, 3, 4], [5, 6, 7]]


def test_what_cannot_be_written_is_refused_and_left_alone():
    class Immutable(Older, bytes):
        """Only the buffer protocol says so."""

        def __new__(cls, array):
            return bytes.__new__(cls, 4)

    class Refusing(Older, _core.Lender):
        """As JAX's arrays of bfloat16 do."""

        def _lend(self, tracked):
            raise BufferError

    array = np.zeros(4, "u1")
    frozen = array.view()
    frozen.flags.writeable = False
    no_capsule = Foreign(array)
    no_capsule.__dlpack__ = lambda **_: None
    for target, error, cause in [
        (Foreign(frozen), ValueError, "read-only"),
        (Immutable(array), ValueError, "read-only"),
        (Refusing(array), ValueError, "read-only"),
        (no_capsule, BufferError, "not an unused DLPack capsule"),
        (Foreign(tenure.Buffer(4).view()), TypeError, "not in host memory"),
        (Altered(array, {Altered.DEVICE: 2}), TypeError, "not in host memory"),
        (Altered(array, {Altered.MAJOR: 2}), BufferError, "of DLPack 2"),
        (Altered(array, {Altered.FLAGS: 2}), BufferError, "a copy of itself"),
        (Altered(array, {Altered.CODE: 99}), TypeError, "unknown type"),
        (Altered(array, {Altered.LANES: 2}), TypeError, "unknown type"),
        (Altered(array, {Altered.DATA: 0}), BufferError, "no memory"),
    ]:
        with pytest.raises(error, match=cause):
            tenure.copy(target, np.ones(4, "u1"))
        with pytest.raises(error, match=cause):
            tenure.Pipeline([], [target])
    assert not array.any()
    tenure.copy(array, Foreign(frozen))


def test_a_pin_keeps_the_producers_memory_until_it_closes():
    cuda.use_device()
    stream, buffer, given = tenure.Stream(), tenure.Buffer(MIB), Foreign(np.full(MIB, 7, "u1"))
    memory = weakref.ref(given.array)
    with tenure.pin(given) as pinned:
        assert pinned.base is given
        assert _core.query(given.array.ctypes.data)["pinned"]
        with cuda.held(stream.handle):
            tenure.copy(buffer, given, stream=stream)
            given.array = None
            assert memory() is not None
    gc.collect()
    assert (pinned.base, memory()) == (None, None)
    assert cuda.values_at(buffer.address, MIB) == [7]


def test_a_librarys_pinned_array_may_be_dropped_while_its_copy_is_queued():
    def allocate_as_pytorch_does(nbytes):
        owner, stream = _pool.OWNERS["torch"], _core.STREAM_LEGACY
        block = _core.allocate(_core.PINNED, nbytes, stream, owner, 0, _core.AS_TENANT, 0, 0)
        return np.frombuffer(block, "u1")

    def upload(source):
        tenure.copy(target := tenure.Buffer(source.nbytes), Foreign(source), stream=stream)
        return target, target.address

    cuda.use_device()
    stream = tenure.Stream()
    cuda.check_upload_outlasts_its_source(allocate_as_pytorch_does, upload, stream.handle)


def test_a_pipeline_fills_such_arrays_and_changes_them_in_place():
    source, both = bfloat16_tensor(range(10)), bfloat16_tensor(range(10, 20))
    old = bfloat16_tensor([0] * 10)
    with pytest.raises(TypeError, match="put the one array in brackets"):
        tenure.Pipeline(source)
    for chunk in tenure.Pipeline([source, both], [both, old], chunk_rows=3):
        assert chunk.outputs[0] is chunk.inputs[1]
        assert "bfloat16" in repr(chunk.inputs[0])
        tenure.copy(chunk.outputs[1], chunk.inputs[1], stream=chunk.stream)
        tenure.copy(chunk.outputs[0], chunk.inputs[0], stream=chunk.stream)
    assert both.array.tolist() + old.array.tolist() == list(range(20))


def test_a_view_can_be_of_a_type_that_numpy_lacks():
    buffer = tenure.Buffer(6)
    view, back = buffer.view("bfloat16"), tenure.pinned_empty(3, "bfloat16")
    tenure.copy(view, bfloat16_tensor(BFLOAT16_BITS))
    tenure.copy(back, view)
    assert back.view("u2").tolist() == BFLOAT16_BITS
    assert pickle.loads(pickle.dumps(view.dtype)) == view.dtype
    for name, code, size in [("bfloat16", 4, 2), ("float8_e4m3fn", 10, 1), ("float8_e5m2", 12, 1)]:
        capsule = buffer.view(name).__dlpack__(max_version=(1, 1))
        assert field_of(capsule, Altered.CODE).value == code
        assert len(buffer.view(name)) == 6 // size
    for other in "f2", "u2":
        with pytest.raises(TypeError, match="but the source bfloat16"):
            tenure.copy(np.empty(3, other), view)
    with pytest.raises(ValueError, match="no whole number of bfloat16"):
        buffer.view("bfloat16", offset=1)
    with pytest.raises(ValueError, match="not aligned"):
        buffer.view("bfloat16", 1, offset=1)


def test_the_types_of_ml_dtypes_are_the_same_as_those_named():
    named = tenure.Buffer(6).view("bfloat16")
    ml_dtypes = pytest.importorskip("ml_dtypes")
    tenure.copy(named, np.array([1, -2, 0.5], ml_dtypes.bfloat16))
    view = tenure.Buffer(6, "host").view(ml_dtypes.bfloat16)
    tenure.copy(view, named)
    tenure.copy(back := bfloat16_tensor([0] * 3), Foreign(view))
    assert (back.array.tolist(), np.asarray(view).tolist()) == (BFLOAT16_BITS, [1, -2, 0.5])
    with pytest.raises(TypeError, match="holds float8_e4m3fn, but the source float8_e4m3fnuz"):
        tenure.copy(np.empty(1, ml_dtypes.float8_e4m3fn), np.empty(1, ml_dtypes.float8_e4m3fnuz))


def test_pytorchs_cpu_tensors_are_copied_pinned_and_streamed():
    torch = pytest.importorskip("torch")
    for name in "bool", "int64", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "complex64":
        source = torch.arange(12.0).reshape(3, 4).to(getattr(torch, name)).T
        view, back = tenure.Buffer(source.nbytes).view(name, (4, 3)), torch.empty_like(source)
        with tenure.pin(source) as pinned:
            assert pinned.base is source
            tenure.copy(view, source)
        tenure.copy(back, view)
        tenure.copy(host := tenure.Buffer(source.nbytes, "host").view(name, (4, 3)), view)
        taken, streamed = torch.from_dlpack(host), torch.empty(4, 3, dtype=source.dtype)
        for chunk in tenure.Pipeline([taken], [streamed], chunk_rows=3):
            tenure.copy(*chunk.outputs, *chunk.inputs, stream=chunk.stream)
        assert taken.dtype == source.dtype
        assert back.tolist() == streamed.tolist() == source.tolist()
    with pytest.raises(BufferError, match="detach"):
        tenure.copy(torch.ones(1, requires_grad=True), np.ones(1, "f4"))
    with pytest.raises(BufferError, match="resolve_neg"):
        tenure.copy(np.ones(1, "f4"), torch.tensor([1j]).conj().imag)
