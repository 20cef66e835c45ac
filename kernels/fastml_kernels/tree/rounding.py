"""Whether a fitted tree would split its rows alike if X were rounded to float32.

scikit-learn's trees round X so. A model holds no rows, so the fit measures this for conversion.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, dense, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import spans
from fastml_kernels.tree.packing import split_feature
from fastml_kernels.tree.predictor import Predictor
from fastml_kernels.tree.structure import LEAF, Tree
from fastml_kernels.tree.thresholds import MAX_RISE, is_exact_in_float32

# Crowding is judged on at most so many rows. The first few show most columns that are not float32.
MAX_ROWS, FIRST_ROWS = 2**16, 32
# So many values are compared within the cache.
BLOCK_VALUES = 2**15
# Two values are *near* if a threshold between them may lack the room to be exact.
NEAR_STEPS = 1 / MAX_RISE
# A column is *crowded* if more pairs of its values are near: so many, and this fraction of them.
# Normal values get there when their mean is about 60 standard deviations from zero.
MAX_NEAR_PAIRS, MAX_NEAR_FRACTION = 3, 2.0**-13
# Among enough values of any column, float32 merges a few by chance. Up to one row in so many,
# rounded up, is put down to that.
ROWS_PER_CHANCE = 10_000


@kernel
def _find_inexact_splits(
    packed_splits: Ints, thresholds: Floats, is_float32: Ints, features: Ints, found: Floats
) -> int:
    """Write the feature and the threshold of each split that is not exact, and count them.

    Features that are marked in `is_float32` are left out. The outputs are (n_splits,).
    """
    split = n_found = 0
    for packed_split in packed_splits:
        if packed_split != LEAF:
            feature, threshold = split_feature(packed_split), thresholds[split]
            if not is_float32[feature] and not is_exact_in_float32(threshold):
                features[n_found], found[n_found] = feature, threshold
                n_found += 1
            split += 1
    return n_found


def inexact_splits(tree: Tree, is_float32: Ints) -> tuple[Ints, Floats]:
    """Return the features and the thresholds of the splits that rounding could change."""
    features, thresholds = np.empty(len(tree.thresholds), int), np.empty(len(tree.thresholds))
    n_found = _find_inexact_splits(
        frozen(tree.packed_splits, np.int32),
        frozen(tree.thresholds, float),
        frozen(is_float32, bool),
        features,
        thresholds,
    )
    return features[:n_found], thresholds[:n_found]


def rounded(values: Floats) -> Floats:
    """Return the nearest float32 values, as float64."""
    with np.errstate(over="ignore", under="ignore"):
        return values.astype(np.float32).astype(float)


def _is_float32(values: Floats) -> Ints:
    with np.errstate(over="ignore", under="ignore"):
        return values.astype(np.float32) == values


def _is_crowded(x: Floats) -> bool:
    """Return whether a column has so many near values that new rows would be among them."""
    values = np.unique(x[~np.isnan(x)])
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        steps = np.spacing(np.abs(values).astype(np.float32))  # NaN beyond float32's range
        reach = values + NEAR_STEPS * steps
    has_near = np.flatnonzero(values[1:] <= reach[:-1])
    n_near_pairs = (values.searchsorted(reach[has_near], "right") - has_near - 1).sum()
    return bool(n_near_pairs > max(MAX_NEAR_PAIRS, MAX_NEAR_FRACTION * len(x) ** 2 / 2))


def _crossing_rows(x: Floats, thresholds: Floats) -> Ints:
    """Return the rows whose value crosses one of the thresholds when it is rounded."""
    thresholds = np.unique(thresholds)
    with np.errstate(over="ignore", under="ignore"):
        # Such a threshold is between x and float32(x), so it rounds to the same float32.
        rows = np.flatnonzero(np.isin(x.astype(np.float32), thresholds.astype(np.float32)))
    return rows[thresholds.searchsorted(x[rows]) != thresholds.searchsorted(rounded(x[rows]))]


def _changes_a_leaf(tree: Tree, X: Matrix, columns: Ints | None) -> bool:
    """Return whether any row of X reaches another leaf when it is rounded."""
    X_rounded = X.copy()
    values = X_rounded.data if sparse.issparse(X) else X_rounded
    values[:] = rounded(values)
    predictor = Predictor([tree], None if columns is None else [columns])
    return bool((predictor.leaves(X, 1) != predictor.leaves(X_rounded, 1)).any())


class Rounding(NamedTuple):
    """The features in which rounding to float32 changes what a tree does."""

    too_fine: list[int]  # for many rows, such as time stamps
    by_chance: list[int]  # for a rare training row, which shares its float32 with a threshold


class RoundingCheck:
    """Judges the trees of one training matrix. Any number of threads may call it at once."""

    def __init__(self, X: Matrix) -> None:
        n_features = X.shape[1]
        self._X = X
        self._crowded: dict[int, bool] = {}
        self._is_float32 = np.ones(n_features, bool)
        if X.dtype == np.float32:
            return
        if sparse.issparse(X):
            self._is_float32[X.indices[~_is_float32(X.data)]] = False
            return
        self._is_float32 &= _is_float32(X[:FIRST_ROWS]).all(axis=0)
        if self._is_float32.any():
            for block in spans(len(X), BLOCK_VALUES / n_features):
                is_float32 = _is_float32(X[block])
                if not (is_float32 >= self._is_float32).all():  # quicker than by column
                    self._is_float32 &= is_float32.all(axis=0)

    @lazy
    def _rows(self) -> Ints:
        """All the rows, or a random one from each of `MAX_ROWS` runs."""
        n_samples = self._X.shape[0]
        if n_samples <= MAX_ROWS:
            return np.arange(n_samples)
        edges = np.arange(MAX_ROWS + 1) * n_samples // MAX_ROWS
        return stream(0).integers(edges[:-1], edges[1:])

    @lazy
    def _by_column(self) -> Matrix:
        return self._X.tocsc() if sparse.issparse(self._X) else self._X

    def _column(self, j: int) -> Floats:
        return dense(self._by_column[:, j : j + 1])[:, 0]

    def _is_crowded(self, j: int) -> bool:
        if j not in self._crowded:
            self._crowded[j] = _is_crowded(self._column(j)[self._rows])
        return self._crowded[j]

    def judge(self, tree: Tree, columns: Ints | None = None) -> Rounding:
        """Return what rounding would do. The tree's feature j is `columns[j]` of X, if given."""
        is_float32 = self._is_float32 if columns is None else self._is_float32[columns]
        features, thresholds = inexact_splits(tree, is_float32)
        max_by_chance = math.ceil(self._X.shape[0] / ROWS_PER_CHANCE)
        found = Rounding([], [])
        for j in sorted(set(features.tolist())):
            column = j if columns is None else int(columns[j])
            if self._is_crowded(column):
                found.too_fine.append(j)
                continue
            rows = _crossing_rows(self._column(column), thresholds[features == j])
            if len(rows) > max_by_chance:
                found.too_fine.append(j)
            elif len(rows) and _changes_a_leaf(tree, self._X[rows], columns):
                found.by_chance.append(j)
        return found
