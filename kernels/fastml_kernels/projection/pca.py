"""Principal component analysis: the leading right singular vectors of the centred rows Z.

They are the eigenvectors of the scatter matrix Zᵀ·Z, and follow from those of the Gram matrix Z·Zᵀ.
Either product squares the condition number, so where that would cost digits, an SVD takes its
place. A few components of a large matrix need only products with Z, in the Lanczos method or a
randomised SVD. Call `principal_components` inside `single_threaded_blas`.
"""

from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse, special

from fastml_kernels.data.access import access
from fastml_kernels.data.centring import CentredRows
from fastml_kernels.data.chunks import Chunks
from fastml_kernels.data.rows import ArrayRows, Block
from fastml_kernels.linalg.cholesky import MAX_GRAM_CONDITION, MIN_SQUARE
from fastml_kernels.linalg.gram import row_gram
from fastml_kernels.linalg.gram_product import gram_product
from fastml_kernels.linalg.qr import column_norms, tall_qr
from fastml_kernels.linalg.scatter import Scatter, scatter_of
from fastml_kernels.projection.eigen import (
    MIN_LANCZOS_ORDER,
    ORDER_PER_EIGENVECTOR,
    double_centre,
    flip_signs,
    lanczos,
    top_eigenpairs,
)
from fastml_kernels.runtime.arrays import Floats, frozen, shifted
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.streams import stream

# Forming the smaller Gram matrix of dense rows is cheaper than Lanczos's passes over them, up to an
# order of the first number plus the second for each component.
MAX_GRAM_ORDER, GRAM_ORDER_PER_COMPONENT = 2000, 200
# Dense rows that are this many times the features are never copied: they take the scatter matrix.
TALL_RATIO = 10
# So do sparse rows of up to the first number of features, and of up to the second if n_features³ is
# at most the third for each stored value. The eigenvectors then cost less than Lanczos's passes.
FEW_SPARSE_FEATURES, MAX_SPARSE_FEATURES, CUBE_PER_STORED_VALUE = 128, 1024, 300
# Columns whose norms are further apart than this need the slower Jacobi SVD, for the small values.
MAX_NORM_RATIO = 1e6


class PCASolver(Enum):
    """The methods of `principal_components`."""

    SCATTER = auto()  # eigenvectors of Zᵀ·Z, from one pass
    GRAM = auto()  # eigenvectors of Z·Zᵀ, from a copy
    TRUNCATED = auto()  # a few components, by the Lanczos method or a randomised SVD


def plan_pca(
    shape: tuple[int, int], n_stored: int, is_sparse: bool, n_components: int, may_truncate: bool
) -> PCASolver:
    """Return the solver for rows of this shape."""
    n_samples, n_features = shape
    if is_sparse:
        is_cheap = n_features**3 <= CUBE_PER_STORED_VALUE * n_stored
        is_tall = n_features <= (MAX_SPARSE_FEATURES if is_cheap else FEW_SPARSE_FEATURES)
    else:
        is_tall = n_samples >= TALL_RATIO * n_features
    if is_tall:
        return PCASolver.SCATTER
    if may_truncate and min(shape) > max(MIN_LANCZOS_ORDER, ORDER_PER_EIGENVECTOR * n_components):
        return PCASolver.TRUNCATED
    return PCASolver.SCATTER if n_features <= n_samples else PCASolver.GRAM


class PrincipalComponents(NamedTuple):
    """The leading part of Z's singular value decomposition."""

    singular_values: Floats  # (n_components,), descending
    components: Floats  # (n_components, n_features)
    sum_of_squares: float  # of all Z's entries, and so of all its singular values


class Truncation(NamedTuple):
    """How to find a few components: by Lanczos or, given `n_power_iter`, by a randomised SVD."""

    rng: np.random.Generator
    tol: float = 0.0
    n_power_iter: int | None = None
    n_oversamples: int = 10


def components_by_svd(matrix: Floats, k: int) -> PrincipalComponents:
    """Return a matrix's first k components. Rows of zeros make up for a rank below k."""
    norms = column_norms(matrix)
    order = np.argsort(-norms, kind="stable")
    is_graded = norms.max() > MAX_NORM_RATIO * norms.min(initial=np.inf, where=norms > 0)
    matrix = np.pad(matrix[:, order], ((0, max(0, k - len(matrix))), (0, 0)))
    if is_graded:  # Jacobi rotations keep the digits of the vectors' small entries too
        is_wide = len(matrix) < matrix.shape[1]
        scaled_values, left, right, work, *_ = linalg.lapack.dgejsv(
            matrix.T if is_wide else matrix, joba=2, jobr=0, jobp=0
        )
        vectors = left if is_wide else right
        values = scaled_values * (work[0] / work[1])
    else:
        vectors, values, _ = linalg.svd(matrix.T, full_matrices=False)
    return PrincipalComponents(values[:k], vectors.T[:k, order.argsort()], float(values @ values))


def are_accurate(eigenvalues: Floats) -> bool:
    """Return whether a Gram matrix's leading eigenvalues are all well above its rounding error."""
    return bool(eigenvalues[-1] > max(eigenvalues[0] / MAX_GRAM_CONDITION, MIN_SQUARE))


def _eigenvectors_of(scatter: Scatter, k: int) -> PrincipalComponents | None:
    """Return the components as the eigenvectors of Zᵀ·Z, or None if they are not accurate."""
    values, vectors = top_eigenpairs(scatter.gram, k)
    if not are_accurate(values):
        return None
    return PrincipalComponents(np.sqrt(values), vectors.T, float(scatter.gram.trace()))


def _by_scatter(rows: CentredRows, k: int) -> PrincipalComponents:
    """Take the eigenvectors of Zᵀ·Z or, failing that, the SVD of Z's R factor."""
    scatter = scatter_of(rows)
    return _eigenvectors_of(scatter, k) or components_by_svd(
        tall_qr(rows, scatter=scatter).unpermuted, k
    )


class _CentredMatrix:
    """Z = X − offset, in memory. A dense X is centred, and a sparse one only inside products."""

    def __init__(self, rows: CentredRows) -> None:
        self.shape, self.is_sparse = rows.source.shape, rows.source.is_sparse
        n_samples, n_features = self.shape
        if self.is_sparse:
            self.offset = rows.offset
            self.X = shifted(rows.source.take(np.arange(n_samples)), rows.origin)
            values = self.X.data
        else:
            self.offset = np.zeros(n_features)
            self.X = rows.to_dense()
            values = self.X.reshape(-1)
        self.sum_of_squares = max(
            0.0, float(values @ values - n_samples * self.offset @ self.offset)
        )
        self._source = ArrayRows(self.X, None, rows.n_jobs, float)
        self._n_jobs = rows.n_jobs

    def _work(self, factor: Floats) -> float:
        return self.X.size * (8 + factor.size / len(factor))

    def matmul(self, V: Floats) -> Floats:
        """Return Z·V."""
        parts = self._source.map(lambda block: block.X @ V, self._work(V))
        return np.concatenate(parts) - self.offset @ V

    def transposed_matmul(self, U: Floats) -> Floats:
        """Return Zᵀ·U."""
        if self.is_sparse:  # each block would give a long sum for little work
            product = self.X.T @ U
        else:
            product = self._source.total(lambda block: U[block.span].T @ block.X, self._work(U)).T
        return product - np.multiply.outer(self.offset, U.sum(axis=0))

    def scatter_matvec(self, v: Floats) -> Floats:
        """Return Zᵀ·Z·v in one pass. It is Xᵀ·Z·v, since Z's columns sum to zero."""

        def add_block(block: Block, chunks: Chunks) -> None:
            constant = -float(self.offset @ v)
            gram_product(chunks, access(block.X), block.sample_weight, frozen(v), constant)

        return self._source.sum_chunks(add_block, len(v), self._work(v))

    def gram(self) -> Floats:
        """Return Z·Zᵀ."""
        if self.is_sparse:
            return double_centre((self.X @ self.X.T).toarray())
        return row_gram(self.X, self._n_jobs)

    def components_within(self, basis: Floats, k: int) -> PrincipalComponents:
        """Return the components, given orthonormal columns that span their left vectors."""
        found = components_by_svd(self.transposed_matmul(basis).T, k)
        return found._replace(sum_of_squares=self.sum_of_squares)


def _by_gram(Z: _CentredMatrix, k: int) -> PrincipalComponents:
    """Take the eigenvectors of Z·Zᵀ or, if they are many or not accurate, work on Z itself."""
    n_samples, n_features = Z.shape
    require_memory(
        24 * n_samples**2 + 32 * k * n_features, f"Finding {k:,} components of {n_samples:,} rows"
    )
    if not Z.is_sparse and 2 * k > n_samples:
        return components_by_svd(Z.X, k)
    values, left_vectors = top_eigenpairs(Z.gram(), k)
    if are_accurate(values) or (Z.is_sparse and not Z.sum_of_squares):
        return Z.components_within(left_vectors, k)
    if not Z.is_sparse:
        return components_by_svd(Z.X, k)
    if 2 * k > n_samples:
        return Z.components_within(np.eye(n_samples), k)
    return _by_products(Z, k, Truncation(stream(0)))


def _by_lanczos(rows: CentredRows, k: int, truncation: Truncation) -> PrincipalComponents:
    """Run the Lanczos method on the smaller Gram matrix, which is formed only if that is cheap."""
    n_samples, n_features = rows.source.shape
    order, is_wide = min(n_samples, n_features), n_samples < n_features
    is_cheap = not rows.source.is_sparse and order <= MAX_GRAM_ORDER + GRAM_ORDER_PER_COMPONENT * k
    if is_cheap and not is_wide and (found := _eigenvectors_of(scatter_of(rows), k)) is not None:
        return found
    Z = _CentredMatrix(rows)
    if not Z.sum_of_squares:  # ARPACK fails on a zero matrix
        return _by_randomised_svd(Z, k, truncation)
    if is_cheap and is_wide:
        values, vectors = top_eigenpairs(Z.gram(), k)
        if are_accurate(values):
            return Z.components_within(vectors, k)
    return _by_products(Z, k, truncation)


def _by_products(Z: _CentredMatrix, k: int, truncation: Truncation) -> PrincipalComponents:
    """Run the Lanczos method on products with Z, in which small columns keep their digits."""
    order, is_wide = min(Z.shape), Z.shape[0] < Z.shape[1]

    def matvec(v: Floats) -> Floats:
        return Z.matmul(Z.transposed_matmul(v)) if is_wide else Z.scatter_matvec(v)

    operator = sparse.linalg.LinearOperator((order, order), matvec, dtype=float)
    _, vectors = lanczos(operator, k, truncation.rng, truncation.tol**2)
    return Z.components_within(_orthonormal(vectors if is_wide else Z.matmul(vectors)), k)


def _orthonormal(columns: Floats) -> Floats:
    return np.linalg.qr(columns).Q


def _by_randomised_svd(Z: _CentredMatrix, k: int, truncation: Truncation) -> PrincipalComponents:
    """Find Z's range by power iterations on random vectors (Halko, Martinsson and Tropp, 2011)."""
    n_vectors = min(k + truncation.n_oversamples, *Z.shape)
    right: Any = truncation.rng.normal(size=(Z.shape[1], n_vectors))
    for _ in range(truncation.n_power_iter or 0):
        right = _orthonormal(Z.transposed_matmul(_orthonormal(Z.matmul(right))))
    return Z.components_within(_orthonormal(Z.matmul(right)), k)


def principal_components(
    rows: CentredRows, n_components: int, truncation: Truncation | None
) -> PrincipalComponents:
    """Return the first components. Without a `truncation`, the whole problem is factorised."""
    source = rows.source
    solver = plan_pca(
        source.shape, source.size, source.is_sparse, n_components, truncation is not None
    )
    if solver is PCASolver.SCATTER:
        found = _by_scatter(rows, n_components)
    elif solver is PCASolver.GRAM:
        found = _by_gram(_CentredMatrix(rows), n_components)
    else:
        assert truncation is not None
        if truncation.n_power_iter is None:
            found = _by_lanczos(rows, n_components, truncation)
        else:
            found = _by_randomised_svd(_CentredMatrix(rows), n_components, truncation)
    return found._replace(components=flip_signs(found.components))


def minka_mle(variances: Floats, n_samples: int) -> int:
    """Return the number of components of greatest evidence, by Laplace's method (Minka, 2000)."""
    n_features = len(variances)
    spectrum = variances / (variances[0] or 1)
    rank = int((spectrum > 1e-15).sum())
    log_evidence = [-np.inf]
    for k in range(1, min(n_features, 1 + rank)):
        noise_variance = max(1e-15, spectrum[k:].mean())
        fitted = np.append(spectrum[:k], [noise_variance] * (n_features - k))
        i, j = np.triu_indices(k, 1, n_features)
        with np.errstate(divide="ignore", invalid="ignore"):
            hessian = (spectrum[i] - spectrum[j]) * (1 / fitted[j] - 1 / fitted[i]) * n_samples
            log_determinant = np.log(hessian).sum()
        halves = (n_features - np.arange(k)) / 2
        log_prior = (special.gammaln(halves) - halves * np.log(np.pi)).sum() - k * np.log(2)
        log_volume = (len(i) + k) * np.log(2 * np.pi) - log_determinant - k * np.log(n_samples)
        log_evidence.append(log_prior + (log_volume - n_samples * np.log(fitted).sum()) / 2)
    return max(1, int(np.nanargmax(log_evidence)))
