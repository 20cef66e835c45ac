"""A tree of ID3 or C4.5 as a binary tree with the same outputs and the same covers.

A split with a branch for each category becomes a chain of splits that each send one category left.
The chain ends in a leaf of no cover and with the node's own values, for the categories that no
training sample had there.
"""

import numpy as np

from fastml_kernels.tree.multiway import MultiwayTree
from fastml_kernels.tree.packing import pack_category, pack_split
from fastml_kernels.tree.structure import LEAF, Tree, subtree_sums


def binary_tree(tree: MultiwayTree) -> Tree:
    """Return the binary tree. Missing values and unseen categories are left to the caller."""
    parents = tree.nodes.parents
    is_leaf = tree.features == LEAF
    is_categorical = ~is_leaf & np.isnan(tree.thresholds)
    subtree_ends = np.arange(len(parents)) + subtree_sums(parents, np.ones(len(parents)))

    # Each new node comes from an old one, and stands at a place in the old preorder.
    chain_ends = np.flatnonzero(is_categorical)[::-1]  # the inner of two chains ends first
    links = 1 + np.flatnonzero(is_categorical[parents[1:]])
    kept = np.flatnonzero(~is_categorical)
    order = np.concatenate([subtree_ends[chain_ends], links, kept]).argsort(kind="stable")
    sources = np.concatenate([chain_ends, links, kept])[order]
    is_chain_end = order < len(chain_ends)
    is_link = ~is_chain_end & (order < len(chain_ends) + len(links))

    tested = np.where(is_link, parents[sources], sources)
    is_split = ~is_chain_end & ~is_leaf[tested]
    packed_splits = np.where(is_split, pack_split(tree.features[tested], 0), LEAF)
    leaves = sources[~is_split]
    return Tree(
        packed_splits=packed_splits,
        impurities=tree.nodes.impurities[tested],
        thresholds=tree.thresholds[tested[is_split]],
        categories=pack_category(np.flatnonzero(is_link[is_split]), tree.branches[links]),
        sizes=np.where(is_leaf, tree.nodes.n_samples, 0)[leaves],
        weights=np.where(is_leaf, tree.nodes.weights, 0)[leaves],
        values=tree.nodes.values[leaves],
        inner_values=tree.nodes.values[:0],
    )
