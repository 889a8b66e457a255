"""A worker of stand_in.py: trains a perceptron with JAX, and tells what the card holds for it."""

import ctypes
import importlib
import sys
import time
from collections.abc import Callable
from typing import Any

import turns

_WIDTH, _LAYERS, _BATCH = 4096, 8, 2048
_STEPS = 20


class _Training:
    def __init__(self, cache: str) -> None:
        self._jax = importlib.import_module("jax")
        # The second worker loads what the first has compiled, so that both run the same kernels.
        self._jax.config.update("jax_compilation_cache_dir", cache)
        self._jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        self._has_stand_in = hasattr(ctypes.CDLL("libcuda.so.1"), "tenure_stand_in_driver")
        # The stand-in would count idle memory as free.
        self._driver = ctypes.CDLL("libtenure_driver.so" if self._has_stand_in else "libcuda.so.1")

    def jobs(self) -> dict[str, Callable[[], object]]:
        return {
            "has stand-in": lambda: self._has_stand_in,
            "prepare": self._prepare,
            "step": self._microseconds,
        }

    def _prepare(self) -> dict[str, int]:
        """The card's free memory is read before and after, so the other worker must be idle."""
        jax, context = self._jax, ctypes.c_void_p()
        _check(self._driver.cuInit(0))
        _check(self._driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
        before = self._free_bytes(context)

        device, key = jax.devices("gpu")[0], jax.random.key(0)
        shape, scale = (_WIDTH, _WIDTH), _WIDTH**-0.5
        self._weights = [
            jax.random.normal(each, shape) * scale for each in jax.random.split(key, _LAYERS)
        ]
        self._batch = jax.random.normal(key, (_BATCH, _WIDTH))
        self._step = jax.jit(self._descend)
        self._microseconds()

        counts = device.memory_stats()
        if self._has_stand_in:
            reserved = importlib.import_module("tenure").stats().peak_reserved_bytes
        else:
            reserved = counts["peak_pool_bytes"]
        held = before - self._free_bytes(context)
        return {"live": counts["peak_bytes_in_use"], "reserved": reserved, "held": held}

    def _descend(self, weights: list[Any], batch: Any) -> list[Any]:
        def loss(weights: list[Any]) -> Any:
            values = batch
            for layer in weights:
                values = self._jax.nn.gelu(values @ layer)
            return ((values - batch) ** 2).mean()

        slopes = self._jax.grad(loss)(weights)
        return [layer - 0.01 * slope for layer, slope in zip(weights, slopes, strict=True)]

    def _microseconds(self) -> float:
        start = time.perf_counter()
        for _ in range(_STEPS):
            self._weights = self._jax.block_until_ready(self._step(self._weights, self._batch))
        return (time.perf_counter() - start) / _STEPS * 1e6

    def _free_bytes(self, context: ctypes.c_void_p) -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        _check(self._driver.cuCtxSetCurrent(context))
        _check(self._driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)))
        return free.value


def _check(result: int) -> None:
    if result:
        raise RuntimeError(f"a call to the CUDA driver failed with error {result}")


if __name__ == "__main__":
    turns.serve(_Training(sys.argv[1]).jobs())
