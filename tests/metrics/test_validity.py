import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist, pdist

from fastml import metrics
from fastml_kernels.metrics import cluster_distances
from fastml_kernels.reference import metrics as reference
from fastml_kernels.runtime import threads
from tests.awkward import matrices

EXTERNAL = ["rand_score", "adjusted_rand_score", "fowlkes_mallows_score"]
INTERNAL = [metrics.silhouette_score, metrics.dunn_score, metrics.davies_bouldin_score]


def clustered(n_rows=300, n_columns=8):
    random = np.random.default_rng(0)
    labels = random.integers(-1, 4, n_rows)
    return (100 * random.normal(labels[:, None], 1, (n_rows, n_columns))).round(), labels


@given(n=st.integers(2, 400), k=st.sampled_from([1, 2, 9, 10**9]), seed=st.integers(0, 99))
def test_external_indices_count_pairs(n, k, seed):
    random = np.random.default_rng(seed)
    first = random.integers(k, size=n)
    second = np.where(random.random(n) < 0.5, first, random.integers(-k, k, size=n))
    a, b, c, d = reference.pair_counts(first, second)
    assert metrics.pair_jaccard_score(first, second) == (a / (a + b + c) if a + b + c else 1)
    assert metrics.rand_score(first, second) == (a + d) / (a + b + c + d)
    for name in EXTERNAL:
        assert getattr(metrics, name)(first, second) == pytest.approx(
            getattr(sklearn.metrics, name)(first, second)
        )


def test_products_of_pair_counts_do_not_overflow():
    n = 4_000_000
    halves, quarters = np.arange(n) % 2, np.arange(n) % 4
    assert metrics.fowlkes_mallows_score(halves, quarters) == pytest.approx(0.5**0.5, 1e-6)
    assert metrics.adjusted_rand_score(halves, quarters) == pytest.approx(0.5, 1e-6)


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Categorical, pl.Series])
def test_labels_by_any_names(container):
    X, labels = clustered()
    names = container(np.array(["1", "01", "é", "", "x"])[labels].tolist())
    assert metrics.adjusted_rand_score(names, labels) == 1
    for index in INTERNAL:
        assert index(X, names) == pytest.approx(index(X, labels))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1], "inconsistent"),
        ([0, np.nan, 1], "NaN"),
        (["a", None, "b"], "missing labels"),
        (np.eye(3), "must be 1D"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        metrics.rand_score([0, 1, 1], labels)
    with pytest.raises(ValueError, match=message):
        metrics.dunn_score(np.eye(3), labels)


@pytest.mark.parametrize("index", INTERNAL)
def test_bad_rows_and_counts(index):
    for labels in ([0, 0, 0], [0, 1, 2]):
        with pytest.raises(ValueError, match="Number of labels"):
            index(np.eye(3), labels)
    for value, message in [(np.nan, "NaN, first in column 0"), (1e200, "too large")]:
        with pytest.raises(ValueError, match=message):
            index([[0], [value], [1]], [0, 0, 1])


@given(X=matrices(st.integers(3, 200), st.sampled_from([1, 3, 11])), k=st.integers(2, 150))
def test_internal_indices_follow_their_definitions(X, k):
    labels = np.random.default_rng(0).permutation(len(X)) % min(k, len(X) - 1)
    a, diameters, b, gaps = reference.separation(cdist(X, X), labels)
    is_alone = np.bincount(labels)[labels] == 1
    expected = np.where(is_alone, 0, (b - a) / np.maximum(np.maximum(a, b), 1e-300))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cluster_distances, "BLOCK_SIDE", 32)
        assert_allclose(metrics.silhouette_samples(X, labels), expected, 0, 1e-11)
        if diameters.any():
            assert_allclose(metrics.dunn_score(X, labels), gaps.min() / diameters.max(), 1e-11)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "canberra"])
def test_the_peers_silhouettes(metric):
    X, labels = clustered()
    X[X < 0] = 0
    expected = sklearn.metrics.silhouette_samples(X, labels, metric=metric)
    distances = metrics.pairwise_distances(X, metric=metric)
    forms = [(X, metric), (distances, "precomputed"), (sparse.csr_array(distances), "precomputed")]
    for rows, name in forms + [(sparse.csr_array(X), metric)] * (metric != "canberra"):
        assert_allclose(metrics.silhouette_samples(rows, labels, metric=name), expected, 0, 1e-9)
        settings = {"sample_size": 50, "random_state": 0}
        assert metrics.silhouette_score(rows, labels, metric=name, **settings) == pytest.approx(
            sklearn.metrics.silhouette_score(X, labels, metric=metric, **settings)
        )
    with pytest.raises(ValueError, match="diagonal"):
        metrics.silhouette_score(distances + 1, labels, metric="precomputed")


def test_davies_bouldin():
    X, labels = clustered()
    expected = sklearn.metrics.davies_bouldin_score(X, labels)
    assert metrics.davies_bouldin_score(X, labels) == pytest.approx(expected, 1e-12)
    clusters = [X[labels == c] for c in np.unique(labels)]
    spreads = np.array([pdist(rows).mean() for rows in clusters])
    apart = cdist(*[[rows.mean(axis=0) for rows in clusters]] * 2) + np.diag([np.inf] * 5)
    expected = ((spreads[:, None] + spreads) / apart).max(axis=1).mean()
    assert metrics.davies_bouldin_score(X, labels, spread="pairs") == pytest.approx(expected, 1e-12)


@pytest.mark.parametrize("index", INTERNAL)
def test_raw_columns(index):
    X, labels = clustered()
    for raw in (X + 1.7e12, (X + 1e6).astype(np.float32), X * 1e-40, X.astype(int).tolist()):
        assert index(raw, labels) == pytest.approx(index(X, labels), 1e-11)


@pytest.mark.parametrize("index", INTERNAL)
def test_the_same_bits_on_any_threads(index, monkeypatch):
    monkeypatch.setattr(threads, "WORK_PER_THREAD", 1000)
    X, labels = clustered(4000, 40)
    assert_array_equal(
        [index(X / 7, labels, n_jobs=n) for n in (2, 5)], index(X / 7, labels, n_jobs=1)
    )


def test_clusters_that_are_points():
    assert metrics.dunn_score([[0], [0], [1]], [0, 0, 1]) == np.inf
    assert metrics.dunn_score([[0], [0], [0]], [0, 0, 1]) == 0
    assert metrics.silhouette_score([[0], [0], [0]], [0, 0, 1]) == 0
