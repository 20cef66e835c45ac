"""Entries for t-SNE's affinities, its gradient by each method, and its descent."""

import math
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from fastml_kernels.reference import tsne as reference
from fastml_kernels.registry.entry import Entry, blobs
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.parallel import team_of
from fastml_kernels.runtime.progress import silent
from fastml_kernels.runtime.threads import thread_count
from fastml_kernels.tsne.affinities import dense_affinities, sparse_affinities
from fastml_kernels.tsne.dense_gradient import DenseGradient
from fastml_kernels.tsne.descent import Phase, descend
from fastml_kernels.tsne.sparse_gradient import SparseGradient

PERPLEXITY, N_NEIGHBORS, MAX_POINTS = 4.5, 13, 301
# So many points are given a grid, and are sorted in more than one chunk.
POINTS_FOR_GRID = 1400
EXAGGERATION, LEARNING_RATE, MOMENTUM, N_STEPS = 3.0, 20.0, 0.5, 5


def _distances(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats]:
    X = blobs(rng, N_NEIGHBORS + min(size, MAX_POINTS), 5, dtype)
    return (cdist(X, X),)


def _affinities(distances: Floats) -> tuple[Floats, Floats]:
    n_samples = len(distances)
    nearest = distances.argsort(axis=1)[:, 1 : N_NEIGHBORS + 1]
    near = sparse_affinities(np.take_along_axis(distances, nearest, axis=1), nearest, PERPLEXITY)
    return n_samples * near.toarray(), n_samples * dense_affinities(distances.copy(), PERPLEXITY)


def _plain_affinities(distances: Floats) -> tuple[Floats, ...]:
    n_samples = len(distances)
    sizes = N_NEIGHBORS, n_samples - 1
    return tuple(n_samples * reference.joint_probabilities(distances, PERPLEXITY, k) for k in sizes)


def _problem(
    rng: np.random.Generator, n_samples: int, n_components: int, scale: float
) -> tuple[Matrix, Floats]:
    """Return a P that joins points near along the first axis, and points of which one is far."""
    points = scale * blobs(rng, n_samples, n_components, np.float32)
    rows = points[:, 0].argsort()
    first = rng.integers(n_samples - 1, size=9 * n_samples)
    second = np.minimum(first + rng.integers(1, 20, len(first)), n_samples - 1)
    half = sparse.csr_array((rng.random(len(first)), (rows[first], rows[second])), 2 * [n_samples])
    points[0] += 30 * scale
    return ((half + half.T) / (2 * half.sum())).astype(np.float32), points


def _gradient_entry(name: str, n_components: int, scale: float, tolerance: float) -> Entry:
    def sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Matrix, Floats]:
        n_more = POINTS_FOR_GRID if name.startswith("grid") else 1
        return _problem(rng, n_more + size % MAX_POINTS, n_components, scale)

    def driver(P: Matrix, points: Floats) -> tuple[Floats, float]:
        team = team_of(thread_count(None))
        gradient_at: DenseGradient | SparseGradient
        if name == "exact":
            gradient_at = DenseGradient(P.toarray().astype(float), n_components, team)
        else:
            gradient_at = SparseGradient(P, points, 0.5, team)
        gradient, divergence = gradient_at(points[gradient_at.order], EXAGGERATION, True)
        return len(points) * gradient[gradient_at.order.argsort()], divergence

    def expected(P: Matrix, points: Floats) -> tuple[Floats, float]:
        matrix = P.toarray().astype(float)
        gradient, divergence = reference.gradient_and_divergence(matrix, points, EXAGGERATION)
        return len(points) * gradient, divergence

    is_variant = name not in ("exact", "grid")
    return Entry(f"tsne.{name}", sample, driver, expected, tolerance, is_variant)


def _dense_problem(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Floats]:
    P, points = _problem(rng, 20 + size % 50, 2, 1.0)
    return P.toarray().astype(float), points


def _descended(P: Floats, start: Floats) -> Floats:
    points, team = start.copy(), team_of(1)
    phase = Phase(N_STEPS, EXAGGERATION, LEARNING_RATE, MOMENTUM, math.inf)
    descend(DenseGradient(P, 2, team), points, 0, phase, 0.0, team, silent)
    return points - points[0]


def _plain_descended(P: Floats, start: Floats) -> Floats:
    points = reference.descend(P, start, N_STEPS, EXAGGERATION, LEARNING_RATE, MOMENTUM)
    return points - points[0]


ENTRIES = [
    Entry("tsne.affinities", _distances, _affinities, _plain_affinities, 1e-8),
    _gradient_entry("exact", 5, 2.0, 1e-7),
    _gradient_entry("direct", 2, 2.0, 1e-5),
    _gradient_entry("grid", 2, 15.0, 2e-3),
    _gradient_entry("grid_line", 1, 15.0, 5e-3),
    _gradient_entry("grid_space", 3, 0.3, 2e-3),
    Entry("tsne.descent", _dense_problem, _descended, _plain_descended, 1e-4),
]
