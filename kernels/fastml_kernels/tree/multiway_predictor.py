"""Routing samples down a multiway tree.

A sample stops at a leaf, or at a node where its branch had no training samples. If its value is
missing or an unseen category, it is divided among all the children by their training weights.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen, working
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count
from fastml_kernels.tree.branch_free import last_at_most
from fastml_kernels.tree.multiway import MultiwayTree
from fastml_kernels.tree.structure import LEAF

# At worst a sample visits every node. So that Ctrl-C is answered, a block has about this many
# visits at worst, within these numbers of samples.
VISITS_PER_CALL = 2**26
MIN_BLOCK_SIZE = 16
MAX_BLOCK_SIZE = 2**12
# The work of routing one sample, for `thread_count`.
SAMPLE_COST = 2000
NO_CHILD = -1
# The columns of the stack of a sample's parts.
NODE, FRACTION = range(2)


class LinkedMultiwayTree(NamedTuple):
    """A multiway tree with each node's children, `children[starts[node]:starts[node + 1]]`."""

    starts: Ints
    children: Ints
    branches: Ints  # of those children, ascending within each node
    features: Ints  # the last three have an item for each node
    thresholds: Floats
    weights: Floats


def link_multiway(tree: MultiwayTree) -> LinkedMultiwayTree:
    """Return the tree in the form for prediction."""
    parents = tree.nodes.parents[1:]
    children = 1 + parents.argsort(kind="stable")
    n_children = np.bincount(parents, minlength=len(tree.features))
    return LinkedMultiwayTree(
        starts=frozen(np.append(0, n_children.cumsum()), int),
        children=frozen(children, int),
        branches=frozen(tree.branches[children], int),
        features=frozen(tree.features, int),
        thresholds=frozen(tree.thresholds, float),
        weights=frozen(tree.nodes.weights, float),
    )


@inline
def _child_on_branch(tree: LinkedMultiwayTree, node: int, branch: int) -> int:
    """Return a node's child on this branch, or `NO_CHILD` if no training sample took it."""
    start = tree.starts[node]
    k = last_at_most(tree.branches, start, tree.starts[node + 1] - start, branch)
    return tree.children[k] if tree.branches[k] == branch else NO_CHILD


@kernel
def _route(
    tree: LinkedMultiwayTree, X: Floats, amounts: Floats, out: Floats, by_node: bool, stack: Floats
) -> None:
    """Route each sample i to the nodes where its fractions stop, and add up amounts along the way.

    out[i] += fraction·amounts[node]     or, with `by_node`,     out[node] += fraction·amounts[i]

    `amounts` and `out` have the same number of columns. The workspace `stack` is (n_nodes, 2).
    """
    for i in range(len(X)):
        stack[0, NODE] = 0
        stack[0, FRACTION] = 1
        n_stacked = 1
        while n_stacked > 0:
            n_stacked -= 1
            node = int(stack[n_stacked, NODE])
            fraction = stack[n_stacked, FRACTION]
            while tree.features[node] != LEAF:
                x = X[i, tree.features[node]]
                threshold = tree.thresholds[node]
                is_categorical = threshold != threshold
                if x != x or (is_categorical and x < 0):  # missing, or an unseen category
                    for child in tree.children[tree.starts[node] : tree.starts[node + 1]]:
                        child_fraction = tree.weights[child] / tree.weights[node]
                        stack[n_stacked, NODE] = child
                        stack[n_stacked, FRACTION] = fraction * child_fraction
                        n_stacked += 1
                    fraction = 0  # none of it stops here
                    break
                branch = int(x) if is_categorical else int(x > threshold)
                child = _child_on_branch(tree, node, branch)
                if child == NO_CHILD:
                    break
                node = child
            source = i if by_node else node
            target = node if by_node else i
            for k in range(amounts.shape[1]):
                out[target, k] += fraction * amounts[source, k]


def _blocks(tree: LinkedMultiwayTree, n_samples: int) -> list[slice]:
    size = np.clip(VISITS_PER_CALL / len(tree.features), MIN_BLOCK_SIZE, MAX_BLOCK_SIZE)
    return spans(n_samples, size)


def predict_multiway(
    tree: LinkedMultiwayTree, values: Floats, X: Floats, n_jobs: int | None = None
) -> Floats:
    """Return, for each sample, the mean of the values of the nodes where its fractions stop."""
    out = np.zeros((len(X), values.shape[1]))
    values = frozen(values, float)

    def run(rows: slice) -> None:
        _route(tree, working(X[rows]), values, out[rows], False, np.empty((len(values), 2)))

    parallel_map(run, _blocks(tree, len(X)), thread_count(n_jobs, SAMPLE_COST * len(X)))
    return out


def sum_by_final_node(tree: LinkedMultiwayTree, X: Floats, amounts: Floats) -> Floats:
    """Return, for each node, the sum of the amounts of the fractions of samples that stop there."""
    n_nodes = len(tree.features)
    out = np.zeros((n_nodes, amounts.shape[1]))
    stack = np.empty((n_nodes, 2))
    for rows in _blocks(tree, len(X)):
        _route(tree, working(X[rows]), frozen(amounts[rows], float), out, True, stack)
    return out
