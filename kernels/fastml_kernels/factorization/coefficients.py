"""NMF's W for a fixed H. Each row is a problem of its own, and stops by its own test.

So a row's answer does not depend on its batch. Rows are improved in *rounds* of `CHECK_INTERVAL`
iterations, after each of which those that have converged are set aside. Call `solve_rows` inside
`single_threaded_blas`.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from fastml_kernels.data.rows import row_range
from fastml_kernels.factorization import divergence
from fastml_kernels.factorization.frobenius import Factor
from fastml_kernels.factorization.kullback_leibler import SparseFactor, given_components
from fastml_kernels.factorization.nmf import CHECK_INTERVAL, Stopping
from fastml_kernels.factorization.problem import FactorPenalty, Objective, error_of
from fastml_kernels.factorization.sparse_product import SparseTasks, padded
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans, thread_count

# A row stops at these fractions of `tol`, under coordinate descent and multiplicative updates. With
# one test for a whole batch, the quick rows would go on for as long as the slow ones.
DESCENT_MARGIN, MULTIPLICATIVE_MARGIN = 1e-3, 0.1
# Entries of W in a block of rows, unless the rows must be dense. More spend less time in Python;
# fewer stay in cache.
BLOCK_ENTRIES = 2**15

# Takes the indices of some rows of a block, their rows of W and a number of iterations. Returns the
# new rows of W, and how far each is from converged, on the scale of `tol`.
Round: TypeAlias = Callable[[Ints, Floats, int], tuple[Floats, Floats]]


class Coefficients(NamedTuple):
    """The rows of W, and how their search ended."""

    W: Floats
    n_iter: int  # of the slowest row
    has_converged: bool  # the rows meet `tol` on average


def unit_gram(H: Floats, penalty: FactorPenalty) -> tuple[Floats, Floats]:
    """Return H·Hᵀ + l2·I scaled to a unit diagonal, and the scales. A zero component's is zero."""
    gram = H @ H.T + penalty.l2 * np.eye(len(H))
    norms = np.sqrt(gram.diagonal())
    scales = 1 / np.where(norms > 0, norms, np.inf)
    return gram * scales * scales[:, None], scales


def _fractions(parts: Floats, wholes: Floats) -> Floats:
    return parts / np.where(wholes > 0, wholes, np.inf)


def _descent(products: Floats, gram: Floats) -> Round:
    """Return rounds of coordinate descent, which compare the projected gradient with that at 0."""
    k = len(gram)
    at_zero = np.maximum(products, 0).sum(axis=1)

    def improve(active: Ints, W: Floats, n_iter: int) -> tuple[Floats, Floats]:
        factor = Factor(W, FactorPenalty(), is_multiplicative=False, n_jobs=1)
        factor.step = factor.step._replace(n_sweeps=n_iter)
        factor.step.gram[:k, :k] = gram
        factor.products = padded(products[active])
        factor.given_products()()
        return factor.rows[:, :k], _fractions(factor.violations, at_zero[active])

    return improve


class _Multiplicative:
    """Rounds of multiplicative updates, which measure the fall of the error against √Σx^β."""

    def __init__(self, H: Floats, objective: Objective) -> None:
        self._H, self._objective = H, objective
        self._Ht = padded(H.T)
        self._gram, self._given = H @ H.T, given_components(self._Ht, objective)

    def _frobenius(self, X: Matrix, squares: Floats) -> Round:
        all_products = X @ self._Ht

        def improve(active: Ints, W: Floats, n_iter: int) -> tuple[Floats, Floats]:
            products = all_products[active, : len(self._H)]
            for _ in range(n_iter):
                divergence.multiply(W, products, W @ self._gram, self._objective.on_W, 1)
            return W, squares[active] / 2 + ((W @ self._gram / 2 - products) * W).sum(axis=1)

        return improve

    def _sparse_kullback_leibler(self, X: Matrix) -> Round:
        def improve(active: Ints, W: Floats, n_iter: int) -> tuple[Floats, Floats]:
            factor = SparseFactor(SparseTasks(X[active], self._Ht.shape[1], n_jobs=1), W)
            for _ in range(n_iter):
                factor.update(self._given)
            return factor.rows[:, : len(self._H)], factor.divergences(self._given)

        return improve

    def _dense(self, X: Floats) -> Round:
        def improve(active: Ints, W: Floats, n_iter: int) -> tuple[Floats, Floats]:
            rows = X[active]
            for _ in range(n_iter):
                divergence.update_rows(rows, W, self._H, self._objective)
            return W, divergence.row_divergences(rows, W, self._H, self._objective)

        return improve

    def rounds(self, X: Matrix) -> tuple[Floats, Round]:
        """Return a block's first W, whose rows of W·H have the sums of X's, and its rounds."""
        beta = self._objective.beta
        sizes = (X**beta).sum(axis=1)
        # These three return the rows' divergences, in place of their distances from converged.
        if beta == 2:
            step = self._frobenius(X, sizes)
        elif sparse.issparse(X):
            step = self._sparse_kullback_leibler(X)
        else:
            step = self._dense(X)
        start = np.outer(X.sum(axis=1) / (self._H.sum() or 1), np.ones(len(self._H)))
        errors = np.full(len(start), np.inf)

        def improve(active: Ints, W: Floats, n_iter: int) -> tuple[Floats, Floats]:
            if np.isinf(errors[active[0]]):
                errors[:] = error_of(step(active, W, 0)[1])
            W, divergences = step(active, W, n_iter)
            gains = errors[active] - error_of(divergences)
            errors[active] = error_of(divergences)
            return W, _fractions(abs(gains), np.sqrt(sizes[active]))

        return start, improve


def _converge(W: Floats, improve: Round, max_iter: int, limit: float) -> tuple[int, float]:
    """Improve W in place. Return the iterations, and the sum of the distances from converged."""
    active, distances = np.arange(len(W)), np.empty(len(W))
    n_iter = 0
    while len(active) and n_iter < max_iter:
        check_interrupt()
        n_steps = min(CHECK_INTERVAL, max_iter - n_iter)
        W[active], distances[active] = improve(active, W[active], n_steps)
        active = active[distances[active] > limit]
        n_iter += n_steps
    return n_iter, float(distances.sum())


def solve_rows(
    X: Matrix,
    H: Floats,
    objective: Objective,
    is_multiplicative: bool,
    stopping: Stopping,
    n_jobs: int | None,
) -> Coefficients:
    """Return the W ≥ 0 that minimises the objective. `stopping.advance` is told of rows."""
    (n_samples, n_features), k = X.shape, len(H)
    H, W = np.ascontiguousarray(H, float), np.zeros((n_samples, k))
    stays_sparse = sparse.issparse(X) and objective.beta in (1, 2)
    if is_multiplicative:
        updates = _Multiplicative(H, objective)
    else:
        gram, scales = unit_gram(H, objective.on_W)
        Ht = np.ascontiguousarray(H.T)

    def solve(span: slice) -> tuple[int, float]:
        if stays_sparse:
            rows = sparse.csr_array(row_range(X, span), dtype=float)
        else:
            rows = divergence.dense_rows(X, span)
        if is_multiplicative:
            W[span], improve = updates.rounds(rows)
            ended = _converge(
                W[span], improve, stopping.max_iter, MULTIPLICATIVE_MARGIN * stopping.tol
            )
        else:
            improve = _descent((rows @ Ht - objective.on_W.l1) * scales, gram)
            ended = _converge(W[span], improve, stopping.max_iter, DESCENT_MARGIN * stopping.tol)
            W[span] *= scales
        stopping.advance(span.stop - span.start)
        return ended

    if stays_sparse:
        blocks = spans(n_samples, BLOCK_ENTRIES / k)
    elif objective.beta == 2:
        blocks = spans(n_samples, min(BLOCK_ENTRIES / k, divergence.MAX_CHUNK_VALUES / n_features))
    else:
        blocks = divergence.dense_chunks(X.shape)
    work = k * (X.size + CHECK_INTERVAL * n_samples * k)
    n_iters, distances = zip(*parallel_map(solve, blocks, thread_count(n_jobs, work)), strict=True)
    return Coefficients(W, max(n_iters), sum(distances) <= stopping.tol * n_samples)
