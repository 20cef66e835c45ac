"""Pruning rules for any tree in preorder, binary or multiway.

Each rule returns a mask of the nodes that become leaves. Cost-complexity pruning (Breiman et al.,
1984; Li, 5.5.2) minimises

    Σ over the leaves of (the leaf's fraction of the weight)·impurity + α·n_leaves

and gives, for each node, the least α at which it is pruned.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.tree.structure import Nodes, children_sums, impurity_decreases, subtree_sums

# Costs that differ by less than this fraction are equal but for rounding.
COST_TOLERANCE = 2.0**-40
# The columns of the skew heaps' links, and the link to an empty heap.
LEFT, RIGHT = 0, 1
EMPTY = -1


class ValidationLosses(NamedTuple):
    """The losses of each node on a validation set, up to a constant that no pruning changes."""

    as_leaf: Floats  # on all the samples that reach the node, if it were a leaf
    as_split: Floats  # on those that stop at it, because their branch had no training sample


class PruningPath(NamedTuple):
    """The nested subtrees of cost-complexity pruning."""

    node_alphas: Floats  # for each node: the least α at which it is not a split
    alphas: Floats  # 0, and then each α at which a subtree is pruned, in ascending order
    impurities: Floats  # the total weighted impurity of the leaves at each of those


@kernel
def _prune_bottom_up(
    parents: Ints, leaf_costs: Floats, split_costs: Floats, margin: float, is_pruned: Ints
) -> None:
    """Find the subtree of least cost by dynamic programming, and write `is_pruned`.

    cost(node) = min(leaf_costs[node], split_costs[node] + Σ cost(child))

    A leaf's split cost is ∞, and the children's costs are added to `split_costs` in place. A node
    is pruned if that wins by the fraction `margin`. All the arrays are (n_nodes,).
    """
    for node in range(len(parents) - 1, -1, -1):
        is_pruned[node] = leaf_costs[node] + margin * abs(leaf_costs[node]) < split_costs[node]
        if node > 0:
            split_costs[parents[node]] += leaf_costs[node] if is_pruned[node] else split_costs[node]


def prune_to_min_cost(
    nodes: Nodes, leaf_costs: Floats, split_costs: Floats, keep_ties: bool = False
) -> Ints:
    """Prune to the subtree of least cost: the smallest of equals, or with `keep_ties` the largest.

    A node costs its item of `leaf_costs`, or else that of `split_costs` and what its children cost.
    """
    is_pruned = np.empty(len(leaf_costs), bool)
    split_costs = np.where(nodes.is_leaf, np.inf, split_costs)
    margin = COST_TOLERANCE if keep_ties else -COST_TOLERANCE
    parents = frozen(nodes.parents, int)
    _prune_bottom_up(parents, frozen(leaf_costs, float), split_costs, margin, is_pruned)
    return is_pruned


def _by_output(class_table: Floats, class_ends: Ints) -> list[Floats]:
    """Return the columns of each output's classes."""
    return np.split(class_table, class_ends[:-1], axis=1)


def _n_empty_branches(nodes: Nodes) -> Floats:
    """Return the number of each node's branches that no training sample took."""
    return nodes.n_branches - children_sums(nodes.parents, np.ones(len(nodes.parents)))


def validation_losses(nodes: Nodes, stopped_sums: Floats, class_ends: Ints) -> ValidationLosses:
    """Return the nodes' misclassified weight or, for regression, their squared error.

    `stopped_sums` has a row for each node, which sums the validation samples that stop there: their
    weight in each class, or their w and then each output's w·(y − the root's value).
    """

    def squared_error(sums: Floats) -> Floats:  # less Σ w·y²
        values = nodes.values - nodes.values[0]
        return (values * (values * sums[:, :1] - 2 * sums[:, 1:])).sum(axis=1)

    def misclassified_weight(sums: Floats) -> Floats:  # less the total weight
        predicted = [output.argmax(axis=1) for output in _by_output(nodes.values, class_ends)]
        correct = [
            class_weights[np.arange(len(sums)), classes]
            for class_weights, classes in zip(_by_output(sums, class_ends), predicted, strict=True)
        ]
        return -np.sum(correct, axis=0)

    loss = misclassified_weight if len(class_ends) else squared_error
    return ValidationLosses(loss(subtree_sums(nodes.parents, stopped_sums)), loss(stopped_sums))


def reduced_error_pruning(nodes: Nodes, losses: ValidationLosses) -> Ints:
    """From the leaves up, prune a node if that strictly lowers the loss (Zhou, 4.3.2)."""
    return prune_to_min_cost(nodes, losses.as_leaf, losses.as_split, keep_ties=True)


def pre_pruning(nodes: Nodes, losses: ValidationLosses) -> Ints:
    """From the root down, keep a split only if it alone strictly lowers the loss (Zhou, 4.3.1)."""
    after_split = losses.as_split + children_sums(nodes.parents, losses.as_leaf)
    return after_split >= losses.as_leaf - COST_TOLERANCE * abs(losses.as_leaf)


def entropy_pruning(nodes: Nodes, leaf_cost: float) -> Ints:
    """Minimise Σ weight·entropy + leaf_cost·n_leaves, in bits (Li, 5.4)."""
    leaf_costs = nodes.weights * special.entr(nodes.values).sum(axis=1) / np.log(2) + leaf_cost
    return prune_to_min_cost(nodes, leaf_costs, leaf_cost * _n_empty_branches(nodes))


def description_length_pruning(nodes: Nodes, class_ends: Ints, split_bits: Floats) -> Ints:
    """Minimise the bits that describe the tree and then the labels (MDL).

    A node takes one bit, and a split `split_bits` more. A leaf's labels take the code of Krichevsky
    and Trofimov, which includes the cost of learning the class probabilities.
    """
    label_nats = np.zeros(len(split_bits))
    for counts in _by_output(nodes.values * nodes.weights[:, None], class_ends):
        prior_count = counts.shape[1] / 2
        label_nats += special.gammaln(nodes.weights + prior_count) - special.gammaln(prior_count)
        label_nats -= (special.gammaln(counts + 0.5) - special.gammaln(0.5)).sum(axis=1)
    leaf_costs = 1 + label_nats / np.log(2)
    return prune_to_min_cost(nodes, leaf_costs, 1 + split_bits + _n_empty_branches(nodes))


def chi_squared_pruning(nodes: Nodes, class_ends: Ints, significance: float) -> Ints:
    """Keep a split only if Pearson's χ² test finds that the class depends on the branch."""
    expected = nodes.values[nodes.parents]
    terms = np.square(nodes.values - expected) / np.where(expected > 0, expected, np.inf)
    statistic = children_sums(nodes.parents, nodes.weights * terms.sum(axis=1))
    n_free_classes = np.count_nonzero(nodes.values, axis=1) - len(class_ends)
    n_children = nodes.n_branches - _n_empty_branches(nodes)
    degrees_of_freedom = np.maximum(1, n_free_classes * (n_children - 1))
    return special.chdtrc(degrees_of_freedom, statistic) > significance


@inline
def _merge_heaps(alphas: Floats, links: Ints, a: int, b: int) -> int:
    """Merge two skew heaps of nodes, which have the greatest α on top, and return the new top.

    The last row of `links` belongs to no node. The merged heap is built as its left child.
    """
    sentinel = tail = len(links) - 1
    while a != EMPTY and b != EMPTY:
        if alphas[a] < alphas[b]:
            a, b = b, a
        links[tail, LEFT] = a
        tail = a
        a = links[tail, RIGHT]
        links[tail, RIGHT] = links[tail, LEFT]  # the skew heap's swap of children
    links[tail, LEFT] = a if b == EMPTY else b
    return links[sentinel, LEFT]


@kernel
def _weakest_link_alphas(
    parents: Ints, decreases: Floats, added_leaves: Floats, alphas: Floats, links: Ints, tops: Ints
) -> None:
    """Write the α at which weakest-link pruning removes each split, in one pass from the leaves up.

    α = the impurity decrease of the subtree / the leaves that it adds

    where the subtree is the split together with those below it that would otherwise outlast it.
    These are taken from a heap: their `decreases` and `added_leaves` are added to the split's, and
    their own `added_leaves` become 0. The workspaces `links`, (n_nodes + 1, 2), and `tops`, the
    heap below each node, start as EMPTY. The other arrays are (n_nodes,).
    """
    for node in range(len(parents) - 1, -1, -1):
        if added_leaves[node] <= 0:
            continue
        top = tops[node]
        while top != EMPTY and alphas[top] >= decreases[node] / added_leaves[node]:
            decreases[node] += decreases[top]
            added_leaves[node] += added_leaves[top]
            added_leaves[top] = 0
            top = _merge_heaps(alphas, links, links[top, LEFT], links[top, RIGHT])
        alphas[node] = decreases[node] / added_leaves[node]
        links[node, LEFT] = top
        if node > 0:
            tops[parents[node]] = _merge_heaps(alphas, links, tops[parents[node]], node)
    for node in range(1, len(parents)):  # no node outlasts its parent
        alphas[node] = min(alphas[node], alphas[parents[node]])


def weakest_links(nodes: Nodes) -> PruningPath:
    """Return the path of minimal cost-complexity pruning."""
    n_nodes = len(nodes.parents)
    decreases = impurity_decreases(nodes)
    added_leaves = nodes.n_branches - 1.0
    node_alphas = np.zeros(n_nodes)
    links = np.full((n_nodes + 1, 2), EMPTY)
    tops = np.full(n_nodes, EMPTY)
    parents = frozen(nodes.parents, int)
    _weakest_link_alphas(parents, decreases, added_leaves, node_alphas, links, tops)

    pruned = np.flatnonzero(added_leaves > 0)
    pruned = pruned[node_alphas[pruned].argsort(kind="stable")]
    full_impurity = (nodes.weights * nodes.impurities)[nodes.is_leaf].sum() / nodes.weights[0]
    return PruningPath(
        node_alphas=node_alphas,
        alphas=np.append(0, node_alphas[pruned]),
        impurities=np.cumsum([full_impurity, *decreases[pruned]]),
    )


def losses_along_path(nodes: Nodes, losses: ValidationLosses, alphas: Floats) -> Floats:
    """Return the validation loss of the tree pruned at each α. At 0, nothing is pruned."""
    node_alphas = weakest_links(nodes).node_alphas
    savings = losses.as_leaf - losses.as_split - children_sums(nodes.parents, losses.as_leaf)
    savings[nodes.is_leaf] = 0
    order = node_alphas.argsort()
    n_pruned = np.where(alphas > 0, np.searchsorted(node_alphas[order], alphas, "right"), 0)
    remaining_savings = np.append(savings[order][::-1].cumsum()[::-1], 0)
    return losses.as_leaf[0] - remaining_savings[n_pruned]


def best_alpha(path_alphas: Floats, folds: Sequence[tuple[Nodes, ValidationLosses]]) -> float:
    """Return the path's α of least validation loss over the folds: the greatest of equals.

    Each α stands for the range up to the next, and is tried at that range's geometric mean.
    """
    alphas = np.unique(path_alphas)
    tried = np.append(np.sqrt(alphas[:-1]) * np.sqrt(alphas[1:]), np.inf)
    total = np.sum([losses_along_path(nodes, losses, tried) for nodes, losses in folds], axis=0)
    return float(alphas[total <= total.min() + COST_TOLERANCE * abs(total).max()][-1])
