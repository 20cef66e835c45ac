"""The parameters of a model's namesake."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn

from sklearn.utils._param_validation import validate_parameter_constraints

from fastml._base.params import check_params
from fastml._convert.conversion import DROP, UNSUPPORTED, Fields, refuse

# These change no result, so a class that lacks them does without.
HINTS = ("n_jobs", "verbose")
_signature: Callable[[type], inspect.Signature] = functools.cache(inspect.signature)


def defaults_of(cls: type) -> Fields:
    """Return the constructor's parameters, with their defaults."""
    return {name: found.default for name, found in _signature(cls).parameters.items()}


def is_default(value: Any, default: Any) -> bool:
    """Return whether a parameter's value is this default."""
    return value is default or (isinstance(value, str | int | float | tuple) and value == default)


def accepts(cls: Any, name: str, value: Any) -> bool:
    """Return whether the class's own rule for a parameter passes the value."""
    try:
        if hasattr(cls, "_rules"):
            check_params(cls.__name__, cls._rules, {name: value})
        else:
            constraints = getattr(cls, "_parameter_constraints", {})
            validate_parameter_constraints(constraints, {name: value}, cls.__name__)
    except ValueError:
        return False
    return True


def unsupported(source: Any, cls: type, params: Fields) -> list[str]:
    """Return the names of the parameters that are set, and that the class cannot take."""
    own, other = defaults_of(type(source)), defaults_of(cls)
    found = []
    for name, value in params.items():
        if value is UNSUPPORTED:
            is_supported = False
        elif name not in other:
            is_supported = name in HINTS or is_default(value, own[name])
        elif is_default(value, other[name]) or accepts(cls, name, value):
            is_supported = True
        else:  # a value that neither takes is for `fit` to refuse
            is_supported = not accepts(type(source), name, getattr(source, name))
        if not is_supported:
            found.append(name)
    return found


def with_changes(source: Any, changes: Fields) -> Fields:
    """Return the source's parameters, as a `Conversion` changes them."""
    params = {name: getattr(source, name) for name in defaults_of(type(source))} | changes
    return {name: value for name, value in params.items() if value is not DROP}


def refuse_setting(source: Any, name: str, cls: type, is_only_for_refits: bool) -> NoReturn:
    """Refuse a parameter that `unsupported` found."""
    library = cls.__module__.partition(".")[0]
    default = defaults_of(type(source))[name]
    advice = f"Use a value that both take, such as {name}={default!r}."
    if is_only_for_refits:
        advice = f"Only a refit would read it, so call set_params({name}={default!r}) first."
    cause = f"{library}'s {cls.__name__} does not take {name}={getattr(source, name)!r}"
    refuse(source, cause, advice)
