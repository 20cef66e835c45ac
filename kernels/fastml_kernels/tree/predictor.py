"""The predictor of one binary tree or of a whole ensemble of them.

It finds each sample's leaves by traversal (`predictor_traversal.py`) or, for many small trees, by
applying every split to a block of samples (`predictor_blocks.py`). Sparse rows are walked one by
one (`predictor_sparse.py`).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen, working
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.threads import even_spans, parallel_map, thread_count
from fastml_kernels.tree import predictor_blocks
from fastml_kernels.tree.packing import (
    category_code,
    category_split,
    split_feature,
    with_feature,
    with_split_offset,
)
from fastml_kernels.tree.predictor_layout import (
    CATEGORY_BITS,
    FLOATS_PER_SPLIT,
    N_CATEGORY_BITS,
    N_FIELDS,
    PACKED_SPLIT,
    LinkedTrees,
    link_tree,
)
from fastml_kernels.tree.predictor_sparse import UsedFeatures, predict_sparse, sparse_block
from fastml_kernels.tree.predictor_traversal import MAX_PATHS, traverse
from fastml_kernels.tree.structure import Tree

# The values of X in one call of a kernel, which may have to be converted first.
VALUES_PER_CALL = 2**20
# A call reads its dense rows once for each tree, so they must stay in a core's share of the last
# cache, which on a cloud machine others use too. With fewer, the trees are read more often.
BYTES_PER_CALL = 2**21
# The root-to-leaf paths in one call, so that Ctrl-C is answered.
PATHS_PER_CALL = 2**20
# The work of one path, for `thread_count`.
PATH_COST = 400
# The work of packing one leaf and its split, and the least that repays a hand-off for each tree.
PACKING_COST, MIN_PARALLEL_LEAVES = 200, 2**11
# An index into the splits' fields must fit in 32 bits.
MAX_LEAVES = 2**29
ALL_TREES = slice(None)
_NO_SUMS = np.empty((0, 0))
_NO_LEAVES = np.empty((0, 0), np.int32)


def _linked_trees(roots: Ints, fields: Ints, high_categories: Ints) -> LinkedTrees:
    flat = frozen(fields.reshape(-1))
    return LinkedTrees(
        roots=frozen(roots),
        fields=flat,
        thresholds=flat.view(float),
        high_categories=frozen(high_categories, int),
    )


class Predictor:
    """Predicts by binary trees. Their leaves are numbered through them all, from `first_leaves`.

    If the trees were grown on subsets of the features, `features[t]` lists those of tree t.
    """

    def __init__(
        self,
        trees: Sequence[Tree],
        features: Sequence[Ints] | None = None,
        n_jobs: int | None = 1,
    ) -> None:
        self.first_leaves = np.cumsum([0, *(len(tree.sizes) for tree in trees)])
        n_leaves = self.first_leaves[-1]
        if n_leaves > MAX_LEAVES:
            raise ValueError(f"The trees may have at most {MAX_LEAVES:,} leaves in all.")
        self._first_leaves = first_leaves = self.first_leaves.tolist()
        values = np.empty((n_leaves, trees[0].values.shape[1]))
        fields = np.empty((n_leaves - len(trees), N_FIELDS), np.int32)
        thresholds = fields.view(float)[:, 0]

        def pack(t: int) -> int:
            tree = trees[t]
            splits, leaves = self._spans(t)
            packed = frozen(tree.packed_splits, np.int32)
            stack = np.empty(len(tree.sizes), int)
            root = link_tree(packed, splits.start, leaves.start, fields, stack)
            thresholds[splits] = tree.thresholds
            values[leaves] = tree.values
            if features is not None:
                own = fields[splits, PACKED_SPLIT]
                own[:] = with_feature(own, features[t][split_feature(own)])
            return root

        has_large_trees = n_leaves >= MIN_PARALLEL_LEAVES * len(trees)
        n_threads = thread_count(n_jobs, PACKING_COST * n_leaves) if has_large_trees else 1
        roots = np.array(parallel_map(pack, range(len(trees)), n_threads))
        self.values = frozen(values)

        listed = [
            with_split_offset(tree.categories, first_leaves[t] - t)
            for t, tree in enumerate(trees)
            if len(tree.categories)
        ]
        categories = np.concatenate([np.empty(0, int), *listed])
        has_bit = category_code(categories) < N_CATEGORY_BITS
        bit_values = (1 << category_code(categories[has_bit])).astype(np.int32)
        np.add.at(fields[:, CATEGORY_BITS], category_split(categories[has_bit]), bit_values)
        self.linked = _linked_trees(roots, fields, categories[~has_bit])
        self._has_small_trees = np.diff(self.first_leaves).max() <= predictor_blocks.MAX_TREE_LEAVES
        self._block_layouts: dict[Any, predictor_blocks.BlockLayout] = {}

    def _spans(self, t: int) -> tuple[slice, slice]:
        """Return the numbers of tree t's splits, and those of its leaves."""
        start, stop = self._first_leaves[t : t + 2]
        return slice(start - t, stop - t - 1), slice(start, stop)

    def shared(self, t: int, tree: Tree) -> Tree:
        """Return tree t with views of this predictor's thresholds and values, to save memory."""
        splits, leaves = self._spans(t)
        thresholds = self.linked.thresholds[::FLOATS_PER_SPLIT][splits]
        return tree._replace(thresholds=thresholds, values=self.values[leaves])

    @lazy
    def _on_used_features(self) -> tuple[UsedFeatures, LinkedTrees]:
        """The features that some split tests, and the trees for a block of only those."""
        fields = self.linked.fields.reshape(-1, N_FIELDS).copy()
        splits = fields[:, PACKED_SPLIT]
        features = split_feature(splits)
        used = np.unique(features)
        columns = np.zeros(features.max(initial=0) + 2, np.int32)
        columns[used] = np.arange(1, len(used) + 1)
        splits[:] = with_feature(splits, columns[features])
        linked = _linked_trees(self.linked.roots, fields, self.linked.high_categories)
        return UsedFeatures(frozen(columns), len(used) + 1), linked

    def _predict_dense(
        self,
        linked: LinkedTrees,
        trees: slice,
        X: Floats,
        values: Floats,
        sums: Floats,
        leaves: Ints,
    ) -> None:
        """Do what `traverse` does, by the quicker method. `linked` has the roots of `trees`."""
        if (
            len(X) < predictor_blocks.MIN_SAMPLES
            or len(leaves)
            or not self._has_small_trees
            or len(linked.roots) < predictor_blocks.MIN_TREES
        ):
            traverse(linked, X, values, sums, leaves)
            return
        key = trees.indices(len(self.linked.roots)), X.dtype
        if key not in self._block_layouts:
            self._block_layouts[key] = predictor_blocks.block_layout(
                self.linked, self.first_leaves, trees, X.dtype
            )
        predictor_blocks.predict_blocks(linked, self._block_layouts[key], X, values, sums)

    def _predict(
        self,
        X: Matrix,
        values: Floats,
        sums: Floats,
        leaves: Ints,
        trees: slice,
        n_jobs: int | None,
        verbose: int = 0,
    ) -> None:
        """Do what `traverse` does for some of the trees, on blocks of dense or sparse rows."""
        n_samples, n_features = X.shape
        is_dense = isinstance(X, np.ndarray)
        linked = self.linked
        if not is_dense:
            used, linked = self._on_used_features
            n_features = X.nnz // max(1, n_samples) + 1  # stored, in a row
        if trees != ALL_TREES:
            linked = linked._replace(roots=frozen(linked.roots[trees]))
        n_trees = len(linked.roots)
        block_size = min(VALUES_PER_CALL // n_features, PATHS_PER_CALL // n_trees)
        if is_dense:
            n_cached_rows = BYTES_PER_CALL // (X.itemsize * n_features)
            block_size = min(block_size, max(MAX_PATHS, n_cached_rows))
        n_threads = thread_count(n_jobs, PATH_COST * n_samples * n_trees)

        def run(rows: slice) -> int:
            if is_dense:
                self._predict_dense(
                    linked, trees, working(X[rows]), values, sums[rows], leaves[rows]
                )
            else:
                block = sparse_block(X, rows)
                predict_sparse(linked, block, used, values, sums[rows], leaves[rows])
            return rows.stop - rows.start

        if n_samples <= block_size and n_threads == 1 and not verbose:
            run(slice(0, n_samples))
            return
        with progress("predicting", n_samples, verbose, "row") as advance:
            blocks = even_spans(n_samples, block_size, n_threads)
            parallel_map(lambda rows: advance(run(rows)), blocks, n_threads)

    def sums(
        self,
        X: Matrix,
        values: Floats | None = None,
        trees: slice = ALL_TREES,
        n_jobs: int | None = None,
        verbose: int = 0,
        start: Floats | None = None,
    ) -> Floats:
        """Return the sum of each sample's leaves' values, as (n_samples, n_values).

        `values` may be a `frozen` array with a row for each leaf, in place of the trees' own.
        With the sums of earlier trees as the `start`, the bits are those of one call for them all.
        """
        leaf_values = self.values if values is None else values
        sums = np.zeros((X.shape[0], leaf_values.shape[1])) if start is None else start.copy()
        self._predict(X, leaf_values, sums, _NO_LEAVES, trees, n_jobs, verbose)
        return sums

    def leaves(self, X: Matrix, n_jobs: int | None = None) -> Ints:
        """Return each sample's leaf in each tree, as (n_samples, n_trees)."""
        leaves = np.empty((X.shape[0], len(self.linked.roots)), np.int32)
        self._predict(X, self.values, _NO_SUMS, leaves, ALL_TREES, n_jobs)
        return leaves
