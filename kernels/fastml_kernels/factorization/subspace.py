"""The randomised SVD: subspace iteration (Halko, Martinsson and Tropp, 2011).

With A = X, or Xᵀ if X is wide, a block of vectors is multiplied by AᵀA again and again, and made
orthonormal in between. That is by Cholesky QR, which is two matrix products, unless the block is
ill-conditioned. Call these functions inside `single_threaded_blas`.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastml_kernels.data.ordered_sums import ordered_total
from fastml_kernels.factorization.products import Products
from fastml_kernels.factorization.sparse_product import padded
from fastml_kernels.linalg.cholesky import MIN_SQUARE
from fastml_kernels.projection.pca import components_by_svd
from fastml_kernels.runtime.arrays import Floats, aligned_empty
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

# Cholesky QR loses the digits of the scaled Gram matrix's condition number, which may be this.
MAX_CHOLESKY_CONDITION = 1e6
# Singular values further apart than this need float64, and a QR after each single product.
MAX_SPREAD = 1e3
# Rows of a block of vectors that a thread takes at a time.
TASK_ROWS = 1024


def _mix(columns: Floats, mixing: Floats, out: Floats, n_jobs: int | None) -> None:
    """Write columns·mixing to `out`, which may be `columns`."""

    def write(rows: slice) -> None:
        out[rows] = columns[rows] @ mixing

    parallel_map(write, spans(len(out), TASK_ROWS), thread_count(n_jobs, len(out) * mixing.size))


class Basis(NamedTuple):
    """The matrix columns·mixing, whose product is left until it is needed."""

    columns: Floats
    mixing: Floats

    def formed(self, n_jobs: int | None) -> Floats:
        """Return the matrix."""
        out = np.empty((len(self.columns), self.mixing.shape[1]))
        _mix(self.columns, self.mixing, out, n_jobs)
        return out


class PartialSVD(NamedTuple):
    """X ≈ left·diag(singular_values)·rightᵀ."""

    left: Basis
    singular_values: Floats
    right: Basis


def _qr(Y: Floats, n_jobs: int | None) -> tuple[Floats, Floats]:
    """Return M and the R of Y = Q·R. Y may be changed, and Q is Y·M afterwards."""
    n_threads = thread_count(n_jobs, Y.size * Y.shape[1])
    gram = ordered_total(lambda rows: Y[rows].T @ Y[rows], spans(len(Y), TASK_ROWS), n_threads)
    if MIN_SQUARE < gram.diagonal().min() <= gram.diagonal().max() < np.inf:
        norms = np.sqrt(gram.diagonal())
        R, has_failed = linalg.lapack.dpotrf(gram / norms / norms[:, None])
        if not has_failed:
            inverse, _ = linalg.lapack.dtrtri(R)
            if np.vdot(inverse, inverse) < MAX_CHOLESKY_CONDITION:
                return inverse / norms[:, None], R * norms
    # With the largest rows first, Householder's reflections keep the digits of the small ones.
    order = np.argsort(-abs(Y).max(axis=1), kind="stable")
    Y[order], R = np.linalg.qr(Y[order])
    return np.eye(len(R)), R


def _is_spread(R: Floats) -> bool:
    pivots = abs(R.diagonal())
    return bool(pivots.max() > MAX_SPREAD * pivots.min())


def _small_svd(matrix: Floats, k: int) -> tuple[Floats, Floats, Floats]:
    """Return k left vectors, singular values and right vectors, with the digits of small ones."""
    left, values, right = np.linalg.svd(matrix)
    if values[0] <= MAX_SPREAD * values[k - 1]:
        return left[:, :k], values[:k], right[:k].T
    values, right, _ = components_by_svd(matrix, k)
    Q, R = np.linalg.qr(matrix @ right.T)  # Q is orthonormal at any rank
    return np.where(R.diagonal() < 0, -Q, Q), values, right.T


def subspace_iteration(
    data: Products, start: Floats, k: int, n_iter: int, advance: Advance = silent
) -> PartialSVD:
    """Return k singular triplets after `n_iter` iterations from `start`, (min(X.shape), width).

    A block as wide as it is long spans everything, so the answer is then exact at once.
    """
    n_jobs, is_wide = data.n_jobs, data.shape[0] < data.shape[1]
    forward, backward = data.matmul, data.transposed_matmul
    if is_wide:
        forward, backward = backward, forward
    if start.shape[1] >= len(start):
        start, n_iter = np.eye(len(start)), 0
    # The two blocks, on A's short side and on its long one, are views of these.
    short_buffer = padded(start) if data.is_sparse else np.array(start, order="C")
    long_buffer = aligned_empty((max(data.shape), short_buffer.shape[1]), np.float64)
    short, long = short_buffer[:, : start.shape[1]], long_buffer[:, : start.shape[1]]
    # This keeps the long block's entries near 1, so that products with it stay in range.
    unit = 2.0 ** -int(np.frexp(data.max_abs)[1])
    short *= unit

    forward(short_buffer, long_buffer)
    to_orthonormal, R = _qr(long, n_jobs)
    is_spread = _is_spread(R)
    if is_spread and data.is_narrow:
        data.widen()
        return subspace_iteration(data, start, k, n_iter, advance)
    for iteration in range(n_iter + 1):
        if is_spread:
            _mix(long, to_orthonormal, long, n_jobs)
            to_orthonormal = np.eye(len(R))
        backward(long_buffer, short_buffer)
        if iteration == n_iter:
            break
        if iteration == 0:  # later blocks are nearly orthogonal without it
            _mix(short, to_orthonormal, short, n_jobs)
        _mix(short, unit * _qr(short, n_jobs)[0], short, n_jobs)
        forward(short_buffer, long_buffer)
        if is_spread or iteration == n_iter - 1:
            to_orthonormal, _ = _qr(long, n_jobs)
        advance(1)

    # With Q the long block made orthonormal, A ≈ Q·Qᵀ·A = Q·core·(short·mixing)ᵀ.
    mixing, R = _qr(short, n_jobs)
    core = (R @ to_orthonormal).T
    of_long, values, of_short = _small_svd(core, k)
    left, right = Basis(long, to_orthonormal @ of_long), Basis(short, mixing @ of_short)
    if is_wide:
        left, right = right, left
    return PartialSVD(left, values, right)
