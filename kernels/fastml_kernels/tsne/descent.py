"""Gradient descent with momentum and a gain for each coordinate, first on an exaggerated P."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.runtime.arrays import Floats, Matrix, frozen
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.parallel import Team, parallel_for, team_of
from fastml_kernels.runtime.progress import Advance
from fastml_kernels.runtime.simd import (
    convert,
    fma,
    lane_sum,
    lanes,
    load_masked,
    maximum,
    minimum,
    store_masked,
    where,
    zeros,
)
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import thread_count
from fastml_kernels.tsne.dense_gradient import DenseGradient
from fastml_kernels.tsne.sparse_gradient import SparseGradient

N_EXAGGERATED = 250
EARLY_MOMENTUM, LATE_MOMENTUM = 0.5, 0.8
ITERATIONS_PER_CHECK = 50
# Jacobs's rule: a gain grows by a constant while its descent keeps its direction, and else shrinks.
GAIN_INCREASE, GAIN_DECAY, MIN_GAIN = 0.2, 0.8, 0.01
# No coordinate moves further in one iteration, so that no point is thrown out of its cluster.
MAX_STEP = 5.0
# Exaggeration can shrink all the points towards one. So often, they are centred on a sample's
# median, and kept at least so large, so that float32 can still tell them apart.
ITERATIONS_PER_CENTRING, CENTRING_SAMPLE, MIN_RADIUS = 10, 255, 1e-7
# Coincident points are moved apart by about this fraction of their size.
JITTER = 1e-4
COORDINATES_PER_TASK = 4096


class Schedule(NamedTuple):
    """The steps, and when they stop."""

    exaggeration: float
    early_learning_rate: float  # during the exaggeration
    late_learning_rate: float
    max_iter: int
    n_iter_without_progress: int
    min_grad_norm: float


class Phase(NamedTuple):
    """A run of iterations with the same settings."""

    stop: int
    exaggeration: float
    learning_rate: float
    momentum: float
    n_iter_without_progress: float


class Embedding(NamedTuple):
    """The float32 points, their KL divergence, and the number of iterations that made them."""

    points: Floats
    divergence: float
    n_iter: int


class Motion(NamedTuple):
    """Flat float32 arrays, with an element for each coordinate of each point."""

    coordinates: Floats
    velocity: Floats
    gains: Floats


@inline
def _step_block(
    block: int,
    thread: int,
    gradient: Floats,
    rate: float,
    momentum: float,
    motion: Motion,
    squares: Floats,
) -> None:
    width, stop = lanes(gradient), min((block + 1) * COORDINATES_PER_TASK, len(gradient))
    total = zeros(squares, width)
    for j in range(block * COORDINATES_PER_TASK, stop, width):
        derivative = load_masked(gradient, j, width, stop - j)
        velocity = load_masked(motion.velocity, j, width, stop - j)
        gain = load_masked(motion.gains, j, width, stop - j)
        gain = where(velocity * derivative < 0, gain + GAIN_INCREASE, gain * GAIN_DECAY)
        gain = maximum(gain, MIN_GAIN)
        derivative *= gain
        velocity = minimum(
            maximum(fma(derivative, -rate, velocity * momentum), -MAX_STEP), MAX_STEP
        )
        moved = load_masked(motion.coordinates, j, width, stop - j) + velocity
        store_masked(motion.coordinates, j, moved, stop - j)
        store_masked(motion.velocity, j, velocity, stop - j)
        store_masked(motion.gains, j, gain, stop - j)
        total = fma(convert(derivative, total), convert(derivative, total), total)
    squares[block] = lane_sum(total)


@kernel
def _step(
    team: Team, gradient: Floats, rate: float, momentum: float, motion: Motion, squares: Floats
) -> None:
    """Update the gains, then velocity = momentum·velocity − rate·gain·gradient, then the points.

    `squares` gets each block's Σ (gain·gradient)².
    """
    parallel_for(team, len(squares), _step_block, (gradient, rate, momentum, motion, squares))


def _recentre(points: Floats, velocity: Floats) -> None:
    sample = np.sort(points[:: len(points) // CENTRING_SAMPLE + 1], axis=0)
    for coordinates, median in zip(points.T, sample[len(sample) // 2], strict=True):
        coordinates -= median
    radius = float(max(points.max(), -points.min()))
    if 1e-30 < radius < MIN_RADIUS:
        points *= MIN_RADIUS / radius
        velocity *= MIN_RADIUS / radius


def _part_coincident(points: Floats) -> None:
    """Jitter the points that share their first coordinate, unless they are all one point.

    Copies of a row feel the same forces, so they would stay on a saddle of the divergence. There
    their pairs fill Z, which weakens the repulsion among all the other points.
    """
    spread = max(float(np.ptp(axis)) for axis in points.T)
    if spread == 0:
        return
    _, values, counts = np.unique(points[:, 0], return_inverse=True, return_counts=True)
    is_tied = counts[values] > 1
    sizes = np.maximum(np.abs(points[is_tied]), min(spread, 1))
    points[is_tied] += JITTER * sizes * stream(0).standard_normal(sizes.shape)


def descend(
    gradient_at: DenseGradient | SparseGradient,
    points: Floats,
    start: int,
    phase: Phase,
    min_grad_norm: float,
    team: Team,
    advance: Advance,
) -> int:
    """Move the points from iteration `start` on, and return the number of the next iteration."""
    flat = points.reshape(-1)
    motion = Motion(flat, np.zeros_like(flat), np.ones_like(flat))
    squares = np.empty(-(-len(flat) // COORDINATES_PER_TASK))
    best_divergence, best_iteration = math.inf, start
    for iteration in range(start, phase.stop):
        if iteration % ITERATIONS_PER_CENTRING == 0:
            _recentre(points, motion.velocity)
        is_checked = (iteration + 1) % ITERATIONS_PER_CHECK == 0
        gradient, divergence = gradient_at(points, phase.exaggeration, is_checked)
        gradient = frozen(gradient, np.float32).reshape(-1)
        _step(team, gradient, phase.learning_rate, phase.momentum, motion, squares)
        advance(1)
        if not is_checked:
            continue
        if divergence < best_divergence:
            best_divergence, best_iteration = divergence, iteration
        elif iteration - best_iteration > phase.n_iter_without_progress:
            return iteration + 1
        if math.sqrt(squares.sum()) <= min_grad_norm:
            return iteration + 1
    return phase.stop


def embed(
    P: Matrix, start: Floats, schedule: Schedule, angle: float, n_jobs: int | None, advance: Advance
) -> Embedding:
    """Descend from the given points. `angle` sets the accuracy of the repulsion if P is sparse."""
    points = np.array(start, np.float32, order="C")
    n_samples, n_components = points.shape
    team = team_of(thread_count(n_jobs, 40 * (P.size + n_samples * min(n_samples, 500))))
    phases = (
        Phase(
            N_EXAGGERATED,
            schedule.exaggeration,
            schedule.early_learning_rate,
            EARLY_MOMENTUM,
            math.inf,
        ),
        Phase(
            schedule.max_iter,
            1.0,
            schedule.late_learning_rate,
            LATE_MOMENTUM,
            schedule.n_iter_without_progress,
        ),
    )
    n_iter = 0
    for phase in phases:
        if 0 < n_iter < phase.stop:
            _part_coincident(points)
        gradient_at: DenseGradient | SparseGradient
        if sparse.issparse(P):
            gradient_at = SparseGradient(P, points, angle, team)
        else:
            gradient_at = DenseGradient(P, n_components, team)
        moved = points[gradient_at.order]
        n_iter = descend(gradient_at, moved, n_iter, phase, schedule.min_grad_norm, team, advance)
        points[gradient_at.order] = moved
        divergence = gradient_at(moved, 1.0, True)[1]
        del gradient_at  # so that two renumbered copies of P are never held at once
    return Embedding(points, max(divergence, 0.0), n_iter)
