"""The truncated SVD: the leading right singular vectors of rows that are not centred.

`prefers_scatter` chooses between `by_scatter` and `by_search`. Call them inside
`single_threaded_blas`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.data.centring import CHUNK_VALUES, CentredRows, shifted_chunks
from fastml_kernels.data.rows import ArrayRows, Block
from fastml_kernels.factorization.products import Products
from fastml_kernels.factorization.subspace import subspace_iteration
from fastml_kernels.linalg.cholesky import MAX_GRAM_CONDITION
from fastml_kernels.linalg.gram import SPARSE_PRODUCT_COST
from fastml_kernels.linalg.linear_outputs import linear_outputs
from fastml_kernels.linalg.qr import tall_qr
from fastml_kernels.linalg.scatter import scatter_of
from fastml_kernels.projection.eigen import flip_signs, lanczos, top_eigenpairs
from fastml_kernels.projection.pca import are_accurate, components_by_svd
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.streams import stream

# Rows of up to so many features always take the scatter matrix, which is exact.
FEW_FEATURES = 128
# In multiply-adds of a matrix product: the eigenvectors of a matrix, for each unit of its order
# cubed; a stored value times one vector, dense and sparse; and reading a value.
EIGEN_COST, DENSE_COST, SPARSE_COST, READ_COST = 6, 1.5, 4, 16
# The Lanczos method takes about so many steps, and so many more for each component.
LANCZOS_STEPS, STEPS_PER_COMPONENT = 30, 3
# It multiplies a dense X of up to so many values whole. Blocks would cost more than threads gain.
MAX_WHOLE_VALUES = 2**21
# Deflation leaves the rounding of the largest singular value, which so many iterations remove.
POLISHING_ITERATIONS = 20


class Search(NamedTuple):
    """How to find a few components: by Lanczos or, given `n_iter`, by a randomised SVD."""

    tol: float
    n_iter: int | None
    n_oversamples: int


class Projection(NamedTuple):
    """The leading right singular vectors, and how the rows vary along them."""

    singular_values: Floats  # (n_components,), descending
    components: Floats  # (n_components, n_features)
    variances: Floats  # (n_components,)
    total_variance: float
    coordinates: Floats | None = None  # X·componentsᵀ, if the variances needed it


def prefers_scatter(X: Matrix, k: int, search: Search) -> bool:
    """Return whether the scatter matrix's eigenvectors cost less than the search's passes."""
    (n_samples, n_features), is_sparse = X.shape, sparse.issparse(X)
    if n_features <= FEW_FEATURES:
        return True
    n_pairs = X.size**2 / n_samples / 2
    of_scatter = n_pairs * (SPARSE_PRODUCT_COST if is_sparse else 1) + EIGEN_COST * n_features**3
    width = min(k + search.n_oversamples, n_samples, n_features)
    of_product = X.size * (READ_COST + width * (SPARSE_COST if is_sparse else DENSE_COST))
    of_search = (2 * (search.n_iter or 0) + 3) * (of_product + sum(X.shape) * width**2)
    if search.n_iter is None:
        of_search += (LANCZOS_STEPS + STEPS_PER_COMPONENT * k) * 2 * X.size * READ_COST
    return bool(of_scatter <= of_search)


def by_scatter(rows: CentredRows, k: int) -> Projection | None:
    """Take the eigenvectors of Xᵀ·X = Zᵀ·Z + n·mean·meanᵀ, where Z is the centred rows.

    If that would cost digits, take the SVD of Z's R factor under the row √n·mean. Columns far from
    zero then keep the digits of their differences. With many features, a search is quicker than
    that: return None.
    """
    n_samples = rows.source.shape[0]
    scatter = scatter_of(rows)
    mean_row = n_samples**0.5 * rows.mean
    squares, vectors = top_eigenpairs(scatter.gram + np.outer(mean_row, mean_row), k)
    if are_accurate(squares):
        values = np.sqrt(squares)
        deviations = ((scatter.gram @ vectors) * vectors).sum(axis=0).clip(0)
    elif len(mean_row) > FEW_FEATURES:
        return None
    else:
        R = tall_qr(rows, scatter=scatter).unpermuted
        values, components, _ = components_by_svd(np.vstack([mean_row, R]), k)
        vectors = components.T
        deviations = np.square(R @ vectors).sum(axis=0)
    total = float(scatter.gram.trace())
    return Projection(values, flip_signs(vectors.T), deviations / n_samples, total / n_samples)


def _gram_product(data: Products) -> Callable[[Floats], Floats]:
    """Return the product of a vector with the smaller of Xᵀ·X and X·Xᵀ, in float64."""
    X, is_wide = data.X, data.shape[0] < data.shape[1]
    if data.is_sparse or X.size <= MAX_WHOLE_VALUES:
        X = X.astype(float, copy=False) if data.is_sparse else np.ascontiguousarray(X, float)
        A, transposed = (X.T, X) if is_wide else (X, X.T)
        return lambda v: transposed @ (A @ v)
    if is_wide:
        return lambda v: data.matmul(data.transposed_matmul(v[:, None]))[:, 0]
    return lambda v: data.source.total(lambda block: (block.X @ v) @ block.X, READ_COST * X.size)


def _lanczos_vectors(data: Products, k: int, tol: float) -> tuple[Floats, bool]:
    """Return k eigenvectors of the smaller Gram matrix, and whether they needed deflation.

    Those whose values are lost in the rounding of the largest are found again, by deflation.
    """
    order, gram_product = min(data.shape), _gram_product(data)
    locked = np.empty((order, 0))

    def deflated(v: Floats) -> Floats:
        if not locked.size:
            return v
        v = v - locked @ (v @ locked)
        return v - locked @ (v @ locked)  # which removes the rounding of the first time

    def matvec(v: Floats) -> Floats:
        return deflated(gram_product(deflated(v) / data.max_abs) / data.max_abs)

    operator = sparse.linalg.LinearOperator((order, order), matvec, dtype=float)
    rng = stream(0)
    while (n_left := k - locked.shape[1]) > 0:
        if not (data.max_abs and matvec(rng.normal(size=order)).any()):  # ARPACK would fail
            return np.hstack([locked, rng.normal(size=(order, n_left))]), False
        values, vectors = lanczos(operator, n_left, rng, tol**2)
        is_found = values >= min(values[-1], values[-1] / MAX_GRAM_CONDITION)
        locked = np.hstack([locked, vectors[:, is_found][:, ::-1]])
    return locked, len(values) < k


def _variances(X: Matrix, n_jobs: int | None) -> Floats:
    """Return each column's variance, from one pass about an origin amid the rows."""
    if not sparse.issparse(X) and X.size <= CHUNK_VALUES:
        return np.subtract(X, X[0], dtype=float, order="C").var(axis=0)
    rows = CentredRows(ArrayRows(X, None, n_jobs))

    def moments(block: Block) -> Floats:
        sums = np.zeros((2, X.shape[1]))
        for _, chunk in shifted_chunks(block, rows.origin):
            if sparse.issparse(chunk):
                sums[0] += np.bincount(chunk.indices, chunk.data, X.shape[1])
                sums[1] += np.bincount(chunk.indices, chunk.data**2, X.shape[1])
            else:
                sums[0] += chunk.sum(axis=0)
                sums[1] += np.einsum("ij,ij->j", chunk, chunk)
        return sums

    means, squares = rows.source.total(moments, 16 * X.size) / X.shape[0]
    return (squares - means**2).clip(0)


def _signs(vectors: Floats) -> Floats:
    """Return the signs that `flip_signs` gives to long columns, from their extremes alone."""
    highest, lowest = vectors.max(axis=0), vectors.min(axis=0)
    signs = np.where(highest >= -lowest, 1.0, -1.0)
    for j in np.flatnonzero(abs(highest + lowest) < 1e-6 * highest):  # it settles near ties
        signs[j] = np.sign(flip_signs(vectors[None, :, j])[0] @ vectors[:, j])
    return signs


def by_search(
    data: Products, k: int, search: Search, rng: np.random.RandomState, advance: Advance
) -> Projection:
    """Find the components from products with X alone. `advance` is told of each iteration."""
    width = min(k + search.n_oversamples, *data.shape)
    require_memory(32 * sum(data.shape) * width, f"Finding {k:,} components")
    if search.n_iter is None:
        data.widen()
        start, was_deflated = _lanczos_vectors(data, k, search.tol)
        if was_deflated:
            start = np.hstack([start, stream(0).normal(size=(len(start), width - k))])
        found = subspace_iteration(data, start, k, POLISHING_ITERATIONS if was_deflated else 0)
    else:
        start = rng.normal(size=(min(data.shape), width))
        found = subspace_iteration(data, start, k, search.n_iter, advance)
    vectors = found.right.formed(data.n_jobs)
    signs = _signs(vectors)
    components = np.multiply(vectors, signs, out=vectors).T
    if data.shape[0] < data.shape[1] and not data.is_narrow:  # then X·V is exactly U·Σ
        scaled = found.left.mixing * (signs * found.singular_values)
        coordinates = found.left._replace(mixing=scaled).formed(data.n_jobs)
    elif data.is_sparse:
        coordinates = data.matmul(vectors)
    else:
        coordinates = linear_outputs(data.X, components, np.transpose, data.n_jobs)
    variances = _variances(coordinates, data.n_jobs)
    total = float(_variances(data.X, data.n_jobs).sum())
    return Projection(found.singular_values, components, variances, total, coordinates)
