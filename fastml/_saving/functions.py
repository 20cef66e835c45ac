"""The functions, types and distributions that a file may name. Loading calls no such function."""

import importlib
import inspect
from typing import Any

import numpy as np

# Of these modules, a file may name every ufunc.
_WITH_UFUNCS = ("numpy", "scipy.special")
# Of these, every public function. They only compute.
_WITH_SCORES = ("fastml.metrics", "sklearn.metrics", "sklearn.feature_selection")
# NumPy's others include some that read and write files.
_OF_NUMPY = (
    *("mean", "median", "min", "max", "sum", "std", "nanmean", "nanmedian"),
    *("asarray", "array", "ravel", "squeeze", "reshape", "clip", "round", "nan_to_num"),
)
_BUILT_IN_TYPES = {cls.__name__: cls for cls in (bool, int, float, complex, str, bytes, object)}


def function_named(name: str) -> Any:
    """Return a listed function, by a name such as "numpy.log1p", or else None."""
    module, _, own = name.rpartition(".")
    if module not in (*_WITH_UFUNCS, *_WITH_SCORES):
        return None
    home = importlib.import_module(module)
    if own not in home.__all__:
        return None
    found = getattr(home, own)
    if module in _WITH_SCORES:
        return found if inspect.isfunction(found) else None
    return found if isinstance(found, np.ufunc) or (home is np and own in _OF_NUMPY) else None


def function_name(function: Any) -> str | None:
    """Return the name that `function_named` takes, or None if the function is not listed."""
    if isinstance(function, np.ufunc):
        modules = list(_WITH_UFUNCS)
    else:
        modules = [".".join(str(getattr(function, "__module__", "")).split(".")[:2])]
    names = (f"{module}.{getattr(function, '__name__', '')}" for module in modules)
    return next((name for name in names if function_named(name) is function), None)


def type_named(name: str) -> type | None:
    """Return a type that can stand for a dtype, by a name such as "int" or "numpy.float32"."""
    if not name.startswith("numpy."):
        return _BUILT_IN_TYPES.get(name)
    found = vars(np).get(name.removeprefix("numpy."))
    return found if isinstance(found, type) and issubclass(found, np.generic) else None


def type_name(cls: type) -> str | None:
    """Return the name that `type_named` takes, or None if the type is not listed."""
    name = f"numpy.{cls.__name__}" if issubclass(cls, np.generic) else cls.__name__
    return name if type_named(name) is cls else None


def family_named(name: str) -> Any:
    """Return one of `scipy.stats`' families of distributions, such as "loguniform", or None."""
    from scipy import stats

    found = vars(stats).get(name)
    return found if isinstance(found, stats.rv_continuous | stats.rv_discrete) else None


def is_distribution(value: Any) -> bool:
    """Return whether it is one of those families, frozen with its parameters."""
    family = getattr(value, "dist", None)
    return family is not None and type(family_named(family.name)) is type(family)
