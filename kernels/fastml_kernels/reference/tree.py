"""Decision trees in plain NumPy: the textbook's algorithms, and oracles that use brute force.

`y` has a column for each output or, for classification, a column of 0 and 1 for each class.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

# Impurities and gains that differ by less are equal.
TOLERANCE = 1e-10


def find_best_split(X: np.ndarray, y: np.ndarray, w: np.ndarray) -> tuple[int, float, float]:
    """Return CART's feature, threshold and gain, by the textbook's scan (Li, 5.5.1).

    The gain is the decrease in the weighted sum of squared errors, which for columns of class
    indicators is weight × Gini impurity. If every feature is constant, the feature is −1.
    """
    weight, total = w.sum(), w @ y
    best_feature, best_threshold, best_gain = -1, np.nan, -np.inf
    for feature in range(X.shape[1]):
        x = X[:, feature]
        left_weight, left_total = 0.0, np.zeros(y.shape[1])
        for i, following in itertools.pairwise(np.argsort(x)):
            left_weight += w[i]
            left_total += w[i] * y[i]
            if x[i] == x[following]:
                continue
            right_weight, right_total = weight - left_weight, total - left_total
            gain = (
                left_total @ left_total / left_weight
                + right_total @ right_total / right_weight
                - total @ total / weight
            )
            if gain > best_gain + TOLERANCE:
                best_feature, best_threshold, best_gain = feature, (x[i] + x[following]) / 2, gain
    return best_feature, best_threshold, best_gain


def ranks(X: np.ndarray) -> np.ndarray:
    """Return each value's rank among its feature's distinct values, from 1. NaN comes last."""
    return np.column_stack([1 + np.unique(x, return_inverse=True)[1] for x in X.T])


def weighted_median(y: np.ndarray, w: np.ndarray) -> float:
    """Return the midpoint of the values that have the least weighted absolute error."""
    errors = np.abs(y[:, None] - y) @ w
    minimisers = y[errors <= errors.min() + TOLERANCE]
    return (minimisers.min() + minimisers.max()) / 2


def leaf_value(criterion: str, y: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Return what a leaf of these samples predicts."""
    if criterion == "absolute_error":
        return np.array([weighted_median(output, w) for output in y.T])
    return w @ y / w.sum()


def weighted_impurity(criterion: str, y: np.ndarray, w: np.ndarray) -> float:
    """Return weight × impurity, from its definition. Entropy is in bits."""
    p = leaf_value(criterion, y, w)
    if criterion == "gini":
        return w.sum() * (1 - p @ p)
    if criterion == "entropy":
        return -w.sum() * p[p > 0] @ np.log2(p[p > 0])
    if criterion == "error":
        return w.sum() * (1 - p.max())
    if criterion == "poisson":
        ratios = np.divide(y, p, out=np.ones(y.shape), where=y > 0)  # 0·log 0 is 0
        return (w @ (y * np.log(ratios))).mean()
    if criterion == "absolute_error":
        return (w @ np.abs(y - p)).mean()
    return (w @ np.square(y - p)).mean()


def candidate_splits(x: np.ndarray, is_categorical: bool) -> Iterator[np.ndarray]:
    """Yield the mask of the left child of each split of a feature, in the order that wins ties."""
    is_missing = np.isnan(x)
    values = np.unique(x)  # NaN comes last
    if is_categorical:
        for size in range(1, len(values)):
            for subset in itertools.combinations(values[:-1], size):
                yield np.isin(x, subset)
        return
    for value in values[:-1]:
        yield x <= value
    if is_missing.any():
        for value in values[:-2]:
            yield (x <= value) | is_missing


def brute_force_split(
    X: np.ndarray,
    y: np.ndarray,
    w: np.ndarray,
    criterion: str,
    categorical: Any = (),
    min_samples_leaf: int = 1,
) -> tuple[float, Any]:
    """Return the least weighted impurity of two children, and the mask of the left one or None."""
    best_impurity, best_left = np.inf, None
    for feature, x in enumerate(X.T):
        for left in candidate_splits(x, feature in categorical):
            is_valid = min_samples_leaf <= left.sum() <= len(left) - min_samples_leaf
            if criterion == "poisson":  # a child's mean must be positive
                is_valid &= y[left].any(axis=0).all() and y[~left].any(axis=0).all()
            if is_valid:
                impurity = sum(weighted_impurity(criterion, y[c], w[c]) for c in (left, ~left))
                if impurity < best_impurity - TOLERANCE:
                    best_impurity, best_left = impurity, left
    return best_impurity, best_left


def cart(
    X: np.ndarray, y: np.ndarray, w: np.ndarray, criterion: str, depth: int, categorical: Any = ()
) -> np.ndarray:
    """Return each training sample's prediction by a CART tree of at most this depth."""
    predictions = np.tile(leaf_value(criterion, y, w), (len(y), 1))
    if depth == 0 or not np.ptp(y, 0).any():
        return predictions
    _, left = brute_force_split(X, y, w, criterion, categorical)
    if left is not None:
        for c in (left, ~left):
            predictions[c] = cart(X[c], y[c], w[c], criterion, depth - 1, categorical)
    return predictions


def _best_branches(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, fractions: np.ndarray, is_categorical: bool
) -> tuple[float, list[np.ndarray]]:
    """Return a feature's greatest information gain, and the masks of that split's branches."""
    is_known = (fractions > 0) & ~np.isnan(x)
    values = np.unique(x[is_known])
    if is_categorical:
        splits = [[x == value for value in values]]
    else:
        splits = [[x <= value, x > value] for value in values[:-1]]
    best_gain, best_branches = -np.inf, []
    for branches in splits:
        n_large = sum(fractions[b].sum() >= 1 - TOLERANCE for b in branches)
        if n_large > 1 and np.ptp(y[is_known], 0).any():
            before = weighted_impurity("entropy", y[is_known], weights[is_known])
            after = sum(weighted_impurity("entropy", y[b], weights[b]) for b in branches)
            gain = (before - after) / weights.sum()
            if gain > best_gain + TOLERANCE:
                best_gain, best_branches = gain, branches
    return best_gain, best_branches


def c45(
    X: np.ndarray, y: np.ndarray, w: np.ndarray, fractions: np.ndarray, depth: int, categorical: Any
) -> np.ndarray:
    """Return each training sample's Σ fraction·(class probabilities) over a C4.5 tree's leaves.

    `fractions` says how much of each sample is in this node.
    """
    weights = w * fractions
    gains, gain_ratios, child_fractions = [], [], []
    if depth > 0 and fractions.sum() >= 2 - TOLERANCE:
        for feature, x in enumerate(X.T):
            gain, branches = _best_branches(x, y, weights, fractions, feature in categorical)
            if branches:
                p = np.array([weights[b].sum() for b in branches]) / weights[~np.isnan(x)].sum()
                gains.append(gain)
                gain_ratios.append(gain / -(p @ np.log2(p)))
                child_fractions.append(fractions * np.where(np.isnan(x), p[:, None], branches))
    if not gains:
        return fractions[:, None] * leaf_value("entropy", y, weights)
    ratios = np.where(np.array(gains) >= np.mean(gains) - TOLERANCE, gain_ratios, -np.inf)
    children = child_fractions[np.argmax(ratios >= ratios.max() - TOLERANCE)]
    return np.sum([c45(X, y, w, child, depth - 1, categorical) for child in children], axis=0)


def weakest_link_alphas(parents: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Return each α at which cost-complexity pruning removes a subtree (Li, 5.5.2).

    `costs` is each node's weighted impurity. Each step prunes the weakest link: the node of least
    g(t) = (cost(t) − the cost of its leaves) / (the number of its leaves − 1).
    """
    children = [np.flatnonzero(parents == node).tolist() for node in range(len(parents))]

    def subtree(node: int) -> list[int]:
        return [node, *(other for child in children[node] for other in subtree(child))]

    def g(node: int) -> float:
        leaves = [other for other in subtree(node) if not children[other]]
        return (costs[node] - costs[leaves].sum()) / (len(leaves) - 1)

    alphas = []
    while children[0]:
        weakest = min((node for node in subtree(0) if children[node]), key=g)
        alphas.append(g(weakest))
        children[weakest] = []
    return np.array(alphas)


def min_pruned_cost(parents: np.ndarray, costs: np.ndarray, alpha: float, node: int = 0) -> float:
    """Return the least Σ (cost + α) over the leaves of any pruning of a node's subtree."""
    children = np.flatnonzero(parents == node).tolist()
    if not children:
        return costs[node] + alpha
    as_split = sum(min_pruned_cost(parents, costs, alpha, child) for child in children)
    return min(costs[node] + alpha, as_split)


def find_leaf(
    packed_splits: np.ndarray, thresholds: np.ndarray, listed: set[tuple[int, int]], x: np.ndarray
) -> int:
    """Return the leaf of the sample x, by reading a tree's preorder from its start.

    `listed` holds (split, code) for the categories that do not go where missing values do.
    """
    n_skipped_subtrees = split = leaf = 0
    for packed_split in packed_splits.tolist():
        is_leaf = packed_split < 0
        if n_skipped_subtrees > 0:
            n_skipped_subtrees += -1 if is_leaf else 1
        elif is_leaf:
            break
        else:
            feature, missing_go_to_left = divmod(packed_split, 2)
            if np.isnan(x[feature]) or np.isnan(thresholds[split]):
                goes_left = missing_go_to_left != ((split, x[feature]) in listed)
            else:
                goes_left = x[feature] <= thresholds[split]
            n_skipped_subtrees = 0 if goes_left else 1
        if is_leaf:
            leaf += 1
        else:
            split += 1
    return leaf


def inexact_splits(
    packed_splits: np.ndarray, thresholds: np.ndarray, is_left_out: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the features and thresholds of the splits that some x crosses as float32(x).

    Rounding keeps the order of numbers, so it is enough to try the nearest on each side.
    """
    features = packed_splits[packed_splits >= 0] // 2
    last_left, first_right = thresholds, np.nextafter(thresholds, np.inf)
    crosses = (last_left.astype("f") > thresholds) | (first_right.astype("f") <= thresholds)
    is_listed = crosses & ~is_left_out[features]
    return features[is_listed], thresholds[is_listed]
