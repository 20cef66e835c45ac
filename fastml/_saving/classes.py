"""The classes that a file may name, and what is kept of their objects.

Records load only when a model needs one, since they import much of scikit-learn.
"""

import functools
import inspect
from typing import TYPE_CHECKING, Any

import fastml
from fastml._base.estimator import Estimator

if TYPE_CHECKING:
    from fastml._convert.records import Record

# Besides its parameters and state, a model keeps only these of its private attributes.
SETTINGS = ("_sklearn_output_config", "_covars_")  # the second is an HMM's hand-set `covars_`
# scikit-learn's callbacks, and its record of a fit that is under way. They are no part of a model.
CALLBACKS = (
    "_skl_callbacks",
    "_skl_callbacks_to_teardown",
    "_callback_fit_ctx",
    "_parent_callback_ctx",
)
# What `set_fit_request` leaves on a model. A file has its meaning under "requests".
REQUESTS = "_metadata_request"


def _our_class(module: str, own: str) -> type | None:
    home = getattr(fastml, module) if module in fastml.__all__ else None
    found: Any = getattr(home, own) if own in getattr(home, "__all__", ()) else None
    is_model = hasattr(found, "get_params") or hasattr(found, "split")
    return found if isinstance(found, type) and is_model else None


@functools.cache
def class_named(name: str) -> type | None:
    """Return a class that fastml exports or has a record of, such as "fastml.cluster.KMeans"."""
    library, _, path = name.partition(".")
    if library == "sklearn":
        from fastml._convert.records import recorded_class

        return recorded_class(name)
    module, _, own = path.partition(".")
    return _our_class(module, own) if library == "fastml" else None


@functools.cache
def name_of(cls: type) -> str | None:
    """Return the name that `class_named` takes, or None if the class is not listed."""
    library, module, *_ = [*cls.__module__.split("."), ""]
    if library == "sklearn":
        from fastml._convert.records import recorded_name

        return recorded_name(cls)
    name = f"fastml.{module}.{cls.__name__}"
    return name if library == "fastml" and class_named(name) is cls else None


@functools.cache
def record_of(cls: type) -> "Record | None":
    """Return the record of a listed class, or of the one of scikit-learn's that it extends."""
    if issubclass(cls, Estimator):  # which declares its own state
        return None
    from fastml._convert.records import record_named

    return next(filter(None, (record_named(name_of(base) or "") for base in cls.__mro__)), None)


@functools.cache
def parameter_names(cls: type) -> tuple[str, ...]:
    """Return the names that the constructor takes."""
    return tuple(inspect.signature(cls).parameters)


def is_private(name: str) -> bool:
    """Return whether an attribute is one that fitting makes for itself."""
    return name.startswith("_") and name not in SETTINGS


def may_hold(model: Any, name: str) -> bool:
    """Return whether a file may set this attribute: not a method, nor our private state."""
    if hasattr(type(model), name) or name.startswith("__"):
        return False
    return not (isinstance(model, Estimator) and is_private(name))
