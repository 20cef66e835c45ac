import tracemalloc

import numpy as np
import pytest
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, cityblock, pdist

from fastml.cluster import AgglomerativeClustering, DivisiveClustering, _agglomerative, linkage
from fastml.metrics import adjusted_rand_score, pairwise_distances
from fastml.neighbors import kneighbors_graph
from fastml_kernels.cluster.hierarchy import ward
from fastml_kernels.reference import cluster as reference
from tests.awkward import matrices

LINKAGES = ["single", "complete", "average", "ward"]
each_linkage = pytest.mark.parametrize("method", LINKAGES)


@pytest.fixture(autouse=True, scope="module")
def small_jobs_take_rounds_too():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ward, "MIN_ROUND_WORK", 1000)
        yield


def points(n_rows=300, n_columns=3):
    return np.random.default_rng(0).normal(size=(n_rows, n_columns))


def cluster_distances(X, clusters, method):
    if method != "ward":
        distances = cdist(X, X)
        return [
            [reference.cluster_distance(distances, method, A, B) for B in clusters]
            for A in clusters
        ]
    # A centre is a member plus an offset, so that centres far from zero keep their digits.
    members = X[[A[0] for A in clusters]]
    offsets = np.array([(X[A] - X[A[0]]).mean(axis=0) for A in clusters])
    inverses = 1 / np.array([len(A) for A in clusters])
    squares = np.square((members[:, None] - members) + (offsets[:, None] - offsets)).sum(axis=2)
    return np.sqrt(2 * squares / (inverses[:, None] + inverses))


@given(
    X=matrices(st.integers(2, 40), st.sampled_from([1, 2, 20])), method=st.sampled_from(LINKAGES)
)
def test_each_merge_is_of_a_closest_pair_however_they_tie(X, method):
    matrix, X = linkage(X, method), X.astype(float)
    assert hierarchy.is_valid_linkage(matrix)
    assert len(matrix) == 1 or hierarchy.is_monotonic(matrix)
    clusters = {i: [i] for i in range(len(X))}
    for node, (a, b, height, size) in enumerate(matrix, len(X)):
        table = np.array(cluster_distances(X, list(clusters.values()), method), float)
        chosen = table[list(clusters).index(a), list(clusters).index(b)]
        assert_allclose([chosen, table[np.triu_indices(len(table), 1)].min()], height, 1e-8, 1e-15)
        clusters[node] = clusters.pop(a) + clusters.pop(b)
        assert size == len(clusters[node])


@each_linkage
@pytest.mark.parametrize("n_columns", [2, 24])
def test_scipys_matrix(method, n_columns):
    X = points(1500, n_columns)
    assert_allclose(linkage(X, method), hierarchy.linkage(X, method), 1e-11)


@each_linkage
def test_condensed_distances(method):
    distances = pdist(points())
    assert_allclose(linkage(distances, method), hierarchy.linkage(distances, method), 1e-11)
    assert_array_equal(distances, pdist(points()))


@pytest.mark.parametrize("method", LINKAGES[:3])
def test_ties_break_as_in_scipy(method):
    X = (points(500) * 2).round()
    assert_array_equal(linkage(X, method, "cityblock"), hierarchy.linkage(X, method, "cityblock"))


@pytest.mark.parametrize("method", ["single", "average"])
@pytest.mark.parametrize("metric", ["canberra", "mahalanobis", cityblock])
def test_slow_metrics(method, metric):
    X = points(70)
    assert_allclose(linkage(X, method, metric), hierarchy.linkage(X, method, metric), 1e-10)


@pytest.mark.parametrize("method", LINKAGES[:3])
def test_a_given_matrix_is_read_above_its_diagonal(method):
    X = points()
    expected = linkage(X, method)
    assert_array_equal(linkage(np.triu(pairwise_distances(X)), method, "precomputed"), expected)
    model = AgglomerativeClustering(linkage=method, metric=pairwise_distances).fit(X)
    assert_array_equal(model.linkage_matrix_, expected)


@pytest.mark.sweep
@each_linkage
@pytest.mark.parametrize(
    "settings",
    [{"n_clusters": 9}, {"n_clusters": 120}, {"n_clusters": None, "distance_threshold": 0.7}],
)
@pytest.mark.parametrize("n_neighbors", [0, 1, 6])
@pytest.mark.filterwarnings("ignore:.he number of connected components")
def test_the_peers_labels(method, settings, n_neighbors):
    X = points(200)
    graph = kneighbors_graph(X, n_neighbors) if n_neighbors else None
    settings = {**settings, "compute_full_tree": True if method == "single" else "auto"}
    ours, theirs = (
        kind(**settings, linkage=method, connectivity=graph, compute_distances=True).fit(X)
        for kind in (AgglomerativeClustering, sklearn.cluster.AgglomerativeClustering)
    )
    assert_allclose(ours.distances_, theirs.distances_, 1e-11)
    assert ours.n_connected_components_ == theirs.n_connected_components_
    assert ours.n_clusters_ == theirs.n_clusters_
    if method == "single":  # the peer's pairs are in no order
        assert adjusted_rand_score(ours.labels_, theirs.labels_) == 1
    else:
        assert_array_equal(ours.children_, theirs.children_)
        assert_array_equal(ours.labels_, theirs.labels_)


@each_linkage
def test_a_graph_in_pieces_is_completed(method):
    graph = sparse.csr_array(([1, 1, 0], ([0, 1, 0], [2, 3, 1])), (5, 5))
    model = AgglomerativeClustering(3, linkage=method, connectivity=lambda X: graph)
    with pytest.warns(UserWarning, match="connectivity matrix is 3 > 1"):
        model.fit([[0], [50], [1], [52], [200]])
    assert model.children_.tolist() == [[0, 2], [1, 3], [5, 6], [4, 7]]


@pytest.mark.parametrize("model", [AgglomerativeClustering(), DivisiveClustering()])
def test_scipy_reads_the_tree(model):
    matrix = model.set_params(n_clusters=6).fit(points()).linkage_matrix_
    assert adjusted_rand_score(hierarchy.fcluster(matrix, 6, "maxclust"), model.labels_) == 1
    assert sorted(hierarchy.dendrogram(matrix, no_plot=True)["leaves"]) == list(range(300))
    model.set_params(n_clusters=None, distance_threshold=matrix[-4, 2])
    assert model.fit(points()).n_clusters_ == 5


@given(X=matrices(st.integers(2, 80), st.integers(1, 5), ["plain", "an outlier", "far groups"]))
def test_divisive_splits_by_the_definition(X):
    matrix = DivisiveClustering().fit(X).linkage_matrix_
    assert hierarchy.is_valid_linkage(matrix)
    assert_allclose(reference.cophenetic(matrix), reference.diana(cdist(X, X)), 1e-12)


def test_divisive_on_a_line_by_hand():
    model = DivisiveClustering(3).fit([[0], [1], [3], [10], [10], [14]])
    assert model.distances_.tolist() == [0, 1, 3, 4, 14]
    assert adjusted_rand_score(model.labels_, [0, 0, 0, 1, 1, 2]) == 1


@pytest.mark.parametrize("method", [*LINKAGES, "divisive"])
@pytest.mark.parametrize("n_columns", [2, 30])
def test_copies_time_stamps_and_an_outlier(method, n_columns):
    def tree(X):
        return (
            DivisiveClustering().fit(X).linkage_matrix_
            if method == "divisive"
            else linkage(X, method)
        )

    X = (points(40, n_columns) * 1000).round()[np.arange(1200) % 40]
    matrix = tree(X)
    assert np.count_nonzero(matrix[:, 2]) == 39
    assert_allclose(tree(X + 1.7e12), matrix, 1e-12)
    assert_allclose(tree(np.vstack([X, X[:1] * 1e60]))[:-1, 2], matrix[:, 2], 1e-12)


@pytest.mark.parametrize("min_wide", [0, np.inf], ids=["matrix", "centroids"])
def test_ward_on_wide_rows_that_merge_one_pair_at_a_time(min_wide, monkeypatch):
    monkeypatch.setattr("fastml_kernels.cluster.hierarchy.agglomerate.MIN_WIDE_FEATURES", min_wide)
    X = np.diag(1.02 ** np.arange(300)) + 1e-3 * points(300, 300)
    assert_allclose(linkage(X, "ward"), hierarchy.linkage(X, "ward"), 1e-10)


@pytest.mark.parametrize("method", ["single", "ward"])
def test_linear_memory(method):
    X = points(20_000, 2)
    linkage(X[:999], method)
    tracemalloc.start()
    linkage(X, method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * len(X)


@pytest.mark.parametrize(
    "model", [AgglomerativeClustering(linkage="average"), DivisiveClustering()]
)
def test_a_matrix_that_cannot_fit_is_refused(model):
    with pytest.raises(MemoryError, match=r"5,000,000 samples needs .* GiB.*'single' .* 'ward'"):
        model.fit(np.zeros((5_000_000, 1), np.float32))


def test_memory_shares_the_tree_between_cuts(tmp_path, monkeypatch):
    model = AgglomerativeClustering(3, memory=str(tmp_path))
    expected = model.fit(points()).linkage_matrix_
    assert (
        model.set_params(linkage="average").fit(points()).linkage_matrix_[-1, 2] < expected[-1, 2]
    )
    monkeypatch.setattr(_agglomerative, "build_tree", None)
    model.set_params(n_clusters=5, linkage="ward").fit(points())
    assert_array_equal(model.linkage_matrix_, expected)
    assert model.labels_.max() == 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linkage([[1, 2]]), "1 sample"),
        (lambda: linkage([1, 2]), "has 2 values"),
        (lambda: linkage([1, np.nan, 2]), "NaN"),
        (lambda: linkage(points(), "centroid"), "'single', 'complete'"),
        (lambda: linkage(points(), "ward", "cosine"), "Ward can only"),
        (lambda: linkage([[1, 2], [0, 0]], "average", "cosine"), "zero vectors, such as row 1"),
        (
            lambda: linkage([[1, 2], [3, 3], [2, 1]], "average", "correlation"),
            "rows 0 and 1 is nan",
        ),
        (lambda: linkage(points(), "single", "precomputed"), "square"),
        (lambda: AgglomerativeClustering(301).fit(points()), "more clusters than samples"),
        (lambda: DivisiveClustering(distance_threshold=1).fit(points()), "Exactly one"),
        (lambda: AgglomerativeClustering(connectivity=np.eye(3)).fit(points()), "Wrong shape"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_square_distances_taken_for_points_get_a_warning():
    with pytest.warns(UserWarning, match="precomputed"):
        linkage(pairwise_distances(points(9)))
