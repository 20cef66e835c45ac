"""Partial dependence of trees: their sums when some features take each point of a grid.

A set of rows and a set of points go down a tree together. A split on a feature of the grid divides
the points and passes all the rows to both children. Any other split divides the rows and passes on
all the points. So each pair of a row and a point meets at one leaf, at the cost of a few steps for
each row and each point, and not for each pair.

Friedman's *recursion* (2001, section 8.2) is the same descent with the training samples for rows.
Of those it needs only the fraction that went each way at each split.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.ordered_sums import ordered_total
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.threads import check_interrupt, spans, thread_count
from fastml_kernels.tree.packing import split_feature, split_missing_go_to_left
from fastml_kernels.tree.predictor_layout import (
    FLOATS_PER_SPLIT,
    LEFT_CHILD,
    N_FIELDS,
    PACKED_SPLIT,
    RIGHT_CHILD,
    LinkedTrees,
    child_as_leaf,
    child_of,
)
from fastml_kernels.tree.tree_sum import TreeSum

# The rows of one task. More share the cost of each node, and fewer leave more tasks for threads.
ROWS_PER_TASK = 1024
# The sums of one task, which should stay in cache, unless so few rows would not repay the cost of
# dividing the points. They never pass the second bound, but for a single row.
VALUES_PER_TASK, MAX_VALUES_PER_TASK, MIN_ROWS_PER_TASK = 2**17, 2**22, 32
# The pairs of a row and a point, times the trees, in one call of a kernel, so that Ctrl-C is
# answered. A larger grid than this is taken in parts.
PAIRS_PER_CALL, POINTS_PER_CALL = 2**26, 2**13
# The trees of one task of the recursion
TREES_PER_TASK = 8
# For `thread_count`: the work of one row in one tree, and of one leaf in the recursion
ROW_COST, LEAF_COST = 1000, 400

# A subtree that waits for its turn: its root, and the ranges of `rows` and `points` that reach it.
PENDING = np.dtype(
    [(name, np.int64) for name in ("node", "row_start", "row_stop", "point_start", "point_stop")]
    + [("fraction", np.float64)]  # of the training samples, in the recursion
)
_NO_WEIGHTS = frozen(np.empty(0))


class Grid(NamedTuple):
    """The points at which some features are fixed."""

    axes: Ints  # (n_features,): each feature's row of `coordinates`, or −1
    coordinates: Floats  # (n_axes, n_points)


class Descent(NamedTuple):
    """The workspace of a descent."""

    rows: Ints  # (n_rows,): their numbers, with those that reach a node adjacent
    points: Ints  # (n_points,): likewise
    spare: Ints  # as long as the longer of those
    pending: np.ndarray  # of `PENDING`: one for each leaf of the largest tree


def grid_of(features: Ints, points: Floats, n_features: int) -> Grid:
    """Return the grid whose `points`, (n_points, len(features)), give these features' values."""
    axes = np.full(n_features, -1)
    axes[features] = np.arange(len(features))
    return Grid(axes=frozen(axes), coordinates=frozen(points.T, float))


@subroutine
def _partition(trees: LinkedTrees, split: int, x: Floats, items: Ints, spare: Ints) -> int:
    """Move the items whose value `x[item]` goes left to the front, and return their number."""
    threshold = trees.thresholds[FLOATS_PER_SPLIT * split]
    missing_go_to_left = split_missing_go_to_left(trees.fields[N_FIELDS * split + PACKED_SPLIT])
    left = trees.fields[N_FIELDS * split + LEFT_CHILD]
    n_left = 0
    for i in range(len(items)):
        item = items[i]
        value = x[np.uint32(item)]
        if threshold != threshold:
            goes_left = child_of(trees, split, value) == left
        elif missing_go_to_left:
            goes_left = not value > threshold
        else:
            goes_left = value <= threshold
        # The item is written to both sides, and the wrong copy is overwritten later.
        items[np.uint64(n_left)] = item
        spare[np.uint64(i - n_left)] = item
        n_left += goes_left
    for i in range(len(items) - n_left):
        items[np.uint64(n_left + i)] = spare[i]
    return n_left


@inline
def _add_at_points(sums: Floats, rows: Ints, points: Ints, amount: float) -> None:
    """Add the amount to `sums[row, point]` for every pair."""
    lowest = highest = points[0]
    for point in points:
        lowest = min(lowest, point)
        highest = max(highest, point)
    if highest - lowest + 1 == len(points):  # as on a single numeric axis
        for row in rows:
            interval = sums[np.uint32(row), lowest : highest + 1]
            for k in range(len(interval)):
                interval[k] += amount
    else:
        for row in rows:
            row_sums = sums[np.uint32(row)]
            for point in points:
                row_sums[np.uint32(point)] += amount


@kernel
def _descend(
    trees: LinkedTrees,
    values: Floats,
    grid: Grid,
    columns: Floats,
    sample_weight: Floats,
    left_fractions: Floats,
    sums: Floats,
    descent: Descent,
) -> None:
    """Add f(i, p) = Σₜ values[leaf in tree t of row i at point p] to `sums`, in one of three ways.

    With `left_fractions`, (n_splits,), `sums[:, 0, p]` gains the recursion's mean of f(·, p).
    With `sample_weight`, (n_rows,), `sums[:, 0, p]` gains Σᵢ sample_weight[i] · f(i, p).
    If both are empty, `sums[:, i, p]` gains f(i, p). `columns` is (n_features, n_rows).
    """
    rows, points, spare, pending = descent
    is_recursion = len(left_fractions) > 0
    for root in trees.roots:
        for i in range(len(rows)):  # in order, they are read and written in order
            rows[i] = i
        for p in range(len(points)):
            points[p] = p
        node: Any = np.int64(root)
        row_start, row_stop = 0, len(rows)
        point_start, point_stop = 0, len(points)
        fraction = 1.0
        n_pending = 0
        while True:
            has_pairs = row_start < row_stop and point_start < point_stop
            if has_pairs and node >= 0:
                start = N_FIELDS * node
                feature = split_feature(trees.fields[start + PACKED_SPLIT])
                right = pending[n_pending]
                right.node = trees.fields[start + RIGHT_CHILD]
                right.row_start, right.row_stop = row_start, row_stop
                right.point_start, right.point_stop = point_start, point_stop
                right.fraction = fraction
                n_pending += 1
                if grid.axes[feature] >= 0:
                    x = grid.coordinates[grid.axes[feature]]
                    n_left = _partition(trees, node, x, points[point_start:point_stop], spare)
                    point_stop = point_start + n_left
                    right.point_start = point_stop
                elif is_recursion:
                    right.fraction = fraction * (1 - left_fractions[node])
                    fraction *= left_fractions[node]
                else:
                    x = columns[feature]
                    n_left = _partition(trees, node, x, rows[row_start:row_stop], spare)
                    row_stop = row_start + n_left
                    right.row_start = row_stop
                node = np.int64(trees.fields[start + LEFT_CHILD])
                continue

            if has_pairs:
                summed_rows = rows[row_start:row_stop]
                weight = fraction
                if len(sample_weight) > 0:
                    weight = 0.0
                    for row in summed_rows:
                        weight += sample_weight[np.uint32(row)]
                    summed_rows = spare[:1]
                    summed_rows[0] = 0
                for k in range(values.shape[1]):
                    amount = weight * values[child_as_leaf(node), k]
                    if amount != 0:  # most classes are absent from most leaves
                        _add_at_points(sums[k], summed_rows, points[point_start:point_stop], amount)
            if n_pending == 0:
                break
            n_pending -= 1
            upcoming = pending[n_pending]
            node = upcoming.node
            row_start, row_stop = upcoming.row_start, upcoming.row_stop
            point_start, point_stop = upcoming.point_start, upcoming.point_stop
            fraction = upcoming.fraction


@kernel
def _find_left_fractions(
    trees: LinkedTrees, leaf_weights: Floats, split_weights: Floats, left_fractions: Floats
) -> None:
    """Write the training weight of each split, and the fraction of it that went left.

    Splits are in preorder, so each one's children come after it.
    """
    for split in range(len(split_weights) - 1, -1, -1):
        left = trees.fields[N_FIELDS * split + LEFT_CHILD]
        right = trees.fields[N_FIELDS * split + RIGHT_CHILD]
        left_weight = split_weights[left] if left >= 0 else leaf_weights[child_as_leaf(left)]
        right_weight = split_weights[right] if right >= 0 else leaf_weights[child_as_leaf(right)]
        weight = left_weight + right_weight
        split_weights[split] = weight
        left_fractions[split] = left_weight / weight if weight > 0 else 0.5


def _descend_all(
    model: TreeSum,
    grid: Grid,
    columns: Floats,
    sample_weight: Floats = _NO_WEIGHTS,
    left_fractions: Floats = _NO_WEIGHTS,
    rounds: slice = slice(None),
) -> Floats:
    """Return what `_descend` adds for these trees of each group, as (n_sums, n_rows or 1, ...)."""
    n_rows, n_points = columns.shape[1], grid.coordinates.shape[1]
    if n_points > POINTS_PER_CALL:
        parts = [
            grid._replace(coordinates=frozen(grid.coordinates[:, points]))
            for points in spans(n_points, POINTS_PER_CALL)
        ]
        settings = columns, sample_weight, left_fractions, rounds
        return np.concatenate([_descend_all(model, part, *settings) for part in parts], axis=2)

    max_leaves = np.diff(model.predictor.first_leaves).max()
    pairs_per_tree = n_points * (max_leaves if len(left_fractions) else n_rows)
    n_summed_rows = 1 if len(sample_weight) else n_rows
    sums = np.zeros((model.n_groups, model.values.shape[1], n_summed_rows, n_points))
    descent = Descent(
        rows=np.empty(n_rows, np.int32),
        points=np.empty(n_points, np.int32),
        spare=np.empty(max(n_rows, n_points), np.int32),
        pending=np.empty(max_leaves, PENDING),
    )
    for group, group_sums in enumerate(sums):
        trees = model.group(group)
        roots = trees.roots[rounds]
        for some in spans(len(roots), PAIRS_PER_CALL / pairs_per_tree):
            check_interrupt()
            _descend(
                trees._replace(roots=roots[some]),
                model.values,
                grid,
                columns,
                sample_weight,
                left_fractions,
                group_sums,
                descent,
            )
    return sums.reshape(model.n_sums, n_summed_rows, n_points)


def mean_responses(
    model: TreeSum,
    X: Floats,
    grid: Grid,
    row_fractions: Floats,
    respond: Callable[[Floats], Floats],
    individual: Floats | None = None,
    n_jobs: int | None = None,
) -> Floats:
    """Return Σᵢ row_fractions[i] · respond(sums of row i at each point), as (n_outputs, n_points).

    `respond` takes (n, n_sums) and returns (n, n_outputs). The sums have the bits of a plain
    prediction. The responses are written to `individual`, (n_outputs, n_samples, n_points).
    """
    n_points = grid.coordinates.shape[1]

    def run(rows: slice) -> Floats:
        sums = _descend_all(model, grid, frozen(X[rows].T, float))
        responses = respond(sums.reshape(model.n_sums, -1).T).T
        responses = responses.reshape(len(responses), -1, n_points)
        if individual is not None:
            individual[:, rows] = responses
        return np.einsum("i,kip->kp", row_fractions[rows], responses)

    values_per_row = model.n_sums * n_points
    n_rows = np.clip(VALUES_PER_TASK / values_per_row, MIN_ROWS_PER_TASK, ROWS_PER_TASK)
    n_rows = min(n_rows, MAX_VALUES_PER_TASK / values_per_row)
    n_threads = thread_count(n_jobs, ROW_COST * len(X) * model.n_trees)
    return ordered_total(run, spans(len(X), n_rows), n_threads)


def mean_sums(
    model: TreeSum, X: Floats, grid: Grid, row_fractions: Floats, n_jobs: int | None = None
) -> Floats:
    """Return Σᵢ row_fractions[i] · (sums of row i at each point), as (n_sums, n_points)."""

    def run(rows: slice) -> Floats:
        weights = frozen(row_fractions[rows], float)
        return _descend_all(model, grid, frozen(X[rows].T, float), weights)[:, 0]

    n_threads = thread_count(n_jobs, ROW_COST * len(X) * model.n_trees)
    return ordered_total(run, spans(len(X), ROWS_PER_TASK), n_threads)


def recursion_sums(model: TreeSum, grid: Grid, n_jobs: int | None = None) -> Floats:
    """Return the recursion's mean of the sums at each point, as (n_sums, n_points)."""
    split_weights, left_fractions = np.empty(model.n_splits), np.empty(model.n_splits)
    leaf_weights = frozen(model.leaf_weights, float)
    _find_left_fractions(model.predictor.linked, leaf_weights, split_weights, left_fractions)
    one_row = frozen(np.empty((0, 1)))  # it stands for the training samples

    def run(rounds: slice) -> Floats:
        fractions = frozen(left_fractions)
        return _descend_all(model, grid, one_row, left_fractions=fractions, rounds=rounds)[:, 0]

    tasks = spans(model.n_trees // model.n_groups, TREES_PER_TASK)
    n_threads = thread_count(n_jobs, LEAF_COST * len(model.values))
    return ordered_total(run, tasks, n_threads)
