"""The leading eigenvectors of a symmetric matrix A, from few products with blocks of vectors.

It suits a matrix whose entries cost more to make than to multiply. Each step extends an orthonormal
basis by a block, and finds the best approximations within it (Rayleigh–Ritz). If the next block is
their residuals A·u − θ·u, the basis spans block Lanczos's Krylov space. With a preconditioner,
it is Davidson's method. Use it inside `single_threaded_blas`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml_kernels.projection.tall_products import inner_products, tall_product
from fastml_kernels.runtime.arrays import Floats

# The basis restarts at so many blocks, or so many columns if that is more. A larger one saves
# products, and costs more in each step.
MIN_BLOCKS, MIN_COLUMNS = 6, 192
# Below this eigenvalue of their Gram matrix, unit vectors do not determine a direction.
MIN_INDEPENDENCE = 1e-13
# Above this one, a single orthogonalisation of them is exact but for rounding.
AMPLE_INDEPENDENCE = 0.25
MAX_ORTHOGONALISATIONS = 6


class RitzPairs(NamedTuple):
    """Approximate eigenvalues θ, descending, with vectors u and residuals A·u − θ·u as columns."""

    values: Floats
    vectors: Floats
    residuals: Floats
    matrix_norm: float  # the largest |θ| of all


def basis_capacity(n: int, width: int) -> int:
    """Return the most columns of the basis."""
    return max(MIN_BLOCKS * width, min(MIN_COLUMNS, n // 3))


def _orthonormal_extension(
    basis: Floats, block: Floats, rng: np.random.Generator, n_jobs: int | None
) -> Floats:
    """Return orthonormal columns that span what the block adds to the basis, or random ones."""
    for _ in range(MAX_ORTHOGONALISATIONS):
        largest = abs(block).max(axis=0)
        block = block / np.where(largest > 0, largest, 1)  # so that no square overflows
        norms = np.sqrt(np.einsum("ij,ij->j", block, block)).clip(min=1)
        block -= tall_product(basis, inner_products(basis, block, n_jobs), n_jobs)
        values, vectors = np.linalg.eigh(
            inner_products(block, block, n_jobs) / norms / norms[:, None]
        )
        whitening = vectors / norms[:, None] / np.sqrt(values.clip(min=MIN_INDEPENDENCE))
        block = tall_product(block, whitening, n_jobs)
        if values[0] > AMPLE_INDEPENDENCE:
            break
        is_lost = values < MIN_INDEPENDENCE
        block[:, is_lost] = rng.standard_normal((len(block), np.count_nonzero(is_lost)))
    return block


class BlockKrylov:
    """A basis and its product with A, whose order n must be above `MIN_BLOCKS` times `width`."""

    def __init__(
        self,
        multiply: Callable[[Floats], Floats],
        n: int,
        width: int,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> None:
        self.n_restarts = 0
        self._multiply = multiply
        self._rng = rng
        self._n_jobs = n_jobs
        self._width = width
        self._size = 0
        capacity = basis_capacity(n, width)
        # By columns, so that the memory of blocks that are never needed is never touched.
        self._basis = np.empty((n, capacity), order="F")
        self._images = np.empty_like(self._basis)  # A·basis
        self._projected = np.zeros((capacity, capacity))  # basisᵀ·A·basis, its lower triangle

    def extend(self, block: Floats) -> RitzPairs:
        """Add up to `width` vectors to the basis, and return the `width` leading Ritz pairs."""
        width, n_jobs = self._width, self._n_jobs
        block = _orthonormal_extension(self._basis[:, : self._size], block, self._rng, n_jobs)
        image = self._multiply(block)
        new = slice(self._size, self._size + block.shape[1])
        self._size = new.stop
        basis, images = self._basis[:, : self._size], self._images[:, : self._size]
        projected = self._projected[: self._size, : self._size]
        basis[:, new] = block
        images[:, new] = image
        projected[new] = inner_products(image, basis, n_jobs)

        all_values, coordinates = np.linalg.eigh(projected)
        values = all_values[::-1][:width]
        leading = np.ascontiguousarray(coordinates[:, ::-1][:, :width])
        vectors = tall_product(basis, leading, n_jobs)
        residuals = tall_product(images, leading, n_jobs) - vectors * values
        if self._size + width > len(self._projected):
            # The smallest are kept too, or the next blocks would have to find them again.
            kept = np.r_[: self._size // 12, 2 * self._size // 3 : self._size]
            self._restart(all_values[kept], coordinates[:, kept])
        return RitzPairs(values, vectors, residuals, abs(all_values).max())

    def _restart(self, values: Floats, coordinates: Floats) -> None:
        """Make these Ritz vectors the basis."""
        size = len(values)
        for columns in (self._basis, self._images):
            columns[:, :size] = tall_product(columns[:, : self._size], coordinates, self._n_jobs)
        self._size = size
        self._projected[:size, :size] = np.diag(values)
        self.n_restarts += 1
