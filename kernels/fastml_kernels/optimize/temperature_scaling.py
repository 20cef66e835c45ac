"""Temperature scaling: the one factor on a classifier's logits that best fits held-out labels.

The probabilities are softmax(inverse_temperature·logits + log_priors) (Guo, Pleiss, Sun and
Weinberger, 2017). The log loss is convex in the factor, so bisection finds its derivative's root.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from fastml_kernels.runtime.arrays import Floats, Ints

# Bisections of the factor's logarithm. Each costs a softmax of every row, and halves the error.
N_BISECTIONS = 12


class Calibration(NamedTuple):
    """The best factor, and each row's log loss under it."""

    inverse_temperature: float
    losses: Floats


def fit_temperature(logits: Floats, labels: Ints, log_priors: Floats) -> Calibration:
    """Return the factor of least log loss, for logits of shape (n_samples, n_classes).

    The labels are smoothed a little, so that rows that are all classified correctly do not ask for
    certainty. The factor is at most 1, and at least about its standard error: a few rows cannot
    show that the logits are useless.
    """
    n_samples, n_classes = logits.shape
    smoothing = 1 / (n_samples + 1) ** 2
    targets = np.full(logits.shape, smoothing / n_classes)
    targets[range(n_samples), labels] += 1 - smoothing
    logit_std = (logits - logits.mean(axis=1, keepdims=True)).std()
    low, high = 1 / max(1.0, float(logit_std) * n_samples**0.5), 1.0
    for _ in range(N_BISECTIONS):
        middle = (low * high) ** 0.5
        probabilities = special.softmax(middle * logits + log_priors, axis=1)
        derivative = ((probabilities - targets) * logits).sum()
        if derivative < 0:
            low = middle
        else:
            high = middle
    log_probabilities = special.log_softmax(high * logits + log_priors, axis=1)
    return Calibration(high, -(targets * log_probabilities).sum(axis=1))
