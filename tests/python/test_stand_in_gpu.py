"""Unchanged programs that need a GPU, each on NVIDIA's driver alone and under `tenure run`."""

import importlib.util
import os
import shutil
import subprocess
import sys

import isolation
import pytest
from support import LIBRARY, PATIENCE, PROGRAMS, ROOT, TENURE, environment, line_of, recorded

pytestmark = pytest.mark.gpu

SOURCE = PROGRAMS / "runtime.cu"
ON = {"TENURE_DRIVER": None}


@pytest.fixture(autouse=True)
def _needs_a_gpu():
    if not isolation.has_gpu():
        pytest.skip("there is no GPU")


def nvcc(source, folder, *options):
    if not shutil.which("nvcc"):
        pytest.skip("there is no CUDA toolkit")
    command = ["nvcc", "-g", "-std=c++17", "-arch=native", source, *options]
    subprocess.run([*command, "-o", folder / "program"], check=True, timeout=PATIENCE)
    return folder / "program"


def output_of(*command):
    ended = subprocess.run(
        command, env=environment(**ON), capture_output=True, text=True, timeout=5 * PATIENCE
    )
    assert ended.returncode == 0, ended.stderr
    return ended.stdout.split()


def python(code, *libraries):
    if missing := [name for name in libraries if not importlib.util.find_spec(name)]:
        pytest.skip(f"{missing[0]} is not installed")
    return sys.executable, "-c", code


@pytest.mark.parametrize(
    "option", ["--cudart=static", "--cudart=shared", "--default-stream=per-thread"]
)
def test_a_program_of_the_runtime_is_right_and_its_leak_has_its_line(option, tmp_path):
    program = nvcc(SOURCE, tmp_path, option)
    output_of(program)
    ended, found = recorded(tmp_path, program, "leak", variables=environment(**ON))
    assert (ended.returncode, found["misuses"]) == (0, [])
    heaps = {heap["name"]: heap["allocations"] for heap in found["heaps"]}
    assert (heaps["device 0"] >= 44, heaps["pinned"], heaps["managed"]) == (True, 1, 1)
    leaks = [(os.path.basename(it["at"]["file"]), it["at"]["line"]) for it in found["leaks"]]
    assert leaks == [(SOURCE.name, line_of(SOURCE, "leak"))]


def test_cuda_free_takes_a_kernels_block_only_over_the_stand_in(tmp_path):
    link = [f"-I{ROOT / 'include'}", "-Xlinker", f"{LIBRARY},-rpath,{LIBRARY.parent}"]
    program = nvcc(PROGRAMS / "one_heap.cu", tmp_path, *link)
    assert output_of(program) == ["cudaErrorInvalidValue", "1"]
    assert output_of(TENURE, "run", program) == ["cudaSuccess", "0"]


PHASES = """
import sys, cupy, jax.numpy as jnp, torch
size, pieces = int(0.7 * torch.cuda.mem_get_info()[1]) // 4 // 32, 32
makers = {
    "jax": lambda value: jnp.full(size, value, "int32"),
    "cupy": lambda value: cupy.full(size, value, "int32"),
    "torch": lambda value: torch.full([size], value, dtype=torch.int32, device="cuda"),
}
for value, name in enumerate(sys.argv[1:]):
    arrays = [makers[name](value) for _ in range(pieces)]
    print(*{int(each[-1]) for each in arrays})
    del arrays
"""


@pytest.mark.fills_the_card
def test_jax_cupy_and_pytorch_each_get_most_of_the_card_in_turn():
    libraries = "jax", "cupy", "torch"
    script = python(PHASES, *libraries)
    # On stock each keeps what it has freed, so there each phase needs a process of its own.
    assert [output_of(*script, name) for name in libraries] == [["0"]] * 3
    assert output_of(TENURE, "run", *script, *libraries * 2) == list("012345")


PRIVATE_POOL = """
import sys, torch
if "stock" in sys.argv:
    torch.cuda.set_per_process_memory_fraction((512 << 20) / torch.cuda.mem_get_info()[1])
one = torch.ones(1, dtype=torch.uint8, device="cuda")
for mib in 128, 1024:
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.MemPool()
    try:
        with torch.cuda.graph(graph) if "graph" in sys.argv else torch.cuda.use_mem_pool(pool):
            doubled = one.expand(mib << 20) * 2
    except torch.OutOfMemoryError:
        print("refused")
        continue
    if "graph" in sys.argv:
        graph.replay()
    print(int(doubled[-1]))
print(int(torch.ones(64 << 20, dtype=torch.uint8, device="cuda")[-1]))
"""


@pytest.mark.parametrize("pool", ["graph", "MemPool"])
@pytest.mark.parametrize("compiler", ["c++", "/missing/c++"])
def test_pytorchs_private_pools_stay_within_the_limit(pool, compiler):
    script, expected = python(PRIVATE_POOL, "torch"), ["2", "refused", "1"]
    assert output_of(*script, pool, "stock") == expected
    limited = "env", f"CXX={compiler}", TENURE, "run", "--limit", "512MiB"
    assert output_of(*limited, *script, pool) == expected


@pytest.mark.parametrize(
    ("library", "code"),
    [
        ("torch", "import torch; x = torch.ones(64, 64).cuda(); print(int((x @ x)[0, 0])); del x"),
        ("jax", "import jax.numpy as jnp; x = jnp.ones((64, 64)); print(int((x @ x)[0, 0]))"),
    ],
)
def test_what_the_libraries_keep_after_a_product_is_no_leak(library, code, tmp_path):
    script = python(code, library)
    ended, found = recorded(tmp_path, *script, variables=environment(**ON))
    assert ended.stdout.split() == output_of(*script) == ["64"]
    assert ("XLA" if library == "jax" else "cuBLAS") in found["heaps"][0]["peak"]["libraries"]
    assert (found["leaks"], found["misuses"]) == ([], [])


SPILLING = {
    "torch": """
import torch
torch.manual_seed(0)
model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(6))).cuda()
optimizer, batch = torch.optim.AdamW(model.parameters()), torch.randn(512, 4096).cuda()
for _ in range(4):
    model(batch).square().mean().backward()
    optimizer.step(), optimizer.zero_grad()
graph = torch.cuda.CUDAGraph()
with torch.no_grad(), torch.cuda.graph(graph):
    output = model(batch)
graph.replay(), graph.replay()
print(output.double().sum().item())
""",
    "cupy": """
import cupy
arrays = [cupy.arange(1 << 25, dtype="u8") * (2 * n + 40503) % 1000003 for n in range(5)]
print([int(cupy.sort(each)[::7].sum()) for each in arrays])
""",
    "jax": """
import jax.numpy as jnp
arrays = [jnp.arange(1 << 26, dtype="uint32") * (2 * n + 40503) for n in range(6)]
print([int((a ^ b).sum()) for a, b in zip(arrays, arrays[1:])])
""",
}


@pytest.mark.parametrize("policy", ["learn", "random"])
@pytest.mark.parametrize("library", SPILLING)
def test_a_job_that_spills_has_stocks_results(library, policy):
    script = python(SPILLING[library], library)
    ended = subprocess.run(
        [TENURE, "run", "--spill", "--limit", "1GiB", *script],
        env=environment(**ON, TENURE_SPILL_POLICY=policy),
        capture_output=True,
        text=True,
        timeout=5 * PATIENCE,
    )
    assert (ended.returncode, "spilled up to" in ended.stderr) == (0, True), ended.stderr
    assert ended.stdout.split() == output_of(*script)


@pytest.mark.fills_the_card
def test_an_array_can_be_larger_than_the_card():
    code = """
import cupy
array = cupy.ones(cupy.cuda.runtime.memGetInfo()[1] * 21 // 20 // 8, "u8")
array *= 3
print(int(array.sum()) == 3 * array.size)
"""
    assert output_of(TENURE, "run", "--spill", *python(code, "cupy")) == ["True"]
