"""The weighted vote of the k nearest neighbours. `labels` and `weights` are (n_queries, k)."""

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import kernel


def inverse_distance_weights(distances: Floats) -> Floats:
    """Return weights ∝ 1 / distance, for sorted distances. Any at zero take all the weight."""
    smallest = distances[:, :1]
    return np.divide(smallest, distances, out=np.ones_like(distances), where=distances > smallest)


@kernel
def _weighted_mode(labels: Ints, weights: Floats, votes: Floats, winners: Ints) -> None:
    """Write winners[q] = argmax_c Σ_i weights[q, i]·[labels[q, i] = c]. Ties go to the lowest c.

    The workspace `votes` is (n_classes,), and is all zeros before and after.
    """
    for q in range(len(labels)):
        for i in range(labels.shape[1]):
            votes[labels[q, i]] += weights[q, i]
        winner = labels[q, 0]
        for label in labels[q]:
            lead = votes[label] - votes[winner]
            if (lead > 0) | ((lead == 0) & (label < winner)):  # `|` and `&` do not branch
                winner = label
        winners[q] = winner
        for label in labels[q]:
            votes[label] = 0


def majority_vote(labels: Ints, weights: Floats, n_classes: int) -> Ints:
    """Return the winning class of each query. A query's cost does not grow with `n_classes`."""
    winners = np.empty(len(labels), np.int64)
    votes = np.zeros(n_classes)
    _weighted_mode(frozen(labels, np.int64), frozen(weights, np.float64), votes, winners)
    return winners


def class_probabilities(labels: Ints, weights: Floats, n_classes: int) -> Floats:
    """Return each class's fraction of each query's total weight, as (n_queries, n_classes)."""
    size = len(labels) * n_classes
    require_memory(8 * size, f"A table of {len(labels):,} by {n_classes:,} probabilities")
    cells = labels + np.arange(0, size, n_classes)[:, None]
    votes: Floats = np.bincount(cells.ravel(), weights.ravel(), size).reshape(-1, n_classes)
    votes /= weights.sum(axis=1, keepdims=True)
    return votes
