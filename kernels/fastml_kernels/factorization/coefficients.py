"""NMF's W for a fixed H. Each row is a problem of its own, and stops by its own test.

So a row's answer does not depend on its batch. Rows are improved in *rounds* of `CHECK_INTERVAL`
iterations, after each of which those that have converged are set aside. The Frobenius norm takes
coordinate descent or an exact method, as `least_squares.py` says, and any other loss takes
multiplicative updates. Call `solve_rows` inside `single_threaded_blas`.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from fastml_kernels.data.rows import row_range
from fastml_kernels.factorization import divergence, least_squares
from fastml_kernels.factorization.frobenius import Factor, Frobenius
from fastml_kernels.factorization.kullback_leibler import SparseFactor, given_components
from fastml_kernels.factorization.nmf import CHECK_INTERVAL, Factorization, Stopping
from fastml_kernels.factorization.problem import FactorPenalty, Objective, error_of
from fastml_kernels.factorization.products import Products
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


class Solved(NamedTuple):
    """A block's rows of W."""

    W: Floats
    n_iter: int
    distance: float  # the sum of the rows' distances from converged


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
        return factor.unpadded, _fractions(factor.violations, at_zero[active])

    return improve


def _converge(W: Floats, improve: Round, max_iter: int, limit: float) -> Solved:
    """Improve the rows of W in place, until each one's distance is within the limit."""
    active, distances = np.arange(len(W)), np.empty(len(W))
    n_iter = 0
    while len(active) and n_iter < max_iter:
        check_interrupt()
        n_steps = min(CHECK_INTERVAL, max_iter - n_iter)
        W[active], distances[active] = improve(active, W[active], n_steps)
        active = active[distances[active] > limit]
        n_iter += n_steps
    return Solved(W, n_iter, float(distances.sum()))


def _least_squares(
    H: Floats, penalty: FactorPenalty, stopping: Stopping
) -> Callable[[Matrix], Solved]:
    """Return the solver of a block of rows under the Frobenius norm."""
    gram, scales = least_squares.unit_gram(H, penalty)
    if least_squares.suits_descent(gram):
        Ht = np.ascontiguousarray(H.T)

        def by_descent(X: Matrix) -> Solved:
            products = (X @ Ht - penalty.l1) * scales
            start, improve = np.zeros_like(products), _descent(products, gram)
            solved = _converge(start, improve, stopping.max_iter, DESCENT_MARGIN * stopping.tol)
            return solved._replace(W=solved.W * scales)

        return by_descent

    Q, R, offset = least_squares.triangular_form(H, scales, penalty)

    def exactly(X: Matrix) -> Solved:
        return Solved(least_squares.by_active_set(R, X @ Q - offset) * scales, 1, 0.0)

    return exactly


class _Multiplicative:
    """Rounds of multiplicative updates, which measure the fall of the error against √Σx^β."""

    def __init__(self, H: Floats, objective: Objective, stopping: Stopping) -> None:
        self._H, self._objective, self._stopping = H, objective, stopping
        self._Ht = padded(H.T)
        self._given = given_components(self._Ht, objective)

    def _sparse_kullback_leibler(self, X: Matrix) -> Round:
        def improve(active: Ints, W: Floats, n_iter: int) -> tuple[Floats, Floats]:
            factor = SparseFactor(SparseTasks(X[active], self._Ht.shape[1], n_jobs=1), W)
            for _ in range(n_iter):
                factor.update(self._given)
            return factor.unpadded, factor.divergences(self._given)

        return improve

    def _dense(self, X: Floats) -> Round:
        def improve(active: Ints, W: Floats, n_iter: int) -> tuple[Floats, Floats]:
            rows = X[active]
            for _ in range(n_iter):
                divergence.update_rows(rows, W, self._H, self._objective)
            return W, divergence.row_divergences(rows, W, self._H, self._objective)

        return improve

    def solve(self, X: Matrix) -> Solved:
        """Solve a block, from the W whose rows of W·H have the sums of X's."""
        sizes = np.sqrt((X**self._objective.beta).sum(axis=1))
        # These two return the rows' divergences, in place of their distances from converged.
        step = self._sparse_kullback_leibler(X) if sparse.issparse(X) else self._dense(X)
        start = np.outer(X.sum(axis=1) / (self._H.sum() or 1), np.ones(len(self._H)))
        errors = error_of(step(np.arange(len(start)), start, 0)[1])

        def improve(active: Ints, W: Floats, n_iter: int) -> tuple[Floats, Floats]:
            W, divergences = step(active, W, n_iter)
            gains = errors[active] - error_of(divergences)
            errors[active] = error_of(divergences)
            return W, _fractions(abs(gains), sizes[active])

        stopping = self._stopping
        return _converge(start, improve, stopping.max_iter, MULTIPLICATIVE_MARGIN * stopping.tol)


def solve_rows(
    X: Matrix, H: Floats, objective: Objective, stopping: Stopping, n_jobs: int | None
) -> Coefficients:
    """Return the W ≥ 0 that minimises the objective. `stopping.advance` is told of rows."""
    (n_samples, n_features), k = X.shape, len(H)
    H, W = np.ascontiguousarray(H, float), np.zeros((n_samples, k))
    stays_sparse = sparse.issparse(X) and objective.beta in (1, 2)
    if objective.beta == 2:
        solve_block = _least_squares(H, objective.on_W, stopping)
    else:
        solve_block = _Multiplicative(H, objective, stopping).solve

    def solve(span: slice) -> tuple[int, float]:
        if stays_sparse:
            rows = sparse.csr_array(row_range(X, span), dtype=float)
        else:
            rows = divergence.dense_rows(X, span)
        W[span], n_iter, distance = solve_block(rows)
        stopping.advance(span.stop - span.start)
        return n_iter, distance

    if stays_sparse:
        blocks = spans(n_samples, BLOCK_ENTRIES / k)
    elif objective.beta == 2:
        blocks = spans(n_samples, min(BLOCK_ENTRIES / k, divergence.MAX_CHUNK_VALUES / n_features))
    else:
        blocks = divergence.dense_chunks(X.shape)
    work = k * (X.size + CHECK_INTERVAL * n_samples * k)
    n_iters, distances = zip(*parallel_map(solve, blocks, thread_count(n_jobs, work)), strict=True)
    return Coefficients(W, max(n_iters), sum(distances) <= stopping.tol * n_samples)


def with_exact_rows(data: Products, found: Factorization, objective: Objective) -> Factorization:
    """Return a fit whose W is solved for, if the Frobenius norm's iterations cannot reach it.

    Else a later step of a pipeline would learn from one W, and predict from quite another.
    """
    if objective.beta != 2:
        return found
    gram, _ = least_squares.unit_gram(found.H, objective.on_W)
    if not np.isfinite(gram).all() or least_squares.suits_descent(gram):
        return found
    W = solve_rows(data.X, found.H, objective, Stopping(max_iter=1, tol=0), data.n_jobs).W
    data.widen()
    error = Frobenius(data, W, found.H, objective, is_multiplicative=False).exact_error()
    return found._replace(W=W, error=error)
