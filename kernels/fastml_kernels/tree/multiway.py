"""The fitted tree of ID3 and C4.5: one branch for each category, and two for a numeric feature.

A sample whose value is missing goes down every branch, in fractions that follow the weights of the
samples whose values are known (Zhou, 4.4.2). `multiway_splitter.py` chooses a node's split,
`multiway_grower.py` grows the tree, and `multiway_predictor.py` predicts.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.tree.structure import LEAF, Nodes, remaining_nodes

# A sample with a missing value is copied to every branch, and each is a line of the printed tree.
MAX_BRANCHES = 1000


class MultiwayTree(NamedTuple):
    """A multiway tree in preorder. Each array has one item for each node."""

    nodes: Nodes
    branches: Ints  # from the parent: a category's code, or 0 up to the threshold and 1 above it
    features: Ints  # that the node splits on, or `LEAF`
    thresholds: Floats  # NaN unless that feature is numeric


def branch_counts(features: Ints, n_categories: Ints) -> Ints:
    """Return the number of branches of the nodes that split on these features."""
    branches_by_feature = np.where(n_categories > 0, n_categories, 2)
    return np.where(features == LEAF, 0, branches_by_feature[features])


def collapse_multiway(tree: MultiwayTree, is_pruned: Ints) -> MultiwayTree:
    """Return the tree in which the pruned nodes are leaves."""
    remains = remaining_nodes(tree.nodes.parents, is_pruned)
    nodes = Nodes._make(array[remains] for array in tree.nodes)
    is_pruned = is_pruned[remains]
    new_numbers = np.append(remains.cumsum() - 1, -1)  # the last is for the root's parent, −1
    return MultiwayTree(
        nodes=nodes._replace(
            parents=new_numbers[nodes.parents], n_branches=np.where(is_pruned, 0, nodes.n_branches)
        ),
        branches=tree.branches[remains],
        features=np.where(is_pruned, LEAF, tree.features[remains]),
        thresholds=np.where(is_pruned, np.nan, tree.thresholds[remains]),
    )
