"""Holding rows out, with each class in proportion."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from fastml._base import params
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.streams import stream

CV = params.integer(2) | params.Rule(
    "a splitter or splits",
    lambda v: not isinstance(v, str) and (hasattr(v, "split") or hasattr(v, "__iter__")),
)


def dealt(weights: Floats, labels: Floats | None, seed: int) -> Ints:
    """Return the rows of any weight, shuffled and then sorted by class, to be dealt out."""
    rows = stream(seed).permutation(np.flatnonzero(weights))
    if labels is None:
        return rows
    return rows[labels[rows].astype(np.min_scalar_type(int(labels.max()))).argsort(kind="stable")]


def held_out(
    weights: Floats, labels: Floats | None, share: float, seed: int, must_hold: bool = True
) -> tuple[Ints, Ints]:
    """Return the training rows, which have every class, and about this share held out."""
    rows = dealt(weights, labels, seed)
    is_held = np.diff(np.floor(np.arange(len(rows) + 1) * share + 1e-9)) > 0
    is_held[0 if labels is None else np.flatnonzero(np.diff(labels[rows], prepend=-1))] = False
    if must_hold and not is_held.any():
        raise ValueError(f"validation_fraction holds out none of {len(rows)} sample(s).")
    return np.sort(rows[~is_held]), np.sort(rows[is_held])


def splits(
    cv: Any, X: Any, y: Floats, weights: Floats, labels: Floats | None, seed: int
) -> Iterator[tuple[Ints, Ints]]:
    """Yield each split's training and test rows. A number of folds is stratified by the labels."""
    if isinstance(cv, Integral):
        rows = dealt(weights, labels, seed)
        for fold in range(min(int(cv), len(rows))):
            is_held = np.arange(len(rows)) % int(cv) == fold
            yield rows[~is_held], rows[is_held]
        return
    from sklearn.model_selection import check_cv  # slow to import

    rows = np.arange(len(y))
    for train, test in check_cv(cv).split(X, y):
        yield rows[train], rows[test]
