"""Changing another library's modules as they load, so that the patch itself imports none."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

# It changes a module, and pushes what undoes that.
Change: TypeAlias = Callable[[ModuleType, ExitStack], None]


class _Finder(NamedTuple):
    """Gives the modules that it wants a loader which changes them."""

    is_wanted: Callable[[str], bool]
    change: Change
    undo: ExitStack

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if not self.is_wanted(fullname):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(fullname, path, target)):
                if spec.loader is not None:  # a bare folder has none
                    spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """Stands for a module's own loader until the module runs."""

    def __init__(self, loader: Any, finder: _Finder) -> None:
        self._loader, self._finder = loader, finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._finder.change(module, self._finder.undo)


def after_import(is_wanted: Callable[[str], bool], change: Change, undo: ExitStack) -> None:
    """Change each module whose name is wanted: at once if it is loaded, and else when it is."""
    loaded = [module for name, module in sys.modules.copy().items() if module and is_wanted(name)]
    finder = _Finder(is_wanted, change, undo)
    sys.meta_path.insert(0, finder)
    undo.callback(sys.meta_path.remove, finder)
    for module in loaded:
        change(module, undo)


def replace(owner: Any, name: str, value: Any, undo: ExitStack) -> None:
    """Set an existing attribute of a module or a class until the patch is undone."""
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)
