"""Trains a model on each of four streams at once, and compares the memory that is reserved for it.

The streams take turns layer by layer, on batches whose lengths vary, and are never synchronized.
The reserved peak is PyTorch's count. What is taken from the card includes the context and what
cuBLAS allocates for itself, and needs the GPU to have no other user.
"""

import argparse
import contextlib
import random
import sys
import time
from typing import Any

import machine
import turns
from holding import Driver

_STREAMS, _STEPS, _WIDTH, _LAYERS = 4, 40, 1024, 4
_ALLOCATORS = {
    "PyTorch": [],
    "PyTorch expandable": [turns.EXPANDABLE_SEGMENTS],
    "Tenure": [],
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worker", choices=_ALLOCATORS, help=argparse.SUPPRESS)
    if allocator := parser.parse_args().worker:
        turns.serve({"train": lambda: _measure(allocator)})
        return 0
    if not machine.announce():
        return 1
    print("| four streams, GiB | peak live | peak reserved | taken from the card | seconds |")
    print("| --- " * 5 + "|")
    driver = Driver()
    for name, variables in _ALLOCATORS.items():
        free = driver.free_bytes()
        with contextlib.ExitStack() as stack:
            command = ["env", *variables, sys.executable, __file__, "--worker", name]
            worker = turns.Worker(stack, command)
            worker.wait_until_ready()
            *sizes, seconds = worker.ask("train")
            sizes.append(free - driver.free_bytes())
        cells = " | ".join(f"{each / 2**30:.2f}" for each in sizes)
        print(f"| {name} | {cells} | {seconds:.2f} |")
    return 0


def _measure(allocator: str) -> tuple[int, int, float]:
    torch = turns.import_torch(on_tenure=allocator == "Tenure")
    seconds = _train(torch)
    return torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved(), seconds


def _train(torch: Any) -> float:
    options = {"device": "cuda", "dtype": torch.bfloat16}
    streams = [torch.cuda.Stream() for _ in range(_STREAMS)]

    def on_each(function: Any, *columns: Any) -> list[Any]:
        results = []
        for stream, *arguments in zip(streams, *columns, strict=True):
            with torch.cuda.stream(stream):
                results.append(function(*arguments))
        return results

    def new_layer() -> Any:
        return torch.nn.TransformerEncoderLayer(_WIDTH, 8, 4 * _WIDTH, batch_first=True, **options)

    def descend(output: Any, optimizer: Any) -> None:
        output.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    layers = [on_each(new_layer) for _ in range(_LAYERS)]
    optimizers = on_each(
        lambda *own: torch.optim.AdamW(torch.nn.ModuleList(own).parameters()), *layers
    )
    lengths, start = random.Random(0), time.perf_counter()
    for _ in range(_STEPS):
        batches = on_each(lambda: torch.randn(16, 64 * lengths.randint(1, 16), _WIDTH, **options))
        for layer in layers:
            batches = on_each(lambda own, batch: own(batch), layer, batches)
        on_each(descend, batches, optimizers)
    torch.cuda.synchronize()
    return time.perf_counter() - start


if __name__ == "__main__":
    sys.exit(main())
