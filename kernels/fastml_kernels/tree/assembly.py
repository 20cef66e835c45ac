"""Putting grown pieces together, and into the form that is stored."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.data.thresholds import midpoints
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.tree.criteria import MEDIANS, Targets
from fastml_kernels.tree.grower_records import NODE, Limits
from fastml_kernels.tree.ranks import Encoded
from fastml_kernels.tree.sorting import PLACE
from fastml_kernels.tree.structure import LEAF, Tree, level_ties, renumber_members


class Part(NamedTuple):
    """A finished piece of a tree, as in a `Sapling`. Some nodes may be unused."""

    nodes: Any
    values: Floats
    members: Ints
    n_unused: int = 0


def copied(part: Part) -> Part:
    """Return a part that outlives its scratch space. Records copy much sooner as bytes."""
    return Part(
        part.nodes.view(np.uint8).copy().view(NODE), part.values.copy(), part.members.copy()
    )


def grafted(top: Part, stumps: list[int], parts: list[Part]) -> Part:
    """Return the top with each stump replaced by its part's root."""
    if not parts:
        return top
    nodes = np.concatenate([part.nodes.view(np.uint8) for part in (top, *parts)]).view(NODE)
    values = np.concatenate([part.values for part in (top, *parts)])
    members, start = [top.members], len(top.nodes)
    for stump, part in zip(stumps, parts, strict=True):
        lefts = nodes["left"][start : start + len(part.nodes)]
        lefts += np.int32(start) * (lefts > 0)
        nodes[stump], values[stump] = nodes[start], values[start]
        members.append(part.members + (np.where(part.members > PLACE, start, stump) << 32))
        start += len(part.nodes)
    return Part(nodes, values, np.concatenate(members), len(stumps))


@kernel
def _lay_out(nodes: Any, tree: Tree, splits: Ints, leaves: Ints, stack: Ints) -> None:
    """Write the tree in preorder, each split's node, column and two rows, and each leaf's node."""
    stack[0], count, split = 0, 1, 0
    for place in range(len(tree.tests)):
        index = stack[count - 1]
        node, leaf = nodes[index], place - split
        tree.impurities[place] = node.cost / node.weight
        if node.left:
            tree.tests[place] = 2 * node.column + node.is_gap_left
            tree.thresholds[split], splits[0, split] = node.threshold, index
            splits[1, split] = node.column
            splits[2, split] = node.below
            splits[3, split] = node.above
            stack[count - 1], stack[count] = node.left + 1, node.left
            count, split = count + 1, split + 1
        else:
            tree.tests[place], leaves[leaf], count = LEAF, index, count - 1
            tree.sizes[leaf], tree.weights[leaf] = node.end - node.start, node.weight


def stored(part: Part, encoded: Encoded, chosen: Ints, targets: Targets, limits: Limits) -> Tree:
    """Return the tree of a whole part, in the part's units."""
    n_nodes = len(part.nodes) - part.n_unused
    n_splits, n_leaves = n_nodes // 2, n_nodes // 2 + 1
    tree = Tree(
        np.empty(n_nodes, np.int32),
        np.empty(n_nodes),
        np.empty(n_splits),
        part.members,
        np.empty(n_leaves, np.int32),
        np.empty(n_leaves),
        part.values,
        part.values,
    )
    splits, leaves = np.empty((4, n_splits), int), np.empty(n_leaves, int)
    _lay_out(part.nodes, tree, splits, leaves, np.empty(n_leaves + 1, int))
    inner, columns, edges = splits[0], chosen[splits[1]], splits[2:]
    if n_splits and not limits.is_random:
        tree.thresholds[:] = midpoints(*(np.asarray(encoded.X[r, columns], float) for r in edges))
    # A split of the known values from the missing has no row on one side.
    tree.thresholds[edges[0] < 0], tree.thresholds[edges[1] < 0] = -np.inf, np.inf
    tree.thresholds[encoded.columns.n_categories[columns] > 0] = np.nan
    numbers, values = np.full(len(part.nodes), -1), part.values.take(leaves, axis=0)
    numbers[inner] = np.arange(n_splits)
    if len(targets.ends) and not limits.is_constrained:
        mixed = np.flatnonzero(tree.impurities[tree.tests == LEAF])
        values[mixed] = level_ties(values[mixed], targets.ends)
    are_means = targets.kind != MEDIANS and not limits.is_constrained
    return tree._replace(
        members=renumber_members(part.members, numbers),
        values=values,
        inner_values=part.values[inner[:0] if are_means else inner],
    )
