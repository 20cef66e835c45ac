"""Tables of probabilities: estimating them from counts, and taking their logarithms."""

from typing import Any

import numpy as np

from fastml_kernels.runtime.arrays import Floats


def conditional(counts: Floats, alpha: Floats | float) -> Floats:
    """Return (n + α) / Σ(n + α) along the last axis. With nothing to go by, all are alike."""
    smoothed = counts + alpha
    totals = smoothed.sum(axis=-1, keepdims=True)
    if not (totals > 0).all():
        return conditional(np.where(totals > 0, smoothed, 1), 0) if counts.size else smoothed
    return np.divide(smoothed, totals, out=smoothed)


def most_probable(counts: Floats, prior: Any, earlier: Floats) -> Floats:
    """Return each line's mode under a Dirichlet prior. A line with no counts stays as it was."""
    counts = np.maximum(prior - 1 + counts, 0)
    totals = counts.sum(axis=-1, keepdims=True)
    return np.where(totals > 0, counts / np.where(totals > 0, totals, 1), earlier)


def logs_of(probabilities: Floats) -> Floats:
    """Return the logarithms, with −∞ for 0."""
    with np.errstate(divide="ignore"):
        return np.log(probabilities)
