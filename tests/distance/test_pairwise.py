import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import metrics as peer

from fastml._shared.boolean_metrics import BOOLEAN_METRICS
from fastml._shared.metric_callables import UNCOMPILED_METRICS
from fastml.metrics import pairwise_distances
from fastml_kernels.reference import distance as reference
from tests.awkward import matrices

POWERS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}


@pytest.mark.parametrize("metric", POWERS)
@given(X=matrices(st.integers(2, 90), st.integers(1, 70)), cut=st.integers(1, 89))
def test_every_digit_is_right(metric, X, cut):
    X, Y = X[:cut], X[-cut // 2 :]
    expected = reference.minkowski(X, Y, POWERS[metric])
    found = pairwise_distances(X, Y, metric)
    assert_allclose(found, expected, rtol=40 * np.finfo(found.dtype).eps)
    if metric != "chebyshev":
        found = pairwise_distances(sparse.csr_array(X), Y, metric)
        assert_allclose(found, expected, rtol=max(1e-10, np.finfo(found.dtype).eps))


@pytest.mark.parametrize("p", [0.3, 1, 2, 3, 7.5, 8.5, 60, np.inf])
@pytest.mark.parametrize("w", [None, [0, 0.5, 2, 1, 9]])
def test_minkowski(p, w, random):
    X = random.normal(size=(37, 5))
    expected = reference.minkowski(X, X, p, np.array(w or 1.0))
    assert_allclose(pairwise_distances(X, metric="minkowski", p=p, w=w), expected, rtol=1e-13)


def test_a_large_power_does_not_overflow():
    found = pairwise_distances([[0, 0]], [[3e9, 3e9], [1e-9, 0]], "minkowski", p=500)
    assert_allclose(found, [[3e9 * 2 ** (1 / 500), 1e-9]], rtol=1e-13)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_cosine(container):
    X = container([[1e200, 0], [1e-200, 1e-209], [0, 0], [-3, 0]])
    expected = [[0, 5e-19, 1, 2], [5e-19, 0, 1, 2], [1, 1, 0, 1], [2, 2, 1, 0]]
    assert_allclose(pairwise_distances(X, metric="cosine"), expected, rtol=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.parametrize(
    "metric", sorted({*UNCOMPILED_METRICS, "l1", "l2", "sqeuclidean"} - {"pyfunc", "sokalmichener"})
)
def test_matches_the_peer(metric, random):
    X = random.random((20, 2 if metric == "haversine" else 9))
    X[1:, 1:][X[1:, 1:] < 0.4] = np.nan if metric == "nan_euclidean" else 0
    expected = peer.pairwise_distances(X, metric=metric)
    assert_allclose(pairwise_distances(X, metric=metric), expected, atol=1e-12)


@pytest.mark.parametrize("metric", sorted(set(BOOLEAN_METRICS) - {"sokalmichener"}))
@pytest.mark.parametrize("n_features", [3, 64, 130])
def test_boolean_metrics_have_scipys_bits(metric, n_features, random):
    X = random.random((300, n_features)) < random.random((300, 1))
    X[:2], X[2:4] = False, True
    assert_array_equal(pairwise_distances(X[:50], X, metric), cdist(X[:50], X, metric))
    w = random.random(n_features)
    assert_array_equal(pairwise_distances(X[:9], X, metric, w=w), cdist(X[:9], X, metric, w=w))


def test_a_function_can_measure_anything():
    found = pairwise_distances(["a", "abc"], ["ab"], lambda a, b, unit: unit * len(a + b), unit=2)
    assert found.tolist() == [[6], [10]]


def test_precomputed_distances_pass_through():
    assert_array_equal(pairwise_distances([[0, 2], [2, 0]], metric="precomputed"), [[0, 2], [2, 0]])


@pytest.mark.parametrize("shape", [(3, 5000), (5000, 3), (700, 900)])
def test_any_shape_on_any_threads(shape, random):
    X, Y = (random.normal(size=(n, 300)) for n in shape)
    found = pairwise_distances(X, Y, "manhattan", n_jobs=3)
    assert_array_equal(found, pairwise_distances(Y, X, "manhattan", n_jobs=1).T)
    assert_allclose(found[-3:], reference.minkowski(X[-3:], Y, 1))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_wide_rows_keep_twelve_digits(metric, offset, random):
    X = random.normal(size=(150, 90)) * np.repeat([1, 1e3, 1], 50)[:, None]
    X[:50] = X[0] + 1e-6 * X[:50]
    X, X[1], X[-1] = X + offset, X[0], 0
    exact = np.vstack([pairwise_distances(row, X, metric) for row in X[:, None]])
    np.fill_diagonal(exact, 0)
    found = pairwise_distances(X, metric=metric, n_jobs=3)
    assert_allclose(found, exact, rtol=1e-12)
    assert_array_equal(found, found.T)
    assert_array_equal(found, pairwise_distances(X, metric=metric, n_jobs=1))
    assert_allclose(pairwise_distances(X[:60], X, metric), exact[:60], rtol=1e-12)


def test_wide_whole_numbers_tie(random):
    X = random.integers(256, size=(60, 100))
    squares = np.square(X[:, None] - X).sum(axis=2)
    assert_array_equal(pairwise_distances(X), np.sqrt(squares))
    assert_array_equal(pairwise_distances(np.eye(99) * X[0, :99], metric="cosine"), 1 - np.eye(99))


def test_infinity_in_one_wide_row_spares_the_others(random):
    X = random.normal(size=(60, 100))
    expected = pairwise_distances(X[40:])
    X[:40, 0] = np.inf
    assert_allclose(pairwise_distances(X, ensure_all_finite=False)[40:, 40:], expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"Y": [[1, 2, 3]]}, "Incompatible dimension"),
        ({"Y": [[1, np.nan]]}, "Y contains NaN, first in column 1"),
        ({"Y": [[1e200, 0]]}, "too large"),
        ({"metric": "nearest"}, "'metric'"),
        ({"metric": "minkowski", "p": 0}, "'p'"),
        ({"metric": "minkowski", "w": [1]}, "one weight for each"),
        ({"metric": "minkowski", "w": [1, -1]}, "negative"),
        ({"metric": "precomputed"}, "requires shape"),
        ({"metric": "canberra", "Y": sparse.eye_array(2)}, "sparse"),
        ({"metric": "seuclidean", "Y": [[1, 2]]}, "'V'"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        pairwise_distances([[0, 1]], **arguments)


def test_a_matrix_that_cannot_fit_is_refused():
    with pytest.raises(MemoryError, match=r"3,000,000 by 3,000,000 values needs 67,055.2 GiB"):
        pairwise_distances(np.zeros((3_000_000, 1)))
