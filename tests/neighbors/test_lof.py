"""The local outlier factor: every metric, duplicate rows, the search in cells, and conversion."""

import numpy as np
import pandas as pd
import pytest
import sklearn.neighbors
from scipy import sparse
from scipy.spatial.distance import cdist

import fastml
from fastml.neighbors import LocalOutlierFactor, kneighbors_graph
from fastml_kernels.reference import outliers as reference
from tests.convert.checks import exported, imported, quietly


def factors(X, n_neighbors=5, **settings):
    return -LocalOutlierFactor(n_neighbors, **settings).fit(X).negative_outlier_factor_


def with_duplicates(random):
    """Return shuffled rows, of which some occur 2, 5, 6 and 40 times."""
    counts = np.append([2, 5, 6, 40], np.ones(60, int))
    return random.permutation(np.repeat(random.normal(size=(64, 3)), counts, axis=0))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"p": 1},
        {"metric": "cosine"},
        {"metric": "canberra"},
        {"metric": "seuclidean", "metric_params": {"V": np.array([1.0, 2, 9])}},
        {"metric": lambda a, b: abs(a - b).max()},
    ],
)
def test_without_many_duplicates_the_scores_are_scikit_learns(settings, random):
    X, queries = np.split(random.normal(size=(70, 3)), [60])
    X[:3] = X[3]
    ours, theirs = (
        kind(6, novelty=True, contamination=0.1, **settings).fit(X)
        for kind in (LocalOutlierFactor, sklearn.neighbors.LocalOutlierFactor)
    )
    np.testing.assert_allclose(ours.negative_outlier_factor_, theirs.negative_outlier_factor_)
    np.testing.assert_allclose(ours.decision_function(queries), theirs.decision_function(queries))
    np.testing.assert_array_equal(ours.predict(), theirs.predict())


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "canberra"])
def test_duplicates_take_their_k_distinct_distance(metric, random):
    X = with_duplicates(random)
    distances = cdist(X, X, metric)
    expected = reference.local_outlier_factors(distances, 5)
    assert expected.max() < 10
    np.testing.assert_allclose(factors(X, metric=metric), expected)
    np.testing.assert_allclose(factors(distances, metric="precomputed"), expected)


def test_sparse_duplicates_and_a_whole_graph_give_the_same(random):
    X = with_duplicates(random)
    graph = kneighbors_graph(X, len(X), mode="distance", include_self=True)
    np.testing.assert_allclose(factors(sparse.csr_array(X)), factors(X))
    np.testing.assert_allclose(factors(graph, metric="precomputed"), factors(X))


def test_a_graph_that_holds_only_a_rows_duplicates_gives_finite_factors(random):
    graph = kneighbors_graph(with_duplicates(random), 6, mode="distance", include_self=True)
    assert factors(graph, metric="precomputed").max() < 20


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_rows_that_differ_only_in_scale_are_duplicates(metric, random):
    X = with_duplicates(random)
    scaled = X * random.uniform(1, 9, (len(X), 1))
    found, expected = (factors(rows, metric=metric) for rows in (scaled, X))
    np.testing.assert_allclose(found, expected, 1e-6)
    assert found.max() < 1e3


def test_zero_rows_under_the_cosine_are_finite(random):
    X = random.normal(size=(50, 3)) * (np.arange(50) >= 10)[:, None]
    assert factors(X, metric="cosine").max() < 100


def test_a_rare_row_stands_out_among_few_distinct_ones():
    X = np.repeat([[0.0], [10], [4]], [100, 50, 1], axis=0)
    np.testing.assert_allclose(factors(X), [1] * 150 + [100 / 5])


def test_equal_rows_are_inliers_and_any_other_is_new():
    model = LocalOutlierFactor(3, novelty=True).fit(np.ones((9, 2)))
    np.testing.assert_allclose(model.negative_outlier_factor_, -1)
    assert model.predict([[1, 1], [1, 1.001]]).tolist() == [1, -1]


def test_a_row_without_distances_is_named(random):
    X = random.normal(size=(30, 3))
    X[7] = np.nan
    with pytest.raises(ValueError, match="'nan_euclidean' gives row 7 a finite distance to fewer"):
        factors(X, metric="nan_euclidean")


def test_a_tiny_unit_changes_no_factor_and_is_not_converted(random):
    X = random.normal(size=(50, 3))
    model = LocalOutlierFactor(5, novelty=True).fit(X * 1e-12)
    np.testing.assert_allclose(-model.negative_outlier_factor_, factors(X))
    with pytest.raises(ValueError, match=r"adds 1e-10 .* Rescale"):
        fastml.to_sklearn(model)


@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_conversions_keep_the_scores_beside_duplicates(offset, random):
    X = pd.DataFrame(with_duplicates(random) + offset, columns=list("abc"))
    queries = X + random.normal(0, 0.1, X.shape)
    ours = LocalOutlierFactor(5, novelty=True, contamination=0.1).fit(X)
    theirs = sklearn.neighbors.LocalOutlierFactor(5, novelty=True).fit(X)
    for model, converted in ((ours, exported(ours)), (theirs, imported(theirs))):
        found, expected = (quietly(each.decision_function, queries) for each in (converted, model))
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_the_search_in_cells_keeps_the_outliers_beside_small_tight_groups(random):
    centres = random.normal(size=(40, 1, 12))
    spreads = np.append(np.full(21, 0.001), 0.01)[:, None]
    groups = centres + spreads * random.normal(size=(40, 22, 12))
    X = np.vstack([random.normal(size=(4500, 12)), *groups])
    X[:30] = X[30]
    model, brute = (
        LocalOutlierFactor(algorithm=algorithm, novelty=True).fit(X)
        for algorithm in ("auto", "brute")
    )
    assert model._cells is not None
    assert (model.predict()[4500 + 21 :: 22] == -1).all()
    np.testing.assert_array_equal(model.negative_outlier_factor_, brute.negative_outlier_factor_)
    np.testing.assert_array_equal(model.score_samples(X[:99] + 1), brute.score_samples(X[:99] + 1))
