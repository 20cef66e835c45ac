"""`RidgeCV` leaves out each row exactly, and `RidgeClassifier` is `Ridge` on signs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model as peer

import fastml
from fastml.linear_model import Ridge, RidgeClassifier, RidgeCV
from fastml_kernels.linear.leave_one_out import LeaveOneOut
from tests.linear_model.test_path import correlated

SHAPES = [(24, 6), (14, 13), (12, 30)]


def assert_same_attributes(ours, theirs, *names):
    for name in names:
        found, expected = getattr(ours, name), getattr(theirs, name)
        assert np.shape(found) == np.shape(expected) or not ours.fit_intercept, name
        assert_allclose(found, expected, 1e-7, 1e-10, err_msg=name)


def left_out_predictions(X, y, alphas, weights):
    def predict(i, alpha):
        others = np.arange(len(y)) != i
        return Ridge(alpha).fit(X[others], y[others], weights[others]).predict(X[[i]])[0]

    return np.array([[predict(i, alpha) for alpha in alphas] for i in range(len(y))])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("n_targets", "settings"),
    [
        (1, {}),
        (1, {"fit_intercept": False, "scoring": "neg_mean_absolute_error"}),
        (3, {"alphas": np.geomspace(100, 0.01, 12), "alpha_per_target": True}),
        (3, {"scoring": "r2"}),
    ],
)
def test_the_formula_gives_the_peers_answers(
    shape, container, n_targets, settings, monkeypatch, random
):
    monkeypatch.delattr(LeaveOneOut, "_by_refitting")
    X, y = correlated(random, *shape, n_targets)
    X[X < 0] = 0
    weights = random.uniform(0.5, 2, len(y))
    ours = RidgeCV(store_cv_results=True, **settings).fit(container(X), y, weights)
    theirs = peer.RidgeCV(store_cv_results=True, **settings).fit(X, y, weights)
    names = "cv_results_", "alpha_", "best_score_", "coef_", "intercept_"
    assert_same_attributes(ours, theirs, *names)


@pytest.mark.parametrize("shape", [SHAPES[0], SHAPES[2]])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("spoilt", ["stamps", "wild value", "rare flag", "no weight"])
def test_raw_columns(shape, container, spoilt, random):
    X, y = correlated(random, *shape)
    alphas, weights = [1e-12 if spoilt == "rare flag" else 0.01, 1, 100], np.ones(len(y))
    if spoilt == "stamps":
        X[:, 0] = 1.7e9 + 3e7 * X[:, 0]
    elif spoilt == "wild value":
        X[3, 1] = 1e9
    elif spoilt == "rare flag":
        X[:, 5] = np.arange(len(y)) == 2
    else:
        weights[[1, 4]] = 0
    model = RidgeCV(alphas, scoring="r2", store_cv_results=True).fit(container(X), y, weights)
    assert_allclose(model.cv_results_, left_out_predictions(X, y, alphas, weights), 1e-5, 1e-5)
    assert_allclose(model.predict(X), Ridge(model.alpha_).fit(X, y, weights).predict(X), 1e-5, 1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_folds(shape, random):
    X, y = correlated(random, *shape, 2)
    weights = random.uniform(0.5, 2, len(y))
    ours, theirs = (kind([0.3, 3, 30], cv=3).fit(X, y, weights) for kind in (RidgeCV, peer.RidgeCV))
    assert_same_attributes(ours, theirs, "alpha_", "best_score_", "coef_", "intercept_")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alphas": [1, 0]}, r"alphas\[1\]"),
        ({"alphas": []}, "alphas is empty"),
        ({"cv": 2, "store_cv_results": True}, "store_cv_results"),
        ({"cv": 2, "alpha_per_target": True}, "alpha_per_target"),
    ],
)
def test_bad_settings(settings, message, random):
    with pytest.raises(ValueError, match=message):
        RidgeCV(**settings).fit(*correlated(random, 20, 6))


@pytest.mark.parametrize("shape", SHAPES[::2])
@pytest.mark.parametrize("labels", ["two", "three", "several", "sparse"])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_the_classifier_gives_the_peers_answers(shape, labels, class_weight, random):
    X, Y = correlated(random, *shape, 3)
    y = {"two": np.where(Y[:, 0] > 0, "yes", "no"), "three": np.arange(len(X)) % 3}.get(
        labels, 1 * (Y > 0)
    )
    weights = random.uniform(0.5, 2, len(X))
    theirs = peer.RidgeClassifier(class_weight=class_weight).fit(X, y, weights)
    given = sparse.csr_array(y) if labels == "sparse" else y
    ours = RidgeClassifier(class_weight=class_weight).fit(X, given, weights)
    assert_same_attributes(ours, theirs, "coef_", "intercept_")
    for model in (ours, fastml.to_sklearn(ours), fastml.from_sklearn(theirs)):
        assert_array_equal(model.classes_, theirs.classes_)
        assert_array_equal(model.predict(X), theirs.predict(X))
        assert_allclose(model.decision_function(X), theirs.decision_function(X), atol=1e-9)


def test_the_classifier_refuses_several_columns_of_classes():
    with pytest.raises(ValueError, match="MultiOutputClassifier"):
        RidgeClassifier().fit(np.eye(3), [[0, 1], [1, 2], [2, 0]])


def test_tiny_targets_choose_the_same_alpha(random):
    X, y = random.normal(size=(30, 5)), random.normal(size=30)
    plain, tiny = (RidgeCV([0.1, 10, 1000]).fit(X, unit * y) for unit in (1, 2.0**-700))
    assert tiny.alpha_ == plain.alpha_ > 0.1
    small = RidgeCV([0.1, 10, 1000], store_cv_results=True).fit(X, y / 1024)
    assert_allclose(small.best_score_ * 1024**2, plain.best_score_)
    assert_allclose(-small.cv_results_.mean(axis=0).min(), small.best_score_)
