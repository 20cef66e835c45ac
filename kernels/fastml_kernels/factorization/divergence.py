"""Multiplicative updates for any β-divergence (Févotte and Idier, 2011), with Y = W·H:

    W ← W∘[(X∘Y^(β−2))·Hᵀ / (Y^(β−1)·Hᵀ + l1 + l2·W)]^exponent

and likewise for H. Y is formed for a chunk of rows at a time. Its rows of W are updated and added
to the sums for H at once, so an iteration reads X once. Sparse rows are dense a chunk at a time.
"""

from functools import partial

import numpy as np

from fastml_kernels.data.ordered_sums import ordered_total
from fastml_kernels.data.rows import row_range
from fastml_kernels.factorization.problem import FactorPenalty, Objective, error_of
from fastml_kernels.factorization.products import Products
from fastml_kernels.runtime.arrays import Floats, Matrix, dense
from fastml_kernels.runtime.threads import spans, thread_count

# Values in a chunk. More spend less time in Python; fewer stay in cache. A chunk of long rows has
# up to the second number of values, so as to have the third number of rows.
CHUNK_VALUES, MAX_CHUNK_VALUES, MIN_CHUNK_ROWS = 2**16, 2**20, 64
# Float32 rows take Kullback-Leibler's steps in float32 if the floor is above this, so that no
# quotient overflows.
MIN_NARROW_FLOOR = 1e-15


def dense_chunks(shape: tuple[int, int]) -> list[slice]:
    """Cut the rows of a matrix into chunks that may be dense."""
    n_rows, n_features = shape
    least = min(MIN_CHUNK_ROWS, MAX_CHUNK_VALUES / n_features)
    return spans(n_rows, max(least, CHUNK_VALUES / n_features))


def dense_rows(X: Matrix, span: slice, dtype: type = np.float64) -> Floats:
    """Return some rows, dense and in this dtype."""
    return np.ascontiguousarray(dense(row_range(X, span)), dtype)


def _gradient_parts(X: Floats, Y: Floats, objective: Objective) -> tuple[Floats, Floats | None]:
    """Return X∘Y^(β−2) and Y^(β−1), or None for the ones of β = 1. This overwrites Y."""
    beta, floor = objective.beta, objective.floor
    if beta >= 2:
        powers = Y ** (beta - 2)
        return X * powers, np.multiply(Y, powers, out=Y)
    if beta > 1:
        powers = Y ** (beta - 1)
        quotients = np.divide(X, np.maximum(Y, floor, out=Y), out=Y)
        return np.multiply(quotients, np.maximum(powers, floor ** (beta - 1)), out=Y), powers
    np.maximum(Y, floor, out=Y)
    if beta == 1:
        return np.divide(X, Y, out=Y), None
    powers = Y ** (beta - 1)
    return np.multiply(np.divide(X, Y, out=Y), powers, out=Y), powers


def multiply(
    F: Floats, numerators: Floats, denominators: Floats, penalty: FactorPenalty, exponent: float
) -> None:
    """Take a multiplicative step in place. An entry that nothing depends on becomes zero."""
    if any(penalty):
        denominators = denominators + penalty.l1 + penalty.l2 * F
    ratios = numerators / np.where(denominators > 0, denominators, np.inf)
    F *= ratios if exponent == 1 else ratios**exponent


def update_rows(X: Floats, W: Floats, H: Floats, objective: Objective) -> None:
    """Update W in place. X and H have one dtype, which is that of the products."""
    negative, positive = _gradient_parts(X, W.astype(H.dtype, copy=False) @ H, objective)
    denominators = H.sum(axis=1, dtype=float) if positive is None else positive @ H.T
    multiply(W, negative @ H.T, denominators, objective.on_W, objective.exponent)
    if objective.beta < 1:
        W[objective.negligible > W] = 0


def row_divergences(X: Floats, W: Floats, H: Floats, objective: Objective) -> Floats:
    """Return the divergence of each row of W·H from X's."""
    beta, Y = objective.beta, W @ H
    if beta == 2:
        Y -= X
        return np.einsum("ij,ij->i", Y, Y) / 2
    floored = np.maximum(Y, objective.floor)
    if beta == 1:
        quotients = X / floored
        terms = X * np.log(quotients + (quotients == 0)) - X + Y
    elif beta == 0:
        quotients = X / floored
        terms = quotients - np.log(quotients) - 1
    else:
        of_fit = (Y if beta > 0 else floored) ** beta
        terms = X**beta + (beta - 1) * of_fit - beta * X * floored ** (beta - 1)
        terms /= beta * (beta - 1)
    return terms.sum(axis=1)


class DenseDivergence:
    """An `Alternation` for any β."""

    def __init__(self, data: Products, W: Floats, H: Floats, objective: Objective) -> None:
        self._X, self._objective = data.X, objective
        self.W, self.H = np.array(W, float, order="C"), np.array(H, float, order="C")
        is_narrow = data.is_narrow and objective.beta == 1 and objective.floor > MIN_NARROW_FLOOR
        self._dtype = np.float32 if is_narrow else np.float64
        self._chunks = dense_chunks(data.shape)
        self._n_threads = thread_count(data.n_jobs, len(W) * data.shape[1] * (32 + 4 * len(H)))

    def _update_chunk(self, H: Floats, span: slice) -> tuple[Floats, Floats]:
        """Update some rows of W, and return their parts of H's numerators and denominators."""
        X = dense_rows(self._X, span, self._dtype)
        update_rows(X, self.W[span], H, self._objective)
        W = self.W[span].astype(self._dtype, copy=False)
        negative, positive = _gradient_parts(X, W @ H, self._objective)
        denominators = W.sum(axis=0, dtype=float)[:, None] if positive is None else W.T @ positive
        return (W.T @ negative).astype(float, copy=False), denominators

    def iterate(self) -> None:
        H, objective = self.H, self._objective
        update_chunk = partial(self._update_chunk, H.astype(self._dtype, copy=False))
        numerators, denominators = ordered_total(update_chunk, self._chunks, self._n_threads)
        multiply(H, numerators, denominators, objective.on_H, objective.exponent)
        if objective.beta <= 1:
            H[objective.negligible > H] = 0

    def error(self) -> float:
        def of_chunk(span: slice) -> float:
            X = dense_rows(self._X, span)
            return float(row_divergences(X, self.W[span], self.H, self._objective).sum())

        return float(error_of(ordered_total(of_chunk, self._chunks, self._n_threads)))
