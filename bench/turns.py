"""Processes that stay alive side by side and measure in turns, so that drift falls on all alike."""

import contextlib
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

ALLOCATORS = ("stock", "tenure")
EXPANDABLE_SEGMENTS = "PYTORCH_ALLOC_CONF=expandable_segments:True"


class WorkerError(Exception):
    """A worker has ended early. The message holds what it wrote to stderr."""


def import_torch(on_tenure: bool) -> Any:
    """For a worker. It checks that PyTorch has got the allocator that was asked for."""
    if on_tenure:
        importlib.import_module("tenure").install()
    torch = importlib.import_module("torch")
    if (torch.cuda.get_allocator_backend() == "tenure") != on_tenure:
        raise RuntimeError("PyTorch is not on the allocator that was to be measured")
    return torch


def serve(jobs: Mapping[str, Callable[[], object]]) -> None:
    """The worker's side: runs each job that is named on stdin, and answers with its result."""
    answer_each(lambda name: jobs[name]())


def answer_each(answer: Callable[[str], object]) -> None:
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)
        print("\nready", file=answers, flush=True)
        for line in sys.stdin:
            print(json.dumps(answer(line.rstrip("\n"))), file=answers, flush=True)


class Worker:
    def __init__(self, stack: contextlib.ExitStack, command: Sequence[str]) -> None:
        self._errors = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        self._process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))

    def wait_until_ready(self) -> None:
        while self._read() != "ready\n":
            pass

    def ask(self, job: str) -> Any:
        print(job, file=self._process.stdin, flush=True)
        return json.loads(self._read())

    def _read(self) -> str:
        if line := self._process.stdout.readline():
            return line
        self._errors.seek(0)
        raise WorkerError(self._errors.read().strip() or f"status {self._process.wait()}")


@dataclass
class Times:
    """Stock's and Tenure's, round by round."""

    stock: list[float]
    ours: list[float]

    def __add__(self, other: "Times") -> "Times":
        return Times(self.stock + other.stock, self.ours + other.ours)

    @property
    def medians(self) -> tuple[float, float]:
        return statistics.median(self.stock), statistics.median(self.ours)

    @property
    def ratio(self) -> float:
        """Tenure's over stock's, each within its round."""
        return statistics.median(b / a for a, b in zip(self.stock, self.ours, strict=True))

    @property
    def difference(self) -> float:
        """Tenure's less stock's, each within its round."""
        return statistics.median(b - a for a, b in zip(self.stock, self.ours, strict=True))


@dataclass(frozen=True)
class Pair:
    stock: Worker
    ours: Worker

    def race(self, job: str, rounds: int) -> Times:
        """After a warm-up. Who goes first changes with each round."""
        times: dict[Worker, list[float]] = {self.stock: [], self.ours: []}
        for number in range(1 + rounds):
            for worker in reversed(times) if number % 2 else times:
                times[worker].append(worker.ask(job))
        return Times(times[self.stock][1:], times[self.ours][1:])


@contextlib.contextmanager
def start_pairs(count: int, script: str, *arguments: str) -> Iterator[list[Pair]]:
    """Runs `script --worker ALLOCATOR arguments...` for each allocator, `count` times over."""
    with contextlib.ExitStack() as stack:
        workers = [
            Worker(stack, [sys.executable, script, "--worker", allocator, *arguments])
            for allocator in ALLOCATORS * count
        ]
        for worker in workers:
            worker.wait_until_ready()
        yield [*map(Pair, workers[::2], workers[1::2])]
