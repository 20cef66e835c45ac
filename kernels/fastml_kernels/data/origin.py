"""An origin amid the rows, about which sums keep the digits of columns far from zero."""

import numpy as np

from fastml_kernels.runtime.arrays import Floats

# Rows whose median is the origin. A few are as good as all, and outliers don't move it.
ORIGIN_SAMPLE = 31


def sample_median(X: Floats) -> Floats:
    """Return a point amid the rows: the median of a few."""
    sample = X[:: -(-len(X) // ORIGIN_SAMPLE)]
    return np.sort(sample, axis=0)[len(sample) // 2]
