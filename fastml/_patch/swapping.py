"""Modules of scikit-learn that answer the user's code with fastml's objects.

A module keeps its contents, and only its class changes. Every form of import ends by reading an
attribute, and that class looks at who reads it. So the module's own functions, other libraries and
pickle all find the originals.
"""

import dis
import importlib
import sys
from contextlib import ExitStack
from types import FrameType, ModuleType
from typing import Any

import fastml
from fastml._fallback import public_names
from fastml._patch.hooks import replace
from fastml._patch.ownership import is_users

# The instructions of `module.name` and `from module import`. From Python 3.12, the last is `*`.
READS = frozenset({"LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM", "IMPORT_STAR", "CALL_INTRINSIC_1"})
# Each object of ours that the user's code has been given, and the one that it asked for.
replaced: dict[Any, Any] = {}


def may_have_namesakes(module: str) -> bool:
    """Return whether the module is a public one in a part of its library that fastml has too."""
    match module.split("."):
        case ["sklearn", package, *_]:
            return package in fastml.__all__ and "._" not in module
    return module == "hmmlearn.hmm"


def _our_package(module: str) -> ModuleType | None:
    if module == "hmmlearn.hmm":
        return fastml.hmm
    package = fastml
    for part in module.split(".")[1:]:
        if part not in package.__all__:
            return None
        package = getattr(package, part)
    return package


def swapped_names(module: ModuleType) -> list[str]:
    """Return the classes and functions of a peer's module that fastml has too."""
    ours = getattr(_our_package(module.__name__), "__all__", ())
    return [name for name in public_names(module) if name in ours and callable(vars(module)[name])]


def _may_be_pickle(reader: FrameType, original: Any, module: str) -> bool:
    """Return whether this may be pickle, which looks for an object in the module that defines it.

    It is written in C, so the frame is that of its caller, in the middle of a call.
    """
    instruction = dis.opname[reader.f_code.co_code[reader.f_lasti]]
    return original.__module__ == module and instruction not in READS


def swap_names(module: ModuleType, undo: ExitStack) -> None:
    """Make the module give fastml's namesakes to the user's code."""
    module_name, ours = module.__name__, _our_package(module.__name__)
    originals = {name: vars(module)[name] for name in swapped_names(module)}

    class SwappingModule(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            found = super().__getattribute__(name)
            if name not in originals or found is not originals[name]:  # a mock stays a mock
                return found
            reader = sys._getframe().f_back
            if not reader or not is_users(reader.f_globals):
                return found
            if _may_be_pickle(reader, found, module_name):
                return found
            replaced[namesake := getattr(ours, name)] = found
            return namesake

        def __reduce__(self) -> tuple[Any, ...]:
            """cloudpickle sends a function's modules by name, but knows only the plain class."""
            return importlib.import_module, (module_name,)

    if originals:
        replace(module, "__class__", SwappingModule, undo)
