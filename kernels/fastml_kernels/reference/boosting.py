"""Boosting from the definitions: losses as written, and trees that try every split of the rows."""

from typing import Any

import numpy as np

LOSSES = {
    "squared": lambda y, f: (f[0] - y) ** 2 / 2,
    "logistic": lambda y, f: np.log(1 + np.exp(f[0])) - y * f[0],
    "exponential": lambda y, f: np.exp((1 - 2 * y) * f[0]),
    "poisson": lambda y, f: np.exp(f[0]) - y * f[0],
    "multinomial": lambda y, f: np.log(np.exp(f).sum(axis=0)) - f[y.astype(int), np.arange(len(y))],
}


def derivatives(name: str, y: np.ndarray, weights: np.ndarray, raw: np.ndarray) -> tuple[Any, Any]:
    """Return the weighted (gradient, Hessian) and the mean loss, by Cauchy's integral formula."""
    circle = np.exp(2j * np.pi * np.arange(32) / 32) / 2
    pairs = []
    for unit in np.eye(len(raw)):
        around = np.array([LOSSES[name](y, raw + z * unit[:, None]) for z in circle])
        pairs.append([(order * circle**-order @ around).real / 32 * weights for order in (1, 2)])
    return np.transpose(pairs, (0, 2, 1)), np.average(LOSSES[name](y, raw), weights=weights)


def bins(X: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Count the edges below each value. A gap is one past the last bin."""
    counts = (edges < X[:, :, None]).sum(axis=2)
    return np.where(np.isnan(X), np.isfinite(edges).sum(axis=1) + 1, counts)


def unsampled(X: np.ndarray, sample: np.ndarray) -> tuple[Any, Any]:
    """Return the known values of X that their column of the sample lacks, and the columns' NaN."""
    is_new = ~np.isnan(X) & (X[:, None] != sample).all(axis=1)
    return np.where(is_new, X, 0), np.isnan(X).any(axis=0)


def category_stump(
    codes: np.ndarray, g: np.ndarray, h: np.ndarray, smoothing: float, max_subset: int
) -> np.ndarray:
    """Return each row's step after splitting off some of the lowest or the highest categories."""
    G, H = np.bincount(codes, g), np.bincount(codes, h)
    order = np.argsort(G / (H + smoothing))
    sizes = range(1, min(max_subset, (len(order) + 1) // 2) + 1)
    subsets = [np.isin(codes, end[:size]) for end in (order, order[::-1]) for size in sizes]

    def score(left: np.ndarray) -> float:
        return sum((side @ g) ** 2 / (side @ h + smoothing) for side in (left, ~left))

    left = max(subsets, key=score)
    if score(left) <= g.sum() ** 2 / h.sum():
        return np.full(len(g), -g.sum() / h.sum())
    return np.where(left, -(left @ g) / (left @ h), -(~left @ g) / (~left @ h))


def is_too_coarse(nodes: np.ndarray, count_bits: int, min_squares: float, min_levels: float) -> Any:
    """Return whether a full tree has a split or a node too small for its fixed point."""
    hessians, counts = np.divmod(nodes["h"], 2**count_bits)
    squares = (nodes["gain"] * hessians / counts)[nodes["left"] > 0]
    return squares.min() < min_squares or (hessians / counts).min() < min_levels


def leafwise(
    X: np.ndarray, g: np.ndarray, h: np.ndarray, n_leaves: int, least: int, l2: float
) -> np.ndarray:
    """Return each row's step −G/(H + λ), after always making the split that gains most."""

    def score(rows: np.ndarray) -> Any:
        return (rows @ g) ** 2 / np.maximum(rows @ h + l2, np.finfo(float).tiny)

    cuts = [
        (x <= low) | (np.isnan(x) & side)
        for x in X.T
        for side in (False, True)
        for low in np.unique(x)
    ]
    leaves = [np.ones(len(X), bool)]
    while len(leaves) < n_leaves:
        options = []
        for place, leaf in enumerate(leaves):
            left, right = np.array(cuts) & leaf, ~np.array(cuts) & leaf
            is_allowed = np.minimum(left.sum(axis=1), right.sum(axis=1)) >= least
            gains = (score(left) + score(right) - score(leaf)) * is_allowed
            options.append((gains.max(), place, [left[gains.argmax()], right[gains.argmax()]]))
        gain, place, halves = max(options, key=lambda option: option[0])
        if gain <= 0:
            break
        leaves[place : place + 1] = halves
    return np.sum([leaf * -(leaf @ g) / (leaf @ h + l2) for leaf in leaves], axis=0)
