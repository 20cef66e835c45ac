import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors as peer

from fastml.metrics import pairwise_distances
from fastml.neighbors import NearestNeighbors, kneighbors_graph, radius_neighbors_graph
from fastml_kernels.reference import distance as reference
from tests.awkward import matrices

each_algorithm = pytest.mark.parametrize("algorithm", ["brute", "ball_tree"])
each_metric = pytest.mark.parametrize(
    "metric",
    [
        "euclidean",
        *(pytest.param(m, marks=pytest.mark.full) for m in ("l1", "chebyshev", "cosine")),
    ],
)
rows = matrices(st.sampled_from([1, 31, 33, 257, 2500]), st.integers(1, 35))


def all_distances(queries, X, metric):
    """Return the engine's own matrix, so that ties are ties to the bit."""
    return pairwise_distances(queries.astype(float), X.astype(float), metric)


@each_algorithm
@each_metric
@given(X=rows, k=st.integers(1, 50))
def test_nearest_is_the_start_of_a_stable_sort(algorithm, metric, X, k):
    k, queries = min(k, len(X)), np.vstack([X[-20:], X[:21] * 1.25])
    found = NearestNeighbors(algorithm=algorithm, metric=metric).fit(X).kneighbors(queries, k)
    squared = metric == "euclidean"  # distinct totals may have the same root
    totals = all_distances(queries, X, "sqeuclidean" if squared else metric)
    smallest, expected = reference.nearest(totals, k)
    assert_array_equal(found[1], expected)
    assert_array_equal(found[0], np.sqrt(smallest) if squared else smallest)


@each_algorithm
@each_metric
@given(X=rows, quantile=st.sampled_from([0, 0.01, 0.2, 1]))
def test_within_includes_the_boundary(algorithm, metric, X, quantile):
    queries = np.vstack([X[-20:], X[:21] * 1.25])
    distances = all_distances(queries, X, metric)
    radius = np.quantile(distances, quantile, method="lower")
    model = NearestNeighbors(radius=radius, algorithm=algorithm, metric=metric).fit(X)
    lengths, found = model.radius_neighbors(queries)
    counts, expected, values = reference.within_radius(distances, radius)
    assert_array_equal([len(each) for each in found], counts)
    assert_array_equal(np.concatenate(found), expected)
    assert_array_equal(np.concatenate(lengths), values)


def test_a_large_tree_with_sorted_queries(random):
    X, queries = random.integers(0, 60, (90_000, 3)), random.integers(0, 60, (5000, 3))
    tree, tiles = (NearestNeighbors(algorithm=a).fit(X) for a in ("kd_tree", "brute"))
    assert_array_equal(tree.kneighbors(queries), tiles.kneighbors(queries))


@each_algorithm
def test_a_row_is_not_its_own_neighbour_but_its_copies_are(algorithm):
    model = NearestNeighbors(n_neighbors=2, radius=0, algorithm=algorithm).fit(np.ones((4, 2)))
    assert model.kneighbors(return_distance=False).tolist() == [[1, 2], [0, 2], [0, 1], [0, 1]]
    assert model.radius_neighbors(return_distance=False)[2].tolist() == [0, 1, 3]


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("include_self", [False, True, "auto"])
def test_graphs_match_the_peer(mode, include_self, random):
    X, options = random.random((60, 3)), {"mode": mode, "include_self": include_self}
    for ours, theirs, size in [
        (kneighbors_graph, peer.kneighbors_graph, 4),
        (radius_neighbors_graph, peer.radius_neighbors_graph, 0.3),
    ]:
        found, expected = ours(X, size, **options), theirs(X, size, **options)
        assert (type(found), found.nnz) == (type(expected), expected.nnz)
        assert_allclose(found.toarray(), expected.toarray())


def test_a_radius_for_each_query_and_sorted_results():
    model = NearestNeighbors().fit([[5], [2], [0], [1]])
    found = model.radius_neighbors([[1], [9]], [1, np.inf], sort_results=True)[1]
    assert [each.tolist() for each in found] == [[3, 1, 2], [0, 1, 3, 2]]


def test_precomputed_slow_and_sparse_ways_agree(random):
    X, queries = random.random((50, 4)), random.random((9, 4))
    plain = NearestNeighbors(metric="l1").fit(X)
    given = NearestNeighbors(metric="precomputed").fit(pairwise_distances(X, metric="l1"))
    for found in [
        given.kneighbors(pairwise_distances(queries, X, "l1")),
        given.kneighbors(plain.kneighbors_graph(queries, 7, "distance")),
        NearestNeighbors(metric=lambda a, b: abs(a - b).sum()).fit(X).kneighbors(queries),
        NearestNeighbors(metric="l1").fit(sparse.csr_array(X)).kneighbors(queries),
    ]:
        assert_allclose(found, plain.kneighbors(queries))
    with pytest.raises(TypeError, match="explicit zeros"):
        given.kneighbors(plain.kneighbors_graph(queries, 7, "distance").tobsr((3, 5)))
    with pytest.raises(ValueError, match="only 2"):
        given.kneighbors(plain.kneighbors_graph(queries, 2, "distance"))


def test_the_whole_matrix_is_never_held(random):
    X = random.normal(size=(20_000, 16))
    model = NearestNeighbors().fit(X)
    model.kneighbors(X[:99])
    tracemalloc.start()
    model.kneighbors(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) ** 2 / 10


def test_unsuitable_metrics():
    with pytest.raises(ValueError, match="KD-tree can't serve the metric 'cosine'"):
        NearestNeighbors(algorithm="kd_tree", metric="cosine").fit([[1]])
    with pytest.warns(UserWarning, match="triangle inequality"):
        NearestNeighbors(p=0.5, algorithm="ball_tree", metric_params={"w": [1]}).fit([[1]])


def test_bad_queries():
    model = NearestNeighbors().fit([[0], [1], [2]])
    for query, message in [
        (lambda: model.kneighbors([[0]]), "n_neighbors = 5, n_samples_fit = 3"),
        (lambda: model.kneighbors(None, 3), "n_neighbors < n_samples_fit"),
        (lambda: model.kneighbors([[0]], 0), "> 0"),
        (lambda: model.radius_neighbors([[0]], -1), "non-negative"),
        (lambda: model.radius_neighbors([[0]], np.nan), "non-negative"),
        (lambda: model.kneighbors_graph([[0]], 1, "weights"), "mode"),
    ]:
        with pytest.raises(ValueError, match=message):
            query()


def test_answers_that_cannot_fit_are_refused():
    model = NearestNeighbors().fit(np.zeros((400_000, 1)))
    with pytest.raises(MemoryError, match="GiB"):
        model.kneighbors(n_neighbors=300_000)
    with pytest.raises(MemoryError, match="GiB"):
        model.radius_neighbors()
