"""Whose code an estimator runs, which decides where it may run.

fastml's own code is safe on any thread, answers Ctrl-C there, and leaves its input alone. Nothing
is known of *foreign* code: a user's classes and functions, and other libraries' estimators. Even
scikit-learn's reset the process's warning filters while they work.
"""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

from sklearn.pipeline import Pipeline

# All that these define is safe on any thread, but for scikit-learn's estimators.
TRUSTED = frozenset(
    {"builtins", "collections", "fastml", "fastml_kernels", "numpy", "pandas", "scipy", "sklearn"}
)


def members(value: Any) -> Iterable[Any]:
    """Return a container's items, an estimator's parameters, or a scorer's metric."""
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple | set):
        return value
    if hasattr(value, "get_params") and not isinstance(value, type):
        return list(value.get_params(deep=False).values())
    return [value._score_func] if hasattr(value, "_score_func") else []


def parts_of(value: Any) -> Iterator[Any]:
    """Yield the value and all that lies inside it, but for numbers and text."""
    pending, seen = [value], {}  # holding a part keeps its id its own
    while pending:
        part = pending.pop()
        if part is not None and not isinstance(part, str | int | float) and id(part) not in seen:
            seen[id(part)] = part
            pending.extend(members(part))
            yield part


def library_of(value: Any) -> str:
    """Return the package that defines a class or a function, or any other value's class."""
    code = value if isinstance(value, type) or inspect.isroutine(value) else type(value)
    return str(getattr(code, "__module__", None)).partition(".")[0]


def is_plain_pipeline(estimator: Any) -> bool:
    """Return whether this is a `Pipeline` whose fit does nothing but fit its steps in turn."""
    if type(estimator) is not Pipeline or hasattr(estimator, "_skl_callbacks"):
        return False
    return estimator.memory is None and estimator.transform_input is None and not estimator.verbose


def _is_own_part(part: Any) -> bool:
    if not hasattr(part, "fit") or library_of(part) == "scipy":  # its distributions have a `fit`
        return library_of(part) in TRUSTED
    if is_plain_pipeline(part):
        return True
    if any(base.__module__.startswith("sklearn.ensemble") for base in type(part).__mro__):
        return False  # in a stack or a vote, scikit-learn's code fits the members
    return library_of(part) == "fastml" and not hasattr(part, "_skl_callbacks")


def is_own(value: Any) -> bool:
    """Return whether an estimator or a scorer holds no foreign code."""
    return all(map(_is_own_part, parts_of(value)))


def may_write(estimator: Any) -> bool:
    """Return whether the estimator may change the table that it is given."""
    for part in parts_of(estimator):
        is_allowed = hasattr(part, "fit") and not getattr(part, "copy", True)
        if is_allowed or not _is_own_part(part):
            return True
    return False
