"""Trees by brute force: every split is tried, and every impurity comes from its definition."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

TIE = 1e-10


def median(y: np.ndarray, w: np.ndarray) -> float:
    """Return the middle of the values of least weighted absolute error."""
    errors = np.abs(y[:, None] - y) @ w
    best = y[errors <= errors.min() + TIE]
    return (best.min() + best.max()) / 2


def value(criterion: str, y: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Return what a leaf predicts. For classes, y has a column of 0 and 1 for each."""
    if criterion == "absolute_error":
        return np.array([median(column, w) for column in y.T])
    return w @ y / w.sum()


def cost(criterion: str, y: np.ndarray, w: np.ndarray) -> float:
    """Return weight × impurity. Entropy is in bits."""
    p = value(criterion, y, w)
    if criterion == "gini":
        return w.sum() * (1 - p @ p)
    if criterion == "entropy":
        return -w.sum() * p[p > 0] @ np.log2(p[p > 0])
    if criterion == "error":
        return w.sum() * (1 - p.max())
    if criterion == "poisson":
        return (w @ (y * np.log(y / p))).mean() if y.min() > 0 else np.inf
    return (w @ np.abs(y - p) ** (1 if criterion == "absolute_error" else 2)).mean()


def halves(x: np.ndarray, is_category: bool) -> Iterator[np.ndarray]:
    """Yield each way to send some of a column's rows left, in the order that wins ties."""
    is_gap, values = np.isnan(x), np.unique(x)
    if is_category:
        for size in range(1, len(values)):
            for subset in itertools.combinations(values[: len(values) - 1], size):
                yield np.isin(x, subset)
        return
    yield from (x <= low for low in values[:-1])
    yield from ((x <= low) | is_gap for low in values[:-2] if is_gap.any())


def best_split(
    X: np.ndarray,
    y: np.ndarray,
    w: np.ndarray,
    criterion: str,
    categorical: Any = (),
    least: int = 1,
) -> tuple[float, Any]:
    """Return the least cost of two sides of at least `least` rows, and which rows go left."""
    best, chosen = np.inf, None
    for j, x in enumerate(X.T):
        for left in halves(x, j in categorical):
            if least <= left.sum() <= len(left) - least:
                total = sum(cost(criterion, y[side], w[side]) for side in (left, ~left))
                if total < best - TIE:
                    best, chosen = total, left
    return best, chosen


def cart(
    X: np.ndarray, y: np.ndarray, w: np.ndarray, criterion: str, depth: int, categorical: Any = ()
) -> np.ndarray:
    """Return each training row's prediction, by a tree of at most this depth."""
    found = np.tile(value(criterion, y, w), (len(y), 1))
    left = best_split(X, y, w, criterion, categorical)[1] if depth and np.ptp(y, 0).any() else None
    for side in () if left is None else (left, ~left):
        found[side] = cart(X[side], y[side], w[side], criterion, depth - 1, categorical)
    return found


def c45(
    X: np.ndarray, y: np.ndarray, w: np.ndarray, shares: np.ndarray, depth: int, categorical: Any
) -> np.ndarray:
    """Return Σ share·(its leaf's classes) for each training row. `shares` says how much is here."""
    weights, options = w * shares, []
    for j, x in enumerate(X.T if depth and shares.sum() >= 2 - TIE else ()):
        known = (shares > 0) & ~np.isnan(x)
        values = np.unique(x[known])
        splits = [[x <= low, x > low] for low in values[:-1]]
        best, chosen = -np.inf, None
        for branches in [[x == v for v in values]] if j in categorical else splits:
            if sum(shares[b].sum() >= 1 - TIE for b in branches) > 1 and np.ptp(y[known], 0).any():
                costs = [cost("entropy", y[b], weights[b]) for b in [known, *branches]]
                if (gain := (costs[0] - sum(costs[1:])) / weights.sum()) > best + TIE:
                    best, chosen = gain, branches
        if chosen:
            parts = np.array([weights[b].sum() for b in chosen]) / weights[known].sum()
            moves = [b + part * np.isnan(x) for b, part in zip(chosen, parts, strict=True)]
            options.append((best, best / -(parts @ np.log2(parts)), moves))
    if not options:
        return shares[:, None] * value("entropy", y, weights)
    gains, ratios = np.array([option[:2] for option in options]).T
    ratios[gains < gains.mean() - TIE] = -np.inf
    moves = options[np.argmax(ratios >= ratios.max() - TIE)][2]
    return np.sum([c45(X, y, w, shares * move, depth - 1, categorical) for move in moves], axis=0)


def least_cost(parents: np.ndarray, costs: np.ndarray, alpha: float, node: int = 0) -> float:
    """Return the least Σ (cost + α) over the leaves of any pruning of a subtree."""
    below = [least_cost(parents, costs, alpha, int(c)) for c in np.flatnonzero(parents == node)]
    return min(costs[node] + alpha, sum(below) if below else np.inf)


def walk(tests: np.ndarray, thresholds: np.ndarray, x: np.ndarray) -> int:
    """Return the leaf of one row of heights, by reading a tree's preorder from its start."""
    n_open = split = leaf = 0  # subtrees that remain to be skipped
    for test in tests:
        if n_open:
            n_open += 1 if test >= 0 else -1
        elif test < 0:
            break
        else:
            n_open = int(not x[test // 2] <= thresholds[split])
        split, leaf = split + (test >= 0), leaf + (test < 0)
    return leaf
