"""Multidimensional scaling: points whose distances are near to given dissimilarities δ.

Classical MDS takes the eigenvectors of the inner products that δ implies. SMACOF minimises the
stress Σ (dᵢⱼ − δᵢⱼ)² over the pairs of points, by majorisation (de Leeuw, 1977).
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.data.ordered_sums import ordered_total
from fastml_kernels.projection.eigen import double_centre, flip_signs, top_eigenpairs
from fastml_kernels.runtime.arrays import Floats, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.simd import (
    convert,
    fma,
    lane_numbers,
    lane_sum,
    lanes,
    load_masked,
    sqrt,
    store_masked,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import spans, thread_count

# The pairs of points in one task. More spend less time in Python; fewer divide more evenly.
PAIRS_PER_TASK = 2**18


def classical_mds(dissimilarities: Floats, n_components: int) -> tuple[Floats, Floats]:
    """Return points, and the eigenvalues of their inner products (Zhou, 10.2).

    A coordinate whose eigenvalue is negative stays at zero. Call it inside `single_threaded_blas`.
    """
    inner_products = double_centre(np.square(dissimilarities, dtype=float))
    inner_products *= -0.5
    eigenvalues, vectors = top_eigenpairs(inner_products, n_components)
    return flip_signs(vectors.T).T * np.sqrt(eigenvalues.clip(0)), eigenvalues


@kernel
def _guttman_rows(
    dissimilarities: Floats, first: int, coordinates: Floats, ratios: Floats, out: Floats
) -> tuple[float, float]:
    """Write the Guttman transform, out[:, i] = Σⱼ (δᵢⱼ / dᵢⱼ)·(xᵢ − xⱼ) / n, of some points i.

    `dissimilarities` is δ's rows from `first` on. `coordinates` and `out` are (n_components, n),
    and `ratios` is (n,) workspace. Return these rows' halves of Σ (d − δ)² and Σ d².
    """
    width, n = lanes(coordinates), coordinates.shape[1]
    stress = squared_distances = zero = zeros(coordinates, width)
    lane = convert(lane_numbers(zero), coordinates)
    for row in range(len(dissimilarities)):
        i = first + row
        for j in range(0, n, width):
            squared = zero
            for k in range(len(coordinates)):
                difference = load_masked(coordinates, (k, j), width, n - j) - coordinates[k, i]
                squared = fma(difference, difference, squared)
            squared = where(lane < n - j, squared, 0)
            target = load_masked(dissimilarities, (row, j), width, n - j)
            distance = sqrt(squared)
            stress = fma(distance - target, distance - target, stress)
            squared_distances += squared
            store_masked(ratios, j, where(distance > 0, target / distance, 0), n - j)
        for k in range(len(coordinates)):
            total = zero
            for j in range(0, n, width):
                difference = coordinates[k, i] - load_masked(coordinates, (k, j), width, n - j)
                total = fma(load_masked(ratios, j, width, n - j), difference, total)
            out[k, i] = lane_sum(total) / n
    return lane_sum(stress) / 2, lane_sum(squared_distances) / 2


def guttman_transform(
    dissimilarities: Floats, points: Floats, n_jobs: int | None = None
) -> tuple[Floats, float, float]:
    """Return the next points, whose stress is no higher, and these points' stress and Σ d²."""
    n_samples, n_components = points.shape
    coordinates = frozen(points.T, float)
    out = np.empty(coordinates.shape)

    def of_rows(span: slice) -> tuple[float, float]:
        rows = frozen(dissimilarities[span], float)
        return _guttman_rows(rows, span.start, coordinates, np.empty(n_samples), out)

    n_threads = thread_count(n_jobs, n_samples**2 * (16 + 4 * n_components))
    tasks = spans(n_samples, PAIRS_PER_TASK / n_samples)
    stress, squared_distances = ordered_total(of_rows, tasks, n_threads)
    return out.T, stress, squared_distances


class RankOrder:
    """The order of the dissimilarities, which is all that non-metric MDS keeps of them.

    A zero is a missing value.
    """

    def __init__(self, dissimilarities: Floats) -> None:
        i, j = np.nonzero(np.triu(dissimilarities, 1))
        order = dissimilarities[i, j].argsort(kind="stable")
        self._pairs = i[order], j[order]
        _, self._tie_counts = np.unique(dissimilarities[self._pairs], return_counts=True)

    def disparities(self, points: Floats) -> Floats:
        """Return the isotonic regression of the points' distances, scaled to a mean square of 1."""
        from scipy.optimize import isotonic_regression  # slow to import
        from scipy.spatial.distance import cdist

        out, counts = cdist(points, points), self._tie_counts
        if len(counts):
            means = np.add.reduceat(out[self._pairs], counts.cumsum() - counts) / counts
            fitted = isotonic_regression(means, weights=counts).x
            out[self._pairs] = out.T[self._pairs] = fitted.repeat(counts)
        n_samples = len(points)
        return out * (np.sqrt(n_samples * (n_samples - 1)) / (np.linalg.norm(out) or 1))


class Embedding(NamedTuple):
    """Points, and how the iterations ended."""

    points: Floats
    stress: float  # Σ (d − δ)²
    squared_distances: float  # Σ d²
    n_iter: int
    converged: bool


def smacof(
    dissimilarities: Floats,
    points: Floats,
    rank_order: RankOrder | None,
    eps: float,
    max_iter: int,
    n_jobs: int | None,
    advance: Advance,
) -> Embedding:
    """Repeat the Guttman transform until the stress falls by less than `eps` times Σ d².

    Given a `rank_order`, the scaling is non-metric: disparities take the place of δ.
    """
    next_points, _, _ = guttman_transform(dissimilarities, points, n_jobs)
    previous_stress = np.inf
    for n_iter in range(1, max_iter + 1):
        points = next_points
        targets = rank_order.disparities(points) if rank_order else dissimilarities
        next_points, stress, squared_distances = guttman_transform(targets, points, n_jobs)
        advance(1)
        is_degenerate = not stress or not squared_distances
        if is_degenerate or previous_stress - stress < eps * squared_distances:
            return Embedding(points, stress, squared_distances, n_iter, converged=True)
        previous_stress = stress
    return Embedding(points, stress, squared_distances, max_iter, converged=False)
