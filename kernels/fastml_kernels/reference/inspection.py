"""Permutation importance and partial dependence in plain NumPy.

`predict` takes (n_samples, n_features) and returns (n_samples, n_outputs).
"""

from collections.abc import Callable

import numpy as np

Predict = Callable[[np.ndarray], np.ndarray]


def permuted_predictions(
    predict: Predict, X: np.ndarray, features: np.ndarray, orders: np.ndarray
) -> np.ndarray:
    """Return the predictions with each feature in turn permuted by each order (Breiman, 2001)."""
    predictions = []
    for feature in features:
        for order in orders:
            permuted = X.copy()
            permuted[:, feature] = X[order, feature]
            predictions.append(predict(permuted))
    return np.reshape(predictions, (len(features), len(orders), len(X), -1))


def individual_dependence(
    predict: Predict, X: np.ndarray, features: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Return each row's prediction at each point, as (n_outputs, n_samples, n_points).

    These are the ICE curves, and their mean is the partial dependence (Friedman, 2001).
    """
    predictions = []
    for point in points:
        fixed = X.astype(float)
        fixed[:, features] = point
        predictions.append(predict(fixed))
    return np.transpose(predictions)


def recursion(
    packed_splits: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    goes_left: Callable[[int, int], bool | None],
) -> np.ndarray:
    """Return the partial dependence of one tree at one point, by Friedman's weighted traversal.

    The tree is in preorder, and `weights` and `values` are its leaves'. `goes_left(split, feature)`
    is the point's side, or None if the point does not fix that feature.
    """
    nodes = iter(packed_splits.tolist())
    splits, leaves = iter(range(len(values))), iter(range(len(values)))

    def read_subtree() -> tuple[float, np.ndarray]:
        """Return the training weight and the partial dependence of the next subtree."""
        packed_split = next(nodes)
        if packed_split < 0:
            leaf = next(leaves)
            return weights[leaf], values[leaf]
        side = goes_left(next(splits), packed_split // 2)
        left_weight, left = read_subtree()
        right_weight, right = read_subtree()
        weight = left_weight + right_weight
        if side is None:
            return weight, (left_weight * left + right_weight * right) / weight
        return weight, left if side else right

    return read_subtree()[1]
