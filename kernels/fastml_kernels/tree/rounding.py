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
from fastml_kernels.tree.structure import LEAF, Tree
from fastml_kernels.tree.thresholds import MAX_RISE, is_exact_in_float32

# Columns are judged on at most so many rows. The first few show most of those that are not float32.
MAX_ROWS, FIRST_ROWS = 2**16, 32
# So many values are compared within the cache.
BLOCK_VALUES = 2**15
# Two values are *near* if a threshold between them may lack the room to be exact.
NEAR_STEPS = 1 / MAX_RISE
# A column is *crowded* if more pairs of its values are near: so many, and this fraction of them.
# Normal values get there when their mean is about 60 standard deviations from zero.
MAX_NEAR_PAIRS, MAX_NEAR_FRACTION = 3, 2.0**-13
# Among enough values of any column, float32 merges a few by chance. So from this many rows on, a
# tree may move one row in `ROWS_PER_MOVE`, rounded up.
MIN_ROWS_FOR_CHANCE, ROWS_PER_MOVE = 1000, 10_000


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


class Column(NamedTuple):
    """A column's distinct values in ascending order, and the number of rows before each."""

    values: Floats
    rounded_values: Floats
    n_before: Ints  # its last item counts all the values
    is_crowded: bool

    def n_moved(self, thresholds: Floats) -> int:
        """Return how often a row crosses one of the thresholds when it is rounded."""
        n_left = self.n_before[self.values.searchsorted(thresholds, "right")]
        n_left_if_rounded = self.n_before[self.rounded_values.searchsorted(thresholds, "right")]
        return int(np.abs(n_left - n_left_if_rounded).sum())


def _column_of(x: Floats) -> Column:
    values, counts = np.unique(x[~np.isnan(x)], return_counts=True)
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        steps = np.spacing(np.abs(values).astype(np.float32))  # NaN beyond float32's range
        reach = values + NEAR_STEPS * steps
    has_near = np.flatnonzero(values[1:] <= reach[:-1])
    n_near_pairs = (values.searchsorted(reach[has_near], "right") - has_near - 1).sum()
    is_crowded = n_near_pairs > max(MAX_NEAR_PAIRS, MAX_NEAR_FRACTION * len(x) ** 2 / 2)
    return Column(values, rounded(values), np.append(0, counts.cumsum()), bool(is_crowded))


class RoundingCheck:
    """Judges the trees of one training matrix. Any number of threads may call it at once."""

    def __init__(self, X: Matrix) -> None:
        n_features = X.shape[1]
        self._X = X
        self._columns: dict[int, Column] = {}
        self._is_float32 = np.ones(n_features, bool)
        if X.dtype == np.float32:
            return
        if sparse.issparse(X):
            self._is_float32[X.indices[~_is_float32(X.data)]] = False
            return
        self._is_float32 &= _is_float32(X[:FIRST_ROWS]).all(axis=0)
        if self._is_float32.any():
            for block in spans(len(self._rows), BLOCK_VALUES / n_features):
                is_float32 = _is_float32(X[self._rows[block]])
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

    def _column(self, j: int) -> Column:
        if j not in self._columns:
            self._columns[j] = _column_of(dense(self._by_column[:, j : j + 1])[self._rows, 0])
        return self._columns[j]

    def too_fine_features(self, tree: Tree, columns: Ints | None = None) -> list[int]:
        """Return the features that the tree splits more finely than float32 can.

        The tree's feature j is column `columns[j]` of X, if those are given.
        """
        is_float32 = self._is_float32 if columns is None else self._is_float32[columns]
        features, thresholds = inexact_splits(tree, is_float32)
        n_rows = min(self._X.shape[0], MAX_ROWS)
        max_moved = math.ceil(n_rows / ROWS_PER_MOVE) if n_rows >= MIN_ROWS_FOR_CHANCE else 0
        too_fine = []
        for j in sorted(set(features.tolist())):
            column = self._column(j if columns is None else int(columns[j]))
            if column.is_crowded or column.n_moved(thresholds[features == j]) > max_moved:
                too_fine.append(j)
        return too_fine
