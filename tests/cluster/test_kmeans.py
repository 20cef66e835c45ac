import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster as peer
from sklearn.base import clone
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import ConvergenceWarning

from fastml.cluster import KMeans, k_means
from fastml_kernels.reference import cluster as reference
from fastml_kernels.reference.distance import minkowski
from tests.awkward import matrices

unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
dense_or_sparse = pytest.mark.parametrize("container", [np.array, sparse.csr_array])


@unconverged
@dense_or_sparse
@given(X=matrices(st.sampled_from([40, 301, 4001]), st.integers(1, 40)), k=st.integers(1, 35))
def test_labels_and_inertia_belong_to_the_centres(container, X, k):
    weights = np.arange(len(X)) % 3 / 2
    model = KMeans(k, max_iter=4, random_state=0).fit(container(X), sample_weight=weights)
    distances = minkowski(model.cluster_centers_, X, 2).T
    own = distances[np.arange(len(X)), model.labels_]
    assert_allclose(own, distances.min(axis=1), rtol=1e-9)
    assert_allclose(model.inertia_, weights @ own**2, rtol=1e-9, atol=1e-25)
    assert_allclose(
        model.score(container(X), sample_weight=weights), -model.inertia_, rtol=1e-9, atol=1e-25
    )
    assert_allclose(model.transform(container(X)), distances, rtol=1e-6, atol=1e-12)
    assert_allclose(distances[np.arange(len(X)), model.predict(container(X))], own, rtol=1e-9)


@unconverged
@given(
    X=matrices(
        st.sampled_from([50, 4001]),
        st.integers(2, 40),
        ["plain", "mixed units", "far groups", "an outlier"],
    ),
    k=st.integers(1, 35),
)
def test_skipping_rows_changes_no_iteration(X, k):
    X = X.astype(np.float64)
    centres, labels, _ = reference.lloyd(X, np.ones(len(X)), X[:k], 6)
    model = KMeans(k, init=X[:k], max_iter=6, tol=0).fit(X)
    assert_array_equal(model.labels_, labels)
    assert_allclose(model.cluster_centers_, centres, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
def test_matches_the_peer_on_digits(tol):
    X = load_digits().data + np.random.default_rng(0).normal(0, 1e-3, (1797, 64))
    ours, theirs = (cls(10, init=X[:10], tol=tol).fit(X) for cls in (KMeans, peer.KMeans))
    assert ours.n_iter_ == theirs.n_iter_
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-10)
    assert_allclose(ours.inertia_, theirs.inertia_)


@dense_or_sparse
def test_a_weight_repeats_its_row(container, random):
    X, repeats = random.normal(size=(200, 3)), random.integers(0, 4, 200)
    weighted = KMeans(5, init=X[:5]).fit(container(X), sample_weight=repeats)
    repeated = KMeans(5, init=X[:5]).fit(container(X.repeat(repeats, axis=0)))
    assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_)
    assert_allclose(weighted.inertia_, repeated.inertia_)


@dense_or_sparse
def test_an_empty_cluster_takes_the_farthest_row_that_has_weight(container):
    X = container(np.array([[0.0], [1], [10], [50]]))
    model = KMeans(2, init=[[0], [1e6]]).fit(X, sample_weight=[1, 1, 1, 0])
    assert model.cluster_centers_.tolist() == [[0.5], [10]]


@dense_or_sparse
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_fewer_distinct_rows_than_clusters(container, init):
    X = container(np.tile([[0.1, 0.7], [0.3, 0.0]], (50, 1)))
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)") as caught:
        model = KMeans(4, init=init, random_state=0).fit(X)
    assert len(caught) == 1
    assert model.inertia_ < 1e-28


def test_restarts_keep_the_best():
    X = make_blobs(300, centers=12, random_state=0)[0]
    inertias = [
        KMeans(12, init="random", n_init=n, random_state=0).fit(X).inertia_ for n in (1, 3, 30)
    ]
    assert inertias[0] >= inertias[1] >= inertias[2]
    assert inertias[0] > inertias[2]


def test_a_callable_init_sees_the_rows_as_given():
    X = np.array([[100.0], [101], [200]])
    model = KMeans(2, init=lambda X, k, random_state: X[[2, 0]], n_init=1).fit(X)
    assert model.cluster_centers_.tolist() == [[200], [100.5]]


def test_stopping_early_warns(random):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        found = k_means(random.random((500, 2)), 9, max_iter=2, return_n_iter=True, random_state=0)
    assert found[3] == 2


def test_ties_go_to_the_first_centre():
    corners = np.vstack([np.eye(40), -np.eye(40)])
    model = KMeans(80, init=corners).fit(corners)
    assert not model.predict(np.zeros((2000, 40))).any()


def test_float32_whose_squares_overflow_float32():
    X = np.float32([[1e30], [1.5e30], [-3e38], [-2e38]])
    model = KMeans(2, init=X[[0, 2]]).fit(X)
    assert model.labels_.tolist() == [0, 0, 1, 1]
    assert_allclose(model.inertia_, 5e75, rtol=1e-6)


def test_a_row_far_beyond_the_training_data(random):
    X = random.normal(size=(4000, 30))
    model = KMeans(20, init=X[:20], tol=1).fit(X)
    X[5] = model.cluster_centers_[7] * 1e13
    X[6] = 1e60
    expected = minkowski(model.cluster_centers_, X, 2).argmin(axis=0)
    assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KMeans(4), "n_samples=3 should be >= n_clusters=4"),
        (KMeans(2, init=[[0, 0]]), "number of clusters"),
        (KMeans(2, init=[[0], [1]]), "number of features"),
        (KMeans(2, init=[[0, 0], [1, np.nan]]), "init contains NaN"),
        (KMeans(2, init=[[0, 0], [1, 1e200]]), "too large"),
    ],
)
def test_bad_settings(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit([[0, 0], [1, 1], [2, 2]])


def test_centres_that_cannot_fit_in_memory_are_refused():
    with pytest.raises(MemoryError, match="GiB"):
        KMeans(10**4).fit(sparse.eye_array(10**4, 10**9))


@dense_or_sparse
def test_tiny_distances_beside_huge_columns(container, random):
    X = random.normal(size=(30, 12)) * 10.0 ** np.arange(-9, 15, 2)
    model = KMeans(30, init=X).fit(container(X))
    assert_array_equal(model.transform(container(X)).diagonal(), 0)
    without_first = X * (np.arange(12) > 0)
    assert_allclose(model.transform(container(without_first)).diagonal(), abs(X[:, 0]), rtol=1e-12)


@pytest.mark.filterwarnings("ignore:KMeans stopped")
def test_sparse_rows_in_many_blocks_give_the_dense_centres():
    X = sparse.random_array((9000, 60), density=0.4, format="csr", rng=0)
    found, expected = (
        KMeans(5, init=X[:5].toarray(), max_iter=4).fit(rows) for rows in (X, X.toarray())
    )
    assert_array_equal(found.labels_, expected.labels_)
    assert_allclose(found.cluster_centers_, expected.cluster_centers_, atol=1e-12)


def test_restarts_side_by_side_give_the_bits_of_restarts_in_turn(random, monkeypatch):
    X, weights = random.normal(size=(6000, 9)), random.random(6000)
    model = KMeans(7, n_init=5, random_state=0, n_jobs=3)
    together = clone(model).fit(X, sample_weight=weights)
    monkeypatch.setattr("fastml_kernels.cluster.kmeans.restarts.MAX_SIDE_BY_SIDE_VALUES", 0)
    model.fit(X, sample_weight=weights)
    assert_array_equal(together.cluster_centers_, model.cluster_centers_)
    assert (together.inertia_, together.n_iter_) == (model.inertia_, model.n_iter_)


@pytest.mark.parametrize("n_clusters", [1, 9])
@pytest.mark.parametrize("n_samples", [9, 9000])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e200])
def test_predict_refuses_a_row_without_finite_distances(n_clusters, n_samples, value, random):
    X = random.normal(size=(n_samples, 9))
    model = KMeans(n_clusters, random_state=0).fit(X[:9])
    X[-2, 4] = value
    with pytest.raises(ValueError, match=f"row {n_samples - 2}|large"):
        model.predict(X)


def test_runs_that_need_repair_go_on_side_by_side(random, monkeypatch):
    X = random.normal(size=(300, 2)).round()  # so that random rows repeat, and leave clusters empty
    model = KMeans(8, init="random", n_init=6, random_state=0, n_jobs=2)
    together = clone(model).fit(X)
    monkeypatch.setattr("fastml_kernels.cluster.kmeans.iterations.WORK_PER_THREAD", 0)
    assert_array_equal(together.cluster_centers_, model.fit(X).cluster_centers_)
    assert (together.inertia_, together.n_iter_) == (model.inertia_, model.n_iter_)


def test_centres_that_move_far_beyond_their_first_spread(random):
    X = random.normal(size=(9000, 20)) * 1e6
    init = random.normal(size=(9, 20)) * 1e-4
    centres, labels, _ = reference.lloyd(X, np.ones(len(X)), init, 3)
    with pytest.warns(ConvergenceWarning):
        model = KMeans(9, init=init, max_iter=3).fit(X)
    assert_array_equal(model.labels_, labels)
    assert_allclose(model.cluster_centers_, centres, atol=1)
