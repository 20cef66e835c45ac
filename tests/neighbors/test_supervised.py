import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors as peer

from fastml.neighbors import KNeighborsClassifier, KNeighborsRegressor

each_weighting = pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: np.exp(-d)])
each_output = pytest.mark.parametrize("shape", [(300,), (300, 2)])


@each_weighting
@each_output
def test_classifier_matches_the_peer(weights, shape, random):
    X, y = random.random((300, 4)), random.integers(3, 7, shape)
    ours = KNeighborsClassifier(6, weights=weights).fit(X, y)
    theirs = peer.KNeighborsClassifier(6, weights=weights).fit(X, y)
    for queries in (np.vstack([X[:5], random.random((50, 4))]), None):
        assert_array_equal(ours.predict(queries), theirs.predict(queries))
        assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries))


@each_weighting
@each_output
def test_regressor_matches_the_peer(weights, shape, random):
    X, y = random.random((300, 4)), random.random(shape)
    ours = KNeighborsRegressor(6, weights=weights).fit(X, y)
    theirs = peer.KNeighborsRegressor(6, weights=weights).fit(X, y)
    for queries in (np.vstack([X[:5], random.random((50, 4))]), None):
        assert_allclose(ours.predict(queries), theirs.predict(queries))


def test_the_order_of_columns_does_not_break_ties(random):
    X, y = random.integers(0, 3, (400, 4)), random.normal(size=400)
    forwards, backwards = (KNeighborsRegressor().fit(A, y).predict(A) for A in (X, X[:, ::-1]))
    assert_array_equal(forwards, backwards)


def test_equal_votes_go_to_the_first_class():
    assert KNeighborsClassifier(2).fit([[0], [5]], ["b", "a"]).predict([[0]]).tolist() == ["a"]


def test_inverse_distances_do_not_overflow():
    model = KNeighborsRegressor(2, weights="distance", p=1).fit([[1e-320], [3e-320]], [0, 4])
    assert_allclose(model.predict([[0]]), [1])


@pytest.mark.parametrize(
    ("weights", "message"),
    [(np.zeros_like, "zero weights"), (np.ravel, "shape"), (lambda d: d * np.nan, "NaN")],
)
def test_a_bad_weights_function(weights, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifier(2, weights=weights).fit([[0], [1]], [0, 1]).predict([[3]])
