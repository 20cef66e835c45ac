"""Which rows histogram boosting holds out, and which a scorer sees, when it may stop early."""

from typing import NamedTuple

import numpy as np

from fastml._base.folds import holdout_split
from fastml_kernels.data.rows import CACHED_VALUES
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, empty_or_mapped
from fastml_kernels.runtime.threads import spans

# A scorer sees about this many of the training rows at most. More would slow every round.
MAX_SCORED_SAMPLES = 10_000


class ValidationData(NamedTuple):
    """Checked rows that are not trained on. For a classifier, y holds the codes of classes."""

    X: Matrix
    y: Floats
    sample_weight: Floats


def take_validation_data(X: Floats, y: Floats, sample_weight: Floats, rows: Ints) -> ValidationData:
    """Return a copy of these rows. If X is a memory map, so is the copy of X."""
    X_copy = empty_or_mapped(X, (len(rows), X.shape[1]), X.dtype)
    for span in spans(len(rows), CACHED_VALUES / X.shape[1]):
        X_copy[span] = X[rows[span]]
    return ValidationData(X_copy, y[rows], sample_weight[rows])


def hold_out_every_class(y: Floats, training: Ints, validation: Ints) -> tuple[Ints, Ints]:
    """Return the two sets of rows with every class among the validation rows, as scorers need.

    The row of a class that has only one is in both sets.
    """
    candidates = training[~np.isin(y[training], y[validation])]
    _, firsts, counts = np.unique(y[candidates], return_index=True, return_counts=True)
    moved = candidates[firsts[counts > 1]]
    return training[~np.isin(training, moved)], np.union1d(validation, candidates[firsts])


def split_part(
    y: Floats,
    sample_weight: Floats,
    first_row: int,
    *,
    fraction: float,
    has_classes: bool,
    seed: int,
) -> tuple[Ints, Ints]:
    """Return the training and the validation rows of one part of a distributed array."""
    rows = np.flatnonzero(sample_weight)
    if fraction * len(rows) < 2:
        return rows, np.arange(0)
    return holdout_split(
        sample_weight, y if has_classes else None, fraction, seed + first_row, False
    )


def scored_rows(sample_weight: Floats, classes: Floats | None, seed: int) -> Ints:
    """Return the sample of the training rows that a scorer sees. It has every class."""
    n_samples = len(sample_weight)
    if n_samples <= MAX_SCORED_SAMPLES:
        return np.arange(n_samples)
    _, rows = holdout_split(sample_weight, classes, MAX_SCORED_SAMPLES / n_samples, seed)
    if classes is None:
        return rows
    return np.union1d(rows, np.flatnonzero(~np.isin(classes, classes[rows])))
