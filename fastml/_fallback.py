"""scikit-learn's own objects, under `fastml`, for every public name that fastml lacks."""

import importlib
import importlib.util
import inspect
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _in_sklearn(module: str) -> str:
    return module.replace("fastml", "sklearn", 1)


def _sklearn_has(module: str) -> bool:
    """Return whether scikit-learn has a module for this name under `fastml`."""
    try:
        return importlib.util.find_spec(_in_sklearn(module)) is not None
    except ModuleNotFoundError:  # it lacks the parent, or that is no package
        return False


def _namesake(package: str) -> ModuleType | None:
    if "._" in package or not _sklearn_has(package):
        return None
    return importlib.import_module(_in_sklearn(package))


def public_names(module: ModuleType) -> list[str]:
    """Return the module's `__all__`. Without one, return its plain names but those of modules."""
    own = vars(module)
    if "__all__" in own:
        return list(own["__all__"])
    return [name for name in own if name[0] != "_" and not inspect.ismodule(own[name])]


def names(package: str) -> list[str]:
    """Return the public names of a package's namesake, if it has one."""
    theirs = _namesake(package)
    return public_names(theirs) if theirs else []


def find(package: str, name: str) -> Any:
    """Return the object of this name in a package's namesake, or raise `AttributeError`."""
    if name.isidentifier() and name[0] != "_" and (theirs := _namesake(package)):
        if _sklearn_has(f"{package}.{name}"):
            return importlib.import_module(f"{package}.{name}")
        # An experimental name raises scikit-learn's error here, which says how to enable it.
        if hasattr(theirs, name) and name in public_names(theirs):
            return getattr(theirs, name)
    raise AttributeError(f"module {package!r} has no attribute {name!r}")


class _Aliases:
    """Makes `import fastml.datasets` give the module `sklearn.datasets` itself.

    It comes before Python's own finder, which would run the file of a nested module a second time.
    """

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if not fullname.startswith("fastml."):
            return None
        package, _, name = fullname.rpartition(".")
        parent = importlib.import_module(package)
        is_inside_an_alias = parent.__name__ != package
        if not is_inside_an_alias and ("._" in fullname or name in getattr(parent, "__all__", ())):
            return None
        if not _sklearn_has(fullname):
            return None
        return ModuleSpec(fullname, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Leave it to Python to make the placeholder."""

    def exec_module(self, placeholder: ModuleType) -> None:
        name = placeholder.__name__
        sys.modules[name] = importlib.import_module(_in_sklearn(name))


sys.meta_path.insert(0, _Aliases())
