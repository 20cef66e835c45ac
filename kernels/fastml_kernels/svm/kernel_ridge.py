"""Kernel ridge regression on the centred Gram matrix: solving (K + λ·I)·A = Y for A.

If K fits in the cache, this is a Cholesky factorisation. Otherwise it is conjugate gradients, which
never hold K, with Nyström's low-rank approximation of K as the preconditioner.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from fastml_kernels.linalg.conjugate_gradients import Operator, conjugate_gradients
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import check_interrupt, spans
from fastml_kernels.svm.expansion import kernel_expansion
from fastml_kernels.svm.gram import Gram, kernel_block

# Conjugate gradients stop when every residual is this short. Y's columns have about unit length.
CG_TOL = 1e-8
CG_MAX_ITER = 1000
# The preconditioner's rank. A higher one saves iterations, but takes n_samples·rank² to prepare.
MAX_LANDMARKS = 1000
# Eigenvalues of the landmarks' kernel matrix below this fraction of the largest are rounding error.
MIN_RELATIVE_EIGENVALUE = 1e-10
# Samples in one product with the low-rank factor. Fewer answer Ctrl-C sooner, and take less memory.
PRODUCT_BLOCK_SIZE = 1024
# The trace comes from diagonal blocks of this size. Larger ones waste values; smaller ones, calls.
TRACE_BLOCK_SIZE = 64
PROGRESS_LABEL = "KernelDiscriminantAnalysis"


class KernelRidgeSolution(NamedTuple):
    """The solution A, with the shape of Y, and the λ that it is for."""

    dual_coef: Floats
    ridge: float
    converged: bool


def kernel_times(gram: Gram, V: Floats, n_threads: int) -> Floats:
    """Return K @ V for the uncentred K, without holding it."""
    return kernel_expansion(gram, sparse.csr_array(V), None, n_jobs=n_threads)


def centre_columns(V: Floats) -> Floats:
    """Return V less the mean of each column."""
    return V - V.mean(axis=0)


def _centred_kernel_matrix(gram: Gram, n_samples: int, n_threads: int) -> Floats:
    K = kernel_block(gram, np.arange(n_samples), np.arange(n_samples), n_threads)
    K -= K.mean(axis=0)
    K -= K.mean(axis=1, keepdims=True)
    return K


def _ridge(alpha: float, trace: float) -> float:
    """Return λ. If the centred K is zero, any positive value does."""
    return alpha * abs(trace) or 1.0


def _solve_by_cholesky(gram: Gram, Y: Floats, alpha: float, n_threads: int) -> KernelRidgeSolution:
    K = _centred_kernel_matrix(gram, len(Y), n_threads)
    ridge = _ridge(alpha, K.trace())
    np.fill_diagonal(K, K.diagonal() + ridge)
    factor, failed = linalg.lapack.dpotrf(K.T, overwrite_a=True)
    if not failed:
        A, _ = linalg.lapack.dpotrs(factor, Y)
        return KernelRidgeSolution(A, ridge, converged=True)
    # An indefinite kernel has a feature space only along its positive eigenvectors.
    K = _centred_kernel_matrix(gram, len(Y), n_threads)
    eigenvalues, eigenvectors = linalg.eigh(K, overwrite_a=True)
    inverses = np.where(eigenvalues > 0, 1 / (np.abs(eigenvalues) + ridge), 0)
    A = eigenvectors @ (inverses[:, None] * (eigenvectors.T @ Y))
    return KernelRidgeSolution(A, ridge, converged=True)


def _centred_trace(gram: Gram, n_samples: int, n_threads: int) -> float:
    """Return the trace of the centred K, which is trace(K) less the mean of K's row sums."""
    trace = 0.0
    for block in spans(n_samples, TRACE_BLOCK_SIZE):
        rows = np.arange(block.start, block.stop)
        trace += kernel_block(gram, rows, rows, 1).trace()
    return trace - kernel_times(gram, np.ones((n_samples, 1)), n_threads).mean()


def _nystrom_factor(gram: Gram, n_samples: int, rank: int, n_threads: int) -> Floats:
    """Return G, of shape (rank, n_samples), with GᵀG near the centred K."""
    landmarks = stream(0).choice(n_samples, rank, replace=False)
    G = kernel_block(gram, landmarks, np.arange(n_samples), n_threads)
    eigenvalues, eigenvectors = linalg.eigh(G[:, landmarks])
    is_kept = eigenvalues > MIN_RELATIVE_EIGENVALUE * np.abs(eigenvalues).max()
    whitening = (eigenvectors * is_kept / np.sqrt(np.where(is_kept, eigenvalues, 1))).T
    for block in spans(n_samples, PRODUCT_BLOCK_SIZE):
        check_interrupt()
        G[:, block] = whitening @ G[:, block]
    G -= G.mean(axis=1, keepdims=True)
    return G


def _nystrom_preconditioner(G: Floats, ridge: float) -> Operator:
    """Return the product with λ·(GᵀG + λ·I)⁻¹, by the Woodbury identity."""
    inner = ridge * np.eye(len(G))
    for block in spans(G.shape[1], PRODUCT_BLOCK_SIZE):
        inner += G[:, block] @ G[:, block].T
    inverse = linalg.pinvh(inner)
    return lambda residual: centre_columns(residual - G.T @ (inverse @ (G @ residual)))


def _solve_by_conjugate_gradients(
    gram: Gram, Y: Floats, alpha: float, cache_bytes: float, n_threads: int, verbose: int
) -> KernelRidgeSolution:
    n_samples = len(Y)
    ridge = _ridge(alpha, _centred_trace(gram, n_samples, n_threads))
    rank = int(np.clip(cache_bytes / 8 / n_samples, 1, MAX_LANDMARKS))
    precondition = _nystrom_preconditioner(_nystrom_factor(gram, n_samples, rank, n_threads), ridge)

    def multiply(V: Floats) -> Floats:
        return centre_columns(kernel_times(gram, centre_columns(V), n_threads)) + ridge * V

    with progress(PROGRESS_LABEL, CG_MAX_ITER, verbose) as advance:
        result = conjugate_gradients(
            multiply,
            precondition,
            Y,
            atol=CG_TOL,
            max_iter=CG_MAX_ITER,
            check_curvature=True,
            advance=advance,
        )
    return KernelRidgeSolution(result.x, ridge, result.converged)


def solve_kernel_ridge(
    gram: Gram, Y: Floats, alpha: float, cache_bytes: float, n_threads: int, verbose: int
) -> KernelRidgeSolution:
    """Solve (K + λ·I)·A = Y for centred columns Y, with λ = `alpha` times the centred K's trace."""
    if 8 * len(Y) ** 2 > cache_bytes:
        return _solve_by_conjugate_gradients(gram, Y, alpha, cache_bytes, n_threads, verbose)
    with progress(PROGRESS_LABEL, 1, verbose) as advance:
        solution = _solve_by_cholesky(gram, Y, alpha, n_threads)
        advance(1)
    return solution
