"""Walking a multiway tree. A row stops at a leaf, or where its branch had no training rows."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen, working
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count
from fastml_kernels.tree.multiway import Branching
from fastml_kernels.tree.structure import LEAF

# At worst a row visits every node. Blocks are cut for that many visits, within these sizes.
VISITS_PER_CALL, FEWEST_ROWS, MOST_ROWS, WALK_COST = 2**26, 16, 2**12, 2000


class Paths(NamedTuple):
    """A node's children are `children[starts[node]:starts[node + 1]]`, in the order of branches."""

    starts: Ints
    children: Ints
    branches: Ints
    columns: Ints
    thresholds: Floats
    weights: Floats


def paths_of(tree: Branching) -> Paths:
    """Return the tree in the form for walking."""
    parents = tree.nodes.parents[1:]
    children = 1 + parents.argsort(kind="stable")
    starts = np.append(0, np.bincount(parents, minlength=len(tree.columns)).cumsum())
    whole = (frozen(a, int) for a in (starts, children, tree.branches[children], tree.columns))
    return Paths(*whole, *(frozen(a, float) for a in (tree.thresholds, tree.nodes.weights)))


@inline
def _child(paths: Paths, node: int, branch: int) -> int:
    low, size = paths.starts[node], paths.starts[node + 1] - paths.starts[node]
    while size > 1:
        low, size = low + (size >> 1) * (paths.branches[low + (size >> 1)] <= branch), size + 1 >> 1
    return paths.children[low] if paths.branches[low] == branch else LEAF


@kernel
def _walk(
    paths: Paths, X: Floats, source: Floats, out: Floats, is_reversed: bool, stack: Floats
) -> None:
    """Add share·source[node] to out[row] for each stop, or share·source[row] to out[node]."""
    for i in range(len(X)):
        stack[0, 0], stack[0, 1], count = 0, 1, 1
        while count:
            count -= 1
            node, share, child = int(stack[count, 0]), stack[count, 1], 0
            while paths.columns[node] != LEAF:
                x, threshold = X[i, paths.columns[node]], paths.thresholds[node]
                if x != x or (threshold != threshold and x < 0):
                    for other in paths.children[paths.starts[node] : paths.starts[node + 1]]:
                        stack[count, 0] = other
                        stack[count, 1] = share * (paths.weights[other] / paths.weights[node])
                        count += 1
                    share = 0
                    break
                child = _child(
                    paths, node, int(x) if threshold != threshold else int(x > threshold)
                )
                if child == LEAF:
                    break
                node = child
            taken, given = (i, node) if is_reversed else (node, i)
            for k in range(source.shape[1]):
                out[given, k] += share * source[taken, k]


def _blocks(paths: Paths, X: Floats) -> list[slice]:
    return spans(len(X), np.clip(VISITS_PER_CALL / len(paths.columns), FEWEST_ROWS, MOST_ROWS))


def mixed_values(paths: Paths, values: Floats, X: Floats, n_jobs: int | None = None) -> Floats:
    """Return each row's mean of the values of the nodes where it stops."""
    out, values = np.zeros((len(X), values.shape[1])), frozen(values, float)

    def run(cut: slice) -> None:
        _walk(paths, working(X[cut]), values, out[cut], False, np.empty((len(values), 2)))

    parallel_map(run, _blocks(paths, X), thread_count(n_jobs, WALK_COST * len(X)))
    return out


def arrivals(paths: Paths, X: Floats, table: Floats) -> Floats:
    """Return, for each node, the sum of the table's lines over the rows that stop there."""
    out, stack = (np.zeros((len(paths.columns), width)) for width in (table.shape[1], 2))
    for cut in _blocks(paths, X):
        _walk(paths, working(X[cut]), frozen(table[cut], float), out, True, stack)
    return out
