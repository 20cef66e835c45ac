"""Estimates of categorical distributions from counts. A distribution lies along the last axis."""

import numpy as np

from fastml_kernels.runtime.arrays import Floats


def normalise_counts(counts: Floats, alpha: Floats | float) -> Floats:
    """Return the probabilities (n + α) / Σ(n + α), with additive (Lidstone) smoothing `alpha`.

    A distribution whose smoothed counts are all zero is uniform.
    """
    smoothed = counts + alpha
    totals = smoothed.sum(axis=-1, keepdims=True)
    if (totals > 0).all():
        return np.divide(smoothed, totals, out=smoothed)
    if counts.size == 0:
        return smoothed
    return normalise_counts(np.where(totals > 0, smoothed, 1), 0)


def dirichlet_mode(counts: Floats, concentration: Floats | float, previous: Floats) -> Floats:
    """Return the MAP estimate under a Dirichlet prior, which is proportional to n + α − 1.

    Negative terms count as zero. A distribution whose terms are all zero keeps its `previous`
    probabilities.
    """
    counts = np.maximum(concentration - 1 + counts, 0)
    totals = counts.sum(axis=-1, keepdims=True)
    return np.where(totals > 0, counts / np.where(totals > 0, totals, 1), previous)


def safe_log(probabilities: Floats) -> Floats:
    """Return the natural logarithms. That of zero is −∞, without a warning."""
    with np.errstate(divide="ignore"):
        return np.log(probabilities)
