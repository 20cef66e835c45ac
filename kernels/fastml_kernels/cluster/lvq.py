"""Learning vector quantisation (Kohonen's LVQ1).

Each sample x in turn moves its nearest prototype p, the *winner*:

    p ← p + η·(x − p) if their classes agree,    p ← p − η·(x − p) if they do not
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen, round_up
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    STRIP_BYTES,
    convert,
    fma,
    full_like,
    lane_min,
    lane_numbers,
    load,
    minimum,
    prefetch,
    strip_lanes,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans

# Shuffled samples are prefetched this many steps ahead, and this many features of each.
PREFETCH_DISTANCE = 8
PREFETCHED_FEATURES = 64


class Prototypes(NamedTuple):
    """Labelled prototype vectors."""

    vectors: Floats  # (n_prototypes, n_features), float64
    labels: Ints  # class indices
    win_counts: Floats  # how often each has been the winner


@inline
def _nearest_prototype(transposed: Floats, x: Floats) -> int:
    """Return argmin_p |x − p|² over the columns of `transposed`, the first among equals."""
    width = strip_lanes(transposed)
    # Each lane keeps its own minimum, and the first prototype of the strip where it was found.
    min_squares = full_like(zeros(transposed, width), np.inf)
    best_strips = zeros(transposed, width)
    for first in range(0, transposed.shape[1], width):
        squares = zeros(transposed, width)
        for j in range(len(x)):
            difference = load(transposed, (j, first), width) - x[j]
            squares = fma(difference, difference, squares)
        best_strips = where(squares < min_squares, first, best_strips)
        min_squares = minimum(squares, min_squares)
    indices = best_strips + convert(lane_numbers(best_strips), transposed)
    return int(lane_min(where(min_squares == lane_min(min_squares), indices, np.inf)))


@kernel
def _lvq_updates(
    X: Floats,
    y: Ints,
    order: Ints,
    transposed: Floats,
    labels: Ints,
    win_counts: Floats,
    learning_rate: float,
    is_decaying: bool,
) -> None:
    """Apply p ← p ± η·(x − p) for each of the samples `X[order]`, and count the winners.

    `transposed` holds the prototypes as (n_features, whole strips), padded with infinity.
    """
    n_features = X.shape[1]
    for t, i in enumerate(order):
        upcoming = order[min(t + PREFETCH_DISTANCE, len(order) - 1)]
        prefetch(y, upcoming)
        for j in range(0, min(n_features, PREFETCHED_FEATURES), 8):
            prefetch(X, (upcoming, j))
        x = X[i]
        winner = _nearest_prototype(transposed, x)
        eta = learning_rate
        if is_decaying:
            eta = learning_rate / (1 + learning_rate * win_counts[winner])
        signed_eta = eta if labels[winner] == y[i] else -eta
        win_counts[winner] += 1
        for j in range(n_features):
            transposed[j, winner] += signed_eta * (x[j] - transposed[j, winner])


def lvq_epoch(
    X: Floats, y: Ints, order: Ints, prototypes: Prototypes, learning_rate: float, is_decaying: bool
) -> None:
    """Update the prototypes in place with each sample, in the given order.

    η is `learning_rate` or, if it is decaying, learning_rate / (1 + learning_rate·win count).
    """
    y, order = frozen(y, np.int64), frozen(order, np.int64)
    vectors, labels, win_counts = prototypes
    n_prototypes, n_features = vectors.shape
    transposed = aligned_empty((n_features, round_up(n_prototypes, STRIP_BYTES // 8)), np.float64)
    transposed[:, :n_prototypes] = vectors.T
    transposed[:, n_prototypes:] = np.inf
    learning_rate, is_decaying = float(learning_rate), bool(is_decaying)
    for span in spans(len(order), WORK_PER_CALL / (2 * transposed.size + 200)):
        check_interrupt()
        _lvq_updates(X, y, order[span], transposed, labels, win_counts, learning_rate, is_decaying)
    vectors[:] = transposed[:, :n_prototypes].T
