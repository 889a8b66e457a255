"""Notices when a program gives an adapted library another allocator, as importing cuDF does.

The program's choice stands. It only takes the library off the pool, which the user should know.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple


class _Setter(NamedTuple):
    name: str  # by which programs know it
    attribute: str
    modules: tuple[str, ...]  # that have the attribute, once they are imported
    is_ours: Callable[[], bool]
    wrappers: int = 0  # the library's frames between the program and the attribute


def _cupy_is_ours() -> bool:
    return sys.modules["cupy"].cuda.get_allocator() is sys.modules["tenure.cupy"].allocate


def _numba_is_ours(driver: str) -> bool:
    return sys.modules[driver]._memory_manager is sys.modules["tenure.numba"].MemoryManager


def _torch_is_ours() -> bool:
    return bool(sys.modules["torch"].cuda.get_allocator_backend() == "tenure")


def _setter_of(library: str) -> _Setter | None:
    modules: tuple[str, ...]
    if library == "cupy":
        modules = ("cupy.cuda", "cupy.cuda.memory")
        return _Setter("set_allocator", "set_allocator", modules, _cupy_is_ours)
    if library == "torch":
        # The public function has several names, and looks this one up at each call.
        attribute = "_cuda_changeCurrentAllocator"
        return _Setter("change_current_allocator", attribute, ("torch._C",), _torch_is_ours, 1)
    if library.endswith(".cudadrv.driver"):
        package = library.removesuffix(".cudadrv.driver")
        # numba-cuda-mlir offers its package under a second name.
        modules = (library, package, package.replace(".numba_cuda", ".cuda"))
        is_ours = functools.partial(_numba_is_ours, library)
        return _Setter("set_memory_manager", "set_memory_manager", modules, is_ours)
    return None


def watch(library: str, warn: Callable[[str, int], None]) -> None:
    """Whenever a call takes the library off the pool, `warn` gets its name and its stack level."""
    if not (setter := _setter_of(library)):
        return
    for module in map(sys.modules.get, set(setter.modules)):
        if stock := getattr(module, setter.attribute, None):
            setattr(module, setter.attribute, _watched(stock, setter, warn))


def _watched(
    stock: Callable[..., Any], setter: _Setter, warn: Callable[[str, int], None]
) -> Callable[..., Any]:
    @functools.wraps(stock)
    def set_and_tell(*arguments: object, **keywords: object) -> Any:
        was_ours = setter.is_ours()
        result = stock(*arguments, **keywords)
        if was_ours and not setter.is_ours():
            warn(setter.name, 2 + setter.wrappers)
        return result

    return set_and_tell
