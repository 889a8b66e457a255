"""The workers of spilling.py: ordinary jobs, which know nothing of Tenure.

Each makes a function that takes one step and returns a number that depends on all steps so far."""

import functools
import importlib
import itertools
import os
import random
import sys
import time
from collections.abc import Callable
from typing import Any

import turns
from trainer import trainer

Step = Callable[[], float]

_ARRAYS, _ELEMENTS = 24, 1 << 26
# A turn of a model is timed in parts, between which the job that it is compared with runs.
PARTS_OF_A_TURN, _TOKENS_IN_A_PART = 30, 100


def _torch() -> Any:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch = importlib.import_module("torch")
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.manual_seed(0)
    torch.set_default_device("cuda")
    return torch


def _transformer() -> Step:
    torch = _torch()
    layers = (torch.nn.TransformerEncoderLayer(1536, 12, 6144, batch_first=True) for _ in range(16))
    return functools.partial(
        trainer(torch, torch.nn.Sequential(*layers)), torch.randn(8, 512, 1536)
    )


def _convnet() -> Step:
    torch = _torch()
    model = importlib.import_module("timm").create_model("resnet50")
    return functools.partial(trainer(torch, model), torch.randn(256, 3, 224, 224))


def _generation() -> Step:
    torch, transformers = _torch(), importlib.import_module("transformers")
    shape = {"hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 28}
    config = transformers.LlamaConfig(vocab_size=32_000, num_attention_heads=24, **shape)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    state = {"input_ids": torch.randint(config.vocab_size, (1, 16)), "past_key_values": None}

    @torch.no_grad()
    def step() -> float:
        output = model(**state, use_cache=True)
        state["input_ids"] = output.logits[:, -1:].argmax(-1)
        state["past_key_values"] = output.past_key_values
        return output.logits.float().sum().item()

    return step


def _two_models(parts_of_a_turn: int = PARTS_OF_A_TURN) -> Step:
    torch, width = _torch(), 8192
    models = [
        [torch.randn(width, width, dtype=torch.bfloat16) / width**0.5 for _ in range(24)]
        for _ in range(2)
    ]

    parts = itertools.cycle([model for model in models for _ in range(parts_of_a_turn)])

    def step() -> float:
        values, model = torch.ones(width, dtype=torch.bfloat16), next(parts)
        for _ in range(_TOKENS_IN_A_PART):
            for weights in model:
                values = (weights @ values).sin()
        return values.float().sum().item()

    return step


def _wandering(library: str) -> Step:
    """A step reads each array once, in a new order and with operations that are drawn by lot."""
    xp, lots = importlib.import_module(library), random.Random(0)
    arrays = [xp.arange(_ELEMENTS, dtype="uint32") * (2 * n + 40503) for n in range(_ARRAYS)]
    operations = [
        lambda array: array.sum(),
        lambda array: (array >> 7).max(),
        lambda array: xp.sort(array)[_ELEMENTS // 3],
        lambda array: xp.cumsum(array)[-1],
    ]

    def step() -> float:
        chosen = lots.sample(arrays, _ARRAYS)
        return sum(int(lots.choice(operations)(array)) % 1_000_003 for array in chosen)

    return step


# Each with the module that takes longest to import.
JOBS: dict[str, tuple[str, Callable[[], Step]]] = {
    "transformer": ("torch._dynamo", _transformer),
    "convnet": ("timm", _convnet),
    "generation": ("transformers.models.llama.modeling_llama", _generation),
    "cupy": ("cupy", functools.partial(_wandering, "cupy")),
    "jax": ("jax.numpy", functools.partial(_wandering, "jax.numpy")),
    "two-models": ("torch._inductor.config", _two_models),
}


def _serve(module: str, make: Callable[[], Step]) -> None:
    """The job takes its memory at the first step."""
    importlib.import_module(module)
    made = functools.cache(make)

    def timed() -> tuple[float, float]:
        step, start = made(), time.perf_counter()
        result = step()
        return time.perf_counter() - start, result

    turns.serve({"pid": os.getpid, "step": timed})


if __name__ == "__main__":
    module, make = JOBS[sys.argv[1]]
    _serve(module, functools.partial(make, *map(int, sys.argv[2:])))
