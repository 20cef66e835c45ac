import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastml
from fastml._shared.neighbour_graph import cheapest_algorithm
from fastml.neighbors import KNeighborsClassifier, KNeighborsTransformer, NearestNeighbors
from fastml_kernels.distance.cell_index import MIN_POINTS, CellIndex, least_reach
from fastml_kernels.distance.metrics import Euclidean
from fastml_kernels.reference import distance as reference

N_ROWS, N_COLUMNS, K = MIN_POINTS + 1003, 13, 10


def clusters(n_rows=N_ROWS, seed=0):
    centres = np.random.default_rng(0).normal(0, 2, (8, N_COLUMNS))
    random = np.random.default_rng(seed + 1)
    return centres[random.integers(8, size=n_rows)] + random.normal(size=(n_rows, N_COLUMNS))


def approximate(X, **settings):
    model = NearestNeighbors(n_neighbors=K, algorithm="approximate", **settings).fit(X)
    assert model._cells is not None
    return model


def exact(X, **settings):
    return NearestNeighbors(n_neighbors=K, algorithm="brute", **settings).fit(X)


def recalls(found, true):
    """Return each query's recall. A row that ties with the k-th counts as found."""
    return (found[0] <= true[0][:, -1:]).mean(axis=1)


def assert_same(found, expected):
    assert_array_equal(found[1], expected[1])
    assert_array_equal(found[0], expected[0])


X, QUERIES = clusters(), clusters(1000, seed=1)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_recall_follows_the_setting(metric):
    model, true = approximate(X, metric=metric), exact(X, metric=metric)
    for queries in (None, QUERIES):
        expected = true.kneighbors(queries)
        for recall, at_most in ((0.7, 0.85), (0.95, 0.985), (0.995, 0.9999)):
            found = model.set_params(recall=recall).kneighbors(queries)
            assert recall <= recalls(found, expected).mean() <= at_most
        assert_same(model.set_params(recall=1).kneighbors(queries), expected)


@pytest.mark.parametrize("k", [1, 90])
def test_the_recall_holds_for_the_k_of_the_query(k):
    found, true = approximate(X).kneighbors(QUERIES, k), exact(X).kneighbors(QUERIES, k)
    assert 0.95 <= recalls(found, true).mean() < 1


def test_the_probes_are_the_references():
    """The search has an upper bound of the k-th distance, so it may reach a little farther."""
    cells, queries = approximate(X)._cells, QUERIES[:150]
    centres, reach = cells.file.cells.centres, cells.tuning(K, 0.8).reach
    found = cells.approximate(queries, K, 0.8).distances
    farthest, nearest = (
        reference.nearest_in_cells(queries, X, centres, K, factor * reach)[0]
        for factor in (1, 1.01)
    )
    assert (found <= farthest * (1 + 1e-12)).all()
    assert (found >= nearest * (1 - 1e-12)).all()


def test_all_the_rows_can_be_asked_for():
    found = approximate(X)._cells.approximate(QUERIES[:3], N_ROWS, 0.95)
    assert_same(found, exact(X).kneighbors(QUERIES[:3], N_ROWS))


def test_distances_are_exact_and_in_order():
    distances, rows = approximate(X, recall=0.5).kneighbors()
    assert_allclose(distances, np.linalg.norm(X[rows] - X[:, None], axis=2), rtol=1e-14)
    assert (np.diff(distances) > 0).all()
    assert (distances > 0).all()


def test_an_answer_depends_on_neither_the_batch_nor_the_threads():
    model = approximate(X, n_jobs=1)
    distances, rows = model.kneighbors(QUERIES)
    for part in (slice(7, 8), slice(None, None, -3)):
        assert_same(model.kneighbors(QUERIES[part]), (distances[part], rows[part]))
    assert_same(model.kneighbors(sparse.csr_array(QUERIES)), (distances, rows))
    assert_same(approximate(X, n_jobs=3).kneighbors(), model.kneighbors())


def with_rows(rows, values):
    changed = X.copy()
    changed[rows] = values
    return changed


DAYS = 1.7e9 + 86_400e3 * (np.arange(N_ROWS) % 300)
HARD = {
    "duplicates": with_rows(slice(None, None, 2), X[1]),
    "few distinct rows": X[np.arange(N_ROWS) % 40],
    "one distinct row": with_rows(slice(None), X[1]),
    "ties": (X > 0).astype(float),
    "some ties": np.round(X / 4),
    "float32 far from zero": (X + 1e5).astype(np.float32),
    "time stamps": np.column_stack([DAYS, X]),
    "one outlier": with_rows((5, 2), 1e120),
    "far group": with_rows(slice(0, 4), X[:4] + 1e9),
    "tight group": with_rows(slice(0, 200), X[:200] * 1e-60),
    "tiny": X * 1e-130,
    "huge": X * 1e130,
}


@pytest.mark.parametrize("name", HARD)
def test_hard_rows(name):
    """The index is used directly, since the estimator would take brute force for some of these."""
    rows, checked = HARD[name], slice(0, 600)
    index, true = CellIndex(Euclidean(), rows), exact(rows).kneighbors(rows[checked])
    assert_same(index.approximate(rows[checked], K, 1.0), true)
    assert recalls(index.approximate(rows[checked], K, 0.95), true).mean() >= 0.95


def test_a_few_distinct_rows_among_duplicates_keep_their_recall():
    rows = np.vstack([X[:1500], np.zeros((30_000, N_COLUMNS))])
    found = CellIndex(Euclidean(), rows).approximate(X[:1500], K, 0.95)
    assert recalls(found, exact(rows).kneighbors(X[:1500])).mean() >= 0.95


def test_easy_queries_do_not_lower_the_reach():
    needed = np.random.default_rng(0).random((100, K))
    with_easy = np.vstack([needed, np.zeros((5000, K))])
    assert 0.9 < least_reach(needed, 0.9, 100) == least_reach(with_easy, 0.9, 100) < 0.95
    assert least_reach(np.zeros((500, K)), 0.9, 100) > 0


def test_a_duplicate_is_not_its_own_neighbour():
    rows = with_rows(slice(0, 50), X[0])
    found, true = approximate(rows).kneighbors(), exact(rows).kneighbors()
    assert_same([part[:50] for part in found], [part[:50] for part in true])


@pytest.mark.parametrize("factor", [10, 1e4, 1e100])
def test_far_queries(factor):
    queries = np.random.default_rng(5).normal(size=(200, N_COLUMNS)) * factor
    found, true = approximate(X).kneighbors(queries), exact(X).kneighbors(queries)
    assert recalls(found, true).mean() >= 0.95


def test_zero_rows_under_the_cosine():
    rows = with_rows(slice(None, None, 3), 0)
    model, true = approximate(rows, metric="cosine"), exact(rows, metric="cosine")
    for queries in (None, rows[:300]):
        found, expected = model.kneighbors(queries), true.kneighbors(queries)
        assert_same([part[::3] for part in found], [part[::3] for part in expected])
        assert recalls(found, expected)[1::3].mean() >= 0.95


def test_radius_queries_are_exact():
    found = approximate(X, recall=0.1).radius_neighbors_graph(QUERIES, 3.5, "distance")
    expected = exact(X).radius_neighbors_graph(QUERIES, 3.5, "distance")
    assert expected.nnz > len(QUERIES)
    assert (found != expected).nnz == 0


def test_a_stored_model_gives_the_same_answers(tmp_path):
    model = approximate(X, recall=0.6)
    fastml.save(model, tmp_path / "model")
    for stored in (fastml.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_same(stored.kneighbors(QUERIES), model.kneighbors(QUERIES))


@pytest.mark.parametrize("kind", [NearestNeighbors, KNeighborsTransformer])
def test_only_an_exact_search_converts(kind):
    model = kind(algorithm="approximate", recall=0.5).fit(X)
    with pytest.raises(ValueError, match="no approximate search"):
        fastml.to_sklearn(model)
    model.set_params(algorithm="auto")
    theirs = fastml.to_sklearn(model)
    assert_array_equal(theirs.kneighbors(QUERIES[:99])[1], model.kneighbors(QUERIES[:99])[1])


def test_what_cannot_be_approximate_is_refused():
    with pytest.raises(ValueError, match=r"Euclidean and the cosine.*'manhattan'"):
        NearestNeighbors(algorithm="approximate", p=1).fit(X[:9])
    with pytest.raises(ValueError, match="'algorithm' parameter"):
        KNeighborsClassifier(algorithm="approximate").fit(X[:9], np.arange(9))
    with pytest.raises(ValueError, match="'recall' parameter"):
        approximate(X).set_params(recall=95).kneighbors()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows_are_searched_exactly(metric):
    rows, model = sparse.csr_array(X), NearestNeighbors(n_neighbors=K, algorithm="approximate")
    with pytest.warns(UserWarning, match="needs dense rows"):
        model.set_params(metric=metric, recall=0.1).fit(rows)
    assert_same(model.kneighbors(rows[:20]), exact(rows, metric=metric).kneighbors(rows[:20]))


def test_few_rows_are_searched_exactly():
    model = NearestNeighbors(n_neighbors=K, algorithm="approximate", recall=0.1).fit(X[:300])
    assert_same(model.kneighbors(), exact(X[:300]).kneighbors())


def test_noise_in_many_dimensions_is_searched_exactly():
    noise = np.random.default_rng(0).normal(size=(MIN_POINTS, 64))
    assert_same(*(fit(noise).kneighbors(noise[:200]) for fit in (approximate, exact)))


def test_clusters_that_are_far_apart_are_searched_exactly():
    centres = np.random.default_rng(0).normal(0, 30, (60, N_COLUMNS))
    rows = X + centres[np.arange(N_ROWS) % 60]
    assert approximate(rows)._cells.tuning(K, 0.95).reach == 1


def test_the_cheapest_algorithm():
    assert cheapest_algorithm(X, K, "minkowski") == "approximate"
    assert cheapest_algorithm(X, K, "cosine") == "approximate"
    assert cheapest_algorithm(X[:500], K, "euclidean") == "auto"
    assert cheapest_algorithm(X[:, :2], K, "euclidean") == "auto"
    assert cheapest_algorithm(X, N_ROWS // 2, "euclidean") == "auto"
    assert cheapest_algorithm(sparse.csr_array(X), K, "euclidean") == "auto"
    for metric in ("manhattan", "precomputed", "hamming", np.dot):
        assert cheapest_algorithm(X, K, metric) == "auto"
