"""Nyström's approximation of a centred kernel matrix, to start and to speed an eigensolver.

With C the kernel's columns for a sample of rows, the *landmarks*, and W their own kernel matrix,
K ≈ C·W⁺·Cᵀ = U·Λ·Uᵀ. Use it inside `single_threaded_blas`.
"""

import numpy as np

from fastml_kernels.projection.eigen import double_centre
from fastml_kernels.projection.kernel_tiles import TILE_SIDE, VALUE_COST, Tiles
from fastml_kernels.projection.tall_products import inner_products, tall_product
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

# Cᵀ·C squares the condition number, so eigenvalues below this fraction of the largest are dropped.
MIN_RELATIVE_EIGENVALUE = 1e-7
# An estimate of θ − Λ is taken to be at least this fraction of θ.
MIN_RELATIVE_GAP = 0.05


def _significant_eigenpairs(matrix: Floats) -> tuple[Floats, Floats]:
    values, vectors = np.linalg.eigh(matrix)
    kept = np.flatnonzero(values > max(0, MIN_RELATIVE_EIGENVALUE * values[-1]))[::-1]
    return values[kept], vectors[:, kept]


class Nystrom:
    """The approximation for an eigensolver whose blocks have `width` columns."""

    def __init__(
        self, tiles: Tiles, n: int, n_landmarks: int, width: int, n_jobs: int | None
    ) -> None:
        self._width = width
        self._n_jobs = n_jobs
        step = n // n_landmarks
        landmarks = slice(0, step * n_landmarks, step)
        C = np.empty((n, n_landmarks))

        def fill(rows: slice) -> None:
            out = np.empty((n_landmarks, rows.stop - rows.start))
            tile = tiles(landmarks, rows, out)
            C[rows] = (tile - tile.mean(axis=0)).T

        parallel_map(fill, spans(n, TILE_SIDE), thread_count(n_jobs, VALUE_COST * C.size))
        C -= C.mean(axis=0)
        values, vectors = _significant_eigenpairs(double_centre(C[landmarks].copy()))
        whitening = vectors / np.sqrt(values)
        self._values = values
        if len(values):
            scatter = whitening.T @ inner_products(C, C, n_jobs) @ whitening
            self._values, rotation = _significant_eigenpairs(scatter)
            whitening = whitening @ rotation / np.sqrt(self._values)
        self._C = C
        self._to_vectors = whitening  # U = C·this

    def start(self, noise: float, rng: np.random.Generator) -> Floats:
        """Return a block of U's leading columns, plus random vectors of length `noise`.

        Those have a part along every eigenvector, even that of a group that has no landmark.
        """
        n = len(self._C)
        block = rng.normal(0, noise / np.sqrt(n), (n, self._width))
        leading = tall_product(self._C, self._to_vectors[:, : self._width], self._n_jobs)
        block[:, : leading.shape[1]] += leading
        return block

    def precondition(self, values: Floats, residuals: Floats) -> Floats:
        """Return θ·(θ·I − U·Λ·Uᵀ)⁻¹·r for each Ritz value θ and residual r.

        U's leading columns are left out: the eigensolver's basis has them.
        """
        to_vectors = self._to_vectors[:, self._width :]
        tail = self._values[self._width :, None]
        gaps = np.maximum(values - tail, MIN_RELATIVE_GAP * np.maximum(values, tail))
        coordinates = to_vectors.T @ inner_products(self._C, residuals, self._n_jobs)
        coefficients = to_vectors @ (coordinates * (tail / gaps))
        return residuals + tall_product(self._C, coefficients, self._n_jobs)
