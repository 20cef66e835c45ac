"""Squared Euclidean distances from sparse points x to a few dense points y, such as centres.

    |x − y|² = |y|² + Σ_j x_j·(x_j − 2·y_j), over the features j that x stores

Where that cancels, the distance is Σ (x_j − y_j)² over the stored features, plus |y|² − Σ y_j² in
compensated (double-double) arithmetic. Where even that cancels, the y_j² of the other features are
summed one by one.
"""

import numpy as np

from fastml_kernels.distance.sparse import CANCELLATION_RATIO
from fastml_kernels.runtime.arrays import Floats, Ints, SparseRows, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.runtime.simd import fma, load, load_masked, store_masked, strip_lanes, zeros

# Compensated arithmetic keeps ten digits of a result that is this fraction of |y|².
COMPENSATED_CANCELLATION_RATIO = 1e-20
# The rows of a table of squared norms, (3, n_dense): |y|² = HIGH + LOW, a sum of N_NONZERO terms.
HIGH, LOW, N_NONZERO = range(3)


@inline
def _compensated_add(high: float, low: float, term: float) -> tuple[float, float]:
    """Add a term to high + low by Knuth's two-sum: `low` gathers the rounding errors of `high`."""
    total = high + term
    rounded_term = total - high
    return total, low + ((high - (total - rounded_term)) + (term - rounded_term))


@kernel
def compensated_squared_norms(Y: Floats, norms: Floats) -> None:
    """Write Σ_j Y[k, j]² as a compensated sum, and its count of terms, to column k of `norms`."""
    for k in range(len(Y)):
        high = low = n_nonzero = 0.0
        for y in Y[k]:
            if y != 0:
                high, low = _compensated_add(high, low, y * y)
                n_nonzero += 1
        norms[HIGH, k], norms[LOW, k] = high, low
        norms[N_NONZERO, k] = n_nonzero


@inline
def _sum_of_other_squares(y: Floats, columns: Ints) -> float:
    """Return Σ y_j² over the features j that are not in the sorted `columns`."""
    total = 0.0
    position = 0
    for j in range(len(y)):
        if position < len(columns) and columns[position] == j:
            position += 1
        else:
            total += y[j] * y[j]
    return total


@inline
def accurate_squared_distance(X: SparseRows, i: int, Y: Floats, norms: Floats, k: int) -> float:
    """Return |X[i] − Y[k]|², without cancellation."""
    high, low = norms[HIGH, k], norms[LOW, k]  # these become the part of |y|² that x lacks
    n_terms_left = norms[N_NONZERO, k]
    stored_part = 0.0
    for position in range(X.starts[i], X.starts[i + 1]):
        y = Y[k, X.columns[position]]
        high, low = _compensated_add(high, low, -(y * y))
        n_terms_left -= 1.0 if y != 0 else 0.0
        stored_part += (X.values[position] - y) ** 2
    if n_terms_left == 0:
        return stored_part
    if stored_part + (high + low) < COMPENSATED_CANCELLATION_RATIO * norms[HIGH, k]:
        return stored_part + _sum_of_other_squares(Y[k], X.columns[X.starts[i] : X.starts[i + 1]])
    return stored_part + (high + low)


@kernel
def _paired_squared_distances(
    X: SparseRows, x_indices: Ints, Y: Floats, norms: Floats, y_indices: Ints, out: Floats
) -> None:
    """Write out[i] = |X[x_indices[i]] − Y[y_indices[i]]|². All three are (n_pairs,)."""
    for i in range(len(y_indices)):
        out[i] = accurate_squared_distance(X, x_indices[i], Y, norms, y_indices[i])


@kernel
def all_squared_distances(
    X: SparseRows, x_indices: Ints, Y: Floats, Y_transposed: Floats, norms: Floats, out: Floats
) -> None:
    """Write out[i, k] = |y|² + Σ_j x_j·(x_j − 2·y_j), for x = X[x_indices[i]] and y = Y[k]."""
    width = strip_lanes(out)
    for i in range(len(out)):
        for first in range(0, len(Y), width):
            count = len(Y) - first
            total = zeros(out, width)
            for position in range(X.starts[x_indices[i]], X.starts[x_indices[i] + 1]):
                x = load(X.values, position, 1)
                y = load_masked(Y_transposed, (X.columns[position], first), width, count)
                total = fma(x, fma(y, -2, x), total)
            total += load_masked(norms, (HIGH, first), width, count)
            store_masked(out, (i, first), total, count)
        for k in range(len(Y)):
            if out[i, k] < CANCELLATION_RATIO * norms[HIGH, k]:
                out[i, k] = accurate_squared_distance(X, x_indices[i], Y, norms, k)


class DenseReferences:
    """Dense reference points Y, for sparse queries."""

    def __init__(self, Y: Floats) -> None:
        self.Y = frozen(Y, np.float64)
        self.norms = np.empty((3, len(Y)))
        compensated_squared_norms(self.Y, self.norms)

    @lazy
    def Y_transposed(self) -> Floats:
        return frozen(self.Y.T)

    def squared_distances(self, X: SparseRows, x_indices: Ints) -> Floats:
        """Return the squared distance from each of `X[x_indices]` to each point of Y."""
        out = np.empty((len(x_indices), len(self.Y)))
        x_indices = frozen(x_indices, np.int64)
        all_squared_distances(X, x_indices, self.Y, self.Y_transposed, self.norms, out)
        return out

    def paired_squared_distances(self, X: SparseRows, x_indices: Ints, y_indices: Ints) -> Floats:
        """Return the squared distance from `X[x_indices[i]]` to `Y[y_indices[i]]`, for each i."""
        out = np.empty(len(y_indices))
        x_indices, y_indices = frozen(x_indices, np.int64), frozen(y_indices, np.int32)
        _paired_squared_distances(X, x_indices, self.Y, self.norms, y_indices, out)
        return out
