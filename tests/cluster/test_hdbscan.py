import tracemalloc

import numpy as np
import pytest
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import fastml
from fastml.cluster import HDBSCAN, _hdbscan_spaces
from fastml.metrics import ValueDifferenceMetric, pairwise_distances
from fastml_kernels.distance import (
    boruvka_search,
    prim_order,
    spanning_tree,
    spanning_tree_of_graph,
)
from fastml_kernels.reference import cluster as reference
from fastml_kernels.runtime import threads


def points(n_rows=400, n_columns=2, seed=0):
    random = np.random.default_rng(seed)
    centres, spreads = random.normal(0, 6, (9, n_columns)), random.uniform(0.2, 1.2, (9, 1))
    groups = random.integers(9, size=n_rows)
    return centres[groups] + spreads[groups] * random.normal(size=(n_rows, n_columns))


def peer(**settings):
    return sklearn.cluster.HDBSCAN(copy=True, **settings)


def assert_same_clusters(found, expected):
    assert_array_equal(found.labels_, expected.labels_)
    assert_allclose(found.probabilities_, expected.probabilities_, rtol=1e-7)


def first_members(labels):
    return np.where(labels < 0, -1, (labels[:, None] == labels).argmax(axis=1))


def assert_exact_hierarchy(model, distances):
    k = model.min_samples or model.min_cluster_size
    weights = reference.mutual_reachability(distances, k, model.alpha)
    found = reference.cophenetic(model._linkage_matrix)
    assert_allclose(found, reference.minimax_distances(weights), rtol=1e-9)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"min_cluster_size": 2},
        {"min_cluster_size": 15, "min_samples": 1},
        {"min_samples": 140},
        {"alpha": 0.7},
        {"alpha": 1.3},
        {"algorithm": "brute"},
        {"cluster_selection_method": "leaf"},
        {"max_cluster_size": 30},
        {"allow_single_cluster": True, "min_cluster_size": 150},
    ],
    ids=str,
)
@pytest.mark.parametrize("shape", [(40, 2), (400, 2), (400, 30)], ids=str)
def test_the_labels_are_scikit_learns(settings, shape):
    X = points(*shape)
    if len(X) < 150:
        settings = {k: v // 10 if v in (140, 150) else v for k, v in settings.items()}
    ours, theirs = HDBSCAN(**settings).fit(X), peer(**settings).fit(X)
    assert_same_clusters(ours, theirs)
    for cut in np.quantile(theirs._single_linkage_tree_["value"], [0.3, 0.8]) * 1.0001:
        assert_array_equal(ours.dbscan_clustering(cut, 3), theirs.dbscan_clustering(cut, 3))


@pytest.mark.parametrize("method", ["eom", "leaf"])
def test_epsilon_undoes_the_splits_below_it(method):
    X = np.r_[0:6, 9:15, 30:36, 41:47][:, None] + points(24, 1) / 1000

    def labels(epsilon, **settings):
        model = HDBSCAN(4, 1, epsilon, cluster_selection_method=method, **settings)
        return first_members(model.fit_predict(X))[::6].tolist()

    assert labels(3) == [0, 6, 12, 18]
    assert labels(5) == [0, 0, 12, 18]
    assert labels(7) == labels(20) == labels(7, allow_single_cluster=True) == [0, 0, 12, 12]
    assert labels(20, allow_single_cluster=True) == [0, 0, 0, 0]


def test_a_root_that_is_empty_at_epsilon_is_no_cluster():
    model = HDBSCAN(30, 5, 1e-9, allow_single_cluster=True, store_centers="both").fit(points(40))
    assert (model.labels_ == -1).all()
    assert model.centroids_.shape == model.medoids_.shape == (0, 2)
    assert len(fastml.from_sklearn(fastml.to_sklearn(model))._selected) == 0


@pytest.mark.parametrize(
    ("metric", "options"),
    [
        ("canberra", None),
        ("correlation", None),
        ("haversine", None),
        ("sqeuclidean", None),
        ("seuclidean", {"V": np.array([1.0, 2, 3])}),
        ("seuclidean", None),
        ("mahalanobis", None),
        ("mahalanobis", {"VI": np.array([[2.0, 1, 0], [1, 2, 0], [0, 0, 1]])}),
        ("mahalanobis", {"VI": np.diag([1.0, 1, 0])}),
        (lambda a, b: abs(a - b).sum(), None),
        pytest.param("cosine", None, marks=pytest.mark.full),
        pytest.param("manhattan", None, marks=pytest.mark.full),
        pytest.param("minkowski", {"p": 3}, marks=pytest.mark.full),
    ],
)
def test_metrics(metric, options, monkeypatch):
    X = (
        points(120, 2) / 20
        if metric == "haversine"
        else points(120, 3) + 30 * (metric == "canberra")
    )
    distances = pairwise_distances(X, metric=metric, **options or {})
    for alpha, max_stored_rows in ((1, 120), (1.5, 119)):
        monkeypatch.setattr(_hdbscan_spaces, "MAX_STORED_ROWS", max_stored_rows)
        model = HDBSCAN(metric=metric, metric_params=options, alpha=alpha).fit(X)
        assert_exact_hierarchy(model, distances)


@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(2, 12), st.integers(1, 9))
def test_tied_distances_follow_the_definition(seed, n_columns, min_cluster_size, min_samples):
    X = np.tile(points(50, n_columns, seed).round(), (2, 1))
    weights = reference.mutual_reachability(cdist(X, X), min_samples)
    labels, probabilities = reference.hdbscan(weights, min_cluster_size)
    for metric, rows in (("euclidean", X), ("precomputed", cdist(X, X))):
        model = HDBSCAN(min_cluster_size, min_samples, metric=metric).fit(rows)
        assert_array_equal(first_members(model.labels_), labels)
        assert_allclose(model.probabilities_, probabilities)


def test_many_equal_rows_are_one_cluster_each():
    X = np.tile([[0.0, 0], [1, 0], [5, 5]], (3000, 1))
    model = HDBSCAN(store_centers="both").fit(X)
    assert_array_equal(model.centroids_[model.labels_], X)
    assert_array_equal(model.medoids_[model.labels_], X)
    assert (model.probabilities_ == 1).all()
    assert (HDBSCAN().fit_predict(X[::3]) == -1).all()
    assert (HDBSCAN(allow_single_cluster=True).fit_predict(X[::3]) == 0).all()


def test_short_lists_short_calls_and_threads_change_nothing(monkeypatch):
    X = (4 * points(3000, 3)).round()
    expected = HDBSCAN(12, n_jobs=1).fit(X)
    monkeypatch.setattr(threads, "WORK_PER_THREAD", 100)
    monkeypatch.setattr(spanning_tree, "NEIGHBOURS_PER_PASS", 9000)
    monkeypatch.setattr(prim_order, "EDGES_PER_CALL", 100)
    monkeypatch.setattr(boruvka_search, "SPANS_PER_THREAD", 50)
    assert_array_equal(HDBSCAN(12, n_jobs=5).fit(X)._linkage_matrix, expected._linkage_matrix)
    monkeypatch.setattr(spanning_tree, "MAX_LISTED", 1)
    found = HDBSCAN(12, n_jobs=5).fit(X)
    assert_array_equal(found._linkage_matrix[:, 2], expected._linkage_matrix[:, 2])
    assert_array_equal(first_members(found.labels_), first_members(expected.labels_))


@pytest.mark.full
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_search_in_cells_changes_nothing(metric, monkeypatch):
    X = (2 * points(spanning_tree.MIN_POINTS_FOR_CELLS, 16)).round()
    found = HDBSCAN(metric=metric).fit(X)
    monkeypatch.setattr(spanning_tree, "MIN_POINTS_FOR_CELLS", np.inf)
    assert_array_equal(found._linkage_matrix, HDBSCAN(metric=metric).fit(X)._linkage_matrix)


def test_the_memory_is_linear_for_any_min_samples(monkeypatch):
    monkeypatch.setattr(spanning_tree, "NEIGHBOURS_PER_PASS", 2**15)
    X = points(1500)
    HDBSCAN().fit(X)
    tracemalloc.start()
    try:
        HDBSCAN(min_samples=700, n_jobs=1).fit(X)
        assert tracemalloc.get_traced_memory()[1] < 4 * len(X) * 1000
    finally:
        tracemalloc.stop()


def test_a_cut_is_dbscan_without_its_border_points():
    X = points()
    labels, is_core = reference.dbscan(cdist(X, X), 0.5, min_samples=6)
    expected = np.where(is_core, labels, -1)
    expected[np.bincount(expected + 1)[expected + 1] < 2] = -1
    found = HDBSCAN(6).fit(X).dbscan_clustering(0.5, 2)
    assert_array_equal(first_members(found), first_members(expected))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_rows_that_are_not_finite_are_left_out(container):
    X = points(150)
    spoilt = np.insert(X, [0, 7, 7], [[np.inf, -np.inf], [np.nan, np.inf], [1, np.nan]], axis=0)
    model, clean = (HDBSCAN(store_centers="both").fit(container(rows)) for rows in (spoilt, X))
    assert_array_equal(model.labels_, np.insert(clean.labels_, [0, 7, 7], [-2, -3, -3]))
    expected = np.insert(clean.probabilities_, [0, 7, 7], [0, np.nan, np.nan])
    assert_array_equal(model.probabilities_, expected)
    theirs = peer(store_centers="both").fit(X)
    assert_allclose(model.centroids_, theirs.centroids_)
    assert_array_equal(model.medoids_, theirs.medoids_)
    with pytest.raises(ValueError, match="Every row"):
        HDBSCAN().fit(container(spoilt[[0, 8, 9]]))


def test_conversion_keeps_the_tree():
    X = points(150)
    X[3, 0], X[9, 1] = np.inf, np.nan
    ours, theirs = HDBSCAN().fit(X), peer().fit(X)
    imported, exported = fastml.from_sklearn(theirs), fastml.to_sklearn(ours)
    for model in (ours, imported, exported):
        assert_array_equal(model.dbscan_clustering(0.8), theirs.dbscan_clustering(0.8))
    for found, expected in zip(imported._condensed_tree, ours._condensed_tree, strict=True):
        assert_allclose(found, expected)
    assert_array_equal(imported._selected, ours._selected)


@pytest.mark.parametrize("seed", range(3))
def test_precomputed_distances(seed, monkeypatch):
    monkeypatch.setattr(spanning_tree_of_graph, "ENTRIES_PER_BAND", 10 ** (3 + seed))
    X = points(200, 4, seed)
    distances = cdist(X, X)
    graph = sparse.csr_array(np.where(distances < np.quantile(distances, 0.7), distances, 0))
    for given_distances in (distances, graph):
        ours, theirs = (kind(metric="precomputed") for kind in (HDBSCAN, peer))
        assert_same_clusters(ours.fit(given_distances), theirs.fit(given_distances))


def test_a_graph_in_pieces_with_equal_rows():
    X = np.repeat(points(40) + 1000 * (np.arange(40) % 3)[:, None], 2, axis=0)
    distances = cdist(X, X)
    rows, columns = np.nonzero(distances < 500)
    graph = sparse.csr_array((distances[rows, columns], (rows, columns)))
    distances[distances >= 500] = np.inf
    for given_distances in (distances, graph):
        for min_samples in (2, 5):
            model = HDBSCAN(20, min_samples, metric="precomputed").fit(given_distances)
            assert_exact_hierarchy(model, distances)
            assert_array_equal(first_members(model.labels_), 2 * (np.arange(80) // 2 % 3))
            assert np.isfinite(model.probabilities_).all()


def test_max_distance_stands_for_the_distances_that_are_not_stored():
    X = np.array([[0.0], [1], [2], [4.5]])
    graph = sparse.csr_array(np.where(cdist(X, X) < 3, cdist(X, X), 0))
    with pytest.raises(ValueError, match=r"fewer than 2 .* row 3"):
        HDBSCAN(2, metric="precomputed").fit(graph)
    model = HDBSCAN(2, metric="precomputed", metric_params={"max_distance": 9}).fit(graph)
    assert_array_equal(model._linkage_matrix[:, 2], [2, 2, 9])


def test_zero_rows_under_the_cosine():
    X = points(90, 3)
    X[::10] = 0
    distances = pairwise_distances(X, metric="cosine") * (1 - np.eye(len(X)))
    assert_exact_hierarchy(HDBSCAN(metric="cosine").fit(X), distances)


def test_a_learned_metric():
    random = np.random.default_rng(0)
    X = np.column_stack([random.integers(3, size=60), points(60, 1)])
    metric = ValueDifferenceMetric(categorical_features=[0]).fit(X, X[:, 0] > 0)
    assert_exact_hierarchy(HDBSCAN(metric=metric).fit(X), pairwise_distances(X, metric=metric))
    with pytest.raises(ValueError, match="no centroid"):
        HDBSCAN(metric=metric, store_centers="centroid").fit(X)


@pytest.mark.parametrize(
    ("settings", "X", "message"),
    [
        ({}, [[0], [1], [np.nan], [2], [3]], r"min_samples \(5\).*\(4\)"),
        ({"min_samples": 1}, [[0]], "n_samples=1"),
        ({"alpha": 1e-200}, points(), "Raise alpha"),
        ({"metric": "correlation"}, np.r_[points(9, 3), [[1, 1, 1]]], "rows 0 and 9"),
        ({"metric": "precomputed"}, [[0, 1], [2, 0]], "symmetric"),
        ({"metric": "precomputed"}, sparse.csr_array([[0, 1], [0, 0]]), "symmetric"),
        ({"metric": "precomputed"}, [[0, -1], [-1, 0]], "Negative"),
        ({"metric": "precomputed"}, [[0, np.nan], [np.nan, 0]], "column 1, row 0"),
        ({"metric": "precomputed"}, [[0, 1]], "square"),
        ({"metric": "cosine", "algorithm": "kd_tree"}, points(), "not a valid metric"),
    ],
)
def test_bad_input(settings, X, message):
    with pytest.raises(ValueError, match=message):
        HDBSCAN(**settings).fit(X)
