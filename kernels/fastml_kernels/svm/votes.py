"""From the decision values of each pair of classes to each class's votes."""

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints


def _split_by_first_class(per_pair: Floats, n_classes: int) -> list[Floats]:
    """Split rows in the order (0, 1), (0, 2), ..., (1, 2), ... by the pair's first class."""
    return np.split(per_pair, np.cumsum(np.arange(n_classes - 1, 1, -1)))


def count_votes(decisions: Floats, n_classes: int) -> Ints:
    """Return each class's votes, as (n_classes, n_samples). `decisions` is (n_pairs, n_samples)."""
    votes = np.zeros((n_classes, decisions.shape[1]), np.int32)
    for first, first_wins in enumerate(_split_by_first_class(decisions > 0, n_classes)):
        votes[first] += first_wins.sum(axis=0, dtype=np.int32)
        votes[first + 1 :] += ~first_wins
    return votes


def sum_confidences(decisions: Floats, n_classes: int) -> Floats:
    """Return the sum of the decision values in each class's favour, as (n_classes, n_samples)."""
    sums = np.zeros((n_classes, decisions.shape[1]))
    for first, against_later in enumerate(_split_by_first_class(decisions, n_classes)):
        sums[first + 1 :] -= against_later
        for decision in against_later:
            sums[first] += decision
    return sums
