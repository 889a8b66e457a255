"""Runs `tenure report` within the test's own process."""

import contextlib
import io
import json
from typing import Any

from tenure._cli.report import report
from tenure._trace.changes import Accounts
from tenure._trace.file import TraceFile
from tenure._trace.findings import find
from tenure._trace.page import page_data
from tenure._trace.peaks import Peaks
from tenure._trace.process import Process


def run(
    paths: list[str], as_json: bool = False, html: str | None = None, csv: str | None = None
) -> tuple[int, str]:
    """The status under --fail-on-leak, and the output."""
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as output:
        status = report(paths, as_json, True, html, csv)
    return status, output.buffer.getvalue().decode()


def facts(paths: list[str]) -> Any:
    return json.loads(run(paths, as_json=True)[1])


def page(paths: list[str]) -> Any:
    peaks = Peaks(Accounts([Process(TraceFile(path)) for path in paths]))
    return json.loads(json.dumps(page_data(find(peaks), peaks)))


def lines(rows: list[Any]) -> list[tuple[int | None, int]]:
    return [(row["at"] and row["at"]["line"], row["bytes"]) for row in rows]
