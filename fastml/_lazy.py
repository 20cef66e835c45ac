"""Packages whose names load when first used, so that a program pays only for what it calls."""

import ast
import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

from fastml import _missing


def exports(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return the package's `__getattr__` and `__dir__`.

    They offer what it imports under `if TYPE_CHECKING`, which editors and type checkers read too.
    """
    module = sys.modules[package]
    homes = {
        alias.name: statement.module
        for block in ast.parse(inspect.getsource(module)).body
        if isinstance(block, ast.If)
        for statement in block.body
        if isinstance(statement, ast.ImportFrom) and statement.module
        for alias in statement.names
    }

    def load(name: str) -> Any:
        if name not in homes:
            _missing.refuse(package, name)
        if homes[name] == package:
            return importlib.import_module(f"{package}.{name}")
        setattr(module, name, found := getattr(importlib.import_module(homes[name]), name))
        return found

    return load, lambda: sorted({*vars(module), *homes})
