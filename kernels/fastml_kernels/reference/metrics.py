"""Validity indices and scores by their definitions."""

import numpy as np


def separation(distances: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each row's mean and greatest distance in its cluster, and its least two to another.

    Those are the least mean over a cluster, and the least to any one row.
    """
    belongs, together = labels[:, None] == np.unique(labels), labels[:, None] == labels
    own = np.where(together, distances, 0)
    return (
        own.sum(axis=1) / np.maximum(together.sum(axis=1) - 1, 1),
        own.max(axis=1),
        np.where(belongs, np.inf, distances @ belongs / belongs.sum(axis=0)).min(axis=1),
        np.where(together, np.inf, distances).min(axis=1),
    )


def pair_counts(first: np.ndarray, second: np.ndarray) -> tuple[int, ...]:
    """Return how many pairs are together in both, the first only, the second only, and neither."""
    i, j = np.triu_indices(len(first), 1)
    a, b = first[i] == first[j], second[i] == second[j]
    return tuple(int(pairs.sum()) for pairs in (a & b, a & ~b, ~a & b, ~a & ~b))


def pair_table(first: np.ndarray, second: np.ndarray, weights: np.ndarray, side: int) -> np.ndarray:
    """Multiply the two labellings' indicator matrices."""
    return np.eye(side)[first].T * weights @ np.eye(side)[second]


def ranking(
    scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Try every threshold, and every pair.

    Return the false and true positives, and the rank loss.
    """
    is_above = scores >= np.unique(scores)[::-1, None]
    pairs = np.outer(weights[~is_positive], weights[is_positive])
    is_wrong = (1 + np.sign(scores[~is_positive, None] - scores[is_positive])) / 2
    counts = is_above @ (weights * ~is_positive), is_above @ (weights * is_positive)
    return *counts, (pairs * is_wrong).sum(keepdims=True) / pairs.sum()


def least_costs(false_rates: np.ndarray, true_rates: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the least of all the cost lines at each x."""
    return (np.outer(false_rates, 1 - x) + np.outer(1 - true_rates, x)).min(axis=0)


def mean_gaps(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the mean, mean absolute and mean squared differences."""
    gaps = first.astype(float) - second
    return np.average([gaps, abs(gaps), gaps**2], 1, weights)
