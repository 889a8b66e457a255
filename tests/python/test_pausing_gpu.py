"""Real jobs that share a GPU: they are paused at random moments, take turns, lend and discard."""

import sys

import isolation
import pytest
from puppets import ON_THE_DRIVER, check_pauses_change_nothing, command, puppet
from support import PROGRAMS
from test_stand_in_gpu import ON, nvcc, python

PAUSES = 50
MIB = 1 << 20


@pytest.fixture
def gpu():
    """The variables of a job on it."""
    if not isolation.has_gpu():
        pytest.skip("there is no GPU")
    return ON


@pytest.fixture
def torch_puppet(gpu):
    python("", "torch")
    with puppet(**gpu) as job:
        job.do("import torch")
        job.do(
            "def full(size, value): return torch.full([size], value, dtype=torch.uint8, device=0)"
        )
        job.do("def ends(values): return [int(values.min()), int(values.max())]")
        yield job


# Follows a script that defines step() and results().
STEPS = """
import hashlib, os, sys
step()
print("ready", flush=True)
steps = 1
while steps < int(sys.argv[1]) and not os.path.exists(sys.argv[2]):
    step()
    steps += 1
print(steps, hashlib.sha256(b"".join(each.tobytes() for each in results())).hexdigest())
"""

TORCH = """
import torch
torch.manual_seed(0)
torch.use_deterministic_algorithms(True)
layers = [each for _ in range(4) for each in (torch.nn.Linear(1024, 1024), torch.nn.GELU())]
model = torch.nn.Sequential(*layers).cuda()
compiled = torch.compile(model, mode="reduce-overhead")
optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

def step():
    torch.compiler.cudagraph_mark_step_begin()
    optimizer.zero_grad()
    batch = torch.randn(256, 1024, device="cuda")
    (compiled(batch) - batch).square().mean().backward()
    optimizer.step()

def results():
    assert any(each["segment_pool_id"] != (0, 0) for each in torch.cuda.memory_snapshot())
    assert all(each.isfinite().all() for each in model.parameters())
    return [each.detach().cpu().numpy() for each in model.parameters()]

# Its graphs are recorded in these.
for _ in range(3):
    step()
"""

JAX = """
import jax, numpy
key = jax.random.key(0)
weights = [jax.random.normal(each, (1024, 1024)) / 32 for each in jax.random.split(key, 4)]

def loss(weights, batch):
    values = batch
    for layer in weights:
        values = jax.nn.gelu(values @ layer)
    return ((values - batch) ** 2).mean()

@jax.jit
def descend(weights, key):
    key, own = jax.random.split(key)
    slopes = jax.grad(loss)(weights, jax.random.normal(own, (256, 1024)))
    return [layer - 0.01 * slope for layer, slope in zip(weights, slopes)], key

def step():
    global weights, key
    weights, key = jax.block_until_ready(descend(weights, key))

def results():
    assert jax.default_backend() == "gpu" and numpy.isfinite(weights).all()
    return map(numpy.asarray, weights)
"""

COPIES = f"""
import os, sys
{ON_THE_DRIVER}
values = np.arange(4096, dtype="u4")
block = make("cuMemAlloc", values.nbytes)
call("cuMemcpy", block, values.ctypes.data, values.nbytes)

def step():
    call("cuMemcpy", values.ctypes.data, block, values.nbytes)
    values[:] = values * 3 + 1
    call("cuMemcpy", block, values.ctypes.data, values.nbytes)

def results():
    return [values]
"""


def test_a_program_of_copies_is_not_changed_by_pauses_on_the_cpu_driver(tmp_path):
    check_pauses_change_nothing([sys.executable, "-c", COPIES + STEPS], 1, tmp_path)


@pytest.mark.gpu
def test_pytorch_training_with_compiled_graphs_is_not_changed_by_pauses(gpu, tmp_path):
    # The second run loads the kernels that the first has chosen.
    alike = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    check_pauses_change_nothing(python(TORCH + STEPS, "torch"), PAUSES, tmp_path, **gpu, **alike)


@pytest.mark.gpu
def test_jax_training_is_not_changed_by_pauses(gpu, tmp_path):
    alike = {"XLA_FLAGS": "--xla_gpu_deterministic_ops=true"}
    check_pauses_change_nothing(python(JAX + STEPS, "jax"), PAUSES, tmp_path, **gpu, **alike)


@pytest.mark.gpu
def test_a_program_with_several_threads_is_not_changed_by_pauses(gpu, tmp_path):
    program = nvcc(PROGRAMS / "busy_threads.cu", tmp_path)
    check_pauses_change_nothing([program], PAUSES, tmp_path, **gpu)


MOST_OF_THE_CARD = f"""
{ON_THE_DRIVER}
total = ctypes.c_size_t()
call("cuDeviceTotalMem", ctypes.byref(total), 0)
size = int(0.7 * total.value) // 32

def work(first_value):
    blocks = [make("cuMemAlloc", size) for _ in range(32)]
    for value, block in enumerate(blocks, first_value):
        fill(block, size, value)
    call("cuCtxSynchronize")
    return blocks

def ends(blocks):
    return [values_at(block, 4096) + values_at(block + size - 4096, 4096) for block in blocks]
"""


@pytest.mark.gpu
@pytest.mark.fills_the_card
def test_two_jobs_that_each_need_most_of_the_card_take_turns(gpu):
    """The host needs room for one job's memory."""
    with puppet("--pause-idle", "1s", **gpu) as first, puppet(**gpu) as second:
        first.do(f"{MOST_OF_THE_CARD}\nblocks = work(1)")
        first.seen_once("state", "paused")
        second.do(f"{MOST_OF_THE_CARD}\nblocks = work(101)")
        first.tell("ends(blocks)")
        first.seen_once("waits_for_room", True)
        assert second.do("ends(blocks)") == [[value] * 2 for value in range(101, 133)]
        second.finish()
        assert first.hear() == [[value] * 2 for value in range(1, 33)]
        first.finish()


@pytest.mark.gpu
@pytest.mark.fills_the_card
def test_an_idle_pytorch_process_lends_its_cache(torch_puppet, gpu):
    lender = torch_puppet
    size = lender.do("int(0.7 * torch.cuda.mem_get_info()[1])")
    lender.do(f"kept = full(64 * MIB, 7); cached = [full({size // 32}, 1) for _ in range(32)]")
    lender.do("del cached; torch.cuda.synchronize()")
    assert lender.seen()["cards"][0]["held_bytes"] >= size
    with puppet(**gpu) as borrower:
        borrower.do(f"{MOST_OF_THE_CARD}\nblocks = work(1)")
        assert borrower.do("ends(blocks)") == [[value] * 2 for value in range(1, 33)]
        assert lender.seen()["cards"][0]["held_bytes"] < size // 2
    assert lender.do("ends(kept + 1)") == [8, 8]


@pytest.mark.gpu
def test_a_freed_tensor_outlasts_a_trim_until_pytorch_allocates(torch_puppet):
    job = torch_puppet
    job.do("import ctypes; copy = ctypes.CDLL('libcuda.so.1').cuMemcpyDtoD_v2")
    job.do("size = 1024 * MIB; out = full(size, 0); address = full(size, 7).data_ptr()")
    command("trim", job.pid)
    assert job.seen()["cards"][0]["held_bytes"] < 1200 * MIB
    assert job.do("copy(*map(ctypes.c_uint64, (out.data_ptr(), address, size)))") == 0
    assert job.do("ends(out)") == [7, 7]
    assert job.do("ends(full(size, 9))") == [9, 9]


@pytest.mark.gpu
def test_a_discardable_cache_is_not_saved_and_can_be_used_again(torch_puppet):
    job = torch_puppet
    job.do("weights = full(256 * MIB, 3)\nwith tenure.discardable(): cache = full(1024 * MIB, 7)")
    command("pause", job.pid)
    (card,) = job.seen()["cards"]
    # A page of 64 MiB at each of the cache's ends may hold something else too.
    assert card["discarded_bytes"] >= (1024 - 128) * MIB
    assert 256 * MIB <= card["saved_bytes"] < 512 * MIB
    command("resume", job.pid)
    assert job.do("ends(weights)") == [3, 3]
    assert job.do("bool(((cache == 0) | (cache == 7)).all())")
    assert job.do("ends(cache.fill_(9))") == [9, 9]
