"""k-means as the textbook gives it: every distance, in every round."""

import numpy as np


def _squares(X: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return |x − c|² as (n_rows, n_centres)."""
    return np.stack([np.square(X - c).sum(axis=1) for c in centres.astype(np.float64)], axis=1)


def lloyd(
    X: np.ndarray, weights: np.ndarray, start: np.ndarray, n_rounds: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the centres after some rounds, each row's nearest, and the inertia.

    A cluster that is left empty takes the row that is furthest from its own centre.
    """
    centres = start.astype(X.dtype)
    for _ in range(n_rounds):
        squares = _squares(X, centres)
        labels, errors = squares.argmin(axis=1), squares.min(axis=1) * (weights > 0)
        empty = np.flatnonzero(np.bincount(labels, weights, len(centres)) == 0)
        furthest = np.argsort(-errors, kind="stable")[: min(len(empty), np.count_nonzero(errors))]
        labels[furthest] = empty[: len(furthest)]
        for c in np.unique(labels[weights > 0]):
            centres[c] = np.average(X[labels == c], axis=0, weights=weights[labels == c])
    squares = _squares(X, centres)
    return centres, squares.argmin(axis=1), weights @ squares.min(axis=1)


def greedy_seeds(
    X: np.ndarray, weights: np.ndarray, first: int, trials: list[np.ndarray]
) -> np.ndarray:
    """Return the first row and, from each set of trials, the row that leaves the least inertia."""
    chosen, nearest = [first], _squares(X, X[[first]])
    for rows in trials:
        if_chosen = np.minimum(nearest, _squares(X, X[rows]))
        inertias = weights @ if_chosen
        best = np.argmax(inertias <= inertias.min() * (1 + 1e-12))  # the first of equals
        chosen.append(rows[best])
        nearest = if_chosen[:, [best]]
    return np.array(chosen)


def mini_batch_step(
    X: np.ndarray, weights: np.ndarray, centres: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Label the rows, then pull each one's centre towards it by its share of all weight seen."""
    labels = _squares(X, centres).argmin(axis=1)
    centres, counts = centres.astype(np.float64), counts.copy()
    for x, weight, c in zip(X, weights, labels, strict=True):
        counts[c] += weight
        centres[c] += weight / counts[c] * (x - centres[c])
    return centres, counts


def lvq(
    X: np.ndarray, y: np.ndarray, start: np.ndarray, labels: np.ndarray, rate: float, decays: bool
) -> np.ndarray:
    """Return the prototypes after each row in turn has pulled or pushed its nearest."""
    prototypes, wins = start.astype(np.float64), np.zeros(len(start))
    for x, label in zip(X, y, strict=True):
        p = np.square(x - prototypes).sum(axis=1).argmin()
        step = 1 / (1 / rate + wins[p]) if decays else rate
        prototypes[p] += (step if labels[p] == label else -step) * (x - prototypes[p])
        wins[p] += 1
    return prototypes
