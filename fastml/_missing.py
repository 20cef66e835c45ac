"""Errors for scikit-learn's names that fastml lacks, which say where to get them."""

import importlib
import sys
from typing import NoReturn


def _advice(module: str, name: str) -> str | None:
    """Return how to import the name from scikit-learn, or None if it has no such name either."""
    if name.startswith("_") or "._" in module:
        return None
    theirs = module.replace("fastml", "sklearn", 1)
    try:
        home = importlib.import_module(theirs)
    except ImportError:
        return None
    is_defined_there = getattr(vars(home).get(name), "__module__", None) == theirs
    if name not in getattr(home, "__all__", ()) and not is_defined_there:
        return None
    return (
        f"{module} has no {name}. Get it from scikit-learn, which works beside fastml: "
        f"from {theirs} import {name}"
    )


def refuse(module: str, name: str) -> NoReturn:
    """Raise the error of a module's `__getattr__`."""
    raise AttributeError(_advice(module, name) or f"module {module!r} has no attribute {name!r}")


class _Finder:
    """Speaks last in an import. `from package import name` drops an AttributeError's message, but
    goes on to look for a submodule of that name, and so comes here.
    """

    @staticmethod
    def find_spec(fullname: str, path: object, target: object = None) -> None:
        module, _, name = fullname.rpartition(".")
        is_ours = name in getattr(sys.modules.get(module), "__all__", ())
        if (
            module.partition(".")[0] == "fastml"
            and not is_ours
            and (advice := _advice(module, name))
        ):
            raise ImportError(advice, name=fullname)


sys.meta_path.append(_Finder())
