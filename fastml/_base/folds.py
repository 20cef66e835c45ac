"""Stratified validation splits and folds."""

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


def shuffled_by_class(sample_weight: Floats, labels: Floats | None, seed: int) -> Ints:
    """Return the rows of positive weight, shuffled and then sorted by class.

    Taking every k-th of them gives a stratified sample.
    """
    rows = stream(seed).permutation(np.flatnonzero(sample_weight))
    if labels is None:
        return rows
    return rows[labels[rows].astype(np.min_scalar_type(int(labels.max()))).argsort(kind="stable")]


def holdout_split(
    sample_weight: Floats, labels: Floats | None, fraction: float, seed: int, must_hold: bool = True
) -> tuple[Ints, Ints]:
    """Return the training rows, which have every class, and about this fraction held out."""
    rows = shuffled_by_class(sample_weight, labels, seed)
    is_held_out = np.diff(np.floor(np.arange(len(rows) + 1) * fraction + 1e-9)) > 0
    first_of_class = 0 if labels is None else np.flatnonzero(np.diff(labels[rows], prepend=-1))
    is_held_out[first_of_class] = False
    if must_hold and not is_held_out.any():
        raise ValueError(f"validation_fraction holds out none of {len(rows)} sample(s).")
    return np.sort(rows[~is_held_out]), np.sort(rows[is_held_out])


def splits(
    cv: Any, X: Any, y: Floats, sample_weight: Floats, labels: Floats | None, seed: int
) -> Iterator[tuple[Ints, Ints]]:
    """Yield each split's training and test rows. A number of folds is stratified by the labels."""
    if isinstance(cv, Integral):
        rows = shuffled_by_class(sample_weight, labels, seed)
        for fold in range(min(int(cv), len(rows))):
            is_held_out = np.arange(len(rows)) % int(cv) == fold
            yield rows[~is_held_out], rows[is_held_out]
        return
    from sklearn.model_selection import check_cv  # slow to import

    rows = np.arange(len(y))
    for train, test in check_cv(cv).split(X, y):
        yield rows[train], rows[test]
