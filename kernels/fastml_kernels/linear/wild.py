"""Values so far from the rest of their column that they hold up a classifier's fit.

Such a row's curvature dwarfs the others' long after its loss is nothing, so a solver finds no more
to gain. With the value clipped it does not, and that answer is a start at which the row is quiet.
"""

from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.runtime.arrays import Floats, Matrix, dense, room_like
from fastml_kernels.runtime.spread import per_row

# In a column's usual deviations, as so many rows show them.
WILD, SAMPLED_ROWS = 1e5, 101
MOST_SAMPLED_VALUES = 2**20


def _clipped(X: Floats, low: Floats, high: Floats) -> Floats:
    return X.clip(low, high, out=room_like(X, X.shape, float))


def tamed(X: Matrix, largest: float) -> Matrix | None:
    """Return a copy with the wild values clipped, or None if there is none."""
    if X.shape[1] * SAMPLED_ROWS > MOST_SAMPLED_VALUES:
        return None
    sample = X[:: -(-X.shape[0] // SAMPLED_ROWS)]
    n, centres, spreads = sample.shape[0], *np.zeros((2, X.shape[1]))
    varied: Any = slice(None)
    if sparse.issparse(X):  # the other columns are zero in all but their outer eighths
        varied = np.flatnonzero(np.bincount(sample.indices) > n // 8)
    ordered = np.sort(dense(sample[:, varied]).astype(float), axis=0)
    centres[varied], spreads[varied] = ordered[n // 2], ordered[-1 - n // 8] - ordered[n // 8]
    reaches: Floats = np.where(spreads > 0, WILD * spreads, np.inf)
    if (largest + abs(centres) <= reaches).all():
        return None
    low, high = centres - reaches, centres + reaches
    if not sparse.issparse(X):
        is_tame = (X.min(axis=0) >= low).all() and (X.max(axis=0) <= high).all()
        return None if is_tame else per_row(lambda part: _clipped(part, low, high), X)
    copy = X.astype(float)
    copy.data = copy.data.clip(low[X.indices], high[X.indices])
    return None if (copy.data == X.data).all() else copy
