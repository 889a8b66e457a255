"""Times the way of a 32 MiB tensor to another process through torch.multiprocessing, and back.

It uses the tenure package that this Python finds."""

import argparse
import importlib
import sys
import time
from typing import Any

import machine
import turns

_ELEMENTS, _TENSORS, _ROUNDS = 1 << 22, 20, 15
_PATIENCE_SECONDS = 60


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worker", choices=turns.ALLOCATORS, help=argparse.SUPPRESS)
    if allocator := parser.parse_args().worker:
        _serve(allocator)
        return 0
    if not machine.announce():
        return 1
    try:
        with turns.start_pairs(1, __file__) as (pair,):
            times = pair.race("send", _ROUNDS)
    except turns.WorkerError as error:
        print(error, file=sys.stderr)
        return 1
    stock, ours = times.medians
    print("| ms | stock | Tenure | Tenure / stock |\n| --- | --- | --- | --- |")
    print(f"| fill, send, read and drop 32 MiB | {stock:.3g} | {ours:.3g} | {times.ratio:.3f} |")
    return 0


def _serve(allocator: str) -> None:
    torch = turns.import_torch(on_tenure=allocator == "tenure")
    processes = importlib.import_module("torch.multiprocessing").get_context("spawn")
    tensors, answers = processes.Queue(), processes.Queue()
    receiver = processes.Process(target=_receive, args=(tensors, answers), daemon=True)
    receiver.start()

    def send() -> float:
        start = time.perf_counter()
        for value in range(_TENSORS):
            tensors.put(torch.full([_ELEMENTS], value, device="cuda"))
            if answers.get(timeout=_PATIENCE_SECONDS) != value:
                raise RuntimeError("a tensor arrived with other values")
        return (time.perf_counter() - start) / _TENSORS * 1e3

    turns.serve({"send": send})
    tensors.put(None)
    receiver.join()


def _receive(tensors: Any, answers: Any) -> None:
    while (tensor := tensors.get()) is not None:
        last = int(tensor[-1])
        del tensor
        answers.put(last)


if __name__ == "__main__":
    sys.exit(main())
