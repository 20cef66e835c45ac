"""Validation rows, whose raw predictions follow the rounds one tree at a time.

A single tree does not repay the packing that a `Predictor` needs. So dense rows go down the tree
as it was grown: each split, in preorder, partitions the rows that have reached it.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.boosting.gradients import Samples
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen, working
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.threads import even_spans, parallel_map, thread_count
from fastml_kernels.tree.packing import (
    category_code,
    category_split,
    split_feature,
    split_missing_go_to_left,
)
from fastml_kernels.tree.predictor import Predictor
from fastml_kernels.tree.structure import LEAF, Tree

# The rows that go down a tree together. More spread the cost of each node, and fewer stay in cache.
BLOCK_ROWS = 2**11
# The values of X in one call of the kernel, which may have to be converted first.
VALUES_PER_CALL = 2**20
# The work of one row, for `thread_count`.
ROW_COST = 100
# The columns of the stack. A node's rows are `rows[list, start:stop]`, in one of two lists.
START, STOP, LIST = 0, 1, 2


class _Workspace(NamedTuple):
    rows: Ints  # (2, BLOCK_ROWS): a split reads one list, and writes its children to the other
    goes_left: Ints  # (BLOCK_ROWS,)
    stack: Ints  # (n_leaves, 3): the nodes that have rows, but have not been visited
    is_listed: Ints  # a zero for each category, up to the highest that the tree lists


@inline
def _choose_sides(
    X: Floats, rows: Ints, packed_split: int, threshold: float, listed: Ints, workspace: _Workspace
) -> None:
    """Write whether each of these rows goes left. `listed` holds the split's packed categories."""
    feature = np.uint64(split_feature(packed_split))
    missing_go_to_left = split_missing_go_to_left(packed_split) == 1
    goes_left = workspace.goes_left
    is_listed = workspace.is_listed
    if threshold != threshold:  # a categorical feature
        for category in listed:
            is_listed[category_code(category)] = True
        for i in range(len(rows)):
            x = X[rows[i], feature]
            is_known = x >= 0 and x < len(is_listed)
            goes_left[i] = missing_go_to_left != (is_known and is_listed[np.uint64(x)])
        for category in listed:
            is_listed[category_code(category)] = False
    elif missing_go_to_left:  # either comparison is false for a missing value
        for i in range(len(rows)):
            goes_left[i] = not X[rows[i], feature] > threshold
    else:
        for i in range(len(rows)):
            goes_left[i] = X[rows[i], feature] <= threshold


@inline
def _partition(rows: Ints, goes_left: Ints, out: Ints) -> int:
    """Fill `out` with the left rows from its start and the others from its end, and count the left.

    Each row is written to both places, and only one advances, so there is no branch to mispredict.
    """
    n_left = 0
    last_free = len(rows) - 1
    for i in range(len(rows)):
        row = rows[i]
        is_left = int(goes_left[i])
        out[np.uint64(n_left)] = row
        out[np.uint64(last_free)] = row
        n_left += is_left
        last_free -= 1 - is_left
    return n_left


@inline
def _push(stack: Ints, index: int, start: int, stop: int, which_list: int) -> None:
    stack[index, START] = start
    stack[index, STOP] = stop
    stack[index, LIST] = which_list


@kernel
def _add_tree_values(
    packed_splits: Ints,
    thresholds: Floats,
    categories: Ints,
    leaf_values: Floats,
    X: Floats,
    raw: Floats,
    workspace: _Workspace,
) -> None:
    """Add leaf_values[the leaf of X[i]] to each raw[i]. The first three are fields of a `Tree`."""
    stack = workspace.stack
    for first in range(0, len(X), BLOCK_ROWS):
        block = X[first : first + BLOCK_ROWS]
        block_raw = raw[first : first + BLOCK_ROWS]
        for i in range(len(block)):
            workspace.rows[0, i] = i
        _push(stack, 0, 0, len(block), 0)
        top = 0
        split = 0
        n_categories = 0
        for node in range(len(packed_splits)):
            start = stack[top, START]
            stop = stack[top, STOP]
            which_list = stack[top, LIST]
            rows = workspace.rows[which_list, start:stop]
            if packed_splits[node] == LEAF:
                value = leaf_values[node - split]
                for i in range(len(rows)):
                    block_raw[rows[i]] += value
                top -= 1
                continue
            first_category = n_categories
            while n_categories < len(categories):
                if category_split(categories[n_categories]) != split:
                    break
                n_categories += 1
            listed = categories[first_category:n_categories]
            _choose_sides(block, rows, packed_splits[node], thresholds[split], listed, workspace)
            children = workspace.rows[1 - which_list, start:stop]
            middle = start + _partition(rows, workspace.goes_left, children)
            _push(stack, top, middle, stop, 1 - which_list)
            _push(stack, top + 1, start, middle, 1 - which_list)
            top += 1
            split += 1


class ValidationSet(NamedTuple):
    """Rows in memory that are not trained on, whose raw predictions follow the rounds."""

    X: Matrix
    samples: Samples
    n_jobs: int | None = None

    def add_tree(self, output: int, tree: Tree, learning_rate: float) -> None:
        """Add a tree to one output's raw predictions."""
        X = self.X
        raw = self.samples.raw[output]
        if not isinstance(X, np.ndarray):
            raw += learning_rate * Predictor([tree]).sums(X, n_jobs=self.n_jobs)[:, 0]
            return
        packed_splits = frozen(tree.packed_splits, np.int32)
        thresholds = frozen(tree.thresholds)
        categories = frozen(tree.categories, int)
        leaf_values = learning_rate * tree.values[:, 0]
        n_codes = category_code(categories).max() + 1 if len(categories) else 0

        def add(rows: slice) -> None:
            workspace = _Workspace(
                rows=np.empty((2, BLOCK_ROWS), np.uint32),
                goes_left=np.empty(BLOCK_ROWS, bool),
                stack=np.empty((len(leaf_values), 3), int),
                is_listed=np.zeros(n_codes, bool),
            )
            block = working(X[rows])
            _add_tree_values(
                packed_splits, thresholds, categories, leaf_values, block, raw[rows], workspace
            )

        n_threads = thread_count(self.n_jobs, ROW_COST * len(X))
        parallel_map(add, even_spans(len(X), VALUES_PER_CALL / X.shape[1], n_threads), n_threads)
