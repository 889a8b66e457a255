"""Programs that are right on the libraries' own allocators. Each runs on those, and on Tenure."""

import functools
import importlib
import os
import random

import cuda_calls as calls
import numpy as np
import pytest
from cuda_calls import MIB

import tenure

pytestmark = [
    pytest.mark.usefixtures("driver"),
    pytest.mark.only_on("gpu"),
    pytest.mark.parametrize("allocator", ["stock", "tenure"]),
]


def load(allocator, *names):
    """Tenure comes after the imports, which is the harder order."""
    libraries = [pytest.importorskip(name) for name in names]
    if allocator == "tenure":
        tenure.install()
    calls.use_device()
    return libraries if len(libraries) > 1 else libraries[0]


def tensor_of(torch, nbytes, **where):
    return torch.empty(nbytes, dtype=torch.uint8, **(where or {"device": "cuda"}))


class Program:
    """It has no race under the stock pools' rules, and declares no more than those need."""

    SAMPLE = 256
    SIZES = (SAMPLE, 64 << 10, 600 << 10, 2 * MIB, 5 * MIB)

    def __init__(self, torch, cupy, numba, seed):
        self.torch, self.cupy, self.numba = torch, cupy, numba
        self.random = random.Random(seed)
        own, pooled = cupy.cuda.Stream(non_blocking=True), torch.cuda.Stream()
        self.streams = {
            0: (torch.cuda.default_stream(), cupy.cuda.Stream.null),
            own.ptr: (torch.cuda.ExternalStream(own.ptr), own),
            pooled.cuda_stream: (pooled, cupy.cuda.Stream.from_external(pooled)),
        }
        self.live, self.expected, self.owed = [], [], {}
        self.results = calls.make("cuMemAlloc", 200 * self.SAMPLE)

    def wait(self, stream, earlier):
        event = calls.make("cuEventCreate", 2)
        calls.call("cuEventRecord", event, earlier)
        calls.call("cuStreamWaitEvent", stream, event, 0)
        calls.call("cuEventDestroy", event)

    def allocate(self, library, stream, size):
        with self.torch.cuda.stream(self.streams[stream][0]), self.streams[stream][1]:
            if library == "torch":
                array = tensor_of(self.torch, size)
            else:
                new = self.cupy.empty if library == "cupy" else self.numba.device_array
                array = new(size, "u1")
        return array, array.__cuda_array_interface__["data"][0]

    def make(self, value):
        library = self.random.choice(["torch", "cupy", "numba"])
        stream, size = self.random.choice(list(self.streams)), self.random.choice(self.SIZES)
        for reader in self.owed.pop((library, stream), ()):
            self.wait(stream, reader)
        array, address = self.allocate(library, stream, size)
        calls.fill(address, size, value, stream)
        self.live.append(([array], address, library, stream, value))

    def read_late_and_drop(self):
        box, address, library, home, value = self.live.pop(self.random.randrange(len(self.live)))
        reader = self.random.choice(list(self.streams))
        self.wait(reader, home)
        calls.slow_down(reader, 3000)
        target = self.results + len(self.expected) * self.SAMPLE
        calls.call("cuMemcpyAsync", target, address, self.SAMPLE, reader)
        self.expected.append(value)
        if library == "torch" and self.random.random() < 0.5:
            box[0].record_stream(self.streams[reader][0])
        elif library != "numba":
            self.owed.setdefault((library, home), []).append(reader)
        if self.random.random() < 0.25:
            calls.on_threads(lambda: (calls.use_device(), box.clear()))

    def empty(self):
        self.random.choice(
            [
                self.torch.cuda.empty_cache,
                self.cupy.get_default_memory_pool().free_all_blocks,
                self.numba.current_context().memory_manager.deallocations.clear,
            ]
        )()

    def run(self):
        for step in range(1, 200):
            choice = self.random.random()
            if choice < 0.02:
                self.empty()
            elif not self.live or (choice < 0.55 and len(self.live) < 6):
                self.make(step)
            else:
                self.read_late_and_drop()
        calls.call("cuCtxSynchronize")
        seen = np.empty((len(self.expected), self.SAMPLE), "u1")
        calls.call("cuMemcpy", seen.ctypes.data, self.results, seen.nbytes)
        return [np.unique(row).tolist() for row in seen]


def test_generated_programs_give_the_same_results(allocator):
    libraries = load(allocator, "torch", "cupy", "numba.cuda")
    for seed in range(8):
        # Under the limit, memory keeps changing hands.
        tenure.set_option("device_limit", 48 * MIB if seed % 2 else None)
        program = Program(*libraries, seed)
        assert program.run() == [[value] for value in program.expected], seed
        del program


def test_a_use_of_cupys_array_that_pytorch_records_is_not_overwritten(allocator):
    torch, cupy = load(allocator, "torch", "cupy")
    side, result = torch.cuda.Stream(), tensor_of(torch, MIB)
    tensor = torch.from_dlpack(cupy.full(MIB, 1, "u1"))
    torch.cuda.synchronize()
    calls.slow_down(side.cuda_stream)
    calls.call("cuMemcpyAsync", result.data_ptr(), tensor.data_ptr(), MIB, side.cuda_stream)
    tensor.record_stream(side)
    del tensor
    calls.fill(tensor_of(torch, MIB).data_ptr(), MIB, 2)
    assert calls.values_at(result.data_ptr(), MIB) == [1]


@pytest.mark.parametrize("loop", ["external", "per thread", "new streams", "upload", "recorded"])
def test_a_loop_reuses_its_memory_while_another_stream_is_stuck(allocator, loop):
    torch, cupy = load(allocator, "torch", "cupy")
    own, stuck = cupy.cuda.Stream(non_blocking=True), torch.cuda.Stream()
    size, host, handles = 64 * MIB, np.ones(64 * MIB, "u1"), {own.ptr}
    tenure.set_option("waiting_limit", 0)

    def step():
        if loop == "external":
            with torch.cuda.stream(torch.cuda.ExternalStream(own.ptr)):
                return tensor_of(torch, size).data_ptr()
        if loop == "recorded":
            (tensor := tensor_of(torch, size)).record_stream(torch.cuda.ExternalStream(own.ptr))
            address = tensor.data_ptr()
            del tensor
            own.synchronize()
            return address
        stream = {"per thread": cupy.cuda.Stream.ptds, "upload": own}.get(loop)
        with stream or cupy.cuda.Stream(non_blocking=True) as current:
            handles.add(current.ptr)
            address = (cupy.asarray(host) if loop == "upload" else cupy.empty(size, "u1")).data.ptr
            current.synchronize()
        return address

    step(), step()
    with calls.held(stuck.cuda_stream):
        addresses = {step() for _ in range(12)}
    assert len(addresses) <= len(handles)
    assert tenure.stats("pinned").peak_reserved_bytes <= 2 * size


def test_recording_a_tensors_own_stream_holds_nothing_up(allocator):
    torch, addresses = load(allocator, "torch"), set()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        tensor_of(torch, 16 * MIB)
        with calls.held(stream.cuda_stream):
            for _ in range(5):
                (tensor := tensor_of(torch, 16 * MIB)).record_stream(stream)
                addresses.add(tensor.data_ptr())
                del tensor
    assert len(addresses) == 1


def test_a_pinned_tensor_from_a_capture_stays_its_graphs(allocator):
    torch = load(allocator, "torch")
    target, graph = tensor_of(torch, MIB), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        source = tensor_of(torch, MIB, pin_memory=True).fill_(1)
        stream = torch.cuda.current_stream().cuda_stream
        calls.call("cuMemcpyAsync", target.data_ptr(), source.data_ptr(), MIB, stream)
        del source
    tensor_of(torch, MIB, pin_memory=True).fill_(2)
    graph.replay()
    assert calls.values_at(target.data_ptr(), MIB) == [1]


def test_pycudas_free_waits_and_counts_as_free(allocator):
    driver, _ = load(allocator, "pycuda.driver", "pycuda.autoprimaryctx")
    stream, block = driver.Stream(), driver.mem_alloc(256 * MIB)
    assert isinstance(block, driver.DeviceAllocation)
    assert len(block.as_buffer(64, 8)) == 64
    calls.slow_down(stream.handle)
    block.free()
    assert stream.is_done()
    drivers_own = importlib.import_module("pycuda._driver")
    idle = tenure.stats().reserved_bytes
    # Other processes allocate meanwhile, which spoils some pairs of readings.
    gaps = [driver.mem_get_info()[0] - drivers_own.mem_get_info()[0] for _ in range(15)]
    assert np.median(gaps) == pytest.approx(idle, abs=128 * MIB)


def test_allocations_leave_an_unrelated_capture_alone(allocator):
    cupy, numba = load(allocator, "cupy", "numba.cuda")
    capturing, loader = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    target = cupy.zeros(MIB, "u1")
    numba.device_array(1)
    cupy.cuda.Device().synchronize()
    capturing.begin_capture()
    calls.fill(target.data.ptr, MIB, 3, capturing.ptr)
    for _ in range(30):
        numba.device_array(32 * MIB, "u1")
        with loader:
            cupy.asarray(np.ones(MIB, "u1"))
        loader.synchronize()
    cupy.get_default_memory_pool().free_all_blocks()
    capturing.end_capture().launch(capturing)
    assert calls.values_at(target.data.ptr, MIB) == [3]


def test_a_forked_child_keeps_a_pinned_tensor_that_its_parent_drops(allocator):
    torch = load(allocator, "torch")
    saved = tensor_of(torch, 8 * MIB, pin_memory=True).fill_(1).numpy()
    reader, writer = os.pipe()
    if not (child := os.fork()):
        os.read(reader, 1)
        os._exit(int(saved.max()))
    del saved
    others = [tensor_of(torch, MIB, pin_memory=True).fill_(2) for _ in range(20)]
    os.write(writer, b"go")
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
    assert {each.data_ptr() % 4096 for each in others} == {0}


def test_emptying_the_cache_leaves_pinned_memory(allocator):
    torch = load(allocator, "torch")
    for _ in range(3):
        tensor_of(torch, 64 * MIB, pin_memory=True).to("cuda", non_blocking=True)
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
    assert torch.cuda.host_memory_stats()["num_host_alloc"] == 1
    torch._C._host_emptyCache()
    assert torch.cuda.host_memory_stats()["allocated_bytes.current"] == 0


@pytest.mark.parametrize("how", ["variable", "call"])
def test_pytorchs_fraction_caps_what_it_reserves(allocator, how):
    if how == "variable":
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "per_process_memory_fraction:0.01"
    torch = load(allocator, "torch")
    if how == "call":
        torch.cuda.set_per_process_memory_fraction(0.01)
    cap = torch.cuda.mem_get_info()[1] // 100
    for _ in range(4):
        with torch.cuda.stream(torch.cuda.Stream()):
            tensor_of(torch, cap * 3 // 4)
    with pytest.raises(torch.OutOfMemoryError):
        tensor_of(torch, cap + 4 * MIB)
    stats = torch.cuda.memory_stats()
    assert max(stats["reserved_bytes.all.peak"], tenure.stats().peak_reserved_bytes) <= cap
    assert (stats["num_alloc_retries"] >= 3, stats["num_device_alloc"] >= 1) == (True, True)
    torch.cuda.reset_accumulated_memory_stats()
    assert torch.cuda.memory_stats()["num_alloc_retries"] == 0


def test_pytorchs_reserved_memory_is_its_own(allocator):
    torch, cupy = load(allocator, "torch", "cupy")
    held = cupy.empty(64 * MIB, "u1"), tensor_of(torch, 20 * MIB)
    tensor_of(torch, 40 * MIB)
    assert torch.cuda.memory_reserved() - torch.cuda.memory_allocated() == 40 * MIB
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_reserved() == held[1].nbytes
    assert torch.cuda.memory_stats()["num_device_free"] == 1


def test_cupys_pool_counts_and_empties(allocator):
    cupy = pytest.importorskip("cupy")
    pool, pinned_pool = cupy.get_default_memory_pool(), cupy.get_default_pinned_memory_pool()
    load(allocator, "cupy")
    assert cupy.cuda.get_allocator().__self__ is pool
    kept = cupy.empty(4 * MIB - 100, "u1")
    pool.malloc(8 * MIB).mem.free()
    counts = pool.used_bytes(), pool.free_bytes(), pool.total_bytes(), pool.n_free_blocks()
    assert counts == (kept.data.mem.size, 8 * MIB, 12 * MIB, 1)
    pool.free_all_blocks()
    assert (pool.total_bytes(), pool.n_free_blocks()) == (4 * MIB, 0)
    cupy.cuda.alloc_pinned_memory(2 * MIB)
    assert pinned_pool.n_free_blocks() == 1
    pinned_pool.free_all_blocks()
    assert (pinned_pool.n_free_blocks(), tenure.stats("pinned").reserved_bytes) == (0, 0)


def test_cupys_limit_holds(allocator):
    os.environ["CUPY_GPU_MEMORY_LIMIT"] = str(8 * MIB)
    cupy = load(allocator, "cupy")
    pool, refused = cupy.get_default_memory_pool(), cupy.cuda.memory.OutOfMemoryError
    for size in (6 * MIB, 8 * MIB, 100):
        cupy.empty(size, "u1")
    with pytest.raises(refused):
        cupy.empty(8 * MIB + 1, "u1")
    pool.free_all_blocks()
    pool.set_limit(1024)
    kept = cupy.empty(1024, "u1")
    with pytest.raises(refused):
        cupy.empty(1, "u1")
    pool.set_limit()
    assert (pool.get_limit(), cupy.empty(kept.size * MIB // 64).size) == (0, 16 * MIB)


def test_cupys_memory_hooks_are_called(allocator):
    cupy, seen = load(allocator, "cupy"), []
    events = [f"{a}_{b}process" for a in ("malloc", "alloc", "free") for b in ("pre", "post")]

    def note(event, **facts):
        seen.append((event, facts["mem_size"], sorted(facts)))

    calling = {event: staticmethod(functools.partial(note, event)) for event in events}
    with type("Hook", (cupy.cuda.MemoryHook,), calling)():
        cupy.empty(1000, "u1")
        cupy.empty(1000, "u1")
    cupy.empty(1000, "u1")
    first = [events[i] for i in (0, 2, 3, 1, 4, 5)]
    assert [each[:2] for each in seen] == [(each, 1024) for each in first + events[:2] + events[4:]]
    assert seen[3][2] == ["device_id", "mem_ptr", "mem_size", "pmem_id", "size"]
    assert seen[5][2] == ["device_id", "mem_ptr", "mem_size", "pmem_id"]


def test_numbas_queue_counts_frees_and_gives_memory_back(allocator):
    numba = load(allocator, "numba.cuda")
    queue = numba.current_context().memory_manager.deallocations
    count = importlib.import_module("numba.cuda.core.config").CUDA_DEALLOCS_COUNT
    for _ in range(count + 3):
        numba.device_array(4 * MIB, "u1")
    with numba.defer_cleanup():
        queue.clear()
    assert len(queue) == 2
    queue.clear()
    assert (len(queue), tenure.stats().reserved_bytes) == (0, 0)
