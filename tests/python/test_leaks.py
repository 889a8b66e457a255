"""What the report calls a leak and what it does not, on traces shaped like real jobs'."""

from collections.abc import Callable
from typing import Any

import pytest
import trace_writer as w
from reporting import facts, lines, page, run
from trace_writer import Writer

from tenure._trace import records

MIB = 1 << 20
Frame = int | tuple[str, int, str, int]
Save = Callable[..., list[str]]


def library(file: str, line: int, function: str) -> Frame:
    return f"/env/site-packages/{file}", line, function, 1


TRAIN = 40, library("trainer.py", 100, "Trainer.train")
MODEL = library("model.py", 10, "Model.forward")
HEAD = library("model.py", 20, "Model.forward")
CALL = library("module.py", 5, "Module._call_impl")
LINEAR = library("linear.py", 7, "Linear.forward")
BACKWARD = library("tensor.py", 9, "Tensor.backward")


def forward(trace: Writer, caller: tuple[Frame, ...], layers: int) -> list[Any]:
    """Each layer keeps ten activations, from ten stacks."""
    return [
        trace.allocate(
            MIB, *caller, MODEL, library("layer.py", line, "Layer.forward"), owner="torch"
        )
        for _ in range(layers)
        for line in range(1, 11)
    ]


def backward(trace: Writer, caller: tuple[Frame, ...], activations: list[Any]) -> list[Any]:
    """Part of it runs on a thread that has only a library's frames."""
    gradients = []
    for activation in reversed(activations):
        gradients.append(trace.allocate(1000, *caller, BACKWARD, owner="torch"))
        trace.briefly(8, library("function.py", 3, "apply"), owner="torch")
        trace.free(activation)
    return gradients


def trainer(steps: int = 60, keep: str = "") -> Writer:
    """The user's only line is the call of train(), which also makes the optimizer's state."""
    trace = Writer()
    for _ in range(200):
        trace.allocate(40 * MIB, 30, library("module.py", 2, "Module._apply"), owner="torch")
    for step in range(steps):
        trace.clock(step)
        trace.briefly(MIB, *TRAIN, library("data.py", 1, "to_device"), owner="torch")
        activations = forward(trace, TRAIN, layers=3)
        logits = trace.allocate(62 * MIB + MIB // 2, *TRAIN, HEAD, CALL, LINEAR, owner="torch")
        gradients = backward(trace, TRAIN, activations)
        for _ in range(0 if step else 100):
            trace.allocate(MIB, *TRAIN, library("adam.py", 4, "Adam.step"), owner="torch")
        for block in [logits][keep == "logits" :] + gradients[2 * (keep == "gradients") :]:
            trace.free(block)
    return trace


def exited(trace: Writer, status: int = 0) -> Writer:
    """As Python ends, it frees nothing here."""
    trace.exit()
    return trace.end(status=status)


def test_a_correct_job_has_no_leak_though_its_model_is_never_freed(save: Save) -> None:
    found = facts(save(exited(trainer())))
    assert (found["leaks"], found["growing"]) == ([], [])
    assert found["heaps"][0]["exit"]["live_bytes"] == 8100 * MIB


@pytest.mark.parametrize("chunk", [500, 1 << 16])
def test_a_leak_under_one_line_is_named_by_its_stack(
    save: Save, chunk: int, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(records, "CHUNK_RECORDS", chunk)
    paths = save(exited(trainer(keep="logits")))
    (leak,) = facts(paths)["leaks"]
    assert [(it["place"]["line"], it["in_library"]) for it in leak["stack"]] == [
        (40, False),
        *((line, True) for line in (100, 20, 5, 7)),
    ]
    status, text = run(paths)
    assert status == 1
    assert (
        "3.7 GiB of device 0 kept growing: 60 blocks of 62.5 MiB, one each step\n"
        "> app.py:40 in main\n"
        "  trainer.py:100 in Trainer.train\n"
    ) in text
    assert "3.7 GiB  60 blocks of 62.5 MiB   app.py:40 > model.py:20 > linear.py:7" in text
    assert page(paths)["leaks"][0]["stack"][-1] == ["linear.py:7 in Linear.forward", 1]


def test_a_leak_in_the_backward_pass_is_found_among_its_other_blocks(save: Save) -> None:
    assert "120 blocks of 1000 B, 2 each step" in run(save(exited(trainer(keep="gradients"))))[1]


def test_ranks_with_one_stack_have_one_leak(save: Save) -> None:
    ranks = [exited(trainer(20, "logits")) for _ in range(2)]
    (leak,) = facts(save(*ranks))["leaks"]
    assert (leak["blocks"], leak["steps"], leak["processes"]) == (40, 40, [0, 1])


def test_blocks_that_were_never_freed_are_told_apart_by_their_callers(save: Save) -> None:
    trace = Writer()
    for size, caller in (300, 1), (200, 2), (100, 1):
        trace.allocate(size, caller, 9)
    leaks = facts(save(trace.end()))["leaks"]
    assert [(it["stack"][0]["place"]["line"], it["bytes"], it["block_bytes"]) for it in leaks] == [
        (1, 400, None),
        (2, 200, 200),
    ]


@pytest.mark.parametrize("until", ["it dies", "the forward pass ends", "the backward pass ends"])
def test_one_pass_through_many_layers_is_no_leak(save: Save, until: str) -> None:
    trace = Writer()
    activations = forward(trace, (1,), layers=48)
    if until == "the backward pass ends":
        backward(trace, (2,), activations)
    found = facts(save(exited(trace, status=int(until == "it dies"))))
    assert found["leaks"] == []
    assert {"one pass" in each["no_leak_because"] for each in found["growing"]} == {True}


@pytest.mark.parametrize("calls", [1, 20])
def test_keys_and_values_are_a_leak_only_if_kept_from_call_to_call(save: Save, calls: int) -> None:
    trace = Writer()
    for _ in range(calls):
        for _ in range(32 if calls == 1 else 4):
            for activation in forward(trace, (1,), layers=1)[2:]:
                trace.free(activation)
        trace.briefly(MIB, 1, HEAD, owner="torch")
    found = facts(save(exited(trace)))
    assert (len(found["growing"]), len(found["leaks"])) == (2, 0 if calls == 1 else 2)


@pytest.mark.parametrize(("kept", "stacks"), [("outputs", 1), ("graphs", 11)])
def test_a_loop_that_only_calls_its_model_can_leak(save: Save, kept: str, stacks: int) -> None:
    trace = Writer()
    for _ in range(30):
        activations = forward(trace, (1,), layers=12)
        trace.allocate(MIB, 1, HEAD, owner="torch")
        for block in activations if kept == "outputs" else ():
            trace.free(block)
    assert len(facts(save(exited(trace)))["leaks"]) == stacks


def test_a_sequence_that_is_replaced_by_a_longer_one_is_no_leak(save: Save) -> None:
    trace = Writer()
    tokens = trace.allocate(8, 1, owner="torch")
    for length in range(2, 100):
        longer = trace.allocate(8 * length, 2, owner="torch")
        trace.free(tokens)
        tokens = longer
    status, text = run(save(exited(trace)))
    assert (status, "larger blocks took the place of smaller ones" in text) == (0, True)


def test_weights_that_many_stacks_make_in_turn_are_no_leak(save: Save) -> None:
    trace = Writer()
    for _ in range(40):
        for line in range(20):
            trace.allocate(MIB, 1, library("model.py", line, "Layer.__init__"), owner="torch")
    for _ in range(100):
        trace.briefly(MIB, 2, owner="torch")
    assert facts(save(exited(trace)))["growing"] == []


@pytest.mark.parametrize("status", [0, 1])
@pytest.mark.parametrize(
    ("frames", "is_data"),
    [
        ((1, library("torch/nn/modules/module.py", 2, "Module._apply")), False),
        ((1, 2, library("torch/nn/modules/linear.py", 2, "Linear.__init__")), False),
        ((library("threading.py", 1, "Thread.run"), library("loading.py", 2, "copy")), False),
        ((1, library("numba/devicearray.py", 2, "DeviceNDArray.__init__")), True),
    ],
    ids=["moved", "built", "on a thread", "arrays"],
)
def test_a_program_that_only_loads_has_no_leak(
    save: Save, frames: tuple[Frame, ...], is_data: bool, status: int
) -> None:
    trace = Writer()
    for _ in range(300):
        trace.allocate(MIB, *frames, owner="torch")
    code, text = run(save(exited(trace, status)))
    assert (code, "only loads data" in text, "built or loaded" in text) == (0, is_data, not is_data)


def test_in_python_only_what_the_script_took_by_hand_is_never_freed(save: Save) -> None:
    trace = Writer()
    trace.allocate(6, 1)
    trace.allocate(5, 2, owner="libffi.so.8")
    trace.allocate(4, 3, library("numba/driver.py", 1, "allocate"), owner="libffi.so.8")
    trace.allocate(3, 4, ("<tenure>", 0, "", 1))
    trace.allocate(2, 5, owner="cupy")
    trace.allocate(1, 6, owner="flash_attn_2_cuda.so")
    assert lines(facts(save(exited(trace)))["leaks"]) == [(1, 6), (2, 5)]


@pytest.mark.parametrize(("status", "leaks"), [(0, 1), (3, 0)])
def test_what_was_live_when_a_program_failed_is_no_leak(
    save: Save, status: int, leaks: int
) -> None:
    trace = Writer()
    trace.allocate(8, 1)
    code, text = run(save(trace.end(status=status)))
    assert (code, "Ended with an error: process 100 (status 3)" in text) == (leaks, not leaks)


def test_a_job_that_dies_of_its_leak_shows_who_held_the_memory(save: Save) -> None:
    trace = trainer(keep="logits")
    trace.allocate(9000 * MIB, 1, kind=w.PINNED)
    trace.fail(100 * MIB, *TRAIN, HEAD, limit=12 << 30, owner="torch")
    trace.allocate(MIB, 2, owner="torch")
    paths = save(exited(trace, status=1))
    found = facts(paths)
    (failure,) = found["out_of_memory"]
    assert (failure["seconds"], failure["limit_bytes"]) == (59, 12 << 30)
    assert failure["live_bytes"] == (8000 + 3750 + 100) * MIB
    assert [(it["stack"][-1]["place"]["line"], it["blocks"]) for it in failure["holders"]] == [
        (2, 200),
        (7, 60),
        (4, 100),
    ]
    assert [leak["stack"][-1]["place"]["line"] for leak in found["leaks"]] == [7]
    assert "when 11.6 GiB of the limit of 12.0 GiB was live" in run(paths)[1]
    assert (
        page(paths)["failures"][0]["holders"][1]["place"] == "app.py:40 > model.py:20 > linear.py:7"
    )


def test_of_many_failures_the_first_and_the_last_are_kept(
    save: Save, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(records, "CHUNK_RECORDS", 7)
    trace = Writer()
    for count in range(1, 301):
        trace.allocate(1, 1)
        trace.fail(count, 2)
    paths = save(trace)
    moments = [(it["bytes"], it["live_bytes"]) for it in facts(paths)["out_of_memory"]]
    assert moments == [(count, count) for count in (*range(1, 101), *range(201, 301))]
    assert "Of 300 failed allocations" in " ".join(page(paths)["notes"])


@pytest.mark.parametrize("other_mib", [32, 4000])
def test_a_job_with_one_library_is_coloured_by_call_site(save: Save, other_mib: int) -> None:
    trace = trainer(keep="logits")
    trace.allocate(other_mib * MIB, 1, owner="cuBLAS")
    for _ in range(9000):
        trace.clock(60)
    (heap,) = page(save(trace))["heaps"]
    names = [part["name"] for part in heap["timeline"]["libraries"]]
    assert {label["library"] for label in heap["labels"]} <= set(names)
    if other_mib == 32:
        assert names[:2] == ["app.py:30 > module.py:2", "app.py:40 > model.py:20 > linear.py:7"]
        assert names[7:] == ["other call sites"]
    else:
        assert names == ["torch", "cuBLAS"]


@pytest.mark.parametrize("leaks", [False, True])
def test_a_compilers_trials_do_not_hide_a_short_jobs_leak(save: Save, leaks: bool) -> None:
    trace = Writer()
    compiling = 10, library("jax/_src/compiler.py", 395, "backend_compile_and_load")
    for _ in range(20):
        trace.allocate(MIB, *compiling, owner="cuBLAS")
    for _ in range(500):
        trace.briefly(MIB, *compiling, owner="XLA")
    for _ in range(40):
        trace.briefly(MIB, 10, owner="XLA")
        (trace.allocate if leaks else trace.briefly)(MIB, 12, owner="XLA")
    found = facts(save(exited(trace)))["leaks"]
    assert [(leak["at"]["line"], leak["blocks"]) for leak in found] == [(12, 40)] * leaks


@pytest.mark.parametrize(
    ("function", "freed_in_it", "is_leak"),
    [("main", False, True), ("main", True, False), ("predict", False, False)],
)
def test_what_main_holds_until_it_returns_counts_as_held_at_exit(
    save: Save, function: str, freed_in_it: bool, is_leak: bool
) -> None:
    trace, script = Writer(), ("app.py", 50, "<module>", 0)
    kept = []
    for _ in range(40):
        trace.briefly(MIB, script, ("app.py", 8, function, 0), owner="torch")
        kept.append(trace.allocate(MIB, script, ("app.py", 9, function, 0), owner="torch"))
    for block in kept:
        trace.free(block, script, *[("app.py", 10, function, 0)] * freed_in_it)
    found = facts(save(exited(trace)))["leaks"]
    assert [(leak["at"]["line"], leak["bytes"]) for leak in found] == [(9, 40 * MIB)] * is_leak


def test_blocks_of_main_that_the_interpreter_frees_count_once(save: Save) -> None:
    trace, script = Writer(), ("app.py", 50, "<module>", 0)
    kept = []
    for _ in range(40):
        trace.briefly(MIB, script, ("app.py", 8, "main", 0), owner="numba")
        kept.append(trace.allocate(MIB, script, ("app.py", 9, "main", 0), owner="numba"))
    trace.exit()
    for block in kept:
        trace.free(block, script)
    found = facts(save(trace.end()))["leaks"]
    assert [(leak["blocks"], leak["bytes"]) for leak in found] == [(40, 40 * MIB)]
