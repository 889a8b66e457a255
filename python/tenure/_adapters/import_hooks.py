"""Runs a function as soon as a module has been imported, without importing it."""

from __future__ import annotations

import _thread
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_hooks: dict[str, list[Callable[[], None]]] = {}


def after_import(name: str, hook: Callable[[], None]) -> None:
    """The hook runs at the end of each import of the module from now on."""
    _hooks.setdefault(name, []).append(hook)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def go_first() -> None:
    """A finder that has been put in front since, as by a later .pth file, would hide imports."""
    if sys.meta_path[0] is not _finder:
        sys.meta_path[:] = [_finder, *(each for each in sys.meta_path if each is not _finder)]


class _Finder:
    def __init__(self) -> None:
        # Numba's finder asks all the others in turn, as this one does.
        self._asking: set[tuple[int, str]] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        question = (_thread.get_ident(), name)
        if name not in _hooks or question in self._asking:
            return None
        self._asking.add(question)
        try:
            finders = (each for each in tuple(sys.meta_path) if hasattr(each, "find_spec"))
            spec = next(
                filter(None, (each.find_spec(name, path, target) for each in finders)), None
            )
        finally:
            self._asking.remove(question)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for hook in _hooks[self._spec.name]:
            hook()


_finder = _Finder()
