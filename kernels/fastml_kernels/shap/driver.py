"""SHAP values of a sum of trees, in tasks that each take one output, some trees and some rows.

The trees are cut into *parts* by the model alone, and the parts are added in order. So a row's bits
depend neither on the number of threads nor on the other rows.
"""

import itertools
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, aligned_empty
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.threads import even_spans, parallel_map, thread_count
from fastml_kernels.shap import interventional
from fastml_kernels.shap.branches import ROW_MULTIPLE, columns_of
from fastml_kernels.shap.layout import Subtrees, lay_out, subtrees_of
from fastml_kernels.shap.path_dependent import add_path_dependent
from fastml_kernels.tree.tree_sum import TreeSum

# The splits of a part. More spread the cost of a task, and fewer let threads share a few rows. Each
# task groups the background anew, so with one the threads share the trees rather than the rows.
PART_SPLITS, PART_SPLITS_WITH_BACKGROUND = 2**13, 2**9
# The most rows of a task without a background. More spread the cost of laying out its trees.
MAX_ROWS = 2**11
# The memory for the results of one task, and the tasks for each thread between additions of those.
TASK_BYTES = 2**22
TASKS_PER_THREAD = 16
# The work of one row at one split, for `thread_count`, and the rows that a split's set-up is worth.
SPLIT_COST = 30
SET_UP_ROWS = 32


class ShapValues(NamedTuple):
    """For each row and output, the sum of the values plus the base value is the model's output."""

    values: Floats  # (n_rows, n_features, n_outputs), with two axes of features for interactions
    base_values: Floats  # (n_outputs,)


class _Part(NamedTuple):
    output: int
    value_index: int
    trees: Ints
    n_splits: int


class _Result(NamedTuple):
    cells: Ints  # the features, or the flat indices of pairs of features
    values: Floats  # (n_cells, at least the task's rows)
    base_value: float


def _parts(model: TreeSum, subtrees: Subtrees, outputs: range, size: int) -> list[_Part]:
    """Cut each output's trees into parts of about `size` splits."""
    parts = []
    for output in outputs:
        first_tree, value_index = divmod(output, model.values.shape[1])
        trees = np.arange(first_tree, model.n_trees, model.n_groups)
        start = n_splits = 0
        for end, count in enumerate(subtrees.n_varying[trees, value_index].tolist(), 1):
            n_splits += count
            if n_splits >= size or end == len(trees):
                parts.append(_Part(output, value_index, trees[start:end], n_splits))
                start, n_splits = end, 0
    return parts


def _interaction_values(planes: Floats, is_null: Ints) -> Floats:
    """Return (n_columns, n_columns, n_rows) from a kernel's planes. Φⱼⱼ is what the pairs leave.

    A feature that `is_null` for a row has no effect on it, and so no interactions.
    """
    phi, terms = planes[0], planes[1:]
    terms *= ~is_null[:, None]
    values = terms + terms.transpose(1, 0, 2)
    values *= 0.5
    diagonal = np.arange(len(phi))
    values[diagonal, diagonal] = phi - values.sum(axis=1)
    return values


@kernel
def _add_cells(cells: Ints, values: Floats, output: int, out: Floats) -> None:
    """Add values[c, i] to out[i, cells[c], output], a few rows at a time for the cache's sake."""
    for start in range(0, len(out), ROW_MULTIPLE):
        rows = out[start : start + ROW_MULTIPLE]
        for c in range(len(cells)):
            amounts = values[c, start:]
            for i in range(len(rows)):
                rows[i, np.uint64(cells[c]), np.uint64(output)] += amounts[i]


def empty_values(n_rows: int, n_features: int, n_outputs: int, interactions: bool) -> Floats:
    """Return zeros in the shape of `ShapValues.values`, unless they cannot fit in memory."""
    shape = (n_rows, n_features, *[n_features] * interactions, n_outputs)
    require_memory(
        8.0 * np.prod(shape, dtype=float),
        f"An array of SHAP values of shape {shape}",
        "Explain fewer rows at a time.",
    )
    return np.zeros(shape)


def tree_shap(
    model: TreeSum,
    X: Matrix,
    background: Matrix | None = None,
    *,
    interactions: bool = False,
    scale: float = 1.0,
    spreads_missing: bool = False,
    is_complementary: bool = False,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> ShapValues:
    """Return the path-dependent values of dense or sparse rows, or the interventional ones.

    The outputs are the model's sums times `scale`. With `spreads_missing`, a missing value goes
    down both branches by their covers, and there may then be none if there is a background. With
    `is_complementary`, there are two outputs that sum to 1, so the first follows from the second.
    """
    n_rows, n_features = X.shape
    n_outputs = model.n_sums
    outputs = range(1 if is_complementary else 0, n_outputs)
    values = empty_values(n_rows, n_features, n_outputs, interactions)
    by_cell = values.reshape(n_rows, -1, n_outputs)
    base_values = np.zeros(n_outputs)
    subtrees = subtrees_of(model, scale)
    part_splits = PART_SPLITS if background is None else PART_SPLITS_WITH_BACKGROUND
    parts = _parts(model, subtrees, outputs, part_splits)

    def run(task: tuple[slice, _Part]) -> _Result:
        rows, part = task
        layout = lay_out(subtrees, part.trees, part.value_index, n_features)
        cells, n_columns = layout.features, len(layout.features)
        if not n_columns:
            return _Result(cells, np.empty((0, 0)), layout.constant)
        columns = columns_of(X[rows], layout, spreads_missing)
        planes = aligned_empty((1 + n_columns * interactions, *columns.values.shape), float)
        planes[:] = 0
        if background is None:
            add_path_dependent(layout, columns, planes)
            mean = layout.mean
        else:
            mean = interventional.add_interventional(layout, columns, background, planes)
        if not interactions:
            return _Result(cells, planes[0], layout.constant + mean)
        pairs = _interaction_values(planes, np.isnan(columns.values) & spreads_missing)
        cells = (cells[:, None] * n_features + cells).reshape(-1)
        return _Result(cells, pairs.reshape(len(cells), -1), layout.constant + mean)

    n_visits = n_rows + SET_UP_ROWS + (0 if background is None else background.shape[0])
    n_threads = thread_count(n_jobs, SPLIT_COST * n_visits * sum(part.n_splits for part in parts))
    n_columns = min(n_features, max(1, *(part.n_splits for part in parts)))
    row_bytes = 8 * n_columns * (n_columns if interactions else 1)
    # A task has at least a vector of rows, which for the pairs of many features is a lot.
    n_tasks = min(TASKS_PER_THREAD, 1 + TASKS_PER_THREAD * TASK_BYTES // (ROW_MULTIPLE * row_bytes))
    require_memory(2 * ROW_MULTIPLE * row_bytes * n_threads, "The workspace", "Lower n_jobs.")
    max_rows = MAX_ROWS if background is None else interventional.MAX_ROWS
    n_sharing_rows = 1 if len(parts) >= 2 * n_threads else n_threads
    row_spans = even_spans(
        n_rows, min(max_rows, TASK_BYTES // row_bytes), n_sharing_rows, ROW_MULTIPLE
    )
    tasks = itertools.product(row_spans, parts)
    with progress("explaining", len(row_spans) * len(parts), verbose, "task") as advance:
        while batch := list(itertools.islice(tasks, n_tasks * n_threads)):
            results = parallel_map(run, batch, n_threads)
            for (rows, part), result in zip(batch, results, strict=True):
                _add_cells(result.cells, result.values, part.output, by_cell[rows])
                if rows.start == 0:
                    base_values[part.output] += result.base_value
            advance(len(batch))
    if is_complementary:
        np.subtract(0, by_cell[:, :, 1], by_cell[:, :, 0])
        base_values[0] = 1 - base_values[1]
    return ShapValues(values, base_values)
