"""A warning for a user's subclass that overrides a private method, which only the peer calls."""

import inspect
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from fastml._patch.swapping import replaced
from fastml._warnings import warn


def defines_estimator(module: str) -> bool:
    """Return whether `watch_subclasses` must change the module."""
    return module == "fastml._base.estimator"


def _check_overrides(cls: type, generic: type) -> None:
    """Warn of each private method of the peer's that the class overrides, but `generic`'s."""
    theirs = next((replaced[base] for base in cls.__mro__ if base in replaced), None)
    for name in vars(cls):
        is_private = name.startswith("_") and not name.endswith("__") and not hasattr(generic, name)
        if theirs and is_private and inspect.isroutine(getattr(theirs, name, None)):
            warn(
                f"{cls.__name__} overrides the private method {name} of {theirs.__name__}, but "
                f"extends fastml's {theirs.__name__}, which does not use the override. To extend "
                "the original, import it between fastml.unpatch_sklearn() and "
                "fastml.patch_sklearn()."
            )


def watch_subclasses(module: ModuleType, undo: ExitStack) -> None:
    """Check each subclass of fastml's estimators that is defined from here on."""
    estimator = module.Estimator

    def on_subclass(cls: type, **options: Any) -> None:
        super(estimator, cls).__init_subclass__(**options)
        if not cls.__module__.startswith("fastml."):
            _check_overrides(cls, module.BaseEstimator)

    estimator.__init_subclass__ = classmethod(on_subclass)
    undo.callback(delattr, estimator, "__init_subclass__")
