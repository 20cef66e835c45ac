"""Kernel PCA (Schölkopf, Smola and Müller, 1997): the leading eigenvectors of H·K·H.

K is the kernel matrix, and H = I − 1·1ᵀ/n subtracts the mean. A new row's projection on the
eigenvector u of eigenvalue λ is (K(x, X) − K's column means)·H·u / √λ. Call this module inside
`single_threaded_blas`.
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from fastml_kernels.projection.block_krylov import MIN_BLOCKS, BlockKrylov, basis_capacity
from fastml_kernels.projection.divide_and_conquer import many_eigenpairs
from fastml_kernels.projection.eigen import ORDER_PER_EIGENVECTOR, double_centre, flip_signs
from fastml_kernels.projection.kernel_rows import KernelRows, PrecomputedRows, ProductRows
from fastml_kernels.projection.kernel_tiles import (
    VALUE_COST,
    SymmetricTiles,
    lower_tiles,
    symmetric_matrix,
)
from fastml_kernels.projection.linear_kernel_pca import KernelComponents, linear_kernel_pca
from fastml_kernels.projection.nystrom import Nystrom
from fastml_kernels.projection.proven_lanczos import proven_eigenpairs
from fastml_kernels.runtime.arrays import Floats, round_up
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import Advance, progress
from fastml_kernels.runtime.streams import stream

EPSILON = float(np.finfo(np.float64).eps)
# With residuals of this fraction of the eigenvalues, only rounding error is left in them.
EXACT_TOL = 1e-10
# Rounding leaves residuals of up to this fraction of the matrix's norm.
RESIDUAL_ROUNDING = 64 * EPSILON
# The Krylov method beats a factorisation from so many rows, and so many for each column of a block.
MIN_KRYLOV_ROWS, ROWS_PER_BLOCK_COLUMN = 900, 20
# Up to so many rows, a factorisation takes over once the Krylov method's passes have cost as much.
MAX_FACTORISED_ROWS = 7000
# Up to so many features, PCA of the rows is quick whatever their shape.
FEW_FEATURES = 64
# A column whose sum of squares is this many times the median's would swamp the others in K.
MAX_SQUARES_RATIO = 1e8
# A wider block needs fewer passes. It has a spare column for each so many multiply-adds that a
# kernel value costs in every pass, within these bounds.
COST_PER_SPARE_COLUMN, MIN_SPARE_COLUMNS, MAX_SPARE_COLUMNS = 40, 3, 32
# It also has one for each so many components, whose eigenvalues lie ever closer together.
COMPONENTS_PER_SPARE_COLUMN = 4
# More landmarks save passes. The cube of their number is this fraction of a pass's multiply-adds,
# unless their columns would have more than so many values.
LANDMARK_WORK_FRACTION, MAX_LANDMARK_VALUES = 0.015, 2**24
# The time that a pass spends in Python, in multiply-adds.
PASS_OVERHEAD = 5e7
# The preconditioner is dropped once a pass leaves more than this fraction of the residuals.
MAX_CONTRACTION = 0.2
# No correction is trusted to leave less than this one, so that a missed eigenvector still shows.
MIN_CONTRACTION = 1e-3
# An eigenvalue must be this fraction of the matrix's norm for a correction to be divided by it.
MIN_CORRECTED_FRACTION = 1e-5
# The least length of the random part of each starting vector.
MIN_NOISE = 3e-3
DEFAULT_MAX_RESTARTS = 100
USUAL_PASSES = 5  # for the progress bar
# A precomputed matrix that is asymmetric by more than this fraction is not just rounded.
MAX_ASYMMETRY = 1e-5


class _Precision(NamedTuple):
    """What counts as rounding error in the eigenvalues. These are scikit-learn's thresholds."""

    zero_fraction: float  # of the largest eigenvalue: one below it is zero
    negative_fraction: float  # one below minus this fraction shows an indefinite kernel,
    min_negative: float  # if it is also below minus this


DOUBLE, SINGLE = _Precision(1e-12, 1e-5, 1e-10), _Precision(2e-7, 5e-3, 1e-6)


class KernelPCASolver(Enum):
    """The methods of `kernel_pca`."""

    PRIMAL = auto()  # PCA of the rows themselves, for the linear and cosine kernels
    KRYLOV = auto()  # a few passes over K's tiles
    DENSE = auto()  # a factorisation of the whole K


class KrylovSettings(NamedTuple):
    """When the Krylov method stops, and the memory in which it may keep tiles."""

    tol: float = 0.0
    max_restarts: int | None = None
    cache_bytes: float = 0.0


class _KrylovSizes(NamedTuple):
    """How the Krylov method spends its time and memory."""

    width: int  # of a block
    n_landmarks: int


def _krylov_sizes(kernel: KernelRows, k: int, cache_bytes: float) -> _KrylovSizes:
    n_samples = kernel.X.shape[0]
    n_values = n_samples**2 / 2
    cost = kernel.value_cost * max(0, 1 - cache_bytes / (8 * n_values))  # in each later pass
    n_spare = np.clip(cost / COST_PER_SPARE_COLUMN, MIN_SPARE_COLUMNS, MAX_SPARE_COLUMNS)
    n_spare = max(n_spare, k / COMPONENTS_PER_SPARE_COLUMN)
    width = min(round_up(k + int(n_spare), 4), n_samples // (2 * MIN_BLOCKS))
    pass_work = PASS_OVERHEAD + n_values * (cost + VALUE_COST + 2 * width)
    affordable = min(np.cbrt(LANDMARK_WORK_FRACTION * pass_work), MAX_LANDMARK_VALUES / n_samples)
    n_landmarks = np.clip(affordable, 4 * width, n_samples / 4)
    return _KrylovSizes(width, int(n_landmarks))


def _is_symmetric(K: Floats) -> bool:
    """Compare K·v with Kᵀ·v for a random v, which is quicker than reading K by columns."""
    v = stream(0).standard_normal(len(K)).astype(K.dtype)
    product = K @ v
    return bool(abs(product - v @ K).max() <= MAX_ASYMMETRY * abs(product).max())


def _is_graded(kernel: ProductRows) -> bool:
    squares = kernel.squared_deviations()
    return bool(
        squares.any() and squares.max() > MAX_SQUARES_RATIO * np.median(squares[squares > 0])
    )


def plan_kernel_pca(kernel: KernelRows, k: int) -> KernelPCASolver:
    """Return the solver for k components."""
    n_samples, n_features = kernel.X.shape
    if isinstance(kernel, ProductRows) and kernel.function.name != "poly":
        are_few = ORDER_PER_EIGENVECTOR * k <= n_samples and k * n_features <= n_samples**2
        if are_few or n_features <= max(FEW_FEATURES, n_samples / 2) or _is_graded(kernel):
            return KernelPCASolver.PRIMAL
    if n_samples < max(MIN_KRYLOV_ROWS, ROWS_PER_BLOCK_COLUMN * (k + MIN_SPARE_COLUMNS)):
        return KernelPCASolver.DENSE
    if isinstance(kernel, PrecomputedRows) and not _is_symmetric(kernel.X):
        return KernelPCASolver.DENSE  # centring may still make it symmetric
    return KernelPCASolver.KRYLOV


def _by_factorisation(kernel: KernelRows, k: int, n_jobs: int | None) -> KernelComponents:
    n_samples = kernel.X.shape[0]
    require_memory(
        8 * n_samples * (3 * n_samples + 2 * k),
        f"Finding {k:,} components of {n_samples:,} rows",
        "Set n_components to a few, which need no whole kernel matrix.",
    )
    if isinstance(kernel, PrecomputedRows):
        K = np.array(kernel.X, np.float64, order="C")
    else:
        K = symmetric_matrix(kernel.tiles(), n_samples, n_jobs)
    means = K.mean(axis=0)
    double_centre(K)
    values, vectors = proven_eigenpairs(K, k) or many_eigenpairs(K, k, n_jobs)
    return KernelComponents(values, vectors, means)


class _CentredKernel:
    """Products with H·K·H. The first also finds K's column means."""

    def __init__(self, matrix: SymmetricTiles, advance: Advance) -> None:
        self.means = np.empty(0)
        self._matrix = matrix
        self._advance = advance

    def multiply(self, V: Floats) -> Floats:
        V = V - V.mean(axis=0)
        if len(self.means):
            product = self._matrix.multiply(V, self._advance)
        else:
            both = self._matrix.multiply(np.column_stack([V, np.ones(len(V))]), self._advance)
            product, self.means = both[:, :-1], both[:, -1] / len(V)
        return product - product.mean(axis=0)


def _by_krylov(
    kernel: KernelRows, k: int, settings: KrylovSettings, n_jobs: int | None, advance: Advance
) -> KernelComponents:
    n_samples = kernel.X.shape[0]
    width, n_landmarks = _krylov_sizes(kernel, k, settings.cache_bytes)
    capacity = basis_capacity(n_samples, width)
    whole_bytes = 4 * n_samples**2
    require_memory(
        8 * (3 * capacity + n_landmarks) * n_samples + min(whole_bytes, settings.cache_bytes),
        f"Finding {k:,} components of {n_samples:,} rows",
        "Lower n_components or cache_size.",
    )
    is_small = n_samples <= MAX_FACTORISED_ROWS and whole_bytes <= settings.cache_bytes
    max_restarts = settings.max_restarts or DEFAULT_MAX_RESTARTS
    if is_small:
        max_restarts = min(max_restarts, 2 + n_samples // (2 * capacity))
    tol = settings.tol or EXACT_TOL
    rng = stream(0)

    matrix = SymmetricTiles(kernel.tiles(), n_samples, settings.cache_bytes, n_jobs)
    centred = _CentredKernel(matrix, advance)
    krylov = BlockKrylov(centred.multiply, n_samples, width, rng, n_jobs)
    nystrom = Nystrom(kernel.tiles(), n_samples, n_landmarks, width, n_jobs)
    # The noise along an eigenvector that the start lacks must be above the tolerance.
    block = nystrom.start(max(MIN_NOISE, 1000 * tol * np.sqrt(n_samples)), rng)
    is_preconditioned = True
    # The largest residual after each pass, as a multiple of what is allowed.
    errors: list[float] = []
    while krylov.n_restarts < max_restarts:
        ritz = krylov.extend(block)
        values, vectors = ritz.values[:k], ritz.vectors[:, :k]
        scale = ritz.matrix_norm + np.sqrt(n_samples) * abs(centred.means).max()
        allowed = np.maximum(tol * abs(values), RESIDUAL_ROUNDING * scale or 1)
        column_errors = np.linalg.norm(ritz.residuals[:, :k] / allowed, axis=0)
        errors.append(column_errors.max())
        contraction = max(MIN_CONTRACTION, errors[-1] / errors[-2]) if len(errors) > 1 else 1
        if len(errors) > 1 and contraction > MAX_CONTRACTION:
            is_preconditioned = False
        if errors[-1] <= 1:
            return KernelComponents(values, vectors, centred.means)
        unfinished = np.r_[np.flatnonzero(column_errors > 1), k:width]
        if not is_preconditioned:
            block = ritz.residuals[:, unfinished]
            continue
        block = nystrom.precondition(ritz.values, ritz.residuals)
        # Adding the corrections needs no pass, and gains about as much as the last pass did.
        if errors[-1] * contraction <= 1 and values[-1] > MIN_CORRECTED_FRACTION * scale:
            vectors = np.linalg.qr(vectors + block[:, :k] / values).Q
            return KernelComponents(values, vectors, centred.means)
        block = block[:, unfinished]
    if is_small:
        del matrix, centred, krylov, nystrom  # to free the cached tiles
        return _by_factorisation(kernel, k, n_jobs)
    return KernelComponents(values, vectors, centred.means, converged=False)


def _without_rounding(found: KernelComponents, precision: _Precision) -> Floats:
    """Return the eigenvalues, with zero for those that are rounding error."""
    values = found.values
    largest = max(0.0, values[0])
    rounding = EPSILON * len(found.vectors) * abs(found.kernel_means).max()
    if -values[-1] > max(
        precision.negative_fraction * largest, precision.min_negative, 8 * rounding
    ):
        raise ValueError(
            f"There are significant negative eigenvalues, down to {values[-1]:.3g} where the "
            f"largest is {values[0]:.3g}: the kernel is not positive semi-definite. Use another, "
            f"or lower n_components to the {np.count_nonzero(values > 0)} that are positive."
        )
    return np.where(values > max(precision.zero_fraction * largest, rounding), values, 0.0)


def kernel_pca(
    kernel: KernelRows,
    n_components: int | None,
    settings: KrylovSettings,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> KernelComponents:
    """Return the leading eigenpairs. With None, they are at least all that are not zero."""
    n_samples, n_features = kernel.X.shape
    k = min(n_components or n_samples, n_samples)
    solver = plan_kernel_pca(kernel, k)
    n_tiles = USUAL_PASSES * len(lower_tiles(n_samples)) if solver is KernelPCASolver.KRYLOV else 1
    with progress("KernelPCA", n_tiles, verbose, "tile") as advance:
        if solver is KernelPCASolver.PRIMAL:
            assert isinstance(kernel, ProductRows)
            return linear_kernel_pca(kernel, k if n_components else min(k, n_features), n_jobs)
        if solver is KernelPCASolver.KRYLOV:
            found = _by_krylov(kernel, k, settings, n_jobs, advance)
        else:
            found = _by_factorisation(kernel, k, n_jobs)
    # Named kernels are computed in float64, whatever the rows' dtype.
    is_single = isinstance(kernel, PrecomputedRows) and kernel.X.dtype == np.float32
    return found._replace(
        values=_without_rounding(found, SINGLE if is_single else DOUBLE),
        vectors=np.ascontiguousarray(flip_signs(found.vectors.T).T),
    )
