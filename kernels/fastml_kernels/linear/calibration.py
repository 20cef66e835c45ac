"""Temperature scaling: the one factor that makes a classifier's outputs fit held-out labels."""

import numpy as np
from scipy import special

from fastml_kernels.runtime.arrays import Floats, Ints

# The factor is found by so many bisections of its logarithm.
N_BISECTIONS = 12


def calibrate(outputs: Floats, codes: Ints, log_priors: Floats) -> tuple[float, Floats]:
    """Return the confidence of least log loss, and each row's loss. Outputs are (rows, classes).

    The probabilities are softmax(confidence·outputs + log_priors). The labels are smoothed a
    little, so that rows that are all right do not ask for certainty. The confidence is at most 1,
    and at least about its standard error: a few rows cannot show that the outputs are useless.
    """
    n_rows, n_classes = outputs.shape
    smoothing = 1 / (n_rows + 1) ** 2
    targets = np.full(outputs.shape, smoothing / n_classes)
    targets[range(n_rows), codes] += 1 - smoothing
    spread = (outputs - outputs.mean(axis=1, keepdims=True)).std()
    low, high = 1 / max(1.0, float(spread) * n_rows**0.5), 1.0
    for _ in range(N_BISECTIONS):
        middle = (low * high) ** 0.5
        probabilities = special.softmax(middle * outputs + log_priors, axis=1)
        is_too_low = ((probabilities - targets) * outputs).sum() < 0
        low, high = (middle, high) if is_too_low else (low, middle)
    return high, -(targets * special.log_softmax(high * outputs + log_priors, axis=1)).sum(axis=1)
