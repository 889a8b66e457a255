"""PyTorch on the pool. It needs the CUDA runtime, which the CPU driver cannot serve."""

import gc
import importlib
import os
import pickle
import subprocess
import sys
import tempfile
import warnings

import cuda_calls as calls
import pytest
from cuda_calls import MIB, live
from support import PATIENCE

import tenure

pytestmark = [pytest.mark.usefixtures("driver"), pytest.mark.only_on("gpu")]


def load():
    tenure.install()
    torch = pytest.importorskip("torch")
    assert torch.cuda.get_allocator_backend() == "tenure"
    torch.cuda.synchronize()
    return torch


def on_device(torch, nbytes):
    return torch.empty(nbytes, dtype=torch.uint8, device="cuda")


def test_counts_peaks_and_their_resets_work():
    torch = load()
    kept = on_device(torch, 1000)
    on_device(torch, 3 * MIB)
    stats = torch.cuda.memory_stats()
    assert (torch.cuda.memory_allocated(), live(owner="torch")) == (1024, kept.nbytes)
    assert torch.cuda.max_memory_allocated() == 3 * MIB + 1024
    assert (stats["allocation.large_pool.freed"], stats["requested_bytes.all.current"]) == (1, 1000)
    assert torch.cuda.memory_reserved() == tenure.stats().reserved_bytes
    assert [each["address"] for each in torch.cuda.memory_snapshot()] == [kept.data_ptr()]
    assert "Allocated memory" in torch.cuda.memory_summary()
    del kept
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    assert torch.cuda.max_memory_allocated() == torch.cuda.max_memory_reserved() == 0
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == 0
    assert on_device(torch, 0).data_ptr() == 0


def test_running_out_is_pytorchs_own_error_and_work_goes_on():
    torch = load()
    tenure.set_option("device_limit", 8 * MIB)
    kept = on_device(torch, 6 * MIB)
    with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\. .*torch 6\.0 MiB"):
        on_device(torch, 4 * MIB)
    del kept
    assert on_device(torch, 8 * MIB).is_cuda
    tenure.set_option("device_limit", None)
    torch.cuda.set_per_process_memory_fraction(0.01)
    assert torch.cuda.get_per_process_memory_fraction() == pytest.approx(0.01)
    with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\. .*memory fraction"):
        on_device(torch, torch.cuda.mem_get_info()[1] // 50)
    assert torch.cuda.memory_stats()["num_ooms"] == 2


def test_accelerate_knows_the_error_and_finds_a_batch_that_fits():
    torch, accelerate = load(), pytest.importorskip("accelerate.utils")
    tenure.set_option("device_limit", 8 * MIB)

    @accelerate.find_executable_batch_size(starting_batch_size=64)
    def train(batch_size):
        return on_device(torch, batch_size * MIB).nbytes

    assert 4 * MIB <= train() <= 8 * MIB


@pytest.mark.parametrize("case", ["own", "external", "recorded", "recorded early"])
def test_memory_is_reused_only_behind_its_streams(case):
    torch = load()
    external = tenure.Stream()
    side = torch.cuda.ExternalStream(external.handle) if case == "external" else torch.cuda.Stream()

    def allocate(size):
        if not case.startswith("recorded"):
            with torch.cuda.stream(side):
                return on_device(torch, size)
        tensor = on_device(torch, size)
        if case == "recorded":
            calls.slow_down(side.cuda_stream)
        tensor.record_stream(side)
        return tensor

    calls.check_reuse_follows_every_stream(allocate, torch.Tensor.data_ptr, side.cuda_stream)


def test_emptying_the_cache_waits_for_every_stream():
    torch = load()
    maker, user = torch.cuda.Stream(), torch.cuda.Stream()
    with torch.cuda.stream(maker):
        tensor = on_device(torch, 4 * MIB)
    calls.slow_down(user.cuda_stream)
    with torch.cuda.stream(user):
        del tensor
    torch.cuda.empty_cache()
    assert (user.query(), torch.cuda.memory_reserved()) == (True, 0)


def test_a_pools_tensor_goes_back_to_it_while_caching_is_disabled():
    torch = load()
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        tensor = on_device(torch, 1000)
    torch.cuda.caching_allocator_enable(False)
    del tensor
    torch.cuda.caching_allocator_enable(True)
    assert torch.cuda.memory_allocated() == 0


def test_nccls_hook_is_shown_no_tensor_as_a_segment(monkeypatch):
    torch = load()
    monkeypatch.setenv("TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK", "1")
    tensor = on_device(torch, MIB)
    assert (torch.cuda.memory_snapshot(), live(owner="torch")) == ([], tensor.nbytes)


def test_pinned_tensors_have_their_exact_size_and_wait_for_their_upload():
    torch = load()
    pinned = torch.empty(130 * MIB, dtype=torch.uint8, pin_memory=True)
    assert (pinned.is_pinned(), live("pinned", owner="torch")) == (True, 130 * MIB)
    assert torch.cuda.host_memory_stats()["active_bytes.current"] == 130 * MIB
    del pinned
    stream = torch.cuda.Stream()

    def upload(source):
        with torch.cuda.stream(stream):
            target = source.to("cuda", non_blocking=True)
        return target, target.data_ptr()

    calls.check_upload_outlasts_its_source(
        lambda size: torch.empty(size, dtype=torch.uint8, pin_memory=True),
        upload,
        stream.cuda_stream,
    )


def test_a_loader_with_forked_workers_pins_its_batches():
    torch = load()
    held = on_device(torch, MIB), torch.ones(9).pin_memory()
    options = {"batch_size": 10, "num_workers": 2, "pin_memory": True}
    batches = list(torch.utils.data.DataLoader(torch.arange(100), **options))
    assert all(batch.is_pinned() for batch in batches)
    assert torch.cat(batches).tolist() == list(range(100))
    assert live("pinned") == 800 + held[1].nbytes


def test_another_librarys_allocation_collects_pytorchs_garbage():
    torch = load()
    calls.check_garbage_is_collected(lambda size: on_device(torch, size), tenure.Buffer, 4)


def test_a_graph_keeps_its_temporaries_and_is_counted_until_it_goes():
    torch = load()
    target, graph = on_device(torch, MIB), torch.cuda.CUDAGraph()
    garbage = [on_device(torch, MIB), torch.ones(9).pin_memory()]
    garbage.append(garbage)
    source = torch.full((MIB,), 7, dtype=torch.uint8).pin_memory()
    with torch.cuda.graph(graph):
        del garbage
        gc.collect()
        temporary = source.to("cuda", non_blocking=True)
        target.copy_(temporary)
        assert tenure.stats(owner="torch").live_bytes > 2 * MIB
        assert torch.cuda.memory_allocated() >= 2 * MIB
        del temporary, source
    sentinels = [torch.full((MIB,), 1, dtype=torch.uint8).pin_memory().cuda() for _ in range(20)]
    torch.cuda.empty_cache()
    for _ in range(100):
        graph.replay()
    assert calls.values_at(target.data_ptr(), MIB) == [7]
    assert all(calls.values_at(each.data_ptr(), MIB) == [1] for each in sentinels)
    del graph, sentinels, target
    torch.cuda.empty_cache()
    assert live() < MIB


def test_a_pools_memory_is_given_up_under_pressure():
    torch = load()
    tenure.set_option("device_limit", 64 * MIB)
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        tensor = on_device(torch, 40 * MIB)
    tensor.record_stream(torch.cuda.Stream())
    assert live(owner="torch") == torch.cuda.memory_allocated() == 40 * MIB
    del tensor, pool
    assert tenure.Buffer(60 * MIB).nbytes
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (0, 40 * MIB)


def overwrite(tensor):
    seen = tensor.tolist()
    tensor.copy_(importlib.import_module("torch").tensor([-1, -2]))
    return seen


def test_tensors_reach_a_spawned_process():
    torch = load()
    tensor = torch.arange(4).cuda()
    with torch.multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(overwrite, [tensor[1:3]]) == [1, 2]
    assert tensor.tolist() == [0, -1, -2, 3]


def test_what_does_not_work_warns_once():
    torch = load()
    with tempfile.TemporaryFile("w+") as printed, warnings.catch_warnings(record=True) as caught:
        os.dup2(printed.fileno(), 2)
        warnings.simplefilter("always")
        for _ in range(2):
            torch.cuda.MemPool(use_on_oom=True)
        # PyTorch prints the warnings of some calls itself.
        printed.seek(0)
        said = printed.read() + "".join(str(each.message) for each in caught)
    assert said.count("use_on_oom has no effect") == 1


@pytest.mark.parametrize("on_tenure", [False, True])
def test_the_memory_history_has_stacks_and_opens_in_the_viewer(on_tenure):
    torch = load() if on_tenure else pytest.importorskip("torch")
    viewer = importlib.import_module("torch.cuda._memory_viz")
    torch.cuda.memory._record_memory_history(max_entries=100)
    kept = torch.empty(1000, dtype=torch.uint8, device="cuda")
    torch.empty(3000, dtype=torch.uint8, device="cuda")
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 42, dtype=torch.uint8, device="cuda")
    with tempfile.NamedTemporaryFile() as file:
        torch.cuda.memory._dump_snapshot(file.name)
        snapshot = pickle.load(file)

    events = [each for each in snapshot["device_traces"][0] if each["action"] != "snapshot"]
    assert all(any(frame["filename"] == __file__ for frame in each["frames"]) for each in events)
    seen = [(each["action"], each["size"]) for each in events if "segment" not in each["action"]]
    assert seen == [
        ("alloc", 1000),
        ("alloc", 3000),
        ("free_requested", 3000),
        ("free_completed", 3000),
        ("oom", 1 << 42),
    ]
    blocks = [block for segment in snapshot["segments"] for block in segment["blocks"]]
    (live,) = (each for each in blocks if each["state"] == "active_allocated")
    assert live["address"] == kept.data_ptr()
    assert live["frames"]
    assert "Active Memory Timeline" in viewer.trace_plot(snapshot)


def test_installing_late_keeps_the_old_tensors_and_says_so():
    torch = pytest.importorskip("torch")
    old = torch.arange(64).cuda()
    with pytest.warns(tenure.InstallWarning, match="had allocated 512 bytes"):
        tenure.install()
    old.record_stream(torch.cuda.Stream())
    new = old.cpu().cuda()
    assert (live(owner="torch"), torch.cuda.memory_allocated()) == (512, 1024)
    del old
    assert (new.tolist(), torch.cuda.memory_allocated()) == (list(range(64)), 512)


def test_without_a_compiler_it_says_why_and_pytorch_shares_the_card(tmp_path):
    os.environ.update(CXX="/missing/c++", XDG_CACHE_HOME=str(tmp_path))
    torch = pytest.importorskip("torch")
    with pytest.warns(tenure.InstallWarning, match="needs a C.. compiler"):
        tenure.install()
    size = int(0.7 * torch.cuda.mem_get_info()[0])
    on_device(torch, size)
    assert (tenure.Buffer(size).nbytes, torch.cuda.memory_reserved()) == (size, 0)


TRAIN = """
import os, torch
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Conv1d(4, 16, 3), torch.nn.GELU(), torch.nn.Linear(62, 1))
model.cuda()
if "RANK" in os.environ:
    torch.distributed.init_process_group("nccl")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters())
for step in range(20):
    loss = model(torch.randn(8 + step, 4, 64, device="cuda")).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item().hex())
print(torch.cuda.get_allocator_backend())
if "RANK" in os.environ:
    torch.distributed.destroy_process_group()
"""


@pytest.mark.parametrize("launcher", [[], ["-m", "torch.distributed.run", "--standalone"]])
def test_kernels_of_a_seeded_run_give_the_losses_of_stock(launcher, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "train.py").write_text(TRAIN)
    command = [sys.executable, *launcher, tmp_path / "train.py"]
    stock, ours = (
        subprocess.check_output([*prefix, *command], text=True, timeout=3 * PATIENCE).split()
        for prefix in ([], [sys.executable, "-m", "tenure", "run"])
    )
    assert (ours[:-1], ours[-1], stock[-1]) == (stock[:-1], "tenure", "native")


def test_kernels_run_under_cudnns_benchmark_and_compiled_graphs():
    torch = load()
    torch.backends.cudnn.benchmark = True
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU()).cuda()
    compiled = torch.compile(model, mode="reduce-overhead")
    for _ in range(5):
        images = torch.randn(4, 3, 32, 32, device="cuda")
        model.zero_grad()
        result = compiled(images)
        torch.testing.assert_close(result, model(images), atol=1e-2, rtol=1e-2)
        result.sum().backward()
    assert any(each["segment_pool_id"] != (0, 0) for each in torch.cuda.memory_snapshot())


@pytest.mark.fills_the_card
def test_kernels_of_cupy_and_pytorch_each_get_most_of_the_card():
    torch, cupy = load(), pytest.importorskip("cupy")
    size, pieces = int(0.7 * torch.cuda.mem_get_info()[1]) // 8, 8
    for value in range(1, 4):
        arrays = [cupy.full(size, value, "u1") for _ in range(pieces)]
        assert {int(each[-1]) for each in arrays} == {value}
        del arrays
        tensors = [on_device(torch, size).fill_(value) for _ in range(pieces)]
        assert {int(each[-1]) for each in tensors} == {value}
        del tensors
