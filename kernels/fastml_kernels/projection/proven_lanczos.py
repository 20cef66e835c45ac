"""A few eigenvectors of a small symmetric matrix A, by the Lanczos method and a proof.

The method follows one vector, so it may miss a copy of a repeated eigenvalue. It has missed none if
A, less the eigenpairs that it found, has all its eigenvalues below the least of those. Cholesky's
method tests that, for a small part of the cost of all the eigenvalues. Call it inside
`single_threaded_blas`.
"""

import numpy as np
from scipy import linalg, sparse

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.streams import stream

# This beats a factorisation between these orders, and from the third for each eigenvector.
MIN_ORDER, MAX_ORDER, ORDER_PER_EIGENVECTOR = 200, 1000, 30
# A spectrum that needs more restarts has narrow gaps, and is left to a factorisation.
MAX_RESTARTS = 12
# The gap to prove, as a fraction of the largest eigenvalue. It is well above float32's rounding.
MIN_GAP = 1e-5


def proven_eigenpairs(matrix: Floats, k: int) -> tuple[Floats, Floats] | None:
    """Return the k largest eigenvalues, descending, and vectors as columns, or else None."""
    n = len(matrix)
    if not max(MIN_ORDER, ORDER_PER_EIGENVECTOR * k) <= n <= MAX_ORDER:
        return None
    operator = sparse.linalg.LinearOperator(
        matrix.shape, lambda v: linalg.blas.dsymv(1.0, matrix.T, v), dtype=float
    )
    try:
        values, vectors = sparse.linalg.eigsh(
            operator, k, which="LA", maxiter=MAX_RESTARTS, rng=stream(0)
        )
    except sparse.linalg.ArpackError:
        return None
    least, largest = values[0], values[-1]
    if not least > MIN_GAP * largest:
        return None
    # (least − gap)·I − (A − V·Λ·Vᵀ), in units of the largest eigenvalue
    slack = np.divide(matrix, -largest, out=np.empty((n, n), np.float32)).T
    factor = (vectors * np.sqrt(values / largest)).astype(np.float32)
    slack = linalg.blas.ssyrk(1.0, factor, 1.0, slack, lower=True, overwrite_c=True)
    slack.flat[:: n + 1] += least / largest - MIN_GAP
    _, is_indefinite = linalg.lapack.spotrf(slack, lower=True, clean=False, overwrite_a=True)
    return None if is_indefinite else (values[::-1], vectors[:, ::-1])
