"""Validity indices and scores by their definitions."""

import numpy as np


def separation(distances: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each sample's mean and maximum intra-cluster distance, and two inter-cluster ones.

    Those are the smallest mean distance to another cluster, and the distance to the nearest sample
    of another cluster.
    """
    is_member, is_same = labels[:, None] == np.unique(labels), labels[:, None] == labels
    intra = np.where(is_same, distances, 0)
    return (
        intra.sum(axis=1) / np.maximum(is_same.sum(axis=1) - 1, 1),
        intra.max(axis=1),
        np.where(is_member, np.inf, distances @ is_member / is_member.sum(axis=0)).min(axis=1),
        np.where(is_same, np.inf, distances).min(axis=1),
    )


def pair_counts(first: np.ndarray, second: np.ndarray) -> tuple[int, ...]:
    """Return how many pairs are together in both, the first only, the second only, and neither."""
    i, j = np.triu_indices(len(first), 1)
    a, b = first[i] == first[j], second[i] == second[j]
    return tuple(int(pairs.sum()) for pairs in (a & b, a & ~b, ~a & b, ~a & ~b))


def confusion_counts(
    y_true: np.ndarray, y_pred: np.ndarray, sample_weight: np.ndarray, n_labels: int
) -> np.ndarray:
    """Multiply the one-hot matrices of the two labellings."""
    return np.eye(n_labels)[y_true].T * sample_weight @ np.eye(n_labels)[y_pred]


def ranking(
    scores: np.ndarray, is_positive: np.ndarray, sample_weight: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the false and true positives at every threshold, and the rank loss of every pair."""
    is_above = scores >= np.unique(scores)[::-1, None]
    pair_weights = np.outer(sample_weight[~is_positive], sample_weight[is_positive])
    is_discordant = (1 + np.sign(scores[~is_positive, None] - scores[is_positive])) / 2
    return (
        is_above @ (sample_weight * ~is_positive),
        is_above @ (sample_weight * is_positive),
        (pair_weights * is_discordant).sum(keepdims=True) / pair_weights.sum(),
    )


def cost_envelope(fpr: np.ndarray, tpr: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the minimum of all the cost lines at each x."""
    return (np.outer(fpr, 1 - x) + np.outer(1 - tpr, x)).min(axis=0)


def mean_residuals(
    y_true: np.ndarray, y_pred: np.ndarray, sample_weight: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the mean, mean absolute and mean squared residuals."""
    residuals = y_true.astype(float) - y_pred
    return tuple(np.average([residuals, abs(residuals), residuals**2], 1, sample_weight))


def log_loss_sum(probabilities: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray) -> float:
    """Return −Σ w·ln P(label)."""
    return -sample_weight @ np.log(probabilities[np.arange(len(labels)), labels], dtype=float)
