"""A training matrix as the grower takes it, and what is known of its features."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen

# Sample indices, ranks and node numbers must all fit in 32 bits.
MAX_SAMPLES = 2**30
# What `search_without_lane` found out about a feature in a node. The first two need a lane.
UNKNOWN, NOT_CONSTANT, CONSTANT, SEARCHED = range(4)


class TreeFeatures(NamedTuple):
    """The features that a tree may split on, and what is known of all the features of X."""

    chosen: Ints  # the tree's feature j is column `chosen[j]` of X
    signs: Ints  # the monotonic constraint on the tree's feature j: 1, −1 or 0
    has_missing: Ints  # for each column of X: whether any value is missing
    missing_ranks: Ints  # for each column of X: the rank of a missing value
    n_categories: Ints  # for each column of X; 0 if it is numeric
    rank_values: Floats  # the value of each rank of a sparse matrix, for random thresholds


class Encoded(NamedTuple):
    """A training matrix, ready for growing trees."""

    X: Matrix
    source: Any  # what the split search reads: `DenseRanks`, `SparseRanks` or `DenseValues`
    features: TreeFeatures
    extra_ranks: Any = None  # further columns of dense ranks, which the caller writes

    @property
    def features_with_missing(self) -> list[int]:
        """The features that have missing values."""
        return np.flatnonzero(self.features.has_missing).tolist()


def all_features(
    has_missing: Ints, missing_ranks: Ints, n_categories: Ints, rank_values: Floats | None = None
) -> TreeFeatures:
    """Return the features of a tree that may split on any of them, with no constraints."""
    n_features = len(missing_ranks)
    return TreeFeatures(
        chosen=frozen(np.arange(n_features), np.int64),
        signs=frozen(np.zeros(n_features), np.int64),
        has_missing=frozen(has_missing, bool),
        missing_ranks=frozen(missing_ranks, np.int64),
        n_categories=frozen(n_categories, np.int64),
        rank_values=frozen(np.empty(0) if rank_values is None else rank_values),
    )
