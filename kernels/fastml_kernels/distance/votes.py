"""What a query's neighbours say. `labels` and `weights` are (n_queries, k)."""

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import kernel


def inverse_weights(distances: Floats) -> Floats:
    """Return weights ∝ 1 / distance. Neighbours at distance zero take all the weight."""
    nearest = distances[:, :1]
    return np.divide(nearest, distances, out=np.ones_like(distances), where=distances > nearest)


@kernel
def _count(labels: Ints, weights: Floats, votes: Floats, winners: Ints) -> None:
    """Write the class with most weight, the first of equals. `votes` is scratch, all zeros."""
    for q in range(len(labels)):
        for i in range(labels.shape[1]):
            votes[labels[q, i]] += weights[q, i]
        winner = labels[q, 0]
        for label in labels[q]:
            lead = votes[label] - votes[winner]
            if (lead > 0) | ((lead == 0) & (label < winner)):
                winner = label
        winners[q] = winner
        for label in labels[q]:
            votes[label] = 0


def majority(labels: Ints, weights: Floats, n_classes: int) -> Ints:
    """Return the winning class of each query, in time and memory that don't grow with classes."""
    winners = np.empty(len(labels), np.int64)
    _count(frozen(labels, np.int64), frozen(weights, np.float64), np.zeros(n_classes), winners)
    return winners


def shares(labels: Ints, weights: Floats, n_classes: int) -> Floats:
    """Return each class's share of each query's weight."""
    size = len(labels) * n_classes
    require_memory(8 * size, f"A table of {len(labels):,} by {n_classes:,} probabilities")
    cells = labels + np.arange(0, size, n_classes)[:, None]
    votes: Floats = np.bincount(cells.ravel(), weights.ravel(), size).reshape(-1, n_classes)
    votes /= weights.sum(axis=1, keepdims=True)
    return votes
