import tracemalloc

import numpy as np
import pytest
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from fastml.cluster import DBSCAN
from fastml.metrics import pairwise_distances
from fastml.neighbors import radius_neighbors_graph
from fastml_kernels.cluster.dbscan import expansion
from fastml_kernels.reference.cluster import dbscan
from tests.awkward import matrices


def points(n_rows=700, n_columns=2):
    random = np.random.default_rng(0)
    centres = random.normal(0, 4, (9, n_columns))
    return centres[random.integers(9, size=n_rows)] + random.normal(size=(n_rows, n_columns))


def check(model, distances, weights=None):
    labels, is_core = dbscan(distances, model.eps, model.min_samples, weights)
    assert_array_equal(model.labels_, labels)
    assert_array_equal(model.core_sample_indices_, np.flatnonzero(is_core))


def radius(distances, neighbours):
    """Return one of the distances, so that some rows are just on the boundary."""
    return max(np.quantile(distances, min(1, neighbours / len(distances)), method="lower"), 1e-30)


@given(
    X=matrices(st.integers(1, 600), st.sampled_from([1, 2, 3, 9, 30])),
    neighbours=st.sampled_from([2, 5, 20, 200]),
    min_samples=st.integers(1, 25),
    is_weighted=st.booleans(),
)
def test_the_definition_holds(X, neighbours, min_samples, is_weighted):
    distances = pairwise_distances(X.astype(float))
    weights = (1 + np.arange(len(X))) % 4 / 2 if is_weighted else None
    model = DBSCAN(radius(distances, neighbours), min_samples=min_samples)
    check(model.fit(X, sample_weight=weights), distances, weights)
    assert_array_equal(model.components_, X[model.core_sample_indices_])


@pytest.mark.parametrize(("eps", "min_samples"), [(0.05, 4), (0.15, 12), (0.6, 300), (0.08, 1)])
def test_the_peers_labels_in_a_deep_tree(eps, min_samples):
    X = points(20_011)
    expected = sklearn.cluster.DBSCAN(eps, min_samples=min_samples).fit_predict(X)
    assert expected.max() > 2
    assert_array_equal(DBSCAN(eps, min_samples=min_samples).fit_predict(X), expected)


@pytest.mark.parametrize(
    ("metric", "options"),
    [
        ("manhattan", {}),
        ("sqeuclidean", {}),
        ("canberra", {}),
        ("seuclidean", {}),
        (lambda a, b: abs(a - b).max(), {}),
        pytest.param("cosine", {}, marks=pytest.mark.full),
        pytest.param("chebyshev", {}, marks=pytest.mark.full),
        pytest.param("minkowski", {"p": 2.5, "w": [1, 0, 3]}, marks=pytest.mark.full),
        pytest.param("minkowski", {"p": 40}, marks=pytest.mark.full),
    ],
)
def test_other_metrics(metric, options):
    X = points(150, 3)
    distances = pairwise_distances(X, metric=metric, **options)
    model = DBSCAN(radius(distances, 5), metric=metric, metric_params=options).fit(X)
    assert model.labels_.max() > 0
    check(model, distances)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_rows_of_zeros_are_no_neighbours_by_angle(container):
    X = np.array([[0, 0], [0, 0], [1, 0], [2, 0], [0, 0]])
    model = DBSCAN(0.5, min_samples=2, metric="cosine")
    assert model.fit_predict(container(X)).tolist() == [-1, -1, 0, 0, -1]
    assert model.set_params(min_samples=1).fit_predict(container(X)).tolist() == [0, 1, 2, 2, 3]


@pytest.mark.parametrize("place", [(60.2, 24.9), (0, 180), (89.999, 0)])
def test_gps_points_to_within_metres(place):
    X = np.radians(place + points() * 2e-5)
    X[:, 1] = (X[:, 1] + np.pi) % (2 * np.pi) - np.pi
    distances = pairwise_distances(X, metric="haversine")
    model = DBSCAN(radius(distances, 6) * 1.0001, metric="haversine").fit(X)
    assert model.labels_.max() > 0
    check(model, distances)


def test_the_whole_sphere_and_degrees():
    poles = [[np.pi / 2, 0], [-np.pi / 2, 0]]
    assert DBSCAN(7, min_samples=2, metric="haversine").fit_predict(poles).tolist() == [0, 0]
    assert DBSCAN(3.1, min_samples=2, metric="haversine").fit_predict(poles).tolist() == [-1, -1]
    with pytest.warns(UserWarning, match="radians"):
        DBSCAN(metric="haversine").fit([[60.2, 24.9]])
    with pytest.raises(ValueError, match="2 dimensions"):
        DBSCAN(metric="haversine").fit([[1, 1, 1]])


@pytest.mark.parametrize("kept", [0, 128])
def test_precomputed_distances_need_not_be_symmetric(kept, monkeypatch):
    monkeypatch.setattr(expansion, "MAX_MEAN_NEIGHBOURS", kept)
    distances = pairwise_distances(points()) * np.random.default_rng(0).uniform(0.3, 2, (700, 1))
    weights = np.arange(700) % 3 * 1.0
    model = DBSCAN(0.3, metric="precomputed")
    check(model.fit(distances, sample_weight=weights), distances, weights)
    graph = sparse.csr_array(np.where(distances < 1, distances, 0))
    check(model.fit(graph, sample_weight=weights), distances, weights)


def test_wide_rows_at_the_edge_of_eps_are_decided_exactly():
    random = np.random.default_rng(0)
    points, directions = random.normal(size=(2, 200, 40))
    is_near = np.arange(200) % 2 == 0
    lengths = np.where(is_near, 1 - 1e-10, 1 + 1e-10) / np.linalg.norm(directions, axis=1)
    X = np.concatenate([points, points + lengths[:, None] * directions])
    assert_array_equal(DBSCAN(1, min_samples=2).fit_predict(X) >= 0, np.tile(is_near, 2))


def test_wide_rows_with_more_neighbours_than_the_pilot_queries_show(monkeypatch):
    monkeypatch.setattr(expansion, "N_PILOT_QUERIES", 1)
    X = np.random.default_rng(0).normal(size=(600, 40))
    X[0] += 100
    assert DBSCAN(20).fit_predict(X).tolist() == [-1] + [0] * 599


@pytest.mark.parametrize("include_self", [False, True])
def test_a_graph_keeps_its_distances_of_zero(include_self):
    X = points().round()
    graph = radius_neighbors_graph(X, 1.5, mode="distance", include_self=include_self)
    check(DBSCAN(0.5, metric="precomputed").fit(graph), pairwise_distances(X))
    with pytest.raises(TypeError, match="explicit zeros"):
        DBSCAN(metric="precomputed").fit(graph.todok())


@pytest.mark.parametrize(
    ("X", "message"), [(np.ones((3, 2)), "square"), (-np.ones((3, 3)), "Negative")]
)
def test_bad_distances(X, message):
    with pytest.raises(ValueError, match=message):
        DBSCAN(metric="precomputed").fit(X)


@pytest.mark.parametrize("width", [0, 1])
@pytest.mark.parametrize("n_columns", [2, 40])
def test_everything_within_eps_takes_linear_memory(width, n_columns):
    truth = np.arange(60_000) % 2
    X = width * np.random.default_rng(0).random((len(truth), n_columns)) + 100 * truth[:, None]
    X[-1], truth[-1] = 1e100, -1
    DBSCAN(10).fit(X[:99])
    tracemalloc.start()
    labels, peak = DBSCAN(10).fit_predict(X), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(labels, truth)
    assert peak < 3 * X.nbytes + 100 * len(X)


@pytest.mark.parametrize("n_columns", [2, 40])
def test_time_stamps_and_units(n_columns):
    X = (points(2000, n_columns) * 64).round()
    eps = radius(pairwise_distances(X), 8)
    expected = DBSCAN(eps).fit_predict(X)
    assert expected.max() > 2
    assert_array_equal(DBSCAN(eps).fit_predict(X + 1.7e12), expected)
    assert_array_equal(DBSCAN(eps * 2.0**-200).fit_predict(X * 2.0**-200), expected)
