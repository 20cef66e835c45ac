"""Converting the node records of a grown tree to a stored `Tree`."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.tree.criteria import ABSOLUTE_ERROR, Targets
from fastml_kernels.tree.features import TreeFeatures
from fastml_kernels.tree.limits import Limits
from fastml_kernels.tree.node import NO_SAMPLE
from fastml_kernels.tree.packing import pack_split
from fastml_kernels.tree.structure import (
    LEAF,
    PROBABILITY_TOLERANCE,
    Nodes,
    Tree,
    equalise_ties,
    parents_of,
    renumber_splits,
)
from fastml_kernels.tree.thresholds import cart_threshold, cart_thresholds

# The rows of the table of splits that `_write_preorder` fills.
NODE_INDEX, FEATURE, SAMPLE_BELOW, SAMPLE_ABOVE = range(4)
N_SPLIT_FIELDS = 4


class GrownNodes(NamedTuple):
    """The arrays of a finished `PartialTree`. Records that the root does not reach are unused."""

    nodes: Any
    values: Floats
    split_categories: Ints
    n_splits: int


@inline
def _equalise_ties(probabilities: Floats, class_ends: Ints) -> None:
    """Do what `structure.equalise_ties` does, for one leaf."""
    start = 0
    for end in class_ends:
        highest = 0.0
        for k in range(start, end):
            highest = max(highest, probabilities[k])
        for k in range(start, end):
            if probabilities[k] >= highest - PROBABILITY_TOLERANCE:
                probabilities[k] = highest
        start = end


@kernel
def _write_preorder(
    nodes: Any,
    values: Floats,
    features: TreeFeatures,
    class_ends: Ints,
    tree: Tree,
    splits: Ints,
    stack: Ints,
) -> None:
    """Traverse the records depth first, and write `tree` but for its categories and inner values.

    A threshold is NaN for categories, ±∞ between the known and the missing values, and otherwise
    the random one. `splits` is (N_SPLIT_FIELDS, n_splits) and gets what a midpoint needs. Ties are
    equalised among the classes of `class_ends`. The workspace `stack` is (n_leaves + 1,).
    """
    stack[0] = 0
    n_stacked = 1
    split = leaf = 0
    for position in range(len(tree.packed_splits)):
        n_stacked -= 1
        index = np.uint64(stack[n_stacked])
        node = nodes[index]
        tree.impurities[position] = node.weighted_impurity / node.weight
        if node.left_child:
            feature = features.chosen[node.feature]
            tree.packed_splits[position] = pack_split(node.feature, node.missing_go_to_left)
            if features.n_categories[feature] > 0:
                tree.thresholds[split] = np.nan
            elif node.sample_above == NO_SAMPLE:
                tree.thresholds[split] = np.inf
            elif node.sample_below == NO_SAMPLE:
                tree.thresholds[split] = -np.inf
            else:
                tree.thresholds[split] = node.random_threshold
            splits[NODE_INDEX, split] = index
            splits[FEATURE, split] = feature
            splits[SAMPLE_BELOW, split] = node.sample_below
            splits[SAMPLE_ABOVE, split] = node.sample_above
            split += 1
            stack[n_stacked] = node.left_child + 1
            stack[n_stacked + 1] = node.left_child
            n_stacked += 2
        else:
            tree.packed_splits[position] = LEAF
            tree.sizes[leaf] = node.end - node.start
            tree.weights[leaf] = node.weight
            for k in range(values.shape[1]):
                tree.values[leaf, k] = values[index, k]
            if node.weighted_impurity > 0:
                _equalise_ties(tree.values[leaf], class_ends)
            leaf += 1


@kernel
def _write_midpoints(X: Floats, splits: Ints, thresholds: Floats) -> None:
    """Replace each finite threshold by the `cart_threshold` of its two samples."""
    for split in range(len(thresholds)):
        feature = splits[FEATURE, split]
        below = np.float64(X[splits[SAMPLE_BELOW, split], feature])
        above = np.float64(X[splits[SAMPLE_ABOVE, split], feature])
        if np.isfinite(thresholds[split]):
            thresholds[split] = cart_threshold(below, above)


def _set_midpoints(X: Matrix, splits: Ints, thresholds: Floats) -> None:
    """Put the finite thresholds halfway between their samples' values, for X of any form."""
    if isinstance(X, np.ndarray) and X.flags.c_contiguous and X.dtype in (np.float32, np.float64):
        _write_midpoints(frozen(X), splits, thresholds)
        return
    below = np.asarray(X[splits[SAMPLE_BELOW], splits[FEATURE]], float)
    above = np.asarray(X[splits[SAMPLE_ABOVE], splits[FEATURE]], float)
    np.copyto(thresholds, cart_thresholds(below, above), where=np.isfinite(thresholds))


def _tied_class_ends(targets: Targets, limits: Limits) -> Ints:
    """Return the `class_ends` within which a leaf's ties are equalised."""
    return targets.class_ends[:0] if limits.has_monotonic_cst else targets.class_ends


def assemble_tree(
    grown: GrownNodes, X: Matrix, features: TreeFeatures, targets: Targets, limits: Limits
) -> tuple[Tree, Ints]:
    """Return the stored form of a whole grown tree, and the index of each split's record.

    The tree is in the units that it was grown in.
    """
    n_splits = grown.n_splits
    n_leaves = n_splits + 1
    n_values = grown.values.shape[1]
    tree = Tree(
        packed_splits=np.empty(n_splits + n_leaves, np.int32),
        impurities=np.empty(n_splits + n_leaves),
        thresholds=np.empty(n_splits),
        categories=grown.split_categories,
        sizes=np.empty(n_leaves, np.int32),
        weights=np.empty(n_leaves),
        values=np.empty((n_leaves, n_values)),
        inner_values=np.empty((0, n_values)),
    )
    splits = np.empty((N_SPLIT_FIELDS, n_splits), int)
    class_ends = _tied_class_ends(targets, limits)
    stack = np.empty(n_leaves + 1, int)
    _write_preorder(grown.nodes, grown.values, features, class_ends, tree, splits, stack)

    if n_splits and not limits.random_thresholds:
        _set_midpoints(X, splits, tree.thresholds)
    if len(grown.split_categories):
        split_numbers = np.full(len(grown.nodes), -1)
        split_numbers[splits[NODE_INDEX]] = np.arange(n_splits)
        tree = tree._replace(categories=renumber_splits(grown.split_categories, split_numbers))
    if targets.criterion == ABSOLUTE_ERROR or limits.has_monotonic_cst:  # values are not means
        tree = tree._replace(inner_values=grown.values[splits[NODE_INDEX]])
    return tree, splits[NODE_INDEX]


def assemble_nodes(
    grown: GrownNodes, tree: Tree, split_records: Ints, targets: Targets, limits: Limits
) -> Nodes:
    """Return each node as it would be stored if it were a leaf, given what `assemble_tree` gave.

    `unfold` gives the same but for rounding.
    """
    is_split = tree.packed_splits != LEAF
    order = np.where(is_split, is_split.cumsum() - 1, grown.n_splits + (~is_split).cumsum() - 1)
    sizes = grown.nodes["end"][split_records] - grown.nodes["start"][split_records]
    values = equalise_ties(grown.values.take(split_records, 0), _tied_class_ends(targets, limits))
    return Nodes(
        parents=parents_of(tree.packed_splits),
        n_samples=np.append(sizes, tree.sizes)[order],
        weights=np.append(grown.nodes["weight"][split_records], tree.weights)[order],
        impurities=tree.impurities,
        values=np.vstack([values, tree.values]).take(order, 0),
        n_branches=2 * is_split,
    )
