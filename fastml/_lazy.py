"""Packages whose names load when first used, so that a program pays only for what it calls."""

import ast
import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

from fastml import _fallback


class _OwnNames(list[str]):
    """A package's `__all__`: fastml's own names, and past their end, scikit-learn's others.

    A loop sees only the first. `import *` reads by index until that fails, so it gets both.
    """

    package: str

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int) and index >= len(self):
            return [*self, *_fallback.names(self.package)][index]
        return super().__getitem__(index)


def exports(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return the package's `__getattr__` and `__dir__`.

    They offer what it imports under `if TYPE_CHECKING`, which editors and type checkers read too.
    Any other public name of the package's namesake in scikit-learn gives that library's object.
    """
    module = sys.modules[package]
    homes = {
        alias.name: statement.module
        for block in ast.parse(inspect.getsource(module)).body
        if isinstance(block, ast.If)
        for statement in block.body
        if isinstance(statement, ast.ImportFrom) and statement.module
        for alias in statement.names
        if alias.name != "*"
    }
    if "__all__" in vars(module):
        own = vars(module)["__all__"] = _OwnNames(module.__all__)
        own.package = package

    def load(name: str) -> Any:
        if name not in homes:
            return _fallback.find(package, name)
        if homes[name] == package:
            return importlib.import_module(f"{package}.{name}")
        setattr(module, name, found := getattr(importlib.import_module(homes[name]), name))
        return found

    return load, lambda: sorted({*vars(module), *homes, *_fallback.names(package)})
