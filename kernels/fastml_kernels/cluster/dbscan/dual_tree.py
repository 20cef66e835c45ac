"""DBSCAN on dense rows, by three walks of a KD-tree.

Clusters are numbered by their first core, and a border row joins the lowest of those that reach
it. These are the labels of the textbook's algorithm when it takes its seeds in the rows' order.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.cluster.dbscan.leaf_pairs import walk
from fastml_kernels.cluster.dbscan.visitors import (
    EMPTY,
    Count,
    Follow,
    Join,
    find_members,
    join_within_leaves,
)
from fastml_kernels.distance.kd_tree import FAN, LEAF, build, widest_columns
from fastml_kernels.distance.metrics import Metric, largest_total
from fastml_kernels.distance.union_find import root
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.threads import thread_count

NOISE = -1


class Density(NamedTuple):
    """A row is a core if the rows within `eps`, itself among them, weigh `min_samples` or more."""

    eps: float
    min_samples: float
    weights: Floats | None = None


class Clusters(NamedTuple):
    """Each row's cluster or `NOISE`, and whether it is a core."""

    labels: Ints
    is_core: Ints


@kernel
def _name_by_first_rows(join: Join, rows: Ints, labels: Ints) -> None:
    """Label each core with the first row of its set. `labels` comes filled with a higher number."""
    for place in range(len(rows)):
        if join.cores[place // LEAF] >> place % LEAF & 1:
            head = join.parents[place] = root(join.parents, place)
            labels[head] = min(labels[head], rows[place])
    for place in range(len(rows)):
        labels[place] = labels[join.parents[place]]


@kernel
def _number(follow: Follow, rows: Ints, numbers: Ints, found: Clusters) -> None:
    """Put the labels in the rows' order, and count the clusters from zero."""
    for place in range(len(rows)):
        found.labels[rows[place]] = follow.labels[place]
        found.is_core[rows[place]] = follow.cores[place // LEAF] >> place % LEAF & 1
    n_clusters = 0
    for row in range(len(rows)):
        numbers[row] = n_clusters
        n_clusters += found.labels[row] == row
    numbers[len(rows)] = NOISE
    for row in range(len(rows)):
        found.labels[row] = numbers[found.labels[row]]


def dbscan(
    metric: Metric, X: Floats, density: Density, n_jobs: int | None = None, verbose: int = 0
) -> Clusters:
    """Return the clusters of rows that are prepared for the metric."""
    n, limit = len(X), largest_total(metric, density.eps)
    n_threads = thread_count(n_jobs, X.size * min(n, 4 ** min(X.shape[1] + 2, 20)))
    tree = build(X, n_threads, widest_columns(X))
    rows, levels = tree.rows.reshape(-1)[:n], range(len(tree.level_starts))
    present = np.full(len(tree.leaves), (1 << LEAF) - 1)
    present[-1] >>= -n % LEAF
    weights = np.empty(0) if density.weights is None else density.weights[rows]
    cores, accompanied = np.zeros((2, len(present)), np.int64)
    mates, members = np.empty(n, np.uint32), np.full(tree.first_rows.size, EMPTY)

    with progress("DBSCAN", (2 + len(levels)) * len(present), verbose, "leaf") as advance:
        enough = float(density.min_samples)
        count = Count(present, weights, enough, np.zeros(n), cores, accompanied, mates)
        walk(metric, tree, count, limit, levels, n_threads, advance)
        del count

        # One level at a time, so that whole nodes are known to be joined and can be passed over.
        join = Join(cores, mates, np.arange(n + 1), members, FAN * int(tree.level_starts[-1]))
        join_within_leaves(join)
        for level in reversed(levels):
            find_members(join, tree.level_starts)
            walk(metric, tree, join, limit, range(level, level + 1), n_threads, advance)

        follow = Follow(accompanied & ~cores, cores, members, np.full(n, n))
        _name_by_first_rows(join, rows, follow.labels)
        walk(metric, tree, follow, limit, levels, n_threads, advance)
    found = Clusters(np.empty(n, np.intp), np.empty(n, bool))
    _number(follow, rows, join.parents, found)
    return found
