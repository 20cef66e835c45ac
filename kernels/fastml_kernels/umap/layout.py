"""The layout of a fuzzy graph, and the placing of new points in it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import curve_fit

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, aligned_empty, frozen, round_up
from fastml_kernels.runtime.parallel import team_of
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import (
    WORK_PER_CALL,
    check_interrupt,
    parallel_map,
    spans,
    thread_count,
)
from fastml_kernels.umap.epoch import (
    BLOCK,
    EDGES_PER_TEST,
    UNIT_WEIGHT,
    Edges,
    Epoch,
    Forces,
    Positions,
    move_points,
    new_workspace,
)

BOX_SIDE = 10.0
JITTER = 1e-4  # no force parts points that coincide
# Points that are near on the first axis are sorted by degree in windows of so many. Wider ones
# make the lanes of a block more alike, and narrower ones keep more neighbours in cache.
WINDOW = 4096
# The comb of `Edges` advances by the golden ratio, which spaces each edge's turns most evenly.
PHASE_STEP = 20251
# The multiply-adds that one sample's force takes as long as, besides those for each axis.
WORK_PER_SAMPLE = 20


class Schedule(NamedTuple):
    """The learning rate falls in a straight line to zero."""

    n_epochs: int
    learning_rate: float
    seed: int

    def epochs(self, are_new: bool) -> Iterator[Epoch]:
        """Yield each epoch's settings."""
        random = stream(self.seed)
        for t in range(self.n_epochs):
            rate = self.learning_rate * (1 - t / self.n_epochs)
            yield Epoch(rate, t * PHASE_STEP % UNIT_WEIGHT, int(random.integers(2**63)), are_new)


def fit_similarity(min_dist: float, spread: float) -> tuple[float, float]:
    """Return the a and b that fit 1 / (1 + a·d²ᵇ) to min(1, exp((min_dist − d) / spread))."""
    d = np.linspace(0, 3, 300)[1:]  # in units of the spread. At zero, the two are equal.
    wanted = np.minimum(1, np.exp(min_dist / spread - d))
    (a, b), _ = curve_fit(lambda d, a, b: 1 / (1 + a * d ** (2 * b)), d, wanted)
    return float(a / spread ** (2 * b)), float(b)


def starting_box(start: Floats, random: np.random.Generator) -> Floats:
    """Return the points with each axis from 0 to `BOX_SIDE`, and with no two in one place."""
    offsets = np.subtract(start, start.min(axis=0), dtype=float)
    lengths = offsets.max(axis=0)
    scaled = offsets / np.where(lengths > 0, lengths, 1) * BOX_SIDE
    return (scaled + random.normal(0, JITTER, start.shape)).astype(np.float32)


def _empty_edges(degrees: Ints) -> Edges:
    starts = np.pad(degrees, (1, -len(degrees) % BLOCK)).cumsum(dtype=np.int64)
    size = starts[-1] + EDGES_PER_TEST
    return Edges(starts, np.zeros(size, np.int32), *np.zeros((2, size), np.uint16))


def _fixed_point(weights: Floats) -> Ints:
    return np.rint(weights * UNIT_WEIGHT).astype(np.uint16)


def ordered_edges(graph: Matrix, first_axis: Floats, n_threads: int) -> tuple[Ints, Edges]:
    """Return the points in an order that is quick to move, and their edges, numbered by it."""
    n_points, heaviest = len(first_axis), graph.data.max()
    order, windows = np.argsort(first_axis, kind="stable"), spans(n_points, WINDOW)
    weighted_degrees = graph @ np.ones(n_points, graph.dtype)

    def sort_by_degree(window: slice) -> None:
        order[window] = order[window][weighted_degrees[order[window]].argsort(kind="stable")]

    parallel_map(sort_by_degree, windows, n_threads)
    ranks = np.empty(n_points, np.int32)
    ranks[order] = np.arange(n_points)
    edges = _empty_edges(np.diff(graph.indptr)[order])

    def fill(window: slice) -> None:
        rows, part = graph[order[window]], slice(*edges.starts[[window.start, window.stop]])
        edges.tails[part] = ranks.take(rows.indices)
        edges.weights[part] = _fixed_point(rows.data / heaviest)
        edges.ends[part] = edges.weights[part].cumsum(dtype=np.uint16)

    parallel_map(fill, windows, n_threads)
    return order, edges


def separate_edges(tails: Ints, weights: Floats) -> Edges:
    """Return the edges of points that have k each. No point's samples depend on another's."""
    edges, fixed = _empty_edges(np.full(len(tails), tails.shape[1])), _fixed_point(weights)
    edges.tails[: tails.size] = tails.ravel()
    edges.weights[: tails.size] = fixed.ravel()
    edges.ends[: tails.size] = fixed.cumsum(axis=1, dtype=np.uint16).ravel()
    return edges


def _by_axis(points: Floats) -> Floats:
    """Return positions as `move_points` takes them, for a whole number of blocks."""
    n_points, n_components = points.shape
    positions = aligned_empty((n_components, round_up(n_points, BLOCK)), np.float32)
    positions[:, :n_points], positions[:, n_points:] = points.T, 0
    return positions


def descend(
    edges: Edges,
    start: Floats,
    fixed: Floats | None,
    forces: Forces,
    schedule: Schedule,
    n_jobs: int | None,
    advance: Advance = silent,
) -> Floats:
    """Return where the points end. Their edges lead to any `fixed` points, or to each other."""
    (n_points, n_components), are_new = start.shape, fixed is not None
    current, previous = _by_axis(start), _by_axis(start)
    n_blocks = current.shape[1] // BLOCK
    n_samples = edges.weights.sum(dtype=float) / UNIT_WEIGHT * (1 + forces.negative_sample_rate)
    work = max(1, n_samples * (WORK_PER_SAMPLE + 4 * n_components))
    team = team_of(thread_count(n_jobs, 10 * work))  # a hand-off in a kernel costs little
    calls = spans(n_blocks, n_blocks * team.n_threads * WORK_PER_CALL / work)
    workspace = new_workspace(n_components, team.n_threads)
    fixed_by_axis = None if fixed is None else frozen(fixed.T, np.float32)
    for epoch in schedule.epochs(are_new):
        if fixed_by_axis is None:
            at = Positions(frozen(current), previous, frozen(current), n_points)
        else:
            at = Positions(frozen(current), previous, fixed_by_axis, fixed_by_axis.shape[1])
        for blocks in calls:
            check_interrupt()
            move_points(team, blocks.start, blocks.stop, edges, forces, epoch, at, workspace)
        current, previous = previous, current
        advance(1)
    if not np.isfinite(current).all():
        raise ValueError("The layout has diverged. Lower learning_rate.")
    return current.T[:n_points]


def lay_out(
    graph: Matrix,
    start: Floats,
    forces: Forces,
    schedule: Schedule,
    n_jobs: int | None,
    advance: Advance = silent,
) -> Floats:
    """Return the float32 embedding of a symmetric CSR graph, from (n_points, n_components)."""
    order, edges = ordered_edges(graph, start[:, 0], thread_count(n_jobs, 100 * graph.nnz))
    embedding = np.empty(start.shape, np.float32)
    embedding[order] = descend(edges, start[order], None, forces, schedule, n_jobs, advance)
    return embedding


def place(
    neighbours: Ints,
    weights: Floats,
    embedding: Floats,
    forces: Forces,
    schedule: Schedule,
    n_jobs: int | None,
    advance: Advance = silent,
) -> Floats:
    """Return the places of new points in a fixed embedding, each as if it were alone.

    `neighbours` and `weights` are (n_new, k), nearest first. A point starts at its nearest
    neighbour: their mean could lie in the void between two clusters.
    """
    edges, start = separate_edges(neighbours, weights), embedding[neighbours[:, 0]]
    return descend(edges, start, embedding, forces, schedule, n_jobs, advance)
