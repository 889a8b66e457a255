"""The workers of whole_jobs.py: ordinary jobs of a given size, which know nothing of Tenure.

Each makes a function that takes one step, and returns a number that depends on all steps so far.
Where real inputs vary in shape, a step is given its share of the longest."""

import argparse
import functools
import gc
import importlib
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import turns
from trainer import trainer

Step = Callable[[float], float]

_SHARES = 0.45, 0.8, 0.3, 0.95, 0.6, 1.0
_EVEN_SHARES = 1.0, 1.0, 1.0
_TIMED_ROUNDS = 2
_LEARNING_RATE = 1e-5
_MILLION = 1_000_000
_OUT_OF_MEMORY = re.compile("out.of.memory|RESOURCE_EXHAUSTED|ALLOC_FAILED|bad_alloc", re.I)


def _torch() -> Any:
    torch = importlib.import_module("torch")
    torch.manual_seed(0)
    torch.set_default_device("cuda")
    return torch


def _cupy() -> Any:
    cupy = importlib.import_module("cupy")
    cupy.random.seed(0)
    return cupy


def _transformer(size: int) -> Step:
    torch, width, words = _torch(), 1024, 32_000
    layers = [
        torch.nn.TransformerEncoderLayer(width, 16, 4 * width, batch_first=True) for _ in range(12)
    ]
    ends = torch.nn.Embedding(words, width), torch.nn.Linear(width, words)
    train = trainer(torch, torch.nn.Sequential(ends[0], *layers, ends[1]), lr=_LEARNING_RATE)
    return lambda share: train(torch.randint(words, (size, int(share * 64) * 8)))


def _convnet(size: int) -> Step:
    torch = _torch()
    train = trainer(
        torch, importlib.import_module("timm").create_model("resnet50"), lr=_LEARNING_RATE
    )
    return lambda _: train(torch.randn(size, 3, 224, 224))


def _generation(size: int) -> Step:
    torch, transformers = _torch(), importlib.import_module("transformers")
    shape = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 16}
    config = transformers.LlamaConfig(vocab_size=32_000, num_attention_heads=16, **shape)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    options = {"min_new_tokens": 8, "max_new_tokens": 8, "do_sample": False, "pad_token_id": 0}

    def step(share: float) -> float:
        prompts = torch.randint(1, config.vocab_size, (size, int(share * 512)))
        return model.generate(prompts, **options)[:, -1].sum().item()

    return step


def _analytics(size: int) -> Step:
    """Filters a table, sorts it by its keys, and sums its groups."""
    cupy = _cupy()
    keys = cupy.random.randint(0, 100_000, size * _MILLION, dtype=cupy.int32)
    values = cupy.random.random(size * _MILLION, dtype=cupy.float32)

    def step(share: float) -> float:
        chosen = values < share
        its_keys, its_values = keys[chosen], values[chosen]
        order = cupy.argsort(its_keys)
        totals = cupy.cumsum(its_values[order], dtype="float64")
        return float(totals[cupy.flatnonzero(cupy.diff(its_keys[order]))].mean())

    return step


def _jax(size: int) -> Step:
    jax, width = importlib.import_module("jax"), 2048
    keys = jax.random.split(jax.random.key(0), 13)
    state = [[jax.random.normal(key, (width, width)) * (2 / width) ** 0.5 for key in keys[1:]]]
    batch = jax.random.normal(keys[0], (size * 1000, width))

    def loss(weights: list[Any], values: Any) -> Any:
        return (functools.reduce(lambda x, w: jax.nn.gelu(x @ w), weights, values) ** 2).mean()

    @jax.jit
    def train(weights: list[Any], values: Any) -> tuple[Any, list[Any]]:
        value, slopes = jax.value_and_grad(loss)(weights, values)
        return value, [old - 0.01 * slope for old, slope in zip(weights, slopes, strict=True)]

    def step(_: float) -> float:
        value, state[0] = train(state[0], batch)
        return float(value)

    return step


def _mixed(size: int) -> Step:
    """CuPy makes the spectra of signals, and PyTorch trains on them."""
    torch, cupy, width = _torch(), _cupy(), 2048
    layers = [(torch.nn.Linear(width, width), torch.nn.GELU()) for _ in range(12)]
    train = trainer(
        torch, torch.nn.Sequential(*(each for pair in layers for each in pair)), lr=_LEARNING_RATE
    )

    def spectra(count: int) -> Any:
        signals = cupy.random.standard_normal((count, 4 * width), dtype=cupy.float32)
        return cupy.log1p(abs(cupy.fft.rfft(signals))[:, :width])

    return lambda share: train(torch.from_dlpack(spectra(int(share * size * 1000))))


@dataclass(frozen=True)
class Job:
    make: Callable[[int], Step]
    size: int
    unit: str
    libraries: tuple[str, ...]
    """What it imports, which is done before the GPU is touched."""
    shares: tuple[float, ...] = _SHARES
    """Of the steps that show whether a size fits."""


JOBS = {
    "transformer": Job(_transformer, 16, "sequences", ("torch", "torch._dynamo")),
    "convnet": Job(_convnet, 192, "images", ("torch", "torch._dynamo", "timm"), _EVEN_SHARES),
    "generation": Job(
        _generation, 64, "prompts", ("torch", "transformers.models.llama.modeling_llama")
    ),
    "analytics": Job(_analytics, 128, "million rows", ("cupy",)),
    "jax": Job(_jax, 32, "thousand rows", ("jax",), _EVEN_SHARES),
    "mixed": Job(_mixed, 48, "thousand signals", ("torch", "torch._dynamo", "cupy")),
}


def _use_rmm(kind: str) -> None:
    """As RMM's guide has it. By default its pool begins with half of the card's free memory."""
    rmm = importlib.import_module("rmm")
    if kind == "pool":
        rmm.reinitialize(pool_allocator=True)
    else:
        rmm.mr.set_current_device_resource(rmm.mr.CudaAsyncMemoryResource())
    if torch := sys.modules.get("torch"):
        hook = importlib.import_module("rmm.allocators.torch").rmm_torch_allocator
        torch.cuda.memory.change_current_allocator(hook)
    if cupy := sys.modules.get("cupy"):
        cupy.cuda.set_allocator(importlib.import_module("rmm.allocators.cupy").rmm_cupy_allocator)


def _run(job: Job, size: int, timed: bool) -> tuple[float, float]:
    step, seconds = job.make(size), 0.0
    results = [step(share) for share in (_SHARES if timed else job.shares)]
    if timed:
        start = time.perf_counter()
        results += [step(share) for share in _SHARES * _TIMED_ROUNDS]
        seconds = (time.perf_counter() - start) / (len(_SHARES) * _TIMED_ROUNDS)
    return seconds, results[-1]


def _empty_caches() -> None:
    gc.collect()
    if cupy := sys.modules.get("cupy"):
        cupy.fft.config.get_plan_cache().clear()
        cupy.get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def _serve(job: Job, rmm: str | None) -> None:
    for name in job.libraries:
        importlib.import_module(name)
    choose_allocator = functools.cache(lambda: rmm and _use_rmm(rmm))

    def answer(order: str) -> tuple[float, float] | None:
        how, size = order.split()
        choose_allocator()
        try:
            outcome = _run(job, int(size), timed=how == "time")
        except (MemoryError, RuntimeError, ValueError) as error:
            if not isinstance(error, MemoryError) and not _OUT_OF_MEMORY.search(str(error)):
                raise
            outcome = None
        if how == "try":
            _empty_caches()
        return outcome

    turns.answer_each(answer)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--rmm", choices=("pool", "async"))
    arguments = parser.parse_args()
    _serve(JOBS[arguments.job], arguments.rmm)
