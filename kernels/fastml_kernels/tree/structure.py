"""The binary tree as it is stored, and as pruning and drawing see it.

Nodes are in preorder, so the tests alone give the shape. Sizes, weights and values are kept for
the leaves only, since the others' are their sums.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.tree.sorting import PLACE

LEAF = -1
# Shares of classes that are this close differ only by rounding.
EQUAL_SHARES = 2.0**-44


class Tree(NamedTuple):
    """A row goes left if its value is at most the threshold.

    A category goes where missing values do, unless it is one of the split's members.
    """

    tests: Ints  # for each node: 2·column + whether missing values go left, or `LEAF`
    impurities: Floats  # for each node
    thresholds: Floats  # for each split; NaN on a category column
    members: Ints  # split·2³² + code, sorted
    sizes: Ints  # for each leaf
    weights: Floats  # for each leaf
    values: Floats  # for each leaf: the classes' shares, or the outputs
    inner_values: Floats  # for each split, if they are not means of the leaves'; else empty


class Nodes(NamedTuple):
    """Any tree in preorder, binary or not, with a line for each node."""

    parents: Ints  # −1 at the root
    sizes: Floats
    weights: Floats
    impurities: Floats
    values: Floats
    n_branches: Ints  # a branch that no row took counts, but is not a node

    @property
    def is_leaf(self) -> Ints:
        """Whether each node has no child."""
        return self.n_branches == 0


@kernel
def _find_parents(tests: Ints, parents: Ints, open_splits: Ints) -> None:
    count = 0
    for node in range(1, len(tests)):
        if tests[node - 1] != LEAF:
            parents[node] = open_splits[count] = node - 1
            count += 1
        else:
            count -= 1
            parents[node] = open_splits[count]


@kernel
def _add_up(parents: Ints, table: Floats) -> None:
    for node in range(len(parents) - 1, 0, -1):
        for k in range(table.shape[1]):
            table[parents[node], k] += table[node, k]


@kernel
def _hand_down(parents: Ints, amounts: Floats) -> None:
    for node in range(1, len(parents)):
        amounts[node] += amounts[parents[node]]


def parents_of(tests: Ints) -> Ints:
    """Return each node's parent."""
    parents = np.full(len(tests), -1)
    _find_parents(frozen(tests, np.int32), parents, np.empty(len(tests), int))
    return frozen(parents)


def subtree_sums(parents: Ints, table: Floats) -> Floats:
    """Return, for each node, the sum of the table's lines over it and all below it."""
    sums = np.array(table, float, order="C")
    _add_up(frozen(parents, int), sums.reshape(len(sums), -1))
    return sums


def ancestor_sums(parents: Ints, amounts: Floats) -> Floats:
    """Return, for each node, the sum of the amounts of all the nodes above it."""
    sums = np.asarray(amounts, float)[parents] * (parents >= 0)
    _hand_down(frozen(parents, int), sums)
    return sums


def depths(parents: Ints) -> Ints:
    """Return the number of splits above each node."""
    return ancestor_sums(parents, np.ones(len(parents))).astype(int)


def is_whole(tests: Ints) -> bool:
    """Return whether the tests are the preorder of one binary tree."""
    n_open = 1 + np.cumsum(np.where(tests == LEAF, -1, 1))
    return bool(len(tests) and n_open[-1] == 0 and n_open[:-1].all() and tests.min() >= LEAF)


def level_ties(shares: Floats, ends: Ints) -> Floats:
    """Give each output's classes that tie but for rounding the same share, so the first wins."""
    for part in np.split(shares, ends[:-1], axis=1) if len(ends) else ():
        most = part.max(axis=1, keepdims=True)
        np.copyto(part, most, where=part >= most - EQUAL_SHARES)
    return shares


def unfold(tree: Tree, ends: Ints) -> Nodes:
    """Return the figures of all the nodes. `ends` is where each output's classes end."""
    parents, is_leaf = parents_of(tree.tests), tree.tests == LEAF
    shares, origin = tree.weights / tree.weights.max(), 0 if len(ends) else tree.values[0]
    table = np.zeros((len(parents), 3 + tree.values.shape[1]))
    table[is_leaf, :3] = np.column_stack([tree.sizes, tree.weights, shares])
    table[is_leaf, 3:] = shares[:, None] * (tree.values - origin)
    table = subtree_sums(parents, table)
    values = origin + table[:, 3:] / table[:, 2:3]
    level_ties(values, ends)
    values[is_leaf] = tree.values
    if len(tree.inner_values):
        values[~is_leaf] = tree.inner_values
    sizes, weights = table[:, :2].T.copy()
    return Nodes(parents, sizes, weights, tree.impurities, values, 2 * ~is_leaf)


def survivors(parents: Ints, is_cut: Ints) -> Ints:
    """Return whether each node is left when these nodes lose their children."""
    return ancestor_sums(parents, is_cut) == 0


def renumber_members(members: Ints, numbers: Ints) -> Ints:
    """Return members whose splits take new numbers, or are dropped where these are negative."""
    owners = numbers[members >> 32].astype(np.int64)
    return np.sort(((owners << 32) + (members & PLACE))[owners >= 0])


def collapse(tree: Tree, nodes: Nodes, is_cut: Ints) -> Tree:
    """Return the tree in which the nodes that are cut are leaves."""
    is_kept, was_split = survivors(nodes.parents, is_cut), tree.tests != LEAF
    is_split = is_kept & was_split & ~is_cut
    is_leaf, stays = is_kept & ~is_split, is_split[was_split]
    return Tree(
        np.where(is_split, tree.tests, np.int32(LEAF))[is_kept],
        tree.impurities[is_kept],
        tree.thresholds[stays],
        renumber_members(tree.members, np.where(stays, stays.cumsum() - 1, -1)),
        nodes.sizes[is_leaf].astype(np.int32),
        nodes.weights[is_leaf],
        nodes.values[is_leaf],
        nodes.values[is_split & bool(len(tree.inner_values))],
    )


def gains(nodes: Nodes) -> Floats:
    """Return how much each node's split lowers the impurity, weighted by its share of the rows."""
    costs = nodes.weights / nodes.weights[0] * nodes.impurities
    below = np.bincount(nodes.parents[1:], costs[1:], len(costs))
    return np.where(nodes.is_leaf, 0, np.maximum(0, costs - below))
