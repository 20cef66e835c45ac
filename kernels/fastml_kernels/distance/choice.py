"""Choosing between the tree and the tiles. Both give the same bits, so only speed is at stake."""

import numpy as np
from scipy import sparse

from fastml_kernels.distance.kd_tree import LEAF, TreeIndex, column_widths
from fastml_kernels.distance.matrix_index import sparse_index
from fastml_kernels.distance.metrics import Cosine, Metric
from fastml_kernels.distance.search import Index
from fastml_kernels.distance.tile_index import TileIndex
from fastml_kernels.runtime.arrays import Floats, Matrix

# On Gaussian data the tree is faster up to about this many columns, from 10³ to 10⁶ rows.
TREE_DIMENSIONS = 10
# Beyond this, building the tree costs more than most searches would save.
TREE_COLUMNS = 128


def leaf_dimensions(X: Floats) -> float:
    """Return how many columns matter within a leaf of the tree.

    Splits halve the widest columns until they are all one leaf wide. Those count as one each, and
    narrower ones by their share of that width squared.
    """
    widths = column_widths(X)
    halvings = np.sort(np.log2(widths[widths > 0]))[::-1]
    n_splits = np.log2(max(2, len(X) / LEAF))
    leaf = ((halvings.cumsum() - n_splits) / np.arange(1, len(halvings) + 1)).max(initial=-np.inf)
    return float((4 ** np.minimum(halvings - leaf, 0)).sum())


def suits_tree(X: Floats) -> bool:
    """Return whether so few columns matter that a tree is faster than tiles."""
    return X.shape[1] <= TREE_COLUMNS and leaf_dimensions(X) <= TREE_DIMENSIONS


def index_for(
    metric: Metric, X: Matrix, tree: bool | None = None, n_jobs: int | None = None
) -> Index:
    """Return an index of the rows: a tree if that is asked for and possible, or if it is faster."""
    if sparse.issparse(X):
        return sparse_index(metric, X)
    if tree is None:
        tree = suits_tree(X)
    if tree and not isinstance(metric, Cosine):
        return TreeIndex(metric, X, n_jobs)
    return TileIndex(metric, X)
