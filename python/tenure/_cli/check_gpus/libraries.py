"""The checks of other libraries on Tenure's memory. Each returns what it has tried."""

import ctypes
import functools
import importlib
import importlib.util
import itertools
import pickle
import sys
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

import numpy as np

import tenure
from tenure import _core
from tenure._cli.check_gpus.machine import (
    BYTES,
    COUNT,
    CheckError,
    Machine,
    SkipError,
    expect,
    is_simulated,
    pattern,
    run_with_devices_reversed,
)

_NCCL_NAME = "libnccl.so.2"
_NCCL_UINT32 = 3
_NCCL_SUM = 0


def _load(name: str) -> Any:
    if is_simulated():
        raise SkipError("it needs the CUDA runtime, which does not run on the CPU driver")
    if not importlib.util.find_spec(name):
        raise SkipError(f"{name} is not installed")
    tenure.install()
    return importlib.import_module(name)


def _pairs() -> list[tuple[int, int]]:
    return list(itertools.permutations(range(_core.driver_info()["device_count"]), 2))


def _check_is_tenures(address: int) -> None:
    if not _core.query(address)["block"]:
        raise CheckError("its arrays are not on Tenure's pool; `tenure run python` says why")


def cupy() -> str:
    library = _load("cupy")
    for seed, (source, target) in enumerate(_pairs()):
        with library.cuda.Device(source) as device:
            array = library.asarray(words := pattern(seed))
            device.synchronize()
        _check_is_tenures(array.data.ptr)
        with library.cuda.Device(target):
            copy = library.empty_like(array)
            library.copyto(copy, array)
            expect(copy.get(), words, f"copyto from GPU {source} to {target}")
            expect(array.copy().get(), words, f"a copy from GPU {source} to {target}")
    return f"version {library.__version__}, copies between {len(_pairs())} pairs"


def _words_of(tensor: Any) -> Any:
    return tensor.cpu().numpy().view(np.uint32)


def pytorch() -> str:
    torch = _load("torch")
    if not torch.cuda.is_available():
        raise SkipError("this PyTorch cannot use the GPUs")
    for seed, (source, target) in enumerate(_pairs()):
        tensor = torch.from_numpy((words := pattern(seed)).view(np.int32)).cuda(source)
        _check_is_tenures(tensor.data_ptr())
        route = f"from GPU {source} to {target}"
        expect(_words_of(tensor.cuda(target)), words, f"a copy {route}")
        expect(_words_of(tensor[::2].cuda(target)), words[::2], f"a strided copy {route}")
    tried = f"version {torch.__version__}, copies between {len(_pairs())} pairs"
    last = torch.cuda.device_count() - 1
    if not torch.cuda.can_device_access_peer(last, 0):
        return f"{tried}. No tensor was sent, since GPUs 0 and {last} are no peers"
    importlib.import_module("torch.multiprocessing")
    sent = torch.from_numpy(pattern(0).view(np.int32)).cuda(0)
    run_with_devices_reversed("receive_tensor", bytes(ForkingPickler.dumps(sent)).hex())
    return f"{tried}, and a tensor received under another GPU's number"


def receive_tensor(pickled: str) -> str:
    """The other process of `pytorch`."""
    _load("torch")
    tensor = pickle.loads(bytes.fromhex(pickled))
    expect(_words_of(tensor + 1), pattern(1), "a kernel on the received tensor")
    return "received"


def _load_nccl(path: str | None) -> ctypes.CDLL:
    if path:
        return ctypes.CDLL(path)
    if is_simulated():
        raise SkipError("it needs kernels, which do not run on the CPU driver")
    in_packages = (Path(each, "nvidia", "nccl", "lib", _NCCL_NAME) for each in sys.path)
    try:
        return ctypes.CDLL(next((str(each) for each in in_packages if each.exists()), _NCCL_NAME))
    except OSError as error:
        raise SkipError(f"it does not load ({error}); name its library with --nccl") from None


def nccl(path: str | None = None) -> str:
    library = _load_nccl(path)
    library.ncclGetErrorString.restype = ctypes.c_char_p

    def call(name: str, *arguments: int) -> None:
        if result := getattr(library, name)(*map(ctypes.c_uint64, arguments)):
            raise CheckError(f"{name} failed: {library.ncclGetErrorString(result).decode()}")

    machine = Machine()
    count = len(machine.devices)
    ranks = (ctypes.c_uint64 * count)()
    call("ncclCommInitAll", ctypes.addressof(ranks), count, 0)
    inputs, sums, relayed = (
        [tenure.Buffer(BYTES, device=each) for each in machine.devices] for _ in range(3)
    )
    for device in machine.devices:
        machine.write(device, inputs[device].address, pattern(device))
    words = COUNT, _NCCL_UINT32

    call("ncclGroupStart")
    for device, rank in enumerate(ranks):
        machine.enter(device)
        ends = inputs[device].address, sums[device].address
        call("ncclAllReduce", *ends, *words, _NCCL_SUM, rank, 0)
    call("ncclGroupEnd")
    call("ncclGroupStart")
    for device, rank in enumerate(ranks):
        machine.enter(device)
        call("ncclSend", inputs[device].address, *words, (device + 1) % count, rank, 0)
        call("ncclRecv", relayed[device].address, *words, (device - 1) % count, rank, 0)
    call("ncclGroupEnd")

    total = functools.reduce(np.add, map(pattern, machine.devices))
    for device in machine.devices:
        expect(machine.read(device, sums[device].address), total, f"the sum on GPU {device}")
        received = machine.read(device, relayed[device].address)
        expect(received, pattern((device - 1) % count), f"the send to GPU {device}")
    for rank in ranks:
        call("ncclCommDestroy", rank)
    return f"an all-reduce and a ring of sends over {count} GPUs"
