"""Principal axes: the right singular vectors of the centred rows Z.

Call it inside `single_threaded_blas`.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse, special

from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.linalg.cholesky import MAX_GRAM_CONDITION, MIN_SQUARE
from fastml_kernels.linalg.gram import square_of
from fastml_kernels.linalg.qr import column_norms, tall_qr
from fastml_kernels.linalg.scatter import scatter_of
from fastml_kernels.linear.centred import Centred
from fastml_kernels.linear.quadratic import is_narrow
from fastml_kernels.runtime.arrays import Floats, shifted
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.streams import stream

# A few axes are found by products with Z alone, if its shorter side is longer than the first
# number, and than so many times their count.
LONG_SIDE, SIDE_PER_AXIS = 512, 20
# The square of a dense matrix's shorter side is cheaper than Lanczos's passes up to a side of the
# first number, and the second for each axis.
SQUARED_SIDE, SQUARED_PER_AXIS = 2000, 200
# But rows are never copied if they are this many times the columns.
TALL = 10
# Columns whose lengths are further apart than this need the slower SVD, which keeps small values.
GRADED = 1e6


class Axes(NamedTuple):
    """Singular values from the largest, their vectors as lines, and the sum of all squares."""

    singular: Floats
    vectors: Floats
    total: float


class Search(NamedTuple):
    """How to find a few axes of a large matrix: by Lanczos, or by `n_powers` random sketches."""

    random: np.random.Generator
    tol: float = 0.0
    n_powers: int | None = None
    n_extra: int = 10


def _lanczos(
    operator: Any, k: int, random: np.random.Generator, tol: float = 0
) -> tuple[Floats, Floats]:
    """Return the k greatest eigenvalues of a symmetric operator, rising, and their vectors."""
    first = random.uniform(-1, 1, operator.shape[0])
    # ARPACK draws a new vector from `rng` when it has used up the operator's rank.
    return sparse.linalg.eigsh(operator, k, which="LA", v0=first, tol=tol, rng=random)


def top_eigen(matrix: Floats, k: int) -> tuple[Floats, Floats]:
    """Return the k greatest eigenvalues of a symmetric matrix, and their vectors as columns."""
    n = len(matrix)
    if n > LONG_SIDE and k * SIDE_PER_AXIS <= n and matrix.any():
        times = partial(linalg.blas.dsymv, 1.0, np.asfortranarray(matrix.T))  # reads one triangle
        operator = sparse.linalg.LinearOperator(matrix.shape, times, dtype=float)
        values, vectors = _lanczos(operator, k, stream(0))
    elif 4 * k < n:
        values, vectors = linalg.eigh(matrix, subset_by_index=(n - k, n - 1))
    else:
        values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:k], vectors[:, ::-1][:, :k]


def signed(vectors: Floats) -> Floats:
    """Turn each line so that its largest entry, the first of near equals, is positive."""
    is_peak = abs(vectors) >= (1 - 1e-9) * abs(vectors).max(axis=1, keepdims=True)
    peaks = np.take_along_axis(vectors, is_peak.argmax(axis=1)[:, None], 1)
    return np.where(peaks < 0, -vectors, vectors)


def _by_svd(lines: Floats, k: int) -> Axes:
    """Lines of zeros make up for a rank below k."""
    sizes = column_norms(lines)
    order = np.argsort(-sizes, kind="stable")
    is_graded = sizes.max() > GRADED * sizes.min(initial=np.inf, where=sizes > 0)
    lines = np.pad(lines[:, order], ((0, max(0, k - len(lines))), (0, 0)))
    if is_graded:  # Jacobi's rotations keep the digits of the vectors' small entries too
        is_wide = len(lines) < lines.shape[1]
        found = linalg.lapack.dgejsv(lines.T if is_wide else lines, joba=2, jobr=0, jobp=0)
        vectors, singular = found[1 if is_wide else 2], found[0] * (found[3][0] / found[3][1])
    else:
        vectors, singular, _ = linalg.svd(lines.T, full_matrices=False)
    return Axes(singular[:k], vectors.T[:k, order.argsort()], float(singular @ singular))


def _is_sound(values: Floats) -> bool:
    return bool(values[-1] > max(values[0] / MAX_GRAM_CONDITION, MIN_SQUARE))


def _by_columns(rows: Centred, k: int) -> Axes:
    scatter = scatter_of(rows)
    xx = scatter.gram
    values, vectors = top_eigen(xx, k)
    if _is_sound(values):
        return Axes(np.sqrt(values), vectors.T, float(xx.trace()))
    return _by_svd(tall_qr(rows, scatter=scatter).unpermuted, k)


class _Implicit:
    """Z as a copy of the rows, less a line that is subtracted only in products."""

    def __init__(self, rows: Centred) -> None:
        n_rows, self.offset = rows.source.shape[0], rows.offset * rows.source.is_sparse
        if rows.source.is_sparse:
            self.X = shifted(rows.source.take(np.arange(n_rows)), rows.origin)
        else:
            self.X = rows.to_dense()
        values = self.X.data if rows.source.is_sparse else self.X.reshape(-1)
        self.total = max(0.0, float(values @ values - n_rows * self.offset @ self.offset))
        self._source, self._n_jobs = ArrayRows(self.X, None, rows.n_jobs, float), rows.n_jobs

    def _work(self, factor: Floats) -> float:
        return self.X.size * (8 + factor.size / len(factor))

    def times(self, V: Floats) -> Floats:
        parts = self._source.map(lambda block: block.X @ V, self._work(V))
        return np.concatenate(parts) - self.offset @ V

    def transposed_times(self, U: Floats) -> Floats:
        if self._source.is_sparse:  # each block would give a long sum for little work
            total = self.X.T @ U
        else:
            total = self._source.total(lambda block: U[block.cut].T @ block.X, self._work(U)).T
        return total - np.multiply.outer(self.offset, U.sum(axis=0))

    def square(self) -> Floats:
        """Return Z·Zᵀ or, if Z is dense and that is smaller, Zᵀ·Z."""
        if sparse.issparse(self.X):
            return double_centred((self.X @ self.X.T).toarray())
        return square_of(min(self.X, self.X.T, key=len), self._n_jobs)

    def axes(self, left: Floats, k: int) -> Axes:
        """Return the axes, given orthonormal columns that span their left vectors."""
        return _by_svd(self.transposed_times(left).T, k)._replace(total=self.total)


def _by_rows(Z: _Implicit, k: int) -> Axes:
    n_rows, d = Z.X.shape
    require_memory(8 * n_rows * (3 * n_rows) + 32 * k * d, f"Finding {k:,} axes of {n_rows:,} rows")
    if not sparse.issparse(Z.X) and 2 * k > n_rows:
        return _by_svd(Z.X, k)
    values, left = top_eigen(Z.square(), k)
    return Z.axes(left, k) if _is_sound(values) or sparse.issparse(Z.X) else _by_svd(Z.X, k)


def double_centred(matrix: Floats) -> Floats:
    """Take the means of the columns and of the rows from a square matrix, in place."""
    matrix -= matrix.mean(axis=0)
    matrix -= matrix.mean(axis=1, keepdims=True)
    return matrix


def _left_vectors(Z: _Implicit, k: int, search: Search) -> Floats:
    """Return orthonormal columns that span the first k left vectors, from the shorter side."""
    side, is_wide = min(Z.X.shape), Z.X.shape[0] < Z.X.shape[1]
    first, second = (Z.transposed_times, Z.times) if is_wide else (Z.times, Z.transposed_times)
    square = sparse.linalg.LinearOperator((side, side), lambda v: second(first(v)), dtype=float)
    vectors = _lanczos(square, k, search.random, search.tol**2)[1]
    return np.linalg.qr(vectors if is_wide else Z.times(vectors))[0]


def _by_products(Z: _Implicit, k: int, search: Search) -> Axes:
    if search.n_powers is None and Z.total:
        if not sparse.issparse(Z.X) and min(Z.X.shape) <= SQUARED_SIDE + SQUARED_PER_AXIS * k:
            values, vectors = top_eigen(Z.square(), k)
            if _is_sound(values) and len(vectors) < len(Z.X):
                return Axes(np.sqrt(values), vectors.T, Z.total)
            if _is_sound(values):
                return Z.axes(vectors, k)
        return Z.axes(_left_vectors(Z, k, search), k)
    right: Any = search.random.normal(size=(Z.X.shape[1], min(k + search.n_extra, *Z.X.shape)))
    for _ in range(search.n_powers or 0):  # Halko, Martinsson and Tropp (2011)
        right = np.linalg.qr(Z.transposed_times(np.linalg.qr(Z.times(right))[0]))[0]
    return Z.axes(np.linalg.qr(Z.times(right))[0], k)


def principal_axes(rows: Centred, k: int, search: Search | None) -> Axes:
    """Return the first k axes. Without a search, the whole problem is always factorised."""
    (n_rows, d), is_sparse = rows.source.shape, rows.source.is_sparse
    is_tall = is_narrow((n_rows, d), rows.source.size) if is_sparse else n_rows >= TALL * d
    if search and not is_tall and min(n_rows, d) > max(LONG_SIDE, SIDE_PER_AXIS * k):
        found = _by_products(_Implicit(rows), k, search)
    elif is_tall or d <= n_rows:
        found = _by_columns(rows, k)
    else:
        found = _by_rows(_Implicit(rows), k)
    return found._replace(vectors=signed(found.vectors))


def likeliest_count(variances: Floats, n_rows: int) -> int:
    """Return the number of axes for which Minka's (2000) evidence is greatest."""
    d, scores = len(variances), [-np.inf]
    shares = variances / (variances[0] or 1)
    for k in range(1, min(d, 1 + int((shares > 1e-15).sum()))):
        noise, halves = max(1e-15, shares[k:].mean()), (d - np.arange(k)) / 2
        fitted, (i, j) = np.append(shares[:k], [noise] * (d - k)), np.triu_indices(k, 1, d)
        with np.errstate(divide="ignore", invalid="ignore"):
            curvatures = np.log((shares[i] - shares[j]) * (1 / fitted[j] - 1 / fitted[i]) * n_rows)
        prior = (special.gammaln(halves) - halves * np.log(np.pi)).sum() - k * np.log(2)
        spread = (len(i) + k) * np.log(2 * np.pi) - curvatures.sum() - k * np.log(n_rows)
        scores.append(prior + (spread - n_rows * np.log(fitted).sum()) / 2)
    return max(1, int(np.nanargmax(scores)))
