"""The exact gradient for a dense P, in float64 and in any number of dimensions."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from fastml_kernels.runtime.arrays import Floats, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for
from fastml_kernels.runtime.simd import (
    convert,
    fma,
    lane_numbers,
    lane_sum,
    lanes,
    load,
    load_masked,
    log,
    sqrt,
    store,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, parallel_map, spans
from fastml_kernels.tsne.cells import PADDING

ROWS_PER_TASK = 16


class RowSums(NamedTuple):
    """Each point's sums over all the others."""

    attraction: Floats  # (n_samples, n_components)
    repulsion: Floats
    kernel: Floats  # (n_samples,): Σ w
    cross_entropy: Floats  # (n_samples,): −Σ p·log w


@inline
def _sum_row(
    P: Floats, coordinates: Floats, i: int, with_divergence: bool, strengths: Floats, out: RowSums
) -> None:
    width, n, dof = lanes(P), len(P), max(len(coordinates) - 1, 1)
    total = logs = zero = zeros(P, width)
    lane = convert(lane_numbers(zero), P)
    for j in range(0, n, width):
        squares = zero
        for k in range(len(coordinates)):
            difference = coordinates[k, i] - load(coordinates, (k, j), width)
            squares = fma(difference, difference, squares)
        a, p = fma(squares, 1 / dof, 1), load_masked(P, (i, j), width, n - j)
        w = inverse = where((lane < n - j) & (lane != i - j), 1 / a, 0)
        if dof % 2 == 0:
            w *= sqrt(inverse)
        for _ in range((dof - 1) // 2):
            w *= inverse
        store(strengths, (0, j), p * inverse)
        store(strengths, (1, j), w * inverse)
        total += w
        if with_divergence:
            logs = fma(p, log(a), logs)
    out.kernel[i], out.cross_entropy[i] = lane_sum(total), lane_sum(logs) * (dof + 1) / 2
    for k in range(len(coordinates)):
        attraction = repulsion = zero
        for j in range(0, n, width):
            difference = coordinates[k, i] - load(coordinates, (k, j), width)
            attraction = fma(load(strengths, (0, j), width), difference, attraction)
            repulsion = fma(load(strengths, (1, j), width), difference, repulsion)
        out.attraction[i, k], out.repulsion[i, k] = lane_sum(attraction), lane_sum(repulsion)


@inline
def _sum_block(
    task: int,
    thread: int,
    bounds: tuple[int, int],
    P: Floats,
    coordinates: Floats,
    with_divergence: bool,
    workspace: Floats,
    out: RowSums,
) -> None:
    first = bounds[0] + task * ROWS_PER_TASK
    for i in range(first, min(first + ROWS_PER_TASK, bounds[1])):
        _sum_row(P, coordinates, i, with_divergence, workspace[thread], out)


@kernel
def _sum_rows(
    team: Team,
    bounds: tuple[int, int],
    P: Floats,
    coordinates: Floats,
    with_divergence: bool,
    workspace: Floats,
    out: RowSums,
) -> None:
    """Write the sums of some points. `coordinates` is (n_components, n_samples + PADDING)."""
    n_tasks = -((bounds[0] - bounds[1]) // ROWS_PER_TASK)
    arguments = bounds, P, coordinates, with_divergence, workspace, out
    parallel_for(team, n_tasks, _sum_block, arguments)


class DenseGradient:
    """The gradient from every pair of points, which keep their `order`."""

    def __init__(self, P: Floats, n_components: int, team: Team) -> None:
        n_samples = len(P)
        self.order = np.arange(n_samples)
        self._P, self._team = frozen(P), team
        self._coordinates = np.zeros((n_components, n_samples + PADDING))
        self._workspace = np.empty((team.n_threads, 2, n_samples + PADDING))
        self._sums = RowSums(*np.empty((2, n_samples, n_components)), *np.empty((2, n_samples)))
        rows_per_call = WORK_PER_CALL / (n_samples * (10 + 4 * n_components))
        self._calls = spans(n_samples, rows_per_call * team.n_threads)
        blocks = spans(n_samples, rows_per_call / 8)
        entropies = parallel_map(lambda span: special.entr(P[span]).sum(), blocks, team.n_threads)
        self._entropy = math.fsum(entropies)

    def __call__(
        self, points: Floats, exaggeration: float, with_divergence: bool
    ) -> tuple[Floats, float]:
        """Return the gradient for an exaggerated P, and the plain KL divergence or else NaN."""
        coordinates, workspace, sums = self._coordinates, self._workspace, self._sums
        coordinates[:, : len(points)] = points.T
        for span in self._calls:
            check_interrupt()
            bounds = span.start, span.stop
            _sum_rows(self._team, bounds, self._P, coordinates, with_divergence, workspace, sums)
        dof = max(len(coordinates) - 1, 1)
        normaliser = max(float(sums.kernel.sum()), 1e-300)
        forces = exaggeration * sums.attraction - sums.repulsion / normaliser
        divergence = math.nan
        if with_divergence:
            divergence = float(sums.cross_entropy.sum()) - self._entropy + math.log(normaliser)
        return (2 * dof + 2) / dof * forces, divergence
