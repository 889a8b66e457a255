"""The `tenure` marker, which fails a test that leaks or goes over a limit.

pytest loads this wherever Tenure is installed, so the core is imported only for a marked test.
"""

import contextlib
import gc
import inspect
import re
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

import tenure

if TYPE_CHECKING:
    from tenure._stats import Counted

_KINDS: "tuple[Counted, ...]" = ("device", "host", "pinned", "managed", "shared", "kernel")
# The sizes that options take, in which only "MB" and its like are decimal.
_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([KMGT])(iB|B)?|B)?", re.IGNORECASE)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "tenure(limit=None, kind='device', allow_leaks=False): fail the test if it leaves memory "
        "of Tenure's allocated, or adds more than the limit to that kind at any moment",
    )


def pytest_collection_finish(session: pytest.Session) -> None:
    if any(item.get_closest_marker("tenure") for item in session.items):
        tenure.install()


# The older form of wrapper loads under every release of pytest.
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    marker = item.get_closest_marker("tenure")
    if marker is None:
        yield
        return
    faults: list[str] = []
    with contextlib.ExitStack() as stack:
        try:
            inspect.signature(_watch).bind(faults, *marker.args, **marker.kwargs)
            stack.enter_context(_watch(faults, *marker.args, **marker.kwargs))
        except (TypeError, ValueError) as error:
            faults.append(f"pytest.mark.tenure: {error}")
        outcome = yield
    # A failed test's traceback holds its variables, and its own error says more.
    if faults and outcome.excinfo is None:
        outcome.force_exception(pytest.fail.Exception("\n".join(faults), pytrace=False))


@contextlib.contextmanager
def _watch(
    faults: list[str],
    limit: int | str | None = None,
    kind: "Counted" = "device",
    allow_leaks: bool = False,
) -> Iterator[None]:
    from tenure._cli.output import format_bytes

    most = None if limit is None else _bytes(limit)
    before = _live()
    with tenure.measure_peak(kind) as peak:
        yield
    if most is not None and peak.added_bytes > most:
        faults.append(
            f"the test's peak of {kind} memory was {format_bytes(peak.added_bytes)} "
            f"({peak.added_bytes:,} bytes), over its limit of {limit}"
        )
    if not allow_leaks:
        faults += (
            f"the test leaked {format_bytes(size - before[each])} of {each} memory; "
            "`tenure run -o FILE` and `tenure report FILE` show the lines that hold it"
            for each, size in _live().items()
            if size > before[each]
        )


def _live() -> "dict[Counted, int]":
    from tenure import _core
    from tenure._stand_in.libraries import CLOSED_LIBRARIES

    gc.collect()
    return {
        kind: tenure.stats(kind).live_bytes
        - sum(_core.live_bytes_of(name, getattr(_core, kind.upper())) for name in CLOSED_LIBRARIES)
        for kind in _KINDS
    }


def _bytes(limit: int | str) -> int:
    size = _SIZE.fullmatch(str(limit).strip())
    if size is None:
        raise ValueError(f"the limit {limit!r} is not a size such as '1.5GiB'")
    number, prefix, suffix = size.groups()
    power = "KMGT".index(prefix.upper()) + 1 if prefix else 0
    return int(float(number) * (1000 if suffix in ("B", "b") else 1024) ** power)
