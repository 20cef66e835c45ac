"""The gradient for a sparse P: attraction along its entries, in float32, and fast repulsion."""

import math
from typing import Any

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, SparseRows, frozen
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
    reinterpret,
    sqrt,
    take,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans
from fastml_kernels.tsne.cells import PADDING
from fastml_kernels.tsne.repulsion import Repulsion

ROWS_PER_TASK = 128
# The entries of P in one call of a kernel, for each thread.
ENTRIES_PER_CALL = 2**24


@kernel
def _renumber_rows(
    P: SparseRows, order: Ints, ranks: Ints, bounds: tuple[int, int], out: SparseRows
) -> None:
    """Write some rows of P[order][:, order] to `out`, whose starts are given."""
    for i in range(bounds[0], bounds[1]):
        shift = P.starts[order[i]] - out.starts[i]
        for entry in range(out.starts[i], out.starts[i + 1]):
            out.columns[entry] = ranks[P.columns[entry + shift]]
            out.values[entry] = P.values[entry + shift]


def _renumbered(P: Matrix, order: Ints, n_threads: int) -> SparseRows:
    """Return P[order][:, order], with zeros after its last entry."""
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    source = SparseRows(frozen(P.indptr, np.int64), frozen(P.indices, np.int32), frozen(P.data))
    starts = np.append(0, np.diff(source.starts)[order].cumsum())
    size = P.nnz + PADDING
    out = SparseRows(starts, np.zeros(size, np.int32), np.zeros(size, np.float32))
    parallel_map(
        lambda span: _renumber_rows(source, order, ranks, (span.start, span.stop), out),
        spans(len(order), 32 * ROWS_PER_TASK),
        n_threads,
    )
    return out


@inline
def _attract_row(
    P: SparseRows, coordinates: Floats, pairs: Ints, i: int, is_3d: bool, with_divergence: bool
) -> tuple[Any, Any, Any, Any]:
    """Return vectors whose lanes add up to a point's attraction, and to Σⱼ pᵢⱼ·log(pᵢⱼ / wᵢⱼ)."""
    width, stop = lanes(coordinates), P.starts[i + 1]
    force_x = force_y = force_z = divergence = zero = zeros(coordinates, width)
    own = (3 if is_3d else 2) * i
    x, y = coordinates[own], coordinates[own + 1]
    z = coordinates[own + 2] if is_3d else np.float32(0)
    for entry in range(P.starts[i], stop, width):
        p = where(lane_numbers(zero) < stop - entry, load(P.values, entry, width), 0)
        if is_3d:
            places = 3 * load_masked(P.columns, entry, width, stop - entry)
            dx, dy = x - take(coordinates, places), y - take(coordinates[1:], places)
            dz = z - take(coordinates[2:], places)
            a = fma(fma(dx, dx, fma(dy, dy, dz * dz)), 0.5, 1)
            strength = p / a
            force_z = fma(strength, dz, force_z)
        else:
            # Nothing else reads this vector of columns, so the compiler loads each one directly.
            both = take(pairs, load(P.columns, entry, width))
            dx = x - reinterpret(convert(both, P.columns))
            dy = y - reinterpret(convert(both >> 32, P.columns))
            a = fma(dx, dx, fma(dy, dy, 1))
            strength = p / a
        force_x, force_y = fma(strength, dx, force_x), fma(strength, dy, force_y)
        if with_divergence:
            ratio = p * a * sqrt(a) if is_3d else p * a
            divergence = fma(p, log(where(p > 0, ratio, 1)), divergence)
    return force_x, force_y, force_z, divergence


@inline
def _attract_block(
    task: int,
    thread: int,
    first_block: int,
    P: SparseRows,
    coordinates: Floats,
    pairs: Ints,
    factors: tuple[float, float],
    with_divergence: bool,
    forces: Floats,
    totals: Floats,
) -> None:
    block, is_3d, total = first_block + task, forces.shape[1] == 3, 0.0
    attraction, repulsion = factors
    for i in range(block * ROWS_PER_TASK, min((block + 1) * ROWS_PER_TASK, len(forces))):
        x, y, z, divergence = _attract_row(P, coordinates, pairs, i, is_3d, with_divergence)
        forces[i, 0] = attraction * lane_sum(x) - repulsion * forces[i, 0]
        forces[i, 1] = attraction * lane_sum(y) - repulsion * forces[i, 1]
        if is_3d:
            forces[i, 2] = attraction * lane_sum(z) - repulsion * forces[i, 2]
        if with_divergence:
            total += lane_sum(divergence)
    totals[block] = total


@kernel
def _attract(
    team: Team,
    blocks: tuple[int, int],
    P: SparseRows,
    coordinates: Floats,
    pairs: Ints,
    factors: tuple[float, float],
    with_divergence: bool,
    forces: Floats,
    totals: Floats,
) -> None:
    """Replace the repulsion in some blocks of `forces` by the gradient.

    That is factors[0]·attraction − factors[1]·repulsion. `coordinates` is the points, flattened,
    and `pairs` is the same memory as int64, so that one load fetches a point in the plane.
    `totals` gets each block's Σ p·log(p / w), if the divergence is wanted.
    """
    arguments = blocks[0], P, coordinates, pairs, factors, with_divergence, forces, totals
    parallel_for(team, blocks[1] - blocks[0], _attract_block, arguments)


class SparseGradient:
    """The gradient in up to three dimensions, for points that are given in `order`.

    That order keeps neighbours close in memory, while they stay near where they are in `points`.
    """

    def __init__(self, P: Matrix, points: Floats, angle: float, team: Team) -> None:
        n_samples, self._n_components = points.shape
        self._team, self._repulsion = team, Repulsion(n_samples, angle, team)
        self.order = self._repulsion.local_order(self._padded(points))
        self._P = _renumbered(P, self.order, team.n_threads)
        self._forces = np.empty((n_samples, max(self._n_components, 2)), np.float32)
        self._totals = np.empty(-(-n_samples // ROWS_PER_TASK))
        n_calls = max(1, P.nnz / (ENTRIES_PER_CALL * team.n_threads))
        self._calls = spans(len(self._totals), len(self._totals) / n_calls)

    def _padded(self, points: Floats) -> Floats:
        """Return points on a line as points in the plane."""
        return np.hstack([points, np.zeros_like(points)]) if self._n_components == 1 else points

    def __call__(
        self, points: Floats, exaggeration: float, with_divergence: bool
    ) -> tuple[Floats, float]:
        """Return the gradient for an exaggerated P, and the plain KL divergence or else NaN."""
        points, forces, totals = self._padded(points), self._forces, self._totals
        normaliser = self._repulsion(points, forces)
        dof = points.shape[1] - 1
        factor = (2 * dof + 2) / dof
        factors = factor * exaggeration, factor / normaliser
        flat = points.ravel()
        pairs = flat[: 2 * len(points)].view(np.int64)
        for span in self._calls:
            check_interrupt()
            blocks = span.start, span.stop
            _attract(
                self._team, blocks, self._P, flat, pairs, factors, with_divergence, forces, totals
            )
        divergence = float(totals.sum()) + math.log(normaliser) if with_divergence else math.nan
        return forces[:, : self._n_components], divergence
