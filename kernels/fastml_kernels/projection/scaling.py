"""Multidimensional scaling: points whose distances are near to given dissimilarities."""

from typing import NamedTuple

import numpy as np

from fastml_kernels.data.rows import ordered_total
from fastml_kernels.projection.principal import double_centred, signed, top_eigen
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

PAIRS_AT_ONCE = 2**18


def classical(dissimilarities: Floats, k: int) -> tuple[Floats, Floats]:
    """Return points, and the eigenvalues of their inner products (Zhou, 10.2).

    An axis whose eigenvalue is negative stays at zero. Call it inside `single_threaded_blas`.
    """
    products = double_centred(np.square(dissimilarities, dtype=float))
    values, vectors = top_eigen(np.multiply(products, -0.5, out=products), k)
    return signed(vectors.T).T * np.sqrt(values.clip(0)), values


@kernel
def _pull(
    wanted: Floats, first: int, axes: Floats, ratios: Floats, out: Floats
) -> tuple[float, float]:
    """Write Σⱼ (δᵢⱼ / dᵢⱼ)·(xᵢ − xⱼ) / n for some points i. Return their Σ (d − δ)² and Σ d².

    `wanted` is their lines of δ. `axes` and `out` are (dimensions, points).
    """
    width, n = lanes(axes), axes.shape[1]
    stress = size = zero = zeros(axes, width)
    numbers = convert(lane_numbers(zero), axes)
    for line in range(len(wanted)):
        i = first + line
        for j in range(0, n, width):
            square = zero
            for a in range(len(axes)):
                gap = load_masked(axes, (a, j), width, n - j) - axes[a, i]
                square = fma(gap, gap, square)
            square = where(numbers < n - j, square, 0)
            goal = load_masked(wanted, (line, j), width, n - j)
            distance = sqrt(square)
            stress, size = fma(distance - goal, distance - goal, stress), size + square
            store_masked(ratios, j, where(distance > 0, goal / distance, 0), n - j)
        for a in range(len(axes)):
            total = zero
            for j in range(0, n, width):
                gap = axes[a, i] - load_masked(axes, (a, j), width, n - j)
                total = fma(load_masked(ratios, j, width, n - j), gap, total)
            out[a, i] = lane_sum(total) / n
    return lane_sum(stress) / 2, lane_sum(size) / 2


def guttman(
    wanted: Floats, points: Floats, n_jobs: int | None = None
) -> tuple[Floats, float, float]:
    """Return the next points, whose stress is no higher, and these points' stress and Σ d²."""
    axes, out, n = frozen(points.T, float), np.empty(points.T.shape), len(points)

    def of_lines(cut: slice) -> tuple[float, float]:
        return _pull(frozen(wanted[cut], float), cut.start, axes, np.empty(n), out)

    n_threads = thread_count(n_jobs, n * n * (16 + 4 * len(axes)))
    stress, size = ordered_total(of_lines, spans(n, PAIRS_AT_ONCE / n), n_threads)
    return out.T, stress, size


class Ranks:
    """Non-metric scaling keeps only the order of the dissimilarities. A zero is a missing one."""

    def __init__(self, dissimilarities: Floats) -> None:
        i, j = np.nonzero(np.triu(dissimilarities, 1))
        order = dissimilarities[i, j].argsort(kind="stable")
        self._pairs, self._n = (i[order], j[order]), len(dissimilarities)
        self._counts = np.unique(dissimilarities[self._pairs], return_counts=True)[1]

    def disparities(self, points: Floats) -> Floats:
        """Return the values in that order nearest to the points' distances, at a fixed size."""
        from scipy.optimize import isotonic_regression  # slow to import
        from scipy.spatial.distance import cdist

        out, counts = cdist(points, points), self._counts
        if len(counts):
            means = np.add.reduceat(out[self._pairs], counts.cumsum() - counts) / counts
            out[self._pairs] = out.T[self._pairs] = isotonic_regression(
                means, weights=counts
            ).x.repeat(counts)
        return out * (np.sqrt(self._n * (self._n - 1)) / (np.linalg.norm(out) or 1))


class Layout(NamedTuple):
    """Points, their stress Σ (d − δ)² and Σ d², and how the iterations ended."""

    points: Floats
    stress: float
    size: float
    n_iter: int
    converged: bool


def majorise(
    wanted: Floats,
    points: Floats,
    ranks: Ranks | None,
    eps: float,
    max_iter: int,
    n_jobs: int | None,
    advance: Advance,
) -> Layout:
    """SMACOF (de Leeuw, 1977): step until the stress falls by less than `eps` of Σ d²."""
    following, before = guttman(wanted, points, n_jobs)[0], np.inf
    for n_iter in range(1, max_iter + 1):
        points = following
        following, stress, size = guttman(
            ranks.disparities(points) if ranks else wanted, points, n_jobs
        )
        advance(1)
        if before - stress < eps * size or not stress or not size:
            return Layout(points, stress, size, n_iter, True)
        before = stress
    return Layout(points, stress, size, max_iter, False)
