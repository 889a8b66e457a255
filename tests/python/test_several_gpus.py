"""Several devices under the Python package, and the command that checks them."""

import importlib
import multiprocessing
import os
import pickle

import numpy as np
import pytest
from support import PROGRAMS, compile_library
from support import tenure as command

import tenure
from tenure import _core, _pool
from tenure._adapters import ipc
from tenure._cli.check_gpus.machine import BYTES, Machine, pattern

on_the_cpu_driver = pytest.mark.only_on("cpu")


def outcomes_of(result):
    return [line.split()[0] for line in result.stdout.split("\n\n")[1].splitlines()]


def test_the_command_passes_on_mixed_peers_and_says_what_it_skipped(tmp_path):
    nccl = compile_library(PROGRAMS / "nccl.c", tmp_path, "-DERROR=0")
    result = command(
        "check-gpus", "--nccl", nccl, TENURE_CPU_DEVICES="3", TENURE_CPU_PEER_GROUP="2"
    )
    assert outcomes_of(result) == ["passed"] * 5 + ["skipped"] * 2 + ["passed"], result.stdout
    assert "2 of 6 ordered pairs have a peer path" in result.stdout
    assert "2 pairs; the other 4 have no peer access" in result.stdout
    assert "3 GPUs need classic blocks" in result.stdout
    assert "CuPy: it needs the CUDA runtime" in result.stdout
    assert result.stdout.endswith("6 passed, 0 failed, 2 skipped\n")
    assert result.returncode == 0


def test_the_command_fails_on_one_wrong_word(tmp_path):
    nccl = compile_library(PROGRAMS / "nccl.c", tmp_path, "-DERROR=1")
    result = command("check-gpus", "--nccl", nccl)
    assert outcomes_of(result) == ["passed"] * 5 + ["skipped"] * 2 + ["failed"], result.stdout
    assert "0 GPUs need classic blocks" in result.stdout
    assert "the sum on GPU 0 left 1 of 786,432 words wrong" in result.stdout
    assert result.returncode == 1


def test_the_command_does_not_pass_on_one_gpu():
    result = command("check-gpus", TENURE_CPU_DEVICES="1")
    assert (result.returncode, result.stdout) == (2, "")
    assert "it takes two GPUs" in result.stderr


@on_the_cpu_driver
def test_a_tenant_with_no_python_adapter_is_opened_to_the_libraries(driver):
    """As PyTorch is, on a device that it has used before them and on one that it uses later."""
    os.environ["TENURE_CPU_DEVICES"] = "3"
    machine = Machine()

    def tensor_on(device):
        machine.enter(device)
        return _core.allocate(_core.DEVICE, BYTES, 0, _pool.OWNERS["torch"], 0, _core.AS_TENANT)

    earlier = tensor_on(0)
    _pool.use_device(1)
    for device, block in (0, earlier), (2, tensor_on(2)):
        machine.fill_by_kernel(1, block.address, 7)
        assert (machine.read(device, block.address) == 7).all()


@on_the_cpu_driver
def test_a_handle_is_refused_for_a_device_that_cannot_reach_it(driver):
    os.environ["TENURE_CPU_PEER_GROUP"] = "1"
    buffer = tenure.Buffer(BYTES, device=0)
    with pytest.raises(_core.Error, match="device 1 has no path"):
        ipc.import_handle(ipc.export_handle(buffer.address, BYTES), 0, 1)


@on_the_cpu_driver
@pytest.mark.parametrize("peer_group", ["1", "2"])
def test_numba_copies_between_devices(driver, peer_group):
    os.environ["TENURE_CPU_PEER_GROUP"] = peer_group
    tenure.install()
    cuda = pytest.importorskip("numba.cuda")
    for seed, with_stream in enumerate((False, True)):
        with cuda.gpus[0]:
            source = cuda.to_device(pattern(seed))
        with cuda.gpus[1]:
            stream = cuda.stream() if with_stream else 0
            target = cuda.device_array_like(source)
            target.copy_to_device(source, stream=stream)
            assert np.array_equal(target.copy_to_host(stream=stream), pattern(seed))


def read_overlapping_handles(messages):
    first, second = map(pickle.loads, messages)
    with second as later:
        with first as earlier:
            values = earlier.copy_to_host().tolist()
        values += later.copy_to_host().tolist()
    return values, tenure.stats().live_bytes


@on_the_cpu_driver
@pytest.mark.parametrize(
    "cause",
    [
        {"TENURE_CPU_PEER_GROUP": "1"},
        {"OMPI_COMM_WORLD_SIZE": "2"},
        {"TENURE_DEVICE_BACKING": "classic"},
    ],
)
def test_numba_opens_two_slices_of_a_classic_array_at_once(driver, cause):
    os.environ.update(cause)
    tenure.install()
    array = pytest.importorskip("numba.cuda").to_device(np.arange(10))
    messages = [pickle.dumps(each.get_ipc_handle()) for each in (array[1:4], array[3:5])]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(read_overlapping_handles, [messages]) == ([1, 2, 3, 3, 4], 0)


@on_the_cpu_driver
def test_cuda_core_copies_between_devices_that_are_no_peers(driver):
    os.environ["TENURE_CPU_PEER_GROUP"] = "1"
    core = pytest.importorskip("cuda.core")
    machine = Machine()
    buffers = []
    for device in machine.devices:
        core.Device(device).set_current()
        stream = core.Device(device).create_stream()
        resource = importlib.import_module("tenure.cuda_core").MemoryResource(device)
        buffers.append(resource.allocate(BYTES, stream=stream))
    machine.write(0, int(buffers[0].handle), pattern(3))
    machine.enter(1)
    buffers[0].copy_to(buffers[1], stream=stream)
    stream.sync()
    assert np.array_equal(machine.read(1, int(buffers[1].handle)), pattern(3))
