"""Seeds in place of `random_state=None`.

Fits that drew from NumPy's global generator would draw in the order in which the threads came. So
a search draws from it once, and derives a seed for each fold and step. The candidates of a fold
have the same, as they would with any fixed `random_state`, and so they can share work.
"""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import check_cv

from fastml._base.foreign import is_own, library_of, members


def _shuffles_own_folds(value: Any) -> bool:
    """Return whether this is our `TargetEncoder` with its default, unseeded shuffle."""
    if library_of(value) != "fastml" or type(value).__name__ != "TargetEncoder":
        return False
    has_folds = isinstance(value.cv, Integral) and int(value.cv) > 1
    return has_folds and bool(value.shuffle) and isinstance(value.random_state, str)


def unseeded(value: Any) -> Iterator[Any]:
    """Yield the estimators and splitters in a value that would use the global generator."""
    if isinstance(value, BaseEstimator):
        if type(value).__sklearn_clone__ is not BaseEstimator.__sklearn_clone__:
            return  # its clone may be the user's own object, as a frozen estimator's is
        # Another library may work differently with a seed, as UMAP gives up its threads.
        is_known = library_of(value) in ("fastml", "sklearn")
        if (is_known and getattr(value, "random_state", 0) is None) or _shuffles_own_folds(value):
            yield value
    elif hasattr(value, "get_n_splits"):
        if getattr(value, "random_state", 0) is None and getattr(value, "shuffle", True):
            yield value
    elif type(value) not in (dict, list, tuple):
        return
    for member in members(value):
        yield from unseeded(member)


def seeded_clone(template: Any, entropy: tuple[int, ...], y: Any) -> Any:
    """Return a clone for the targets y, with a seed wherever the template lacks one.

    An ensemble that gives its members seeds of their own overwrites these.
    """
    estimator = clone(template)
    if parts := list(unseeded(estimator)):
        seeds = np.random.SeedSequence(entropy).generate_state(len(parts)) >> 1  # to fit an int32
        for part, seed in zip(parts, seeds.tolist(), strict=True):
            if not _shuffles_own_folds(part):
                part.random_state = seed
            elif is_own(template):  # foreign code may give the encoder another kind of y
                # Its own `random_state` is deprecated in favour of a splitter.
                is_classifier = part.target_type != "continuous"
                part.cv = check_cv(
                    part.cv, y, classifier=is_classifier, shuffle=True, random_state=seed
                )
    return estimator
