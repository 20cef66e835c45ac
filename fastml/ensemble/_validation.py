"""The sets of rows in a fit of histogram boosting: those given, held out, and sampled to score."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml._base.folds import holdout_split
from fastml_kernels.data.rows import CACHED_VALUES
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, empty_or_mapped
from fastml_kernels.runtime.threads import spans

# A scorer sees about this many of the training rows at most. More would slow every round.
MAX_SCORED_SAMPLES = 10_000


def take_rows(X: Matrix, rows: Ints) -> Matrix:
    """Return a copy of these rows. If X is a memory map, so is the copy."""
    if sparse.issparse(X):
        return X[rows]
    X_copy = empty_or_mapped(X, (len(rows), X.shape[1]), X.dtype)
    for span in spans(len(rows), CACHED_VALUES / X.shape[1]):
        X_copy[span] = X[rows[span]]
    return X_copy


class Dataset(NamedTuple):
    """The arguments of `fit` that describe one set of rows. The comments hold once checked."""

    X: Any
    y: Any  # floats: values, or the codes of classes
    sample_weight: Any  # never None
    init_score: Any = None  # (n_samples, n_outputs), or None
    qid: Any = None  # for a ranker, the code of each row's query

    def take(self, rows: Ints) -> "Dataset":
        """Return a copy of these rows. A field that is None stays so."""
        return Dataset(
            X=None if self.X is None else take_rows(self.X, rows),
            y=self.y[rows],
            sample_weight=self.sample_weight[rows],
            init_score=None if self.init_score is None else self.init_score[rows],
            qid=None if self.qid is None else self.qid[rows],
        )


def _is_list_of_tables(X: Any) -> bool:
    """Return whether the items of X are tables, and not the rows of one."""
    if not isinstance(X, list | tuple) or not X:
        return False
    first = X[0]
    if hasattr(first, "shape"):
        return len(first.shape) == 2
    return isinstance(first, list | tuple) and any(np.ndim(item) for item in first[:1])


def list_validation_sets(given: Dataset) -> list[Dataset]:
    """Return the sets that `X_val`, `y_val` and the like describe: none, one, or lists of them."""
    names = [f"{name}_val" for name, value in given._asdict().items() if value is not None]
    if not names:
        return []
    for needed in ("X_val", "y_val"):
        if needed not in names:
            raise ValueError(f"{names[0]} is provided, but {needed} was not provided.")
    if not _is_list_of_tables(given.X):
        return [given]
    n_sets = len(given.X)
    lists = []
    for name, value in given._asdict().items():
        if value is not None and not (isinstance(value, list | tuple) and len(value) == n_sets):
            raise ValueError(
                f"X_val is a list of {n_sets} validation set(s), so {name}_val must be a list with "
                "an item for each."
            )
        lists.append([None] * n_sets if value is None else value)
    return [Dataset(*fields) for fields in zip(*lists, strict=True)]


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
