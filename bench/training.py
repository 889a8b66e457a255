"""Trains PyTorch models on its own allocator and on Tenure, in one run on a GPU.

The LoRA model needs the packages transformers and peft. Its weights are random: nothing is fetched.
"""

import argparse
import gc
import importlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from typing import Any

import machine

_STARTS = 3
# Each figure's title, and the most that Tenure's may be over stock's: must, and aim.
_FIGURES = {
    "empty": ("`torch.empty`, us", 1, 0.8),
    "small": ("step of a small, launch-bound model, ms", 1.01, 0.95),
    "large": ("step of a large model, ms", 1.01, None),
    "lora": ("peak reserved in LoRA fine-tuning with checkpointing, GiB", 0.6, 0.45),
    "lora_live": ("peak live in that, GiB", None, None),
    "plain_lora": ("peak reserved without checkpointing, GiB", 0.6, 0.45),
    "plain_lora_live": ("peak live in that, GiB", None, None),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worker", choices=["stock", "tenure"], help=argparse.SUPPRESS)
    parser.add_argument("--with-lora", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        print(json.dumps(_measure(options.worker, options.with_lora)))
        return 0
    if not machine.announce():
        return 1
    runs: dict[str, list[dict[str, float]]] = {"stock": [], "tenure": []}
    for allocator in [*runs] * _STARTS:
        # Its figures are the same in every run.
        lora = [] if runs[allocator] else ["--with-lora"]
        output = subprocess.check_output([sys.executable, __file__, "--worker", allocator, *lora])
        runs[allocator].append(json.loads(output.splitlines()[-1]))
    print("| | stock | Tenure | Tenure / stock | must | aim | |")
    print("| --- " * 7 + "|")
    for name, (title, must, aim) in _FIGURES.items():
        stock, ours = (_median(each, name) for each in runs.values())
        ratio = ours / stock
        met = "aim met" if ratio <= (aim or 0) else "must met"
        verdict = "" if not must else met if ratio <= must else "**missed**"
        figures = f"{stock:.4g} | {ours:.4g} | {ratio:.3f}"
        print(f"| {title} | {figures} | {must or ''} | {aim or ''} | {verdict} |")
    stock, ours = (_median(each, "recording") - 1 for each in runs.values())
    print(f"\nRecording with Python's call sites slows the small model's step by {ours:.1%} on")
    print(f"Tenure (must 10%, aim 2%), and by {stock:.1%} with PyTorch's history recorder.")
    return 0


def _median(runs: list[dict[str, float]], name: str) -> float:
    return statistics.median(run[name] for run in runs if name in run)


def _measure(allocator: str, with_lora: bool) -> dict[str, float]:
    if allocator == "tenure":
        importlib.import_module("tenure").install()
    torch = importlib.import_module("torch")
    if (torch.cuda.get_allocator_backend() == "tenure") != (allocator == "tenure"):
        raise RuntimeError("PyTorch is not on the allocator that was to be measured")
    torch.manual_seed(0)
    figures = {}
    for name, checkpointing in (("lora", True), ("plain_lora", False)) if with_lora else ():
        _fine_tune(torch, checkpointing)
        figures[name] = torch.cuda.max_memory_reserved() / 2**30
        figures[f"{name}_live"] = torch.cuda.max_memory_allocated() / 2**30
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    device = torch.device("cuda")
    empties = timeit.repeat(lambda: torch.empty(4096, device=device), number=10_000, repeat=15)
    figures["empty"] = statistics.median(empties) / 10_000 * 1e6
    figures["large"] = _step_seconds(torch, width=2048, layers=12, tokens=1024, steps=1) * 1e3
    figures["small"] = _small_step_seconds(torch) * 1e3
    # In the same process, since a step's time differs more between processes than recording adds.
    with tempfile.TemporaryDirectory() as folder:
        if allocator == "tenure":
            importlib.import_module("tenure").set_option("trace_file", f"{folder}/trace")
        else:
            torch.cuda.memory._record_memory_history(stacks="python")
        figures["recording"] = _small_step_seconds(torch) * 1e3 / figures["small"]
        if allocator == "tenure" and not os.path.getsize(f"{folder}/trace"):
            raise RuntimeError("nothing was recorded")
    return figures


def _small_step_seconds(torch: Any) -> float:
    return _step_seconds(torch, width=64, layers=6, tokens=32, steps=10)


def _trainer(torch: Any, model: Any) -> Callable[[Any], None]:
    optimizer = torch.optim.AdamW(each for each in model.parameters() if each.requires_grad)

    def descend(loss: Any) -> None:
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return descend


def _step_seconds(torch: Any, width: int, layers: int, tokens: int, steps: int) -> float:
    options = {"batch_first": True, "device": "cuda", "dtype": torch.bfloat16}
    model = torch.nn.Sequential(
        *(torch.nn.TransformerEncoderLayer(width, 8, 4 * width, **options) for _ in range(layers))
    )
    descend = _trainer(torch, model)
    batch = torch.randn(8, tokens, width, device="cuda", dtype=torch.bfloat16)
    times = []
    for _ in range(13):
        start = time.perf_counter()
        for _ in range(steps):
            descend(model(batch).square().mean())
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / steps)
    return statistics.median(times[2:])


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
