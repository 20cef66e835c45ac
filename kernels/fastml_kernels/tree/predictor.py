"""The predictor of one binary tree or of a whole ensemble of them.

It finds each sample's leaves by traversal (`predictor_traversal.py`) or, for many small trees, by
applying every split to a block of samples (`predictor_blocks.py`).
"""

from collections.abc import Callable, Sequence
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
from fastml_kernels.tree.predictor_traversal import traverse
from fastml_kernels.tree.structure import Tree

# The values of X in one call of a kernel, which pass through the cache once for each tree.
VALUES_PER_CALL = 2**20
# The root-to-leaf paths in one call, so that Ctrl-C is answered.
PATHS_PER_CALL = 2**20
# The work of one path, for `thread_count`.
PATH_COST = 400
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

    def __init__(self, trees: Sequence[Tree], features: Sequence[Ints] | None = None) -> None:
        self.first_leaves = np.cumsum([0, *(len(tree.sizes) for tree in trees)])
        n_leaves = self.first_leaves[-1]
        if n_leaves > MAX_LEAVES:
            raise ValueError(f"The trees may have at most {MAX_LEAVES:,} leaves in all.")
        self._first_splits = first_splits = self.first_leaves - np.arange(len(trees) + 1)
        self.values = frozen(np.concatenate([tree.values for tree in trees]), float)

        fields = np.empty((first_splits[-1], N_FIELDS), np.int32)
        roots = np.empty(len(trees), int)
        stack = np.empty(max(np.diff(self.first_leaves)), int)
        tree_categories = []
        for t, tree in enumerate(trees):
            packed = frozen(tree.packed_splits, np.int32)
            roots[t] = link_tree(packed, first_splits[t], self.first_leaves[t], fields, stack)
            tree_fields = fields[first_splits[t] : first_splits[t + 1]]
            tree_fields.view(float)[:, 0] = tree.thresholds
            if features is not None:
                splits = tree_fields[:, PACKED_SPLIT]
                splits[:] = with_feature(splits, features[t][split_feature(splits)])
            tree_categories.append(with_split_offset(tree.categories, first_splits[t]))

        categories = np.concatenate(tree_categories)
        has_bit = category_code(categories) < N_CATEGORY_BITS
        bit_values = (1 << category_code(categories[has_bit])).astype(np.int32)
        np.add.at(fields[:, CATEGORY_BITS], category_split(categories[has_bit]), bit_values)
        self.linked = _linked_trees(roots, fields, categories[~has_bit])
        self._has_small_trees = n_leaves <= min(
            predictor_blocks.MAX_TOTAL_LEAVES, predictor_blocks.MAX_MEAN_LEAVES * len(trees)
        )
        self._block_layouts: dict[Any, predictor_blocks.BlockLayout] = {}

    def shared(self, t: int, tree: Tree) -> Tree:
        """Return tree t with views of this predictor's thresholds and values, to save memory."""
        splits = slice(self._first_splits[t], self._first_splits[t + 1])
        leaves = slice(self.first_leaves[t], self.first_leaves[t + 1])
        thresholds = self.linked.thresholds[::FLOATS_PER_SPLIT][splits]
        return tree._replace(thresholds=thresholds, values=self.values[leaves])

    @lazy
    def _on_used_features(self) -> tuple[Ints, LinkedTrees]:
        """The features that some split tests, and the trees for a matrix of only those."""
        fields = self.linked.fields.reshape(-1, N_FIELDS).copy()
        splits = fields[:, PACKED_SPLIT]
        # Feature 0 is added so that the matrix has a column even if there is no split.
        used, indices = np.unique(np.append(split_feature(splits), 0), return_inverse=True)
        splits[:] = with_feature(splits, indices[:-1])
        return used, _linked_trees(self.linked.roots, fields, self.linked.high_categories)

    def _for_each_block(
        self,
        X: Matrix,
        predict: Callable[[LinkedTrees, Floats, slice], None],
        trees: slice,
        n_jobs: int | None,
        verbose: int = 0,
    ) -> None:
        """Call `predict(linked trees, block, rows)` on dense blocks of the rows of X."""
        linked = self.linked
        is_dense = isinstance(X, np.ndarray)
        if not is_dense:
            used_features, linked = self._on_used_features
            X = X[:, used_features]
        if trees != ALL_TREES:
            linked = linked._replace(roots=frozen(linked.roots[trees]))
        n_samples, n_features = X.shape
        n_trees = len(linked.roots)
        block_size = min(VALUES_PER_CALL // n_features, PATHS_PER_CALL // n_trees)
        n_threads = thread_count(n_jobs, PATH_COST * n_samples * n_trees)

        def run(rows: slice) -> int:
            block = working(X[rows] if is_dense else X[rows].toarray())
            predict(linked, block, rows)
            return len(block)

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
    ) -> Floats:
        """Return the sum of each sample's leaves' values, as (n_samples, n_values).

        `values` may be a `frozen` array with a row for each leaf, in place of the trees' own.
        """
        leaf_values = self.values if values is None else values
        sums = np.zeros((X.shape[0], leaf_values.shape[1]))

        def predict(linked: LinkedTrees, block: Floats, rows: slice) -> None:
            if (
                len(block) < predictor_blocks.MIN_SAMPLES
                or not self._has_small_trees
                or len(linked.roots) < predictor_blocks.MIN_TREES
            ):
                traverse(linked, block, leaf_values, sums[rows], _NO_LEAVES)
                return
            key = block.dtype, isinstance(X, np.ndarray)  # sparse input has renumbered features
            if key not in self._block_layouts:
                self._block_layouts[key] = predictor_blocks.block_layout(linked, block.dtype)
            layout = self._block_layouts[key]
            predictor_blocks.predict_blocks(linked, layout, block, leaf_values, sums[rows])

        self._for_each_block(X, predict, trees, n_jobs, verbose)
        return sums

    def leaves(self, X: Matrix, n_jobs: int | None = None) -> Ints:
        """Return each sample's leaf in each tree, as (n_samples, n_trees)."""
        leaves = np.empty((X.shape[0], len(self.linked.roots)), np.int32)

        def predict(linked: LinkedTrees, block: Floats, rows: slice) -> None:
            traverse(linked, block, self.values, _NO_SUMS, leaves[rows])

        self._for_each_block(X, predict, ALL_TREES, n_jobs)
        return leaves
