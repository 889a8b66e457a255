"""Puts PyTorch on the pool through the C++ in torch_allocator, or else has it share the card."""

import ctypes
import functools
import os
from typing import Any

from tenure import _core, _stand_in
from tenure._adapters.torch_build import BuildError, build
from tenure._pool import OWNERS, cache_emptiers

_NCCL_HOOKS = (
    "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
    "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
)


def _has_driver() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


def _empty_stock_cache(torch: Any, kind: int) -> None:
    in_use = kind == _core.DEVICE and torch.cuda.is_initialized()
    if in_use and not torch.cuda.is_current_stream_capturing():
        torch.cuda.empty_cache()


def _empty_private_pools(torch: Any, library: ctypes.CDLL, kind: int) -> None:
    if kind == _core.DEVICE and torch.cuda.is_initialized():
        # Tensors that were sent to other processes, and that both sides have dropped.
        torch.cuda.ipc_collect()
        library.tenure_torch_empty_own_cache()


def _load(torch: Any) -> ctypes.CDLL:
    if (backend := torch.cuda.get_allocator_backend()) != "native":
        raise BuildError(f"it has been given the allocator {backend}")
    if os.getenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") != "0":
        raise BuildError("PYTORCH_NO_CUDA_MEMORY_CACHING is set")
    try:
        return ctypes.CDLL(str(build(torch)))
    except OSError as error:
        raise BuildError(f"its allocator does not load ({error})") from None


def _warn_of_nccls_hook() -> str | None:
    for name in _NCCL_HOOKS:
        if os.getenv(name, "")[:1] not in "0nNfF":
            return f"registers only its private pools with NCCL on Tenure, although {name} is set"
    return None


def _install(torch: Any) -> str | None:
    # PyTorch needs the CUDA runtime, which does not start on the CPU driver.
    if not torch.version.cuda or _stand_in.is_simulated(os.environ) or not _has_driver():
        return None
    try:
        library = _load(torch)
    except BuildError as error:
        cache_emptiers.append(functools.partial(_empty_stock_cache, torch))
        return f"is not on Tenure's pool: {error}. Its cache is emptied when Tenure runs short"
    library.tenure_torch_install(ctypes.c_uint64(OWNERS["torch"]))
    cache_emptiers.append(functools.partial(_empty_private_pools, torch, library))
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    if not (outside := sum(map(torch.cuda.memory_allocated, devices))):
        return _warn_of_nccls_hook()
    return (
        f"had allocated {outside:,} bytes before tenure.install(). They stay outside Tenure's "
        "pool; later tensors are in it"
    )
