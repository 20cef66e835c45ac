"""Contingency tables of the class, a parent feature and a child feature.

The counter has the class as its last column. A feature's *parent table* is its counts with every
feature as the child, of shape (n_classes, its cardinality, all the categories end to end). On the
last axis the parent itself takes a single entry, which holds its own counts. That keeps the memory
linear in the cardinality of any one feature.
"""

from collections.abc import Sequence

import numpy as np

from fastml_kernels.data.contingency import ContingencyCounter
from fastml_kernels.naive_bayes.lookup import NO_PARENT
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import parallel_map, thread_count

# One pass counts a parent with every feature, and so with itself, in the square of its cardinality.
# Above this cardinality, a pass for each pair is cheaper.
MAX_DENSE_CARDINALITY = 256
_MEMORY_ADVICE = "Use fewer features, bins or categories."


def counts_with_each_feature(counter: ContingencyCounter, parent: int) -> Floats:
    """Return the counts of (class, parent, child), with every feature's categories end to end."""
    class_column = len(counter.cardinalities) - 1
    counts = counter.tables_with_each_column([class_column, parent])
    return counts[..., : counter.offsets[class_column]]


def _collapse_diagonal(counts: Floats, offset: int) -> Floats:
    """Return a parent table, from counts that have the parent as a child too, from `offset` on."""
    end = offset + counts.shape[1]
    parent_counts = counts[..., offset:end].sum(axis=2, keepdims=True)
    return np.dstack([counts[..., :offset], parent_counts, counts[..., end:]])


def split_pair_count(pair_count: Floats, cardinalities: Ints) -> list[Floats]:
    """Return the parent tables, from the (n_classes, n, n) counts of all n categories in pairs."""
    ends = cardinalities.cumsum()
    return [
        _collapse_diagonal(pair_count[:, start:end], start)
        for start, end in zip(ends - cardinalities, ends, strict=True)
    ]


def join_parent_tables(parent_tables: Sequence[Floats]) -> Floats:
    """Return the (n_classes, n, n) counts of all n categories in pairs, from parent tables."""
    n_categories = sum(table.shape[1] for table in parent_tables)
    pair_count = np.empty((len(parent_tables[0]), n_categories, n_categories))
    start = 0
    for table in parent_tables:
        end = start + table.shape[1]
        diagonal = table[..., [start]] * np.eye(end - start)
        pair_count[:, start:end] = np.dstack(
            [table[..., :start], diagonal, table[..., start + 1 :]]
        )
        start = end
    return pair_count


def require_memory_for_pairs(cardinalities: Ints, n_classes: int, n_copies: int) -> None:
    """Raise an error unless `n_copies` of all the parent tables fit, with their lookup tables."""
    padded = cardinalities + 1.0  # with the entry for a missing value
    n_entries = float(padded @ (padded.sum() - cardinalities + 1))
    n_bytes = 8 * (n_copies * n_classes + max(8, n_classes)) * n_entries
    require_memory(n_bytes, "Counting all pairs of features", _MEMORY_ADVICE)


def count_parent_tables(
    counter: ContingencyCounter, n_jobs: int | None, advance: Advance = silent
) -> list[Floats]:
    """Return the parent table of every feature."""
    n_features = class_column = len(counter.cardinalities) - 1

    def count(parent: int) -> Floats:
        advance(1)
        if counter.cardinalities[parent] <= MAX_DENSE_CARDINALITY:
            counts = counts_with_each_feature(counter, parent)
            return _collapse_diagonal(counts, counter.offsets[parent])
        tables = [
            counter.table([class_column, parent] if j == parent else [class_column, parent, j])
            for j in range(n_features)
        ]
        return np.dstack(tables)

    n_threads = thread_count(n_jobs, 16 * len(counter.sample_weight) * n_features**2)
    return parallel_map(count, range(n_features), n_threads)


def count_tree_edges(counter: ContingencyCounter, parents: Ints) -> list[Floats]:
    """Return each feature's counts, as (n_classes, its parent's cardinality or 1, cardinality)."""
    class_column = len(parents)
    cardinalities = counter.cardinalities[:class_column]
    n_classes = counter.cardinalities[class_column]
    n_entries = float(np.where(parents == NO_PARENT, 1.0, cardinalities[parents]) @ cardinalities)
    n_bytes = 8 * (4 * n_classes + max(8, n_classes)) * n_entries
    require_memory(n_bytes, "Counting each feature against its parent", _MEMORY_ADVICE)
    return [
        counter.table([class_column, j])[:, None]
        if parent == NO_PARENT
        else counter.table([class_column, parent, j])
        for j, parent in enumerate(parents.tolist())
    ]
