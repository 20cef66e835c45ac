"""Pruning, for any tree in preorder. Each rule returns the nodes that become leaves."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.tree.structure import Nodes, gains, subtree_sums

# Costs that differ by less than this share are equal.
ROUNDING = 2.0**-40


@kernel
def _bottom_up(
    parents: Ints, as_leaf: Floats, as_split: Floats, margin: float, is_cut: Ints
) -> None:
    """`as_split` gains the children's costs. A leaf's is infinite."""
    for node in range(len(parents) - 1, -1, -1):
        is_cut[node] = as_leaf[node] + margin * abs(as_leaf[node]) < as_split[node]
        if node:
            as_split[parents[node]] += as_leaf[node] if is_cut[node] else as_split[node]


def cheapest(nodes: Nodes, as_leaf: Floats, of_split: Floats, keeps_ties: bool = False) -> Ints:
    """Find the subtree of least cost: the smallest of equals, or with `keeps_ties` the largest.

    A node costs `as_leaf`, or else `of_split` and what its children cost.
    """
    is_cut, as_split = np.empty(len(as_leaf), bool), np.where(nodes.is_leaf, np.inf, of_split)
    margin = ROUNDING if keeps_ties else -ROUNDING
    _bottom_up(frozen(nodes.parents, int), frozen(as_leaf, float), as_split, margin, is_cut)
    return is_cut


def _of_children(nodes: Nodes, amounts: Floats) -> Floats:
    return np.bincount(nodes.parents[1:], amounts[1:], len(amounts))


def _by_output(table: Floats, ends: Ints) -> list[Floats]:
    return np.split(table, ends[:-1], axis=1)


def held_out_losses(nodes: Nodes, arrivals: Floats, ends: Ints) -> tuple[Floats, Floats]:
    """Return each node's loss as a leaf, and on the rows that stop at it, but for a constant.

    `arrivals` sums the held-out rows that stop at each node: their weight in each class, or their
    w and then each output's w·(y − the root's value). The loss is the error, or the squared error.
    """

    def loss(table: Floats) -> Floats:
        if not len(ends):
            values = nodes.values - nodes.values[0]
            return (values * (values * table[:, :1] - 2 * table[:, 1:])).sum(axis=1)
        pairs = zip(_by_output(table, ends), _by_output(nodes.values, ends), strict=True)
        return -np.sum([a[np.arange(len(a)), shares.argmax(axis=1)] for a, shares in pairs], axis=0)

    return loss(subtree_sums(nodes.parents, arrivals)), loss(arrivals)


def reduced_error(nodes: Nodes, losses: tuple[Floats, Floats]) -> Ints:
    """From the leaves up, cut a node if that strictly lowers the held-out loss (Zhou, 4.3.2)."""
    return cheapest(nodes, *losses, keeps_ties=True)


def unless_better(nodes: Nodes, losses: tuple[Floats, Floats]) -> Ints:
    """From the root down, keep a split only if it strictly lowers that loss (Zhou, 4.3.1)."""
    as_leaf, own = losses
    return own + _of_children(nodes, as_leaf) >= as_leaf - ROUNDING * abs(as_leaf)


def _n_empty(nodes: Nodes) -> Floats:
    return nodes.n_branches - _of_children(nodes, np.ones(len(nodes.parents)))


def by_entropy(nodes: Nodes, leaf_cost: float) -> Ints:
    """Minimise Σ weight·entropy + α·leaves, in bits (Li, 5.4)."""
    loss = nodes.weights * special.entr(nodes.values).sum(axis=1) / np.log(2) + leaf_cost
    return cheapest(nodes, loss, leaf_cost * _n_empty(nodes))


def by_description_length(nodes: Nodes, ends: Ints, test_bits: Floats) -> Ints:
    """Minimise the bits that describe the tree and then the labels.

    A node takes one bit, a split `test_bits` more, and a leaf's labels the code of Krichevsky and
    Trofimov, which pays for learning their shares.
    """
    nats = np.zeros(len(test_bits))
    for counts in _by_output(nodes.values * nodes.weights[:, None], ends):
        half = counts.shape[1] / 2
        nats += special.gammaln(nodes.weights + half) - special.gammaln(half)
        nats -= (special.gammaln(counts + 0.5) - special.gammaln(0.5)).sum(axis=1)
    return cheapest(nodes, 1 + nats / np.log(2), 1 + test_bits + _n_empty(nodes))


def unless_significant(nodes: Nodes, ends: Ints, significance: float) -> Ints:
    """Keep a split only if Pearson's χ² test finds that the class depends on the branch."""
    expected = nodes.values[nodes.parents]
    terms = np.square(nodes.values - expected) / np.where(expected > 0, expected, np.inf)
    statistic = _of_children(nodes, nodes.weights * terms.sum(axis=1))
    n_free = np.count_nonzero(nodes.values, axis=1) - len(ends)
    n_free = n_free * (nodes.n_branches - _n_empty(nodes) - 1)
    return special.chdtrc(np.maximum(1, n_free), statistic) > significance


@inline
def _merge(alphas: Floats, heap: Ints, a: int, b: int) -> int:
    """Return the top of two skew heaps together, greatest α first. The last line is a hook."""
    tail = len(heap) - 1
    while a >= 0 and b >= 0:
        if alphas[a] < alphas[b]:
            a, b = b, a
        heap[tail, 0], tail, a = a, a, heap[a, 1]
        heap[tail, 1] = heap[tail, 0]
    heap[tail, 0] = max(a, b)
    return heap[-1, 0]


@kernel
def _pool(
    parents: Ints, gain: Floats, added: Floats, alphas: Floats, heap: Ints, tops: Ints
) -> None:
    """A split goes at α = gain/added leaves, pooled with the splits below that would outlast it."""
    for node in range(len(parents) - 1, -1, -1):
        if added[node] <= 0:
            continue
        top = tops[node]
        while top >= 0 and alphas[top] >= gain[node] / added[node]:
            gain[node] += gain[top]
            added[node] += added[top]
            added[top] = 0
            top = _merge(alphas, heap, heap[top, 0], heap[top, 1])
        alphas[node], heap[node, 0] = gain[node] / added[node], top
        if node:
            tops[parents[node]] = _merge(alphas, heap, tops[parents[node]], node)
    for node in range(1, len(parents)):
        alphas[node] = min(alphas[node], alphas[parents[node]])


def weakest_links(nodes: Nodes) -> tuple[Floats, Floats, Floats]:
    """Return the least α at which each node is no split, and the path's α and impurities.

    The cost is Σ share·impurity + α·leaves (Breiman et al., 1984; Li, 5.5.2).
    """
    n, gain, added = len(nodes.parents), gains(nodes), nodes.n_branches - 1.0
    alphas, least = np.zeros(n), (nodes.weights * nodes.impurities)[nodes.is_leaf].sum()
    _pool(frozen(nodes.parents, int), gain, added, alphas, np.full((n + 1, 2), -1), np.full(n, -1))
    steps = np.flatnonzero(added > 0)
    steps = steps[alphas[steps].argsort(kind="stable")]
    return alphas, np.append(0, alphas[steps]), np.cumsum([least / nodes.weights[0], *gain[steps]])


def losses_along_path(nodes: Nodes, losses: tuple[Floats, Floats], trials: Floats) -> Floats:
    """Return the held-out loss of the tree pruned at each α of `trials`. At 0 it is whole."""
    (as_leaf, own), alphas = losses, weakest_links(nodes)[0]
    saved = np.where(nodes.is_leaf, 0, as_leaf - own - _of_children(nodes, as_leaf))
    order = alphas.argsort()
    n_cut = np.searchsorted(alphas[order], trials, "right") * (trials > 0)
    return as_leaf[0] - np.append(saved[order][::-1].cumsum()[::-1], 0)[n_cut]


def best_alpha(path: Floats, folds: Sequence[tuple[Nodes, tuple[Floats, Floats]]]) -> float:
    """Return the α of the path whose trees lose least on the held-out rows: the greatest of equals.

    Each α stands for the range up to the next, and is tried at that range's geometric mean.
    """
    alphas = np.unique(path)
    trials = np.append(np.sqrt(alphas[:-1]) * np.sqrt(alphas[1:]), np.inf)
    total = np.sum([losses_along_path(*fold, trials) for fold in folds], axis=0)
    return float(alphas[total <= total.min() + ROUNDING * abs(total).max()][-1])
