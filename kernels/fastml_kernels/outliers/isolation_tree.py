"""Isolation trees (Liu, Ting and Zhou, 2008), as regression trees that predict a path length.

Random splits divide a sample of ψ rows until each is alone, or the depth is ⌈log₂ ψ⌉. A leaf's
*path length* is its depth plus c(n), which stands for the subtree that its n rows would have grown.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.outliers.isolation_splitter import (
    NO_FEATURE,
    IsolationSample,
    IsolationWorkspace,
    find_random_split,
)
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, SparseRows, frozen, sparse_rows
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.streams import draw, uniform
from fastml_kernels.runtime.threads import check_interrupt
from fastml_kernels.tree.branch_free import MAX_INT64, add_if
from fastml_kernels.tree.packing import pack_split, split_feature, with_feature
from fastml_kernels.tree.structure import LEAF, Tree

N_PROBE_ROWS = 256
# The rows that one call of the kernel partitions, so that Ctrl-C is answered.
ROWS_PER_CALL = 2**21
# The draw of a node's seed that sends its missing values to one side. The splitter has the others.
MISSING_DRAW = 0
_NO_DENSE = frozen(np.empty((0, 0)))
_NO_SPARSE = sparse_rows(sparse.csr_array((1, 1)))

NODE = np.dtype(
    [
        ("threshold", "f8"),
        ("sum", "f8"),  # of its rows' path lengths
        ("sum_of_squares", "f8"),
        ("packed_split", "i4"),
        ("size", "i4"),
        ("depth", "i4"),
        ("has_missing", "?"),
        ("needs_float64", "?"),
    ],
    align=True,
)


class _IsolationGrowth(NamedTuple):
    """A tree that is being grown in preorder."""

    rows: Ints  # each node's are adjacent
    nodes: np.ndarray  # records of `NODE`
    pending: Ints  # a stack of the nodes to come: the start and the end of their rows, and depth
    path: Ints  # (max_depth + 1,): the nodes from the root to the latest one


class IsolationTree(NamedTuple):
    """A grown tree, whose features are numbered by their positions among those it was given."""

    tree: Tree
    features_with_missing: list[int]
    too_fine_features: list[int]  # those that it splits more finely than float32 can


def average_path_length(n_samples: Ints | int) -> Floats:
    """Return c(n) = 2·H(n − 1) − 2·(n − 1)/n, the mean depth of a full isolation tree's n leaves.

    As in the paper, the harmonic number H(i) is taken as ln i + γ, from n = 3 on.
    """
    n = np.maximum(n_samples, 2.0)
    lengths = 2.0 * (np.log(n - 1.0) + np.euler_gamma) - 2.0 * (n - 1.0) / n
    return np.where(n > 2, lengths, np.equal(n_samples, 2))


def max_depth_for(n_samples: int) -> int:
    """Return ⌈log₂ n⌉, but at least 1."""
    return max(1, (n_samples - 1).bit_length())


@functools.lru_cache(maxsize=1)
def _average_path_lengths(max_size: int) -> Floats:
    return frozen(average_path_length(np.arange(max_size + 1)))


@inline
def _partition(rows: Ints, x: Floats, threshold: float, missing_go_to_left: bool) -> int:
    """Put the rows that go left first, given their values x, and count them."""
    n_left = 0
    for k in range(len(rows)):
        goes_left = (x[k] <= threshold) | ((x[k] != x[k]) & missing_go_to_left)
        rows[k], rows[np.uint64(n_left)] = rows[np.uint64(n_left)], rows[k]
        n_left = add_if(n_left, 1, goes_left)
    return n_left


@inline
def path_length(depth: Any, subtree_length: Any) -> Any:
    """Return their sum, rounded as scikit-learn rounds it, so that converted scores keep ties."""
    return (depth + 1 + subtree_length) - 1.0


@kernel
def _grow(
    sample: IsolationSample,
    seed: int,
    average_lengths: Floats,
    growth: _IsolationGrowth,
    workspace: IsolationWorkspace,
    n_nodes: int,
    n_pending: int,
    max_visited: int,
) -> tuple[int, int]:
    """Write the pending nodes and their subtrees, and return the new `n_nodes` and `n_pending`.

    `average_lengths[n]` is c(n). It returns early once its nodes have had `max_visited` rows. Where
    a node has no missing values, later ones go to its larger child.
    """
    pending, n_visited = growth.pending, 0
    while n_pending > 0 and n_visited < max_visited:
        n_pending -= 1
        start, end, depth = pending[n_pending, 0], pending[n_pending, 1], pending[n_pending, 2]
        rows, node = growth.rows[start:end], growth.nodes[n_nodes]
        node.packed_split, node.size, node.depth = LEAF, len(rows), depth
        growth.path[depth] = n_nodes
        n_nodes += 1
        if len(rows) > 1 and depth < len(growth.path) - 1:
            n_visited += len(rows)
            node_seed = draw(seed, n_nodes)
            split = find_random_split(sample, rows, n_nodes, node_seed, workspace)
            if split.feature != NO_FEATURE:
                goes_left = split.threshold < np.inf and uniform(node_seed, MISSING_DRAW) < 0.5
                n_left = _partition(rows, workspace.x, split.threshold, goes_left)
                if not split.has_missing:
                    goes_left = 2 * n_left > len(rows)
                node.packed_split = pack_split(split.feature, goes_left)
                node.threshold = split.threshold
                node.has_missing, node.needs_float64 = split.has_missing, split.needs_float64
                right, left = pending[n_pending], pending[n_pending + 1]
                right[0], right[1], right[2] = start + n_left, end, depth + 1
                left[0], left[1], left[2] = start, start + n_left, depth + 1
                n_pending += 2
                continue
        length = path_length(depth, average_lengths[len(rows)])
        for ancestor in growth.path[:depth]:
            growth.nodes[ancestor].sum += len(rows) * length
            growth.nodes[ancestor].sum_of_squares += len(rows) * length * length
    return n_nodes, n_pending


def kernel_rows(X: Matrix) -> Floats | SparseRows:
    """Return dense or CSR rows as `grow_isolation_tree` takes them."""
    return sparse_rows(X) if sparse.issparse(X) else frozen(X, np.float64)


def _as_tree(nodes: np.ndarray, features: Ints, average_lengths: Floats) -> IsolationTree:
    packed, sizes = nodes["packed_split"].copy(), nodes["size"]
    is_split = packed != LEAF
    positions = features.searchsorted(split_feature(packed))
    packed[is_split] = with_feature(packed, positions)[is_split]
    leaf_sizes = sizes[~is_split]
    lengths = path_length(nodes["depth"][~is_split], average_lengths[leaf_sizes])
    tree = Tree(
        packed_splits=packed,
        impurities=np.maximum(0, nodes["sum_of_squares"] / sizes - (nodes["sum"] / sizes) ** 2),
        thresholds=nodes["threshold"][is_split],
        categories=np.empty(0, int),
        sizes=leaf_sizes,
        weights=leaf_sizes.astype(float),
        values=lengths[:, None],
        inner_values=np.empty((0, 1)),
    )
    with_missing, too_fine = (positions[nodes[flag]] for flag in ("has_missing", "needs_float64"))
    return IsolationTree(tree, sorted(set(with_missing.tolist())), sorted(set(too_fine.tolist())))


def grow_isolation_tree(
    X: Floats | SparseRows, n_features: int, rows: Ints, features: Ints, seed: int
) -> IsolationTree:
    """Return a tree on some `rows` of X, in random order, and some ascending `features`."""
    n_rows, max_depth = len(rows), max_depth_for(len(rows))
    is_sparse = isinstance(X, SparseRows)
    sample = IsolationSample(
        dense=_NO_DENSE if isinstance(X, SparseRows) else X,
        sparse=X if isinstance(X, SparseRows) else _NO_SPARSE,
        features=frozen(features, np.int64),
        probe_rows=frozen(rows[:N_PROBE_ROWS], np.int64),
    )
    last_listed = np.full(n_features if is_sparse else 0, MAX_INT64)
    if is_sparse:
        last_listed[features] = 0
    workspace = IsolationWorkspace(np.empty(n_rows), np.empty(len(features), np.int64), last_listed)
    growth = _IsolationGrowth(
        rows=np.sort(rows).astype(np.int64, copy=False),  # so that X is read in order
        nodes=np.zeros(2 * n_rows - 1, NODE),
        pending=np.empty((max_depth + 1, 3), np.int64),
        path=np.empty(max_depth + 1, np.int64),
    )
    growth.pending[0] = 0, n_rows, 0
    average_lengths = _average_path_lengths(n_rows)
    n_nodes, n_pending = 0, 1
    while n_pending:
        check_interrupt()
        n_nodes, n_pending = _grow(
            sample, seed, average_lengths, growth, workspace, n_nodes, n_pending, ROWS_PER_CALL
        )
    return _as_tree(growth.nodes[:n_nodes], features, average_lengths)
