"""Real frameworks' jobs pass --fail-on-leak, and fail it at the stack of a planted leak."""

import ctypes
import importlib.util
import sys
from pathlib import Path

import pytest
from support import PROGRAMS, ROOT, line_of, recorded

pytestmark = [pytest.mark.usefixtures("driver"), pytest.mark.only_on("gpu")]

JOBS = PROGRAMS / "jobs.py"
STEPS = 40


def need(*libraries: str) -> None:
    if missing := [name for name in libraries if not importlib.util.find_spec(name)]:
        pytest.skip(f"{missing[0]} is not installed")


@pytest.mark.parametrize("leaks", [False, True], ids=["correct", "leaking"])
@pytest.mark.parametrize(
    ("job", "libraries", "comment"),
    [
        ("plain", "torch", "loop leak"),
        ("trainer", "torch transformers accelerate", "trainer leak"),
        ("fsdp", "torch", "loop leak"),
        ("compiled", "torch triton", "loop leak"),
        ("jax", "jax", "jax leak"),
    ],
)
def test_a_job_has_a_leak_only_where_one_is_planted(
    job: str, libraries: str, comment: str, leaks: bool, tmp_path: Path
) -> None:
    need(*libraries.split())
    found = recorded(tmp_path, sys.executable, JOBS, job, *["leak"] * leaks)[1]
    assert (found["heaps"][0]["allocations"] >= STEPS, found["misuses"]) == (True, [])
    # JAX makes its first call by another way, and so with another stack.
    planted = [(line_of(JOBS, comment), STEPS - (job == "jax"))] * leaks
    assert [(leak["at"]["line"], leak["blocks"]) for leak in found["leaks"]] == planted
    if leaks and job == "trainer":
        assert found["leaks"][0]["stack"][-1]["place"]["function"] == "Linear.forward"


@pytest.mark.parametrize(
    ("example", "libraries", "lines"),
    [("smooth.py", "numba_cuda", 0), ("gpt2.py", "torch transformers cupy", 1)],
)
def test_an_example_leaks_only_where_it_says_so(
    example: str, libraries: str, lines: int, tmp_path: Path
) -> None:
    need(*libraries.split())
    source = ROOT / "examples" / example
    found = recorded(tmp_path, sys.executable, source)[1]
    planted = [line_of(source, "the leak: it stays on the GPU") for _ in range(lines)]
    assert [leak["at"]["line"] for leak in found["leaks"]] == planted


def test_a_context_is_outside_tenure_and_in_this_process(tmp_path: Path) -> None:
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        pytest.skip("NVML is not installed")
    code = "import tenure; kept = tenure.Buffer(1 << 30)"
    (heap,) = recorded(tmp_path, sys.executable, "-c", code)[1]["heaps"]
    if heap["outside_own_bytes"] is None:
        pytest.skip("NVML does not know this process here")
    assert 1 << 20 < heap["outside_own_bytes"] < 1 << 30
    assert heap["outside_own_bytes"] + heap["outside_others_bytes"] == heap["outside_bytes"]
