"""PyTorch's memory snapshots, in `tenure report` and `tenure replay`."""

import gzip
import json
import os
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reporting import facts, lines, run
from support import tenure

from tenure._cli.output import CommandError

MIB = 1 << 20
BASE = 0x7F00_0000_0000
Entry = dict[str, Any]
Write = Any


def frames(line: int) -> list[Entry]:
    """As PyTorch lists them: the innermost first, and with those of C++."""
    places = [
        ("??", 0, "torch::unwind::unwind()"),
        ("/env/site-packages/torch/nn/linear.py", 114, "forward"),
        ("/src/Python/ceval.c", 2084, "_PyEval_EvalFrameDefault"),
        ("train.py", line, "step"),
        ("/src/Modules/" + "long/" * 60 + "main.c", 670, "Py_RunMain"),
    ]
    return [{"filename": file, "line": at, "name": name} for file, at, name in places]


def event(action: str, mib_at: int, mib: int, line: int = 1, **more: object) -> Entry:
    fields = {"addr": BASE + mib_at * MIB, "size": mib * MIB, "stream": 0, "frames": frames(line)}
    return {"action": action, **fields, **more}


def segment(mib_at: int, *blocks: tuple[int, str], device: int = 0) -> Entry:
    return {
        "device": device,
        "address": BASE + mib_at * MIB,
        "total_size": sum(mib for mib, _ in blocks) * MIB,
        "segment_pool_id": (0, 0),
        "is_expandable": False,
        "blocks": [
            {"size": mib * MIB, "requested_size": mib * MIB, "state": state, "frames": frames(mib)}
            for mib, state in blocks
        ],
    }


def sample() -> Entry:
    """Blocks of 12 and 8 MiB are older than the history, in which the second is freed."""
    history = [
        event("segment_alloc", 100, 40),
        event("alloc", 100, 30, 10),
        event("free_requested", 100, 30),
        event("alloc", 130, 4, 20, stream=0x55),
        event("free_completed", 100, 30),
        event("free_completed", 12, 8),
        {"action": "oom", "size": 900 * MIB, "stream": 0, "device_free": 7, "frames": frames(30)},
        event("snapshot", 0, 0),
    ]
    for index, each in enumerate(history):
        each["time_us"] = 1_700_000_000_000_000 + index * 500_000
    segments = [
        segment(0, (12, "active_allocated"), (8, "inactive")),
        segment(100, (30, "inactive"), (4, "active_allocated"), (6, "inactive")),
    ]
    return {"segments": segments, "device_traces": [history, []], "allocator_settings": {"a": 0.5}}


def saved(write: Write, content: object) -> list[str]:
    return [str(write(pickle.dumps(content), "snapshot.pickle"))]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_a_history_is_reported_like_a_trace(write: Write, protocol: int, pack: Any) -> None:
    found = facts([str(write(pack(pickle.dumps(sample(), protocol)), "any name"))])
    (heap,) = found["heaps"]
    assert (heap["name"], heap["allocations"], heap["peak_seconds"]) == ("device 0", 2, 1.5)
    assert (heap["peak"]["live_bytes"], heap["peak_reserved_bytes"]) == (34 * MIB, 60 * MIB)
    assert lines(heap["peak"]["lines"]) == [(10, 30 * MIB), (20, 4 * MIB)]
    assert [(it["at"]["line"], it["largest_bytes"]) for it in found["failures"]] == [
        (30, 900 * MIB)
    ]
    assert (found["leaks"], found["processes"][0]["ending"]) == ([], "snapshot")


def test_the_report_says_what_is_older_than_the_history(write: Write, tmp_path: Path) -> None:
    paths, page = saved(write, sample()), tmp_path / "page.html"
    for shown in run(paths, html=str(page))[1], page.read_text():
        assert "20.0 MiB was allocated before the history begins" in shown
    with pytest.raises(CommandError, match="not overwritten"):
        run(paths, csv=paths[0])


def test_a_replay_is_set_beside_what_pytorch_reserved(write: Write) -> None:
    (path,) = saved(write, sample())
    result = json.loads(tenure("replay", path, "--json").stdout)
    keys = "events", "streams", "earlier_frees", "failed_allocations"
    assert [result[key] for key in keys] == [3, 2, 1, 1]
    keys = "peak_live_bytes", "earlier_bytes", "pytorch_reserved_bytes"
    assert [result[key] / MIB for key in keys] == [34, 20, 60]
    ours = result["peak_reserved_bytes"] / MIB + 20
    assert f"{ours:.1f} MiB, which is {60 - ours:.1f} MiB less" in tenure("replay", path).stdout


@pytest.mark.parametrize("only_segments", [False, True])
def test_without_a_history_the_live_blocks_are_shown(write: Write, only_segments: bool) -> None:
    segments = [*sample()["segments"], segment(200, (2, "active_pending_free"), device=3)]
    content = segments if only_segments else {"segments": segments, "device_traces": [[]]}
    first, second = facts(saved(write, content))["heaps"]
    assert lines(first["exit"]["lines"]) == [(12, 12 * MIB), (4, 4 * MIB)]
    assert (second["name"], second["peak"]["live_bytes"]) == ("device 3", 2 * MIB)


def test_a_backward_pass_is_named_by_its_node(write: Write) -> None:
    names = "at::empty()", "torch::autograd::generated::MmBackward0::apply(std::vector)", "clone"
    alloc = event("alloc", 0, 1, frames=[{"filename": "??", "line": 0, "name": it} for it in names])
    text = run(saved(write, {"device_traces": [[alloc]]}))[1]
    assert "(backward pass) in MmBackward0" in text
    assert "has no times" in text


def test_a_tuple_may_lie_across_two_of_the_pickles_frames(write: Write) -> None:
    content = sample() | {"pools": [(number, number) for number in range(100_000)]}
    assert facts(saved(write, content))["heaps"][0]["allocations"] == 2


class MakesAFolder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def __reduce__(self) -> tuple[object, ...]:
        return os.mkdir, (str(self._path),)


@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_a_pickle_that_names_a_function_is_not_run(
    write: Write, tmp_path: Path, protocol: int
) -> None:
    content = sample() | {"more": MakesAFolder(tmp_path / "made")}
    path = write(pickle.dumps(content, protocol), "snapshot.pickle")
    with pytest.raises(CommandError, match="names a class" if protocol else "is not a trace"):
        run([str(path)])
    assert (tenure("replay", path).returncode, list(tmp_path.iterdir())) == (1, [])


WHOLE = pickle.dumps(sample())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps(OrderedDict(sample())), "names a class or a function"),
        (WHOLE[:-1], "cut short"),
        (WHOLE[: len(WHOLE) // 2], "cut short"),
        (gzip.compress(WHOLE)[:-20], "damaged gzip"),
        (gzip.compress(WHOLE + bytes(20 * MIB)), "gzip bomb"),
        (pickle.dumps({"weights": [1.0]}), "neither 'segments' nor 'device_traces'"),
        (pickle.dumps({"segments": [{}]}), "'address' is missing"),
        (pickle.dumps({"device_traces": [[event("alloc", 0, -1)]]}), "'size' is -1048576"),
        (pickle.dumps({"device_traces": [[event("alloc", 0, 1)] * 999] * 99}), "repeats its lists"),
        (pickle.dumps({((1,),): 1}), "with TUPLE1"),
        (b"\x80\x02}r\xff\xff\xff\x7f.", "with LONG_BINPUT"),
        (b"\x80\x02h\x07.", "damaged pickle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_snapshot_gets_its_cause(write: Write, content: bytes, cause: str) -> None:
    with pytest.raises(CommandError, match=cause):
        run([str(write(content, "snapshot.pickle"))])


def test_a_snapshot_past_the_limit_is_refused_unread(write: Write) -> None:
    path = write(WHOLE, "large.pickle")
    os.truncate(path, 3 << 30)
    with pytest.raises(CommandError, match="over 2 GiB"):
        run([str(path)])


WILD = st.sampled_from([None, -1, 0, 1 << 47, 1 << 70, 0.5, "alloc", [], [[]], [{}], {}])


@settings(max_examples=150)
@given(st.data())
def test_a_wild_value_gives_a_report_or_a_message(write: Write, data: st.DataObject) -> None:
    content = holder = sample()
    while True:
        key = data.draw(
            st.sampled_from(list(holder if type(holder) is dict else range(len(holder))))
        )
        if (
            type(holder[key]) not in (dict, list)
            or not holder[key]
            or data.draw(st.integers(0, 9)) == 9
        ):
            break
        holder = holder[key]
    holder[key] = data.draw(WILD)
    (path,) = saved(write, content)
    try:
        outcome = run([path])[1]
    except CommandError as error:
        outcome = str(error)
    assert outcome.startswith((path, "process"))
