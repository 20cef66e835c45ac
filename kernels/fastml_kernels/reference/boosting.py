"""Boosting from the definitions.

`build_histogram` and `find_best_split` are the textbook's plain loops. The other functions are
oracles that use another method: trees try every split of the rows themselves, with no histogram,
and derivatives come from the losses as they are written.
"""

from typing import Any

import numpy as np

LOSSES = {
    "squared": lambda y, f: (f[0] - y) ** 2 / 2,
    "logistic": lambda y, f: np.log(1 + np.exp(f[0])) - y * f[0],
    "exponential": lambda y, f: np.exp((1 - 2 * y) * f[0]),
    "poisson": lambda y, f: np.exp(f[0]) - y * f[0],
    "gamma": lambda y, f: y * np.exp(-f[0]) + f[0],
    "tweedie": lambda y, f: np.exp(0.7 * f[0]) / 0.7 + y * np.exp(-0.3 * f[0]) / 0.3,  # p = 1.3
    "multinomial": lambda y, f: np.log(np.exp(f).sum(axis=0)) - f[y.astype(int), np.arange(len(y))],
}


def build_histogram(
    X_binned: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, n_bins: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the sum_gradients, sum_hessians and count of each bin, as (n_features, n_bins)."""
    n_samples, n_features = X_binned.shape
    sum_gradients = np.zeros((n_features, n_bins))
    sum_hessians = np.zeros((n_features, n_bins))
    count = np.zeros((n_features, n_bins), int)
    for i in range(n_samples):
        for j in range(n_features):
            b = X_binned[i, j]
            sum_gradients[j, b] += gradients[i]
            sum_hessians[j, b] += hessians[i]
            count[j, b] += 1
    return sum_gradients, sum_hessians, count


def find_best_split(
    sum_gradients: np.ndarray,
    sum_hessians: np.ndarray,
    count: np.ndarray,
    min_samples_leaf: int,
    l2: float,
) -> tuple[float, int, int]:
    """Return the gain, the feature and the last left bin of a histogram's best split.

    gain = G_left²/(H_left + λ) + G_right²/(H_right + λ) − G²/(H + λ)

    No value may be missing. The feature is −1 if no split gains anything.
    """
    n_features, n_bins = count.shape
    G, H, n_samples = sum_gradients[0].sum(), sum_hessians[0].sum(), count[0].sum()
    best_gain, best_feature, best_bin = 0.0, -1, 0
    for j in range(n_features):
        G_left, H_left, n_left = 0.0, 0.0, 0
        for b in range(n_bins):
            G_left += sum_gradients[j, b]
            H_left += sum_hessians[j, b]
            n_left += count[j, b]
            if min(n_left, n_samples - n_left) < min_samples_leaf:
                continue
            G_right, H_right = G - G_left, H - H_left
            gain = G_left**2 / (H_left + l2) + G_right**2 / (H_right + l2) - G**2 / (H + l2)
            if gain > best_gain:
                best_gain, best_feature, best_bin = gain, j, b
    return best_gain, best_feature, best_bin


def gradients_and_loss(
    name: str, y: np.ndarray, sample_weight: np.ndarray, raw: np.ndarray
) -> tuple[Any, Any]:
    """Return the weighted (gradient, hessian) and the mean loss, by Cauchy's integral formula.

    The n-th derivative at f is n! times the mean of L(f + z)/zⁿ over a circle of complex z.
    """
    loss = LOSSES[name]
    n_points = 32
    circle = np.exp(2j * np.pi * np.arange(n_points) / n_points) / 2
    pairs = []
    for direction in np.eye(len(raw)):
        on_circle = np.array([loss(y, raw + z * direction[:, None]) for z in circle])
        gradient = (circle**-1 @ on_circle).real / n_points
        hessian = 2 * (circle**-2 @ on_circle).real / n_points
        pairs.append(np.column_stack([gradient, hessian]) * sample_weight[:, None])
    return np.array(pairs), np.average(loss(y, raw), weights=sample_weight)


def categorical_stump(
    codes: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
    smoothing: float,
    max_subset: int,
) -> np.ndarray:
    """Return each row's leaf value after the best split of the lowest or the highest categories."""
    order = np.argsort(np.bincount(codes, gradients) / (np.bincount(codes, hessians) + smoothing))
    sizes = range(1, min(max_subset, (len(order) + 1) // 2) + 1)
    subsets = [np.isin(codes, end[:size]) for end in (order, order[::-1]) for size in sizes]

    def score(left: np.ndarray) -> float:
        return sum(
            (side @ gradients) ** 2 / (side @ hessians + smoothing) for side in (left, ~left)
        )

    def leaf_value(rows: np.ndarray) -> Any:
        return -(rows @ gradients) / (rows @ hessians)

    left = max(subsets, key=score)
    if score(left) <= gradients.sum() ** 2 / hessians.sum():
        return np.full(len(codes), -gradients.sum() / hessians.sum())
    return np.where(left, leaf_value(left), leaf_value(~left))


def is_too_coarse(
    nodes: np.ndarray, count_bits: int, min_squared_levels: float, min_hessian_levels: float
) -> Any:
    """Return whether a full tree has a split or a node that is too small for its fixed point."""
    sum_hessians, counts = np.divmod(nodes["hessians_and_count"], 2**count_bits)
    mean_hessians = sum_hessians / counts
    squared_levels = (nodes["gain"] * mean_hessians)[nodes["left_child"] > 0]
    return squared_levels.min() < min_squared_levels or mean_hessians.min() < min_hessian_levels


def splitmix(seed: int, index: int) -> int:
    """Return number `index` of the SplitMix64 sequence of a seed (Steele et al., 2014)."""
    state = (seed + index * 0x9E3779B97F4A7C15) % 2**64
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    return (state ^ state >> 27) * 0x94D049BB133111EB % 2**64


def drawn_rows(n_samples: int, subsample: float, seed: int) -> np.ndarray:
    """Return whether each row is drawn: one is certain, and the others have this probability."""
    row_seed = splitmix(seed, -1)
    is_drawn = np.array([splitmix(row_seed, i) / 2**64 < subsample for i in range(n_samples)])
    is_drawn[row_seed // 2 % n_samples] = True
    return is_drawn


def drawn_features(n_features: int, fraction: float, seed: int, first_draw: int) -> list[int]:
    """Return this fraction of the features, by selection sampling (Knuth's Algorithm S)."""
    n_wanted = max(1, int(n_features * fraction + 0.5))
    drawn: list[int] = []
    for j in range(n_features):
        if splitmix(seed, first_draw + j) / 2**64 < (n_wanted - len(drawn)) / (n_features - j):
            drawn.append(j)
    return drawn


def leafwise_tree(
    X: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
    max_leaf_nodes: int,
    min_samples_leaf: int,
    l2: float,
    l1: float = 0.0,
    min_split_gain: float = 0.0,
    min_child_weight: float = 0.0,
) -> np.ndarray:
    """Return each row's leaf value −T/(H + λ), after always making the split of highest gain.

    T is G, soft-thresholded by `l1`. A leaf, and the left side of a split, is a mask of the rows.
    """

    def thresholded(rows: np.ndarray) -> Any:
        return np.sign(rows @ gradients) * np.maximum(abs(rows @ gradients) - l1, 0)

    def score(rows: np.ndarray) -> Any:
        return thresholded(rows) ** 2 / np.maximum(rows @ hessians + l2, np.finfo(float).tiny)

    def is_large(rows: np.ndarray) -> Any:
        return (rows.sum(axis=1) >= min_samples_leaf) & (rows @ hessians >= min_child_weight)

    goes_left = np.array(
        [
            (values <= threshold) | (np.isnan(values) & missing_go_left)
            for values in X.T
            for missing_go_left in (False, True)
            for threshold in np.unique(values)
        ]
    )
    leaves = [np.ones(len(X), bool)]
    while len(leaves) < max_leaf_nodes:
        candidates = []
        for index, leaf in enumerate(leaves):
            left, right = goes_left & leaf, ~goes_left & leaf
            is_allowed = is_large(left) & is_large(right)
            gains = np.where(is_allowed, score(left) + score(right) - score(leaf), 0)
            best = gains.argmax()
            candidates.append((gains[best], index, [left[best], right[best]]))
        gain, index, children = max(candidates, key=lambda candidate: candidate[0])
        if gain <= min_split_gain:
            break
        leaves[index : index + 1] = children
    values = np.empty(len(X))
    for leaf in leaves:
        values[leaf] = -thresholded(leaf) / (leaf @ hessians + l2)
    return values


def gini_stump_predictions(X: np.ndarray, y: np.ndarray, sample_weight: np.ndarray) -> np.ndarray:
    """Return each row's predicted class, under the split that leaves the least Gini impurity."""
    by_class = sample_weight[:, None] * (y[:, None] == np.arange(y.max() + 1))
    best_score = -np.inf
    predictions = np.full(len(y), by_class.sum(axis=0).argmax())
    for values in X.T:
        order = values.argsort()
        left = by_class[order].cumsum(axis=0)[:-1]
        right = by_class[order][::-1].cumsum(axis=0)[::-1][1:]
        left_scores = (left**2).sum(axis=1) / left.sum(axis=1)
        right_scores = (right**2).sum(axis=1) / right.sum(axis=1)
        scores = left_scores + right_scores
        for i in np.flatnonzero(np.diff(values[order])):
            if scores[i] > best_score * (1 + 1e-12):
                best_score = scores[i]
                goes_left = values <= values[order[i]]
                predictions = np.where(goes_left, left[i].argmax(), right[i].argmax())
    return predictions


def adaboost(
    X: np.ndarray, y: np.ndarray, sample_weight: np.ndarray, n_classes: int, n_rounds: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the errors of SAMME's stumps, and the rows' last weights."""
    errors = []
    for _ in range(n_rounds):
        is_wrong = gini_stump_predictions(X, y, sample_weight) != y
        error = sample_weight[is_wrong].sum()
        errors.append(error)
        if error == 0:
            break
        alpha = np.log((1 - error) / error) + np.log(n_classes - 1)
        sample_weight = sample_weight * np.exp(alpha * is_wrong)
        sample_weight /= sample_weight.sum()
    return np.array(errors), sample_weight
