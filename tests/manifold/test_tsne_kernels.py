"""t-SNE's affinities and repulsion, on each path."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist, squareform
from scipy.special import entr
from sklearn.manifold._t_sne import _joint_probabilities, _kl_divergence

from fastml_kernels.reference import tsne as reference
from fastml_kernels.registry import select
from fastml_kernels.runtime.parallel import team_of
from fastml_kernels.tsne import affinities, far_field, repulsion
from fastml_kernels.tsne.affinities import dense_affinities, sparse_affinities
from fastml_kernels.tsne.plan import MAX_NODES, plan_grid
from fastml_kernels.tsne.repulsion import Repulsion


def clusters(n_samples, n_components, scale):
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 3, (12, n_components))[rng.integers(12, size=n_samples)]
    return (scale * (centres + rng.normal(size=centres.shape))).astype(np.float32)


def repel(points, angle=0.5, n_threads=1, sums=None):
    forces = np.empty_like(points)
    sums = sums or Repulsion(len(points), angle, team_of(n_threads))
    return forces, sums(points, forces)


def errors(points, **settings):
    """Return the relative errors of the forces and of Z, against the direct sum."""
    (forces, total), (exact_forces, exact_total) = repel(points, **settings), repel(points, 0)
    error = np.linalg.norm(forces.astype(float) - exact_forces) / np.linalg.norm(exact_forces)
    return error, abs(total / exact_total - 1)


def conditional(distances, perplexity):
    """Return the probabilities of one row, to which no other row has an edge."""
    k = len(distances)
    rows = np.tile(np.asarray(distances, float), (k + 1, 1))
    P = sparse_affinities(rows, np.tile(np.arange(1, k + 1), (k + 1, 1)), perplexity)
    return 2 * (k + 1) * P.toarray()[0, 1:].astype(float)


def test_the_reference_is_scikit_learns_objective():
    X, points = clusters(30, 4, 1).astype(float), clusters(30, 2, 1).astype(float)
    P = reference.joint_probabilities(cdist(X, X), 5, 29)
    theirs = _joint_probabilities(cdist(X, X) ** 2, 5, 0)
    assert_allclose(P, squareform(theirs), atol=1e-6)
    divergence, gradient = _kl_divergence(points.ravel(), theirs, 1, 30, 2)
    found = reference.gradient_and_divergence(P, points)
    assert_allclose(found[0].ravel(), gradient, atol=1e-6)
    assert_allclose(found[1], divergence, rtol=1e-4)


@pytest.mark.parametrize("n_components", [1, 3, 4])
def test_the_reference_gradient_is_the_divergences(n_components):
    X, points = clusters(12, 4, 1), clusters(12, n_components, 1).astype(float)
    P = reference.joint_probabilities(cdist(X, X), 3, 11)

    def divergence(flat):
        return reference.gradient_and_divergence(P, flat.reshape(points.shape))[1]

    gradient = reference.gradient_and_divergence(P, points)[0]
    assert_allclose(gradient.ravel(), approx_fprime(points.ravel(), divergence), atol=1e-6)


@pytest.mark.parametrize(
    "distances",
    [
        1e-200 * np.arange(1, 21),
        1e200 * np.arange(1, 21),
        1e9 + np.arange(20),
        [*range(19), 1e60],
        [0, 0, 0, *range(1, 18)],
    ],
)
def test_any_distances_reach_the_perplexity(distances):
    assert_allclose(np.exp(entr(conditional(distances, 6.5)).sum()), 6.5, rtol=1e-6)


def test_a_perplexity_out_of_reach_gives_the_limit():
    assert_allclose(conditional([1, 1, 1, 1, 2, 3], 2), [0.25] * 4 + [0, 0], rtol=1e-6)
    assert_allclose(conditional([1, 2, 3, 4], 4.5), 0.25, rtol=1e-6)
    assert_allclose(conditional([0, 0, 0, 0], 2), 0.25, rtol=1e-6)


def test_affinities_in_blocks(monkeypatch):
    monkeypatch.setattr(affinities, "ENTRIES_PER_BLOCK", 500)
    monkeypatch.setattr(affinities, "DISTANCES_PER_TASK", 300)
    (entry,) = select(["tsne.affinities"])
    arguments = entry.arguments(90, np.float64)
    assert entry.compare(entry.driver(*arguments), entry.reference(*arguments))[1]
    assert_allclose(dense_affinities(*arguments, 5).sum(), 1)


@pytest.mark.parametrize(
    ("name", "has_grid", "has_near_pairs"),
    [("direct", False, False), ("grid", True, True), ("grid_space", True, False)],
)
def test_the_registry_reaches_each_path(name, has_grid, has_near_pairs):
    (entry,) = select([f"tsne.{name}"])
    grid = plan_grid(entry.arguments(37, np.float32)[1], 0.5).grid
    assert (grid.n_cells[0] > 0, grid.cutoff > 0) == (has_grid, has_near_pairs)


@pytest.mark.parametrize("n_components", [2, 3])
@pytest.mark.parametrize("scale", [1e-7, 1e-3, 0.1, 1, 10, 1000])
def test_the_grid_is_accurate_at_any_scale(n_components, scale):
    points = clusters(4000, n_components, scale)
    assert plan_grid(points, 0.5).grid.n_cells[0]
    force_error, total_error = errors(points)
    assert force_error < 0.01
    assert total_error < 0.002


def test_a_smaller_angle_is_more_accurate():
    points = clusters(4000, 2, 5)
    assert 0 < errors(points, angle=0.25)[0] < errors(points)[0] / 5


def test_far_outliers_stay_outside_the_grid():
    points = clusters(4000, 2, 5)
    grid = plan_grid(points, 0.5).grid
    points[:3] = [[1e8, 0], [-1e3, 1e3], [-1e3, 1e3 + 1]]
    assert plan_grid(points, 0.5).grid.spacing == pytest.approx(grid.spacing, rel=0.3)
    assert errors(points)[0] < 0.01
    assert_allclose(repel(points)[0][:3], repel(points, 0)[0][:3], rtol=1e-4)


def test_groups_far_apart_take_bounded_memory():
    points = clusters(4000, 3, 5)
    points[::2] += 1e6
    grid = plan_grid(points, 0.5).grid
    assert 8 * np.prod(grid.n_cells) * grid.cell_size**3 <= MAX_NODES
    assert max(errors(points)) < 0.01


@pytest.mark.parametrize("growth", [1.06, 3])
def test_points_that_leave_the_grid(growth):
    points, sums = clusters(4000, 2, 5), Repulsion(4000, 0.5, team_of(1))
    repel(points, sums=sums)
    assert max(errors(growth * points, sums=sums)) < 0.01


@pytest.mark.parametrize("n_components", [2, 3])
def test_the_same_bits_on_any_threads(n_components, monkeypatch):
    monkeypatch.setattr(far_field, "NODES_PER_TASK", 1000)
    monkeypatch.setattr(repulsion, "PAIRS_PER_CALL", 20_000)
    points = clusters(5000, n_components, 5)
    expected = repel(points)
    assert max(errors(points)) < 0.01
    for n_threads in (2, 3):
        found = repel(points, n_threads=n_threads)
        assert_array_equal(found[0], expected[0])
        assert found[1] == expected[1]
