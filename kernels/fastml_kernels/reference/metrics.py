"""Validity indices by their definitions."""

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
