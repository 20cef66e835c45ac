"""The choice between a KD-tree and brute force. Both give the same bits: only speed differs."""

import numpy as np
from scipy import sparse

from fastml_kernels.distance.kd_search import TreeIndex
from fastml_kernels.distance.kd_tree import LEAF_SIZE, feature_spreads
from fastml_kernels.distance.matrix_index import sparse_index
from fastml_kernels.distance.metrics import Cosine, Metric
from fastml_kernels.distance.search import Index
from fastml_kernels.distance.tile_index import TileIndex
from fastml_kernels.runtime.arrays import Floats, Matrix

# On Gaussian data the tree is faster up to about this dimension, from 10³ to 10⁶ samples.
MAX_TREE_DIMENSION = 10
# With more features than this, building the tree costs more than most searches would save.
MAX_TREE_FEATURES = 128


def effective_dimension(X: Floats) -> float:
    """Return how many features contribute to the distances within a leaf of a KD-tree on X.

    Each split halves the feature of the largest spread, until those features all have the width
    of a leaf. They count as one dimension each, and a narrower one as (spread / leaf width)².
    """
    spreads = feature_spreads(X)
    log_spreads = np.sort(np.log2(spreads[spreads > 0]))[::-1]
    depth = np.log2(max(2, len(X) / LEAF_SIZE))
    # If only the m widest features are split, they divide the `depth` halvings among them.
    log_widths = (log_spreads.cumsum() - depth) / np.arange(1, len(log_spreads) + 1)
    log_leaf_width = log_widths.max(initial=-np.inf)
    return float((4 ** np.minimum(log_spreads - log_leaf_width, 0)).sum())


def suits_tree(X: Floats) -> bool:
    """Return whether the effective dimension is so low that a KD-tree beats brute force."""
    return X.shape[1] <= MAX_TREE_FEATURES and effective_dimension(X) <= MAX_TREE_DIMENSION


def index_for(
    metric: Metric, X: Matrix, use_tree: bool | None = None, n_jobs: int | None = None
) -> Index:
    """Return a search index of the reference points X. If `use_tree` is None, take the faster.

    Sparse points and the cosine metric are always searched by brute force.
    """
    if sparse.issparse(X):
        return sparse_index(metric, X)
    if use_tree is None:
        use_tree = suits_tree(X)
    if use_tree and not isinstance(metric, Cosine):
        return TreeIndex(metric, X, n_jobs)
    return TileIndex(metric, X)
