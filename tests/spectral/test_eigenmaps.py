import numpy as np
import pytest
from scipy import sparse

from fastml_kernels.reference import spectral as reference
from fastml_kernels.runtime.arrays import dense
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.streams import stream
from fastml_kernels.spectral.eigenmaps import lowest_eigenpairs
from fastml_kernels.spectral.lobpcg import StoppingRule
from tests.spectral import graphs


@pytest.fixture(autouse=True)
def _one_blas_thread():
    with single_threaded_blas:  # the reference's small matrices only wait for more
        yield


def solve(W, n_vectors, tol=1e-6, max_iter=200, n_threads=1, **options):
    rule = StoppingRule(tol, max_iter)
    found = lowest_eigenpairs(W, n_vectors, rule, stream(0), n_threads, **options)
    assert found.converged
    return found


def assert_lowest(W, found, normalised=True):
    """The eigenvalues are the reference's, and the vectors are orthonormal eigenvectors."""
    values, vectors = found.values, found.vectors
    L = reference.laplacian(dense(W))
    masses = np.diag(L)[:, None] if normalised else 1
    expected, _ = reference.lowest_eigenpairs(dense(W), len(values), normalised)
    np.testing.assert_allclose(values, expected, rtol=1e-8, atol=1e-12)
    np.testing.assert_allclose(vectors.T @ (masses * vectors), np.eye(len(values)), atol=1e-9)
    residuals = (L @ vectors - values * masses * vectors) / np.sqrt(masses)
    assert np.linalg.norm(residuals, axis=0).max() <= 1e-6 * values[-1] ** 0.5 + 1e-12


GRAPHS = {
    "small": lambda: graphs.expander(40),
    "ring": lambda: graphs.ring(401),
    "grid": lambda: graphs.grid(19),
    "rough grid": lambda: graphs.rough_grid(19),
    "star": lambda: graphs.star(350),
    "expander": lambda: graphs.expander(350),
    "complete": lambda: np.ones((350, 350)),
    "wide kernel": lambda: graphs.rbf(graphs.points(350), 0.3),
    "narrow kernel": lambda: graphs.rbf(graphs.points(350), 300),
    "signed": lambda: graphs.rbf(graphs.points(350), 0.3) - 0.3,
    "equal pieces": lambda: graphs.side_by_side(*[graphs.path(120)] * 3),
    "light piece": lambda: graphs.side_by_side(graphs.grid(15), 1e-30 * graphs.path(120)),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_lowest_eigenpairs(name):
    W = GRAPHS[name]()
    assert_lowest(W, solve(W, 7))


@pytest.mark.parametrize("name", ["small", "grid", "wide kernel"])
def test_unnormalised(name):
    W = GRAPHS[name]()
    assert_lowest(W, solve(W, 4, normalised=False), normalised=False)


def test_tiny_gaps_take_few_iterations():
    n_nodes = 20_000
    order = np.random.default_rng(0).permutation(n_nodes)  # so many nodes are renumbered
    found = solve(graphs.path(n_nodes)[order][:, order], 3, max_iter=30)
    vectors = found.vectors[order.argsort()]
    angles = np.pi * np.arange(3) / (n_nodes - 1)
    np.testing.assert_allclose(found.values, 2 * np.sin(angles / 2) ** 2, rtol=1e-9)
    cosines = np.cos(np.outer(np.arange(n_nodes), angles))
    np.testing.assert_allclose(vectors / vectors[0], cosines, atol=1e-5)


@pytest.mark.parametrize("gamma", [1e-2, 1e-4])
@pytest.mark.parametrize("n_far", [0, 3])
def test_crowded_eigenvalues_take_few_iterations(gamma, n_far):
    X = np.random.default_rng(0).normal(size=(350, 2)) ** 3 / 10
    X[:n_far] += 4 / gamma**0.5  # a group that is all but cut off
    W = graphs.rbf(X, gamma)
    assert_lowest(W, solve(W, 12, max_iter=70))


@pytest.mark.parametrize("gamma", [1e-3, 2])
def test_more_vectors_than_distinct_rows_converge(gamma):
    W = graphs.rbf(np.random.default_rng(1).integers(4, size=(480, 2)), gamma)
    assert_lowest(W, solve(W, 20, max_iter=70))


@pytest.mark.parametrize("W", [graphs.rough_grid(70), graphs.rbf(graphs.points(400), 30)])
def test_same_bits_for_any_threads(W):
    np.testing.assert_array_equal(solve(W, 5).vectors, solve(W, 5, n_threads=3).vectors)


@pytest.mark.parametrize("unit", [1e-200, 1e100])
def test_any_unit_of_weight(unit):
    W = graphs.rough_grid(19)
    found, expected = solve(unit * W, 4), solve(W, 4)
    np.testing.assert_allclose(found.vectors * unit**0.5, expected.vectors, atol=1e-6)


@pytest.mark.parametrize("mixes", [False, True])
def test_more_components_than_vectors(mixes):
    sizes = [5, 30, 4, 20, 3]
    W = graphs.side_by_side(*map(graphs.ring, sizes))
    found = solve(W, 3, mixes_components=mixes)
    assert_lowest(W, found)
    assert np.ptp(found.vectors[:, 0]) < 1e-15
    places = np.unique(found.vectors, axis=0, return_counts=True)[1]
    assert sorted(places) == (sorted(sizes) if mixes else [12, 20, 30])


@pytest.mark.parametrize(("n_linked", "n_isolated"), [(30, 3), (400, 3), (6, 400)])
def test_isolated_nodes_lie_at_the_origin(n_linked, n_isolated):
    W = graphs.side_by_side(sparse.eye_array(n_isolated), graphs.path(n_linked))
    found = solve(W, 3)
    assert found.n_isolated == n_isolated
    assert not found.vectors[:n_isolated].any()
    assert_lowest(graphs.path(n_linked), found._replace(vectors=found.vectors[n_isolated:]))


def test_an_isolated_node_has_the_eigenvalue_one():
    found = solve(graphs.side_by_side(graphs.path(2), np.zeros((1, 1))), 3)
    np.testing.assert_allclose(found.values, [0, 1, 2])
    np.testing.assert_array_equal(found.vectors[:, 1], [0, 0, 1])


@pytest.mark.parametrize("n_rows", [60, 400])
def test_far_outliers_follow_their_neighbours(n_rows):
    """Their degrees are so small that a unit eigenvector holds only rounding there."""
    X = np.vstack([graphs.points(n_rows), [[0.5, 5], [0.5, 9], [-5, 1]]])
    W = graphs.rbf(X, 10)
    found = solve(W, 3)
    np.fill_diagonal(W, 0)
    means = W @ found.vectors / W.sum(axis=1, keepdims=True)
    np.testing.assert_allclose((1 - found.values) * found.vectors, means, atol=1e-6)
    assert abs(found.vectors).max() < 1


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_a_degree_too_small_to_invert(container):
    W = graphs.path(5).toarray()
    W[3, 4] = W[4, 3] = 1e-320
    found = solve(container(W), 2)
    assert_lowest(graphs.path(4), found._replace(vectors=found.vectors[:4]))
    assert not found.vectors[4].any()


def test_stored_zeros_join_nothing():
    W = graphs.path(400)
    W[99, 100] = W[100, 99] = 0
    assert_lowest(W, solve(W, 4))


def test_negative_degrees_are_refused():
    with pytest.raises(ValueError, match="row 0 to the other rows add up to -1"):
        solve(-graphs.path(5), 2)
