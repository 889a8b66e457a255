"""Trains PyTorch models on its own allocator and on Tenure, in one run on a GPU.

The Llamas need the packages transformers and peft. Their weights are random: nothing is fetched.
"""

import argparse
import functools
import gc
import importlib
import os
import random
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import machine
import turns

_PARTS = ("steps", "lora")
_ROUNDS = {"empty": 15, "large": 7, "small": 31, "generate": 31}
_RECORDED = {"small": "the small model's step", "generate": "a token from the small Llama"}
_TITLES = {
    "empty": "`torch.empty`, us",
    "small": "step of a small, launch-bound model, ms",
    "large": "step of a large model, ms",
    "generate": "a token from a small Llama, ms",
    "lora": "peak reserved in LoRA fine-tuning with checkpointing, GiB",
    "lora_live": "peak live in that, GiB",
    "plain_lora": "peak reserved without checkpointing, GiB",
    "plain_lora_live": "peak live in that, GiB",
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worker", choices=turns.ALLOCATORS, help=argparse.SUPPRESS)
    parser.add_argument("--only", choices=_PARTS, help="one part")
    parser.add_argument("--starts", type=int, default=3, help="pairs of processes for the steps")
    arguments = parser.parse_args()
    if arguments.worker:
        _serve(arguments.worker)
        return 0
    if arguments.starts < 1:
        parser.error(f"--starts: {arguments.starts} is not above zero")
    if not machine.announce():
        return 1
    try:
        if arguments.only != "lora":
            _compare_steps(arguments.starts)
        if arguments.only != "steps":
            _compare_lora()
    except turns.WorkerError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


def _print_figures(figures: dict[str, turns.Times]) -> None:
    print("| | stock | Tenure | Tenure / stock |")
    print("| --- " * 4 + "|")
    for name, times in figures.items():
        stock, ours = times.medians
        print(f"| {_TITLES[name]} | {stock:.4g} | {ours:.4g} | {times.ratio:.3f} |")
    print(flush=True)


def _compare_steps(starts: int) -> None:
    figures = {name: turns.Times([], []) for name in _ROUNDS}
    recording = []
    for _ in range(starts):
        with turns.start_pairs(1, __file__) as (pair,):
            times = {name: pair.race(name, rounds) for name, rounds in _ROUNDS.items()}
            figures = {name: figures[name] + each for name, each in times.items()}
            recording.append(_costs_of_recording(pair, times))
    _print_figures(figures)
    print("| time added by recording with Python's call sites | Tenure | PyTorch's history |")
    print("| --- " * 3 + "|")
    for name, title in _RECORDED.items():
        costs = (each[name] for each in recording)
        ours, stock = (statistics.median(each) - 1 for each in zip(*costs, strict=True))
        print(f"| {title} | {ours:.1%} | {stock:.1%} |")
    print(flush=True)


def _compare_lora() -> None:
    """The peaks are the same in every run, and need no quiet."""
    with turns.start_pairs(1, __file__) as (pair,), ThreadPoolExecutor() as threads:
        stock, ours = threads.map(turns.Worker.ask, (pair.stock, pair.ours), ["lora"] * 2)
    _print_figures({name: turns.Times([stock[name]], [ours[name]]) for name in stock})


def _costs_of_recording(
    pair: turns.Pair, with_neither: dict[str, turns.Times]
) -> dict[str, tuple[float, float]]:
    """Tenure's and PyTorch's. Each begins while the other process goes on as before."""

    def ratios_once_recording(worker: turns.Worker) -> dict[str, float]:
        worker.ask("record")
        return {name: pair.race(name, _ROUNDS[name]).ratio for name in _RECORDED}

    with_ours, with_both = map(ratios_once_recording, (pair.ours, pair.stock))
    if not pair.ours.ask("recorded bytes"):
        raise turns.WorkerError("nothing was recorded")
    return {
        name: (ratio / with_neither[name].ratio, ratio / with_both[name])
        for name, ratio in with_ours.items()
    }


def _serve(allocator: str) -> None:
    torch = turns.import_torch(on_tenure=allocator == "tenure")
    torch.manual_seed(0)
    device = torch.device("cuda")
    empty = timeit.Timer(lambda: torch.empty(4096, device=device))
    # The models are made at their first use, since a worker for LoRA's peaks must have none.
    stepper = functools.cache(functools.partial(_stepper, torch))
    generator = functools.cache(functools.partial(_generator, torch))

    with tempfile.TemporaryDirectory() as folder:
        trace = f"{folder}/trace"

        def record() -> None:
            if allocator == "tenure":
                importlib.import_module("tenure").set_option("trace_file", trace)
            else:
                torch.cuda.memory._record_memory_history(stacks="python")

        turns.serve(
            {
                "lora": lambda: _lora_peaks(torch),
                "empty": lambda: empty.timeit(5000) / 5000 * 1e6,
                "large": lambda: stepper(width=2048, layers=12, tokens=1024)(1),
                "small": lambda: stepper(width=64, layers=6, tokens=32)(4),
                "generate": lambda: generator()(),
                "record": record,
                "recorded bytes": lambda: os.path.getsize(trace),
            }
        )


def _lora_peaks(torch: Any) -> dict[str, float]:
    peaks = {}
    for name, checkpointing in ("lora", True), ("plain_lora", False):
        _fine_tune(torch, checkpointing)
        peaks[name] = torch.cuda.max_memory_reserved() / 2**30
        peaks[f"{name}_live"] = torch.cuda.max_memory_allocated() / 2**30
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    return peaks


def _trainer(torch: Any, model: Any) -> Callable[[Any], None]:
    optimizer = torch.optim.AdamW(each for each in model.parameters() if each.requires_grad)

    def descend(loss: Any) -> None:
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return descend


def _stepper(torch: Any, width: int, layers: int, tokens: int) -> Callable[[int], float]:
    """Returns a function that takes so many steps, and gives the milliseconds for each."""
    options = {"batch_first": True, "device": "cuda", "dtype": torch.bfloat16}
    model = torch.nn.Sequential(
        *(torch.nn.TransformerEncoderLayer(width, 8, 4 * width, **options) for _ in range(layers))
    )
    descend = _trainer(torch, model)
    batch = torch.randn(8, tokens, width, device="cuda", dtype=torch.bfloat16)

    def take(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            descend(model(batch).square().mean())
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / steps * 1e3

    take(2)
    return take


def _generator(torch: Any) -> Callable[[], float]:
    """Returns a function that generates a few tokens, and gives the milliseconds for each."""
    transformers, tokens = importlib.import_module("transformers"), 12
    shape = {"hidden_size": 512, "intermediate_size": 1408, "num_hidden_layers": 8}
    config = transformers.LlamaConfig(vocab_size=32_000, num_attention_heads=8, **shape)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    prompt = torch.randint(config.vocab_size, (1, 32), device="cuda")

    def generate() -> float:
        start = time.perf_counter()
        model.generate(prompt, min_new_tokens=tokens, max_new_tokens=tokens, pad_token_id=0)
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / tokens * 1e3

    return generate


def _fine_tune(torch: Any, checkpointing: bool) -> None:
    """A Llama of a billion parameters, on batches of four texts of 64 to 1024 tokens."""
    transformers, peft = map(importlib.import_module, ("transformers", "peft"))
    shape = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22}
    config = transformers.LlamaConfig(vocab_size=32_000, num_key_value_heads=4, **shape)
    with torch.device("cuda"):
        base = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    if checkpointing:
        base.gradient_checkpointing_enable({"use_reentrant": False})
    model = peft.get_peft_model(base, peft.LoraConfig(r=16, target_modules="all-linear")).train()
    descend, lengths = _trainer(torch, model), random.Random(0)
    for _ in range(24):
        tokens = torch.randint(config.vocab_size, (4, lengths.randint(64, 1024)), device="cuda")
        descend(model(input_ids=tokens, labels=tokens, use_cache=False).loss)


if __name__ == "__main__":
    sys.exit(main())
