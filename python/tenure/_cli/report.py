"""`tenure report`: says who held the memory in one or more traces."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import fields
from itertools import islice
from typing import Any, TextIO

from tenure._cli.output import CommandError, say
from tenure._cli.recording import files_of_run
from tenure._cli.report_text import describe, describe_leaks
from tenure._trace.changes import Accounts
from tenure._trace.export import write_csv
from tenure._trace.file import TraceError, TraceFile, is_snapshot, is_trace
from tenure._trace.findings import Report, find
from tenure._trace.leaks import leaks_and_growth
from tenure._trace.page import page_data
from tenure._trace.peaks import Peaks
from tenure._trace.process import Process
from tenure._trace.snapshot_file import open_recording
from tenure._trace.text import printable

# For the totals, the peaks and the growth. Each output file takes one more.
_READINGS = 3
# Enough to hide the cost of a write, and a few MiB at most.
_JSON_PIECES = 256


def report(
    paths: list[str], as_json: bool, fail_on_leak: bool, html: str | None, csv: str | None
) -> int:
    outputs = [path for path in (html, csv) if path is not None]
    # An export is of one process, so it takes the file that was named if there is one.
    if csv is None or not all(map(os.path.lexists, paths)):
        paths = list(dict.fromkeys(each for path in paths for each in files_of_run(path)))
    try:
        with _progress() as (advance, expect):
            files = _distinct([open_recording(path, advance) for path in paths])
            if csv is not None and len(files) > 1:
                raise CommandError(f"--csv exports one trace, but {len(files)} were given")
            _check_outputs(outputs)
            expect(sum(file.size for file in files) * (_READINGS + len(outputs)))

            processes = [Process(file) for file in files]
            peaks = Peaks(Accounts(processes))
            findings = find(peaks)
            if html is not None:
                from tenure._page import render

                page = render(page_data(findings, peaks))
                with _create(html) as output:
                    output.write(page)
            if csv is not None:
                with _create(csv) as output:
                    write_csv(processes[0], output)
    except TraceError as error:
        raise CommandError(printable(str(error))) from None

    if as_json:
        _print_json(findings)
    else:
        text = describe(findings, processes, sys.stdout)
        encoding = getattr(sys.stdout, "encoding", "ascii")
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    return 1 if fail_on_leak and (findings.leaks or findings.misuses) else 0


def print_problems(paths: list[str]) -> None:
    """Writes the leaks to stderr, if there are any. A file that cannot be read is only named."""
    processes = {}
    for path in paths:
        with _saying_errors():
            file = TraceFile(path)
            processes[file.identity] = Process(file)
    with _saying_errors():
        leaks, _ = leaks_and_growth(list(processes.values()))
        if leaks:
            say(f"leaks\n{describe_leaks(leaks, list(processes.values()), sys.stderr)}")


def _print_json(findings: Report) -> None:
    """A little at a time: every line repeats its texts, so the whole can dwarf the trace."""

    def keys(value: Any) -> dict[str, Any]:
        return {field.name: getattr(value, field.name) for field in fields(value)}

    pieces = json.JSONEncoder(default=keys).iterencode(findings)
    while text := "".join(islice(pieces, _JSON_PIECES)):
        print(text, end="")
    print(flush=True)


@contextlib.contextmanager
def _saying_errors() -> Iterator[None]:
    try:
        yield
    except TraceError as error:
        say(printable(str(error)))


def _distinct(files: list[TraceFile]) -> list[TraceFile]:
    first: dict[tuple[int, int], TraceFile] = {}
    for file in files:
        first.setdefault(file.identity, file)
    return list(first.values())


def _check_outputs(paths: list[str]) -> None:
    # This protects the inputs, and also the first trace of `--html *.trace`.
    for path in filter(is_trace, paths):
        raise CommandError(f"{printable(path)} is a trace, and is not overwritten")
    for path in filter(is_snapshot, paths):
        raise CommandError(f"{printable(path)} is a pickle, and is not overwritten")
    if len({os.path.realpath(path) for path in paths}) < len(paths):
        raise CommandError("--html and --csv name the same file")


@contextlib.contextmanager
def _create(path: str) -> Iterator[TextIO]:
    try:
        with open(path, "w", encoding="utf-8") as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CommandError(f"cannot write {printable(path)}: {error.strerror}") from None


@contextlib.contextmanager
def _progress() -> Iterator[tuple[Callable[[int], None], Callable[[int], None]]]:
    """A bar on a terminal. Yields a function that takes bytes read, and one for their total."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield (lambda _: None), (lambda _: None)
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("reading", total=None)
        yield (lambda count: bar.advance(task, count)), (lambda all: bar.update(task, total=all))
