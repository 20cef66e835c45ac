"""Neighbourhood components analysis (Goldberger, Roweis, Hinton and Salakhutdinov, 2005).

Each point zᵢ = A·xᵢ picks another as its neighbour, with the probability

    pᵢⱼ = exp(−|zᵢ − zⱼ|²) / Σₖ exp(−|zᵢ − zₖ|²),   for j, k ≠ i

and so picks one of its own class with the probability pᵢ. The loss is −Σᵢ pᵢ. With the weights
wᵢⱼ = pᵢⱼ·([j is of i's class] − pᵢ), a pair adds 2·wᵢⱼ·(zᵢ − zⱼ) to the gradient at zᵢ, and takes
it from that at zⱼ.

Only one strip of points has its distances in memory at a time. They and the gradient come from
differences, so raw columns lose no digits. A pair that is too far apart to change the softmax's
sum costs only its distance, and in a trained model that is most pairs. Close points of many
dimensions go to `nca_tiles.py`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.chunks import Chunks, chunks_of, sum_over_chunks
from fastml_kernels.data.origin import sample_median
from fastml_kernels.data.rows import CACHED_VALUES
from fastml_kernels.distance.bit_masks import without_lowest_bit
from fastml_kernels.distance.metrics import Euclidean
from fastml_kernels.distance.reductions import StoreDistances
from fastml_kernels.distance.tiles import (
    Points,
    exact_points,
    exact_references,
    new_panel,
    sweep_strips,
)
from fastml_kernels.optimize.directions import LBFGS
from fastml_kernels.optimize.line_search import Point
from fastml_kernels.optimize.more_thuente import more_thuente_search
from fastml_kernels.projection.nca_tiles import loss_by_tiles, suits_tiles
from fastml_kernels.projection.tall_products import inner_products, tall_product
from fastml_kernels.runtime.arrays import Floats, Ints, aligned_empty, frozen, round_up
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    LOG2_E,
    STRIP_BYTES,
    Vector,
    bits,
    exp2_nonpositive,
    fma,
    full_like,
    lane_numbers,
    lane_sum,
    load,
    load_masked,
    lowest_bit,
    minimum,
    store,
    strip_lanes,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans, thread_count

STRIP = STRIP_BYTES // 8
# The softmax's sum is at least 1, so a term of less than 2 to this power would be rounded away.
MIN_EXPONENT = -53.0
# A pair's softmax and gradient cost about as much as this many features of its distance.
PAIR_COST = 32
N_CORRECTIONS = 10


class _LabelledPoints(NamedTuple):
    """The points z, in the two forms that the tiles take and as rows, and their classes."""

    rows: Floats  # padded with zeros to whole strips
    points: Points
    references: Floats
    labels: Floats  # floats, to lie in the same lanes as the distances


class _Workspace(NamedTuple):
    """Each thread's memory for a strip of points. The first axis is the thread."""

    panels: Floats
    pairs: Floats  # (n_samples, STRIP): squared distances, then exponentials, then weights
    neighbours: Ints  # (n_samples,): the points that some point of the strip may pick


@inline
def _softmax_terms(
    pairs: Floats, labels: Floats, own_labels: Vector, neighbours: Ints
) -> tuple[int, Vector, Vector]:
    """List the neighbours, and replace their squared distances d by exp(least d − d).

    Return their number, and each lane's sums of those terms in its own class and in the others.
    """
    width = strip_lanes(pairs)
    least = full_like(own_labels, np.inf)
    for j in range(len(pairs)):
        least = minimum(load(pairs, (j, 0), width), least)
    limit = least - MIN_EXPONENT / LOG2_E
    n_neighbours = 0
    for j in range(len(pairs)):
        neighbours[n_neighbours] = j
        n_neighbours += bits(load(pairs, (j, 0), width) <= limit) != 0
    same = zeros(pairs, width)
    other = zeros(pairs, width)
    for j in neighbours[:n_neighbours]:
        exponents = (least - load(pairs, (j, 0), width)) * LOG2_E
        terms = where(exponents > MIN_EXPONENT, exp2_nonpositive(exponents), 0)
        store(pairs, (j, 0), terms)
        same_terms = where(own_labels == labels[j], terms, 0)
        same = same + same_terms
        other = other + (terms - same_terms)
    return n_neighbours, same, other


@inline
def _add_pair_gradients(
    Z: Floats, first: int, j: int, weights: Floats, active_lanes: int, gradient: Floats
) -> None:
    """For each active lane and i = first + lane, move weights[lane]·(zᵢ − zⱼ) from row j to row i.

    Z's rows are whole strips, and `gradient` is a matrix of that shape, flattened.
    """
    width = strip_lanes(Z)
    stride = Z.shape[1]
    for c in range(0, stride, width):
        z_j = load(Z, (j, c), width)
        gradient_j = load(gradient, j * stride + c, width)
        remaining = active_lanes
        while remaining:
            lane = lowest_bit(remaining)
            remaining = without_lowest_bit(remaining)
            i = first + lane
            difference = load(Z, (i, c), width) - z_j
            weight = load(weights, lane, 1)
            gradient_i = load(gradient, i * stride + c, width)
            store(gradient, i * stride + c, fma(difference, weight, gradient_i))
            gradient_j = gradient_j - difference * weight
        store(gradient, j * stride + c, gradient_j)


@inline
def _add_chunk(
    start: int,
    stop: int,
    thread: int,
    sums: Floats,
    offset: int,
    data: _LabelledPoints,
    workspace: _Workspace,
) -> None:
    pairs = workspace.pairs[thread]
    neighbours = workspace.neighbours[thread]
    panel = workspace.panels[thread]
    width = strip_lanes(pairs)
    for first in range(offset + start, offset + stop, width):
        count = min(width, offset + stop - first)
        reduction = StoreDistances(pairs, -first, False)
        span = first, first + count
        sweep_strips(Euclidean(1.0), reduction, data.points, span, data.references, 0, panel)
        for lane in range(count):
            pairs[first + lane, lane] = np.inf  # no point picks itself

        own_labels = load_masked(data.labels, first, width, count)
        n_neighbours, same, other = _softmax_terms(pairs, data.labels, own_labels, neighbours)
        inverse_total = where(lane_numbers(same) < count, 1 / (same + other), 0)
        sums[len(sums) - 1] -= lane_sum(same * inverse_total)

        same_factor = 2 * other * inverse_total * inverse_total
        other_factor = -2 * same * inverse_total * inverse_total
        for j in neighbours[:n_neighbours]:
            factors = where(own_labels == data.labels[j], same_factor, other_factor)
            weights = load(pairs, (j, 0), width) * factors
            active_lanes = bits(abs(weights) > 0)
            if active_lanes:
                store(pairs, (j, 0), weights)
                _add_pair_gradients(data.rows, first, j, pairs[j], active_lanes, sums)


@kernel
def _add_loss_and_gradient(
    chunks: Chunks, offset: int, data: _LabelledPoints, workspace: _Workspace
) -> None:
    """Add to `chunks.total` the terms of the `chunks.n_rows` points from `offset` on.

    The total is the gradient at each point z, padded to whole strips, and then the loss.
    """
    sum_over_chunks(chunks, _add_chunk, (offset, data, workspace))


class NCALoss:
    """The loss and its gradient, as a function of A. Use it inside `single_threaded_blas`."""

    def __init__(self, X: Floats, labels: Ints, n_components: int, n_jobs: int | None) -> None:
        n_samples = len(X)
        order = np.argsort(labels, kind="stable")  # so that a strip's points share neighbours
        self._labels = labels[order]
        # Only differences matter, and about this origin time stamps keep their digits in A·x.
        self._X = np.empty(X.shape)
        origin = sample_median(X).astype(np.float64)
        for rows in spans(n_samples, CACHED_VALUES / X.shape[1]):
            self._X[rows] = X[order[rows]] - origin
        self._padded_Z = aligned_empty((n_samples, round_up(n_components, STRIP)), np.float64)
        self._padded_Z[:] = 0
        self._n_components = n_components
        self._n_jobs = n_jobs
        work_per_row = n_samples * (n_components + PAIR_COST)
        n_sums = self._padded_Z.size + 1
        work = n_samples * work_per_row
        self._chunks = chunks_of(n_samples, n_sums, work, thread_count(n_jobs, work))
        n_threads, chunk_rows = self._chunks.team.n_threads, self._chunks.chunk_rows
        chunks_per_thread = max(1, WORK_PER_CALL // (chunk_rows * work_per_row))
        self._calls = spans(n_samples, n_threads * chunks_per_thread * chunk_rows)
        panel_shape = new_panel(n_components, np.float64).shape
        self._workspace = _Workspace(
            panels=aligned_empty((n_threads, *panel_shape), np.float64),
            pairs=aligned_empty((n_threads, n_samples, STRIP), np.float64),
            neighbours=np.empty((n_threads, n_samples), np.int64),
        )

    def _by_differences(self, Z: Floats) -> tuple[float, Floats]:
        """Return the loss, and its gradient at each point."""
        self._padded_Z[:, : self._n_components] = Z
        labels = frozen(self._labels, np.float64)
        data = _LabelledPoints(self._padded_Z, exact_points(Z), exact_references(Z), labels)
        total = self._chunks.total
        total[:] = 0
        for rows in self._calls:
            check_interrupt()
            chunks = self._chunks._replace(n_rows=rows.stop - rows.start)
            _add_loss_and_gradient(chunks, rows.start, data, self._workspace)
        return float(total[-1]), total[:-1].reshape(len(Z), -1)[:, : self._n_components]

    def __call__(self, flat: Floats) -> tuple[float, Floats]:
        """Return the loss and its gradient. Like the gradient, A is flattened row by row."""
        Z = tall_product(self._X, flat.reshape(self._n_components, -1).T, self._n_jobs)
        found = None
        if suits_tiles(Z, n_classes=self._labels[-1] + 1):
            found = loss_by_tiles(Z, self._labels, self._n_jobs)
        loss, point_gradients = found or self._by_differences(Z)
        return loss, inner_products(point_gradients, self._X, self._n_jobs).ravel()


def nca_steps(loss: NCALoss, start: Floats, tol: float) -> Iterator[Point]:
    """Yield each step of L-BFGS, until the gradient or the loss's relative fall is within `tol`."""
    method = LBFGS(N_CORRECTIONS)
    point = Point(start.flatten(), *loss(start.flatten()))
    if not np.isfinite(point.value):
        raise ValueError("The distances between the transformed rows overflow. Rescale X or init.")
    while abs(point.gradient).max() > tol:
        following = more_thuente_search(loss, point, method.step(point))
        if following is None:
            if method.reset():
                continue
            return
        yield following
        if point.value - following.value <= tol * max(1, abs(following.value)):
            return
        method.update(following.x - point.x, following.gradient - point.gradient)
        point = following
