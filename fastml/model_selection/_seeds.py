"""Seeds in place of `random_state=None`.

Fits that drew from NumPy's global generator would draw in the order in which the threads came. So
a search draws from it once, and derives a seed for each fold and step. The candidates of a fold
have the same, as they would with any fixed `random_state`, and so they can share work.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone

from fastml._base.foreign import library_of, members


def unseeded(value: Any) -> Iterator[Any]:
    """Yield the estimators and splitters in a value that would use the global generator."""
    if isinstance(value, BaseEstimator):
        if type(value).__sklearn_clone__ is not BaseEstimator.__sklearn_clone__:
            return  # its clone may be the user's own object, as a frozen estimator's is
        # Another library may work differently with a seed, as UMAP gives up its threads.
        if library_of(value) in ("fastml", "sklearn") and getattr(value, "random_state", 0) is None:
            yield value
        if hasattr(value, "random_state") and not hasattr(value, "refit"):
            return  # an ensemble seeds its members, each differently, but a search does not
    elif hasattr(value, "get_n_splits"):
        if getattr(value, "random_state", 0) is None and getattr(value, "shuffle", True):
            yield value
    elif type(value) not in (dict, list, tuple):
        return
    for member in members(value):
        yield from unseeded(member)


def seeded_clone(template: Any, entropy: tuple[int, ...]) -> Any:
    """Return a clone that has a seed wherever the template has `random_state=None`."""
    estimator = clone(template)
    if parts := list(unseeded(estimator)):
        seeds = np.random.SeedSequence(entropy).generate_state(len(parts)) >> 1  # to fit an int32
        for part, seed in zip(parts, seeds.tolist(), strict=True):
            part.random_state = seed
    return estimator
