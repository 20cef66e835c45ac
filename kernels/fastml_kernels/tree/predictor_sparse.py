"""Prediction for sparse rows: a few at a time are made dense, and each walks down each tree.

On sparse data, trees are long chains that most rows follow, because they lack the tested features.
The CPU predicts those branches, so a plain walk is quicker than `predictor_traversal.py`.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, SparseRows, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.tree.packing import split_feature
from fastml_kernels.tree.predictor_layout import (
    FLOATS_PER_SPLIT,
    LEFT_CHILD,
    N_FIELDS,
    PACKED_SPLIT,
    LinkedTrees,
    child_as_leaf,
    child_of,
)

# Rows are made dense this many values at a time. More share each read of a tree, and fewer stay in
# cache.
BLOCK_VALUES = 2**15


class UsedFeatures(NamedTuple):
    """The columns of the dense block, which has only the tested features and a spare column 0."""

    columns: Ints  # of each feature. The last item is 0, and stands for all the later features too.
    n_columns: int


@inline
def _scatter(X: SparseRows, start: int, columns: Ints, block: Floats, erases: bool) -> None:
    """Write the stored values of the rows from `start` on to a dense block, or zeros over them."""
    last = len(columns) - 1
    for i in range(len(block)):
        for k in range(X.starts[start + i], X.starts[start + i + 1]):
            column = columns[np.uint64(min(X.columns[np.uint64(k)], last))]
            block[i, np.uint32(column)] = 0.0 if erases else X.values[np.uint64(k)]


@inline
def _find_leaf(trees: LinkedTrees, root: int, row: Floats) -> int:
    """Return the leaf that a dense row reaches from this root."""
    node = root
    while node >= 0:
        start = N_FIELDS * node
        x = row[np.uint32(split_feature(trees.fields[np.uint64(start + PACKED_SPLIT)]))]
        goes_left = x <= trees.thresholds[np.uint64(FLOATS_PER_SPLIT * node)]
        if goes_left and trees.fields[np.uint64(start + LEFT_CHILD)] >= 0:
            node += 1  # in preorder, so the next step need not wait for a load
        else:
            node = child_of(trees, node, x)
    return child_as_leaf(node)


@kernel
def _walk_sparse_rows(
    trees: LinkedTrees,
    X: SparseRows,
    columns: Ints,
    values: Floats,
    sums: Floats,
    leaves: Ints,
    zero_block: Floats,
) -> None:
    """Write the outputs of `predict_sparse`. The workspace `zero_block` is zeros again after it."""
    n_samples = len(X.starts) - 1
    for start in range(0, n_samples, len(zero_block)):
        block = zero_block[: n_samples - start]
        _scatter(X, start, columns, block, False)
        for t, root in enumerate(trees.roots):
            for i in range(len(block)):
                leaf = _find_leaf(trees, root, block[i])
                if len(leaves) > 0:
                    leaves[start + i, t] = leaf
                for k in range(sums.shape[1]):
                    sums[start + i, k] += values[leaf, k]
        _scatter(X, start, columns, block, True)


def sparse_block(X: Matrix, rows: slice) -> SparseRows:
    """Return some rows of a CSR matrix. Only those are converted."""
    starts = X.indptr[rows.start : rows.stop + 1]
    stored = slice(starts[0], starts[-1])
    return SparseRows(
        starts=frozen(starts - starts[0], np.int64),
        columns=frozen(X.indices[stored], np.int32),
        values=frozen(X.data[stored], float),
    )


def predict_sparse(
    trees: LinkedTrees,
    X: SparseRows,
    used: UsedFeatures,
    values: Floats,
    sums: Floats,
    leaves: Ints,
) -> None:
    """Do what `traverse` does, for trees that test the columns of the `used` features."""
    n_rows = max(1, min(len(X.starts) - 1, BLOCK_VALUES // used.n_columns))
    zero_block = np.zeros((n_rows, used.n_columns))
    _walk_sparse_rows(trees, X, used.columns, values, sums, leaves, zero_block)
