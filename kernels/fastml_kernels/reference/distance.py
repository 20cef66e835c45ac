"""Distances by their definitions, and neighbours by sorting them all."""

import numpy as np


def minkowski(X: np.ndarray, Y: np.ndarray, p: float, w: np.ndarray | float = 1.0) -> np.ndarray:
    """Return (Σ w·|x − y|ᵖ)^(1/p) for each row x of X and y of Y."""
    X, Y = X.astype(np.float64), Y.astype(np.float64)
    if p == np.inf:
        return np.array([(np.abs(x - Y) * (w > 0)).max(axis=1) for x in X])
    return np.array([(w * np.abs(x - Y) ** p).sum(axis=1) for x in X]) ** (1 / p)


def cosine(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Return 1 − x·y / (|x|·|y|), which is 1 for a row of zeros."""
    X, Y = X.astype(np.float64), Y.astype(np.float64)
    norms = np.outer(np.linalg.norm(X, axis=1), np.linalg.norm(Y, axis=1))
    return 1 - X @ Y.T / np.where(norms > 0, norms, 1)


def nearest(distances: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the k smallest distances of each query, and their indices: the lowest of equals."""
    indices = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, indices, axis=1), indices


def nearest_in_cells(
    queries: np.ndarray, X: np.ndarray, centres: np.ndarray, k: int, reach: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the k nearest points in the cells that each query probes. No cell may be empty.

    It first probes the cells nearest to its own, until they hold 2·k points, and takes the k-th
    distance r among those. Then it probes each cell whose bisector with its own is within reach·r.
    """
    labels = minkowski(X, centres, 2).argmin(axis=1)
    sizes, gaps = np.bincount(labels), minkowski(centres, centres, 2)
    distances = minkowski(queries, X, 2)
    for to_points, to_centres in zip(distances, minkowski(queries, centres, 2), strict=True):
        home = to_centres.argmin()
        by_gap = np.argsort(gaps[home], kind="stable")
        first = by_gap[: np.count_nonzero(sizes[by_gap].cumsum() < 2 * k) + 1]
        radius = np.sort(to_points[np.isin(labels, first)])[k - 1]
        is_near = to_centres**2 - to_centres[home] ** 2 <= 2 * gaps[home] * reach * radius
        to_points[~(is_near[labels] | np.isin(labels, first))] = np.inf
    return nearest(distances, k)


def within_radius(
    distances: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return how many points are within the radius of each query, their indices and distances."""
    near = distances <= radius
    return near.sum(axis=1), near.nonzero()[1], distances[near]


def votes(labels: np.ndarray, weights: np.ndarray, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's winning class, the first of equals, and each class's probability."""
    sums = np.stack([(weights * (labels == c)).sum(axis=1) for c in range(n_classes)], axis=1)
    return sums.argmax(axis=1), sums / sums.sum(axis=1, keepdims=True)
