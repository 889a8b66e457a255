"""The pipeline from Python. Copies on the device stand in for kernels, but in the last tests."""

import ctypes
import gc
import importlib
import mmap
import os
import runpy
import signal
import sys
import warnings
import weakref

import cuda_calls as cuda
import numpy as np
import pytest
from cuda_calls import MIB, live
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

import tenure

MAP_FIXED = 0x10

pytestmark = pytest.mark.usefixtures("driver")


def fetched(view):
    return np.from_dlpack(view, device="cpu")


def numbered(allocate, shape, dtype):
    array = allocate(shape, dtype)
    array[...] = 1 + np.arange(array.size).reshape(shape) % 250
    return array


def test_chunks_and_halos_cover_the_arrays_within_the_budget_however_the_loop_ends():
    warnings.filterwarnings("ignore", "the loop ended in the last chunk")
    allocators = st.sampled_from([np.empty, tenure.pinned_empty, tenure.shared_empty])
    layouts = st.tuples(st.sampled_from([(), (3,), (2, 70), (0,)]), st.sampled_from("BHd"))

    @settings(max_examples=150)
    @given(
        st.integers(0, 40),
        st.lists(
            st.tuples(layouts, st.integers(0, 6), allocators, allocators), min_size=1, max_size=3
        ),
        st.none() | st.integers(1, 45),
        st.none() | st.integers(1, 60_000),
        st.none() | st.integers(0, 8),
        st.sampled_from([None, tenure.Stream()]),
    )
    def check(rows, arrays, chunk_rows, budget, last, stream):
        inputs = [numbered(make, (rows, *rest), dtype) for (rest, dtype), _, make, _ in arrays]
        outputs = [make((rows, *rest), dtype) for (rest, dtype), _, _, make in arrays]
        halos = [halo for _, halo, _, _ in arrays]
        for output in outputs:
            output[...] = 0
        options = {"halo": halos, "chunk_rows": chunk_rows, "budget": budget, "stream": stream}
        least = sum(
            -(-(min(chunk_rows or 1, rows) + 2 * halo) * each[:1].nbytes // 256) * 256
            for each, halo in zip(inputs + outputs, halos + [0] * len(outputs), strict=True)
        )
        if budget and budget < least:
            with pytest.raises(ValueError, match="but the budget is"):
                tenure.Pipeline(inputs, outputs, **options)
            return

        done = 0
        with tenure.measure_peak() as peak:
            pipeline = tenure.Pipeline(inputs, outputs, **options)
            for index, chunk in enumerate(pipeline):
                assert (chunk.index, chunk.start) == (index, done)
                assert not chunk_rows or chunk.stop == min(done + chunk_rows, rows)
                for i, halo in enumerate(halos):
                    padded = np.pad(inputs[i], [(halo, halo)] + [(0, 0)] * (inputs[i].ndim - 1))
                    expected = padded[chunk.start : chunk.stop + 2 * halo]
                    assert np.array_equal(fetched(chunk.inputs[i]), expected)
                    middle = slice(halo, halo + chunk.stop - chunk.start)
                    tenure.copy(chunk.outputs[i], chunk.inputs[i][middle], stream=chunk.stream)
                if index == last:
                    break
                done = chunk.stop
        assert (pipeline.finished_rows, live()) == (done, 0)
        assert done == rows or last is not None
        assert not budget or peak.live_bytes <= budget
        for source, output in zip(inputs, outputs, strict=True):
            assert np.array_equal(output[:done], source[:done])
            assert not output[done:].any()

    check()


def test_files_are_streamed_in_and_out_and_memory_does_not_grow_with_them(tmp_path):
    tenure.set_option("device_limit", 4 * MIB)
    peaks = []
    for rows in (4 * MIB, 40 * MIB + 1):
        np.resize(np.arange(251, dtype="u1"), rows).tofile(tmp_path / "in")
        source = np.memmap(tmp_path / "in", mode="r")
        target = np.memmap(tmp_path / "out", mode="w+", shape=rows)
        with tenure.measure_peak() as peak:
            for chunk in tenure.Pipeline([source], [target]):
                tenure.copy(*chunk.outputs, *chunk.inputs, stream=chunk.stream)
        assert (tmp_path / "out").read_bytes() == (tmp_path / "in").read_bytes()
        peaks.append(peak.live_bytes)
    assert peaks[0] == peaks[1]


def test_an_array_that_is_input_and_output_is_changed_in_place():
    array = np.arange(10)
    for chunk in tenure.Pipeline([array], [array], chunk_rows=3):
        assert chunk.inputs == chunk.outputs
        tenure.copy(chunk.outputs[0], -fetched(chunk.inputs[0]))
    assert array.tolist() == [-each for each in range(10)]


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_drains_the_work_frees_everything_and_says_how_far_it_came(error):
    cuda.use_device()
    output = np.zeros((10, 1000), "u1")

    def run():
        with tenure.Pipeline(outputs=[output], chunk_rows=2) as pipeline:
            for chunk in pipeline:
                cuda.slow_down(0)
                cuda.fill(chunk.outputs[0].address, 2000, 7)
                if chunk.index == 1:
                    _ = signal.raise_signal(signal.SIGINT) if error is KeyboardInterrupt else 1 / 0

    with pytest.raises(error) as caught:
        run()
    assert caught.value.__notes__ == ["The pipeline had finished 2 of 10 rows."]
    assert (cuda.is_busy(0), live(), output.sum()) == (False, 0, 7 * 2000)


def test_a_loop_that_never_returns_the_last_chunk_is_warned():
    with pytest.warns(RuntimeWarning, match="end at row 6 of 8"):
        list(zip(range(4), tenure.Pipeline(outputs=[np.empty(8)], chunk_rows=2), strict=False))


def test_chunks_are_as_large_as_halos_garbage_and_the_limit_allow():
    source = np.zeros((20_000, 1024), "u1")
    first = next(iter(tenure.Pipeline([source], halo=1000, budget=7 * MIB)))
    assert first.stop >= 2000
    tenure.set_option("device_limit", 16 * MIB)
    gc.disable()
    cycle = [tenure.Buffer(16 * MIB - 1024)]
    cycle.append(cycle)
    del cycle
    assert next(iter(tenure.Pipeline([source], budget=1 << 30))).stop >= 3000


def test_one_pipeline_after_another_reuses_the_buffers():
    source = np.zeros(8 * MIB, "u1")
    for _ in range(20):
        assert len(list(tenure.Pipeline([source]))) == 1
    assert tenure.stats().peak_reserved_bytes <= 64 * MIB


def test_a_view_that_outlives_the_loop_keeps_the_buffers_but_not_the_arrays():
    source = np.arange(8)
    watcher = weakref.ref(source)
    for chunk in tenure.Pipeline([source], chunk_rows=4):
        (kept,) = chunk.inputs
    del source
    assert (fetched(kept).tolist(), watcher()) == ([4, 5, 6, 7], None)
    del kept
    assert live() == 0


def test_a_consumer_on_another_stream_is_refused():
    for chunk in tenure.Pipeline([np.ones(4)]):
        assert chunk.inputs[0].__cuda_array_interface__["stream"] == 1
        with pytest.raises(BufferError, match=r"pass that stream to tenure\.Pipeline"):
            chunk.inputs[0].__dlpack__(stream=tenure.Stream().handle)


def test_what_cannot_work_is_refused_before_any_work():
    array, read_only = np.ones((4, 4)), np.frombuffer(bytes(32))
    for arguments, error, text in [
        ({"outputs": [np.ones(5)]}, ValueError, r"inputs have \[4\] and the outputs \[5\]"),
        ({"outputs": [read_only]}, ValueError, "output 0 is read-only"),
        ({"inputs": [array.T]}, ValueError, "input 0 is not C-contiguous"),
        ({"inputs": array}, TypeError, "in brackets"),
        ({"inputs": [[1, 2]]}, TypeError, "NumPy array, not list"),
        ({"inputs": [np.array(1)]}, ValueError, "has no rows"),
        ({"inputs": [np.array([None])]}, TypeError, "references"),
        ({"inputs": []}, ValueError, "needs an input or an output"),
        ({"outputs": [array], "halo": 1}, ValueError, "output with a halo"),
        ({"outputs": [array[:]], "halo": 1}, ValueError, "overlaps"),
        ({"halo": [1, 1]}, ValueError, "2 halos for 1 inputs"),
        ({"halo": -1}, ValueError, "cannot be -1"),
        ({"budget": 0}, ValueError, "cannot be 0"),
        ({"budget": 31}, ValueError, "a chunk of 1 row"),
    ]:
        with pytest.raises(error, match=text):
            tenure.Pipeline(**{"inputs": [array], **arguments})
    assert tenure.stats().allocations == 0
    pipeline = tenure.Pipeline([array])
    assert len(list(pipeline)) == 1
    with pytest.raises(ValueError, match="only once"):
        iter(pipeline)


def test_the_progress_bar_goes_to_stderr(tmp_path):
    with open(tmp_path / "errors", "w") as sys.stderr:
        assert len(list(tenure.Pipeline([np.ones(12)], chunk_rows=5, progress=True))) == 3
    sys.stderr = sys.__stderr__
    assert "12/12" in (tmp_path / "errors").read_text()


def with_numba():
    numba = pytest.importorskip("numba.cuda")

    @numba.jit
    def double(source, target):
        i = numba.grid(1)
        if i < target.size:
            target[i] = 2 * source[i]

    return None, lambda source, target: double.forall(len(target))(source, target)


def with_cupy():
    cupy = pytest.importorskip("cupy")
    stream = cupy.cuda.Stream(non_blocking=True).use()
    return stream, lambda source, to: cupy.multiply(cupy.asarray(source), 2, cupy.asarray(to))


def with_torch():
    torch = pytest.importorskip("torch")
    torch.cuda.set_stream(stream := torch.cuda.Stream())
    return stream, lambda source, to: torch.from_dlpack(to).copy_(2 * torch.from_dlpack(source))


def with_pycuda():
    pytest.importorskip("pycuda.autoinit")
    code = "__global__ void f(float *a, float *b) { int i = blockIdx.x; b[i] = 2 * a[i]; }"
    double = importlib.import_module("pycuda.compiler").SourceModule(code).get_function("f")
    return None, lambda source, to: double(source, to, block=(1, 1, 1), grid=(len(to), 1))


@pytest.mark.only_on("gpu")
@pytest.mark.parametrize("library", ["numba", "cupy", "torch", "pycuda"])
def test_views_go_straight_into_each_library(library):
    tenure.install()
    stream, double = globals()[f"with_{library}"]()
    source, target = np.arange(3_000_001, dtype="f4"), np.empty(3_000_001, "f4")
    for chunk in tenure.Pipeline([source], [target], chunk_rows=250_000, stream=stream):
        double(*chunk.inputs, *chunk.outputs)
    assert np.array_equal(target, 2 * source)


def repeat_read_only(tile, times):
    """One file mapped many times in a row, so that the host needs no more memory than the tile."""
    libc, file = ctypes.CDLL(None), os.memfd_create("tile")
    os.write(file, tile)
    array = np.frombuffer(
        mmap.mmap(-1, tile.nbytes * times, mmap.MAP_PRIVATE, mmap.PROT_READ), tile.dtype
    )
    for start in range(0, len(array), len(tile)):
        place = ctypes.c_void_p(array[start:].ctypes.data), ctypes.c_size_t(tile.nbytes)
        assert libc.mmap(*place, mmap.PROT_READ, mmap.MAP_SHARED | MAP_FIXED, file, 0) != -1
    return array


@pytest.mark.only_on("gpu")
def test_an_array_larger_than_the_card_is_reduced():
    tenure.install()
    cupy = pytest.importorskip("cupy")
    tile = np.random.default_rng(0).integers(0, 2**64, 250 * MIB // 8, "u8")
    tiles = cupy.cuda.runtime.memGetInfo()[1] // tile.nbytes + 5
    source, total = repeat_read_only(tile, tiles), cupy.zeros((), "u8")
    for chunk in tenure.Pipeline([source]):
        places = cupy.arange(chunk.start, chunk.stop, dtype="u8")
        total += (cupy.from_dlpack(*chunk.inputs) * places).sum()
    first = int((tile * np.arange(len(tile), dtype="u8")).sum())
    expected = sum(first + n * len(tile) * int(tile.sum()) for n in range(tiles))
    assert int(total) == expected % 2**64
    assert tenure.stats().peak_reserved_bytes < 1024 * MIB


@pytest.mark.only_on("gpu")
def test_the_numba_example_agrees_with_the_cpu():
    pytest.importorskip("numba.cuda")
    runpy.run_path(str(ROOT / "examples" / "smooth.py"), run_name="__main__")
