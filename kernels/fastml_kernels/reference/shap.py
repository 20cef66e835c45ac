"""SHAP values of a tree: by listing every subset of the features, and by the paper's recursion."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# The value of each set of known features, as (n_rows, n_outputs).
Game = Callable[[frozenset[int]], np.ndarray]


class Node(NamedTuple):
    """A leaf has a value and no children. A split has a feature and a rule."""

    cover: float
    value: np.ndarray | None = None
    feature: int = -1
    goes_left: Callable[[np.ndarray], np.ndarray] = np.isnan
    children: tuple["Node", ...] = ()


def nested(
    packed_splits: np.ndarray,
    thresholds: np.ndarray,
    categories: np.ndarray,
    covers: np.ndarray,
    values: np.ndarray,
) -> Node:
    """Return the root of a tree that is stored in preorder, as `tree/structure.py` says."""
    nodes, splits, leaves = iter(packed_splits.tolist()), itertools.count(), itertools.count()

    def read() -> Node:
        feature, missing_go_to_left = divmod(next(nodes), 2)
        if feature < 0:
            leaf = next(leaves)
            return Node(covers[leaf], values[leaf])
        split = next(splits)
        listed = categories[categories // 2**32 == split] % 2**32

        def goes_left(x: np.ndarray) -> np.ndarray:
            if np.isnan(thresholds[split]):
                return (x[:, None] == listed).any(axis=1) != missing_go_to_left
            return np.where(np.isnan(x), missing_go_to_left == 1, x <= thresholds[split])

        left, right = read(), read()
        return Node(left.cover + right.cover, None, feature, goes_left, (left, right))

    return read()


def expected_output(node: Node, X: np.ndarray, known: frozenset[int]) -> np.ndarray:
    """Follow each row at the known features, and average by cover at the others."""
    if node.value is not None:
        return np.tile(node.value, (len(X), 1))
    left, right = (expected_output(child, X, known) for child in node.children)
    if node.feature in known:
        return np.where(node.goes_left(X[:, node.feature])[:, None], left, right)
    return (node.children[0].cover * left + node.children[1].cover * right) / node.cover


def intervened_output(
    predict: Callable[[np.ndarray], np.ndarray],
    X: np.ndarray,
    background: np.ndarray,
    known: frozenset[int],
) -> np.ndarray:
    """Return the mean prediction when the unknown features come from each background row."""
    is_known = np.array([j in known for j in range(X.shape[1])])
    mixed = np.where(is_known, X[:, None], background).reshape(-1, X.shape[1])
    return predict(mixed).reshape(len(X), len(background), -1).mean(axis=1)


def _all_values(game: Game, n_features: int) -> dict[frozenset[int], np.ndarray]:
    sizes = range(n_features + 1)
    subsets = (frozenset(s) for k in sizes for s in itertools.combinations(range(n_features), k))
    return {subset: game(subset) for subset in subsets}


def shapley_values(game: Game, n_features: int) -> np.ndarray:
    """Return φⱼ = Σ |S|!·(n − |S| − 1)!/n! · (v(S + j) − v(S)), as (rows, features, outputs)."""
    v, n = _all_values(game, n_features), n_features
    phi = [
        sum((v[S | {j}] - v[S]) / (n * math.comb(n - 1, len(S))) for S in v if j not in S)
        for j in range(n)
    ]
    return np.stack(phi, axis=1)


def interaction_values(game: Game, n_features: int) -> np.ndarray:
    """Return half of each pair's Shapley interaction index, and the rest of φ on the diagonal."""
    v, n = _all_values(game, n_features), n_features
    phi = shapley_values(v.__getitem__, n)
    pairs = np.zeros((len(phi), n, *phi.shape[1:]))
    for j, k in itertools.permutations(range(n), 2):
        for S in v:
            if j not in S and k not in S:
                synergy = v[S | {j, k}] - v[S | {j}] - v[S | {k}] + v[S]
                pairs[:, j, k] += synergy / (2 * (n - 1) * math.comb(n - 2, len(S)))
    pairs[:, range(n), range(n)] = phi - pairs.sum(axis=2)
    return pairs


def _extend(weights: list, zero: float, one: float) -> list:
    """Add a feature to a path. `weights[k]` is the weighted fraction of its subsets of size k."""
    n = len(weights)
    without, with_it = [*weights, 0], [0, *weights]
    return [(zero * without[k] * (n - k) + one * with_it[k] * k) / (n + 1) for k in range(n + 1)]


def _unwind(weights: list, zero: float, one: float) -> list:
    """Undo `_extend`."""
    n = len(weights) - 1
    if not one:
        return [weights[k] * (n + 1) / (zero * (n - k)) for k in range(n)]
    before = [0.0] * n
    for k in range(n, 0, -1):
        without = zero * before[k] * (n - k) if k < n else 0
        before[k - 1] = (weights[k] * (n + 1) - without) / (one * k)
    return before


def tree_shap(root: Node, x: np.ndarray, background_row: np.ndarray | None = None) -> dict:
    """Return φ of one row by feature, with Algorithm 2 of Lundberg et al. (2020).

    A path maps each feature to the fractions that flow along it if the feature is unknown and if
    it is known. Long paths lose digits, unless covers and values are long `Decimal`s.
    """
    phi: dict = {}

    def takes(node: Node, row: np.ndarray, side: int) -> int:
        return int(node.goes_left(row[[node.feature]])[0] == (side == 0))

    def recurse(node: Node, path: dict, weights: list) -> None:
        if node.value is not None:
            for j, (zero, one) in path.items():
                phi[j] = (
                    phi.get(j, 0) + sum(_unwind(weights, zero, one)) * (one - zero) * node.value
                )
            return
        zero, one = path.get(node.feature, (1, 1))
        if node.feature in path:
            weights = _unwind(weights, zero, one)
        for side, child in enumerate(node.children):
            if background_row is None:
                fractions = zero * child.cover / node.cover, one * takes(node, x, side)
            else:
                fractions = zero * takes(node, background_row, side), one * takes(node, x, side)
            if any(fractions):
                recurse(child, {**path, node.feature: fractions}, _extend(weights, *fractions))

    recurse(root, {}, [root.cover / root.cover])
    return phi
