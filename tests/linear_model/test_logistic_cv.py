"""`LogisticRegressionCV` has the coefficients and scores of separate fits to the folds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn import linear_model as peer
from sklearn.model_selection import KFold

import fastml
from fastml.linear_model import LogisticRegression, LogisticRegressionCV
from fastml_kernels.linear.data_term import DataTerm
from tests.linear_model.test_path import correlated

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
ATTRIBUTES = ("Cs_", "C_", "l1_ratio_", "l1_ratios_", "scores_", "coefs_paths_", "coef_")


def labelled(random, n_samples, n_features, n_classes):
    X, y = correlated(random, n_samples, n_features)
    return X, np.array(["a", "b", "c"])[y.argsort().argsort() * n_classes // n_samples]


def assert_alike(found, expected, tolerance):
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    assert np.shape(found) == np.shape(expected)
    assert_allclose(np.array(found, float), np.array(expected, float), tolerance, tolerance)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"use_legacy_attributes": False, "scoring": "neg_log_loss", "class_weight": "balanced"},
        {"refit": False, "fit_intercept": False, "l1_ratios": [0], "scoring": "balanced_accuracy"},
    ],
)
def test_the_peers_answers_and_shapes(n_classes, settings, random):
    X, y = labelled(random, 60, 6, n_classes)
    weights = random.uniform(0.5, 2, len(y))
    settings = {"Cs": [1, 0.02, 0.2], "cv": 3, "tol": 1e-9, "solver": "newton-cg", **settings}
    ours = LogisticRegressionCV(**settings).fit(X, y, weights)
    theirs = peer.LogisticRegressionCV(**settings).fit(X, y, weights)
    for model in (ours, fastml.to_sklearn(ours), fastml.from_sklearn(theirs)):
        for name in (*ATTRIBUTES, "intercept_"):
            assert_alike(getattr(model, name), getattr(theirs, name), 1e-5)
        assert model.n_iter_.shape == theirs.n_iter_.shape
        assert_allclose(model.score(X, y), theirs.score(X, y), 1e-5)


@pytest.mark.parametrize(
    "form",
    [
        "dense",
        "sparse",
        "one-hot",
        "many rows",
        "many columns",
        "row space",
        "stamps",
        "wild value",
    ],
)
def test_paths_equal_separate_fits(form, random):
    shapes = {"many rows": (9000, 20), "many columns": (40, 140), "row space": (20, 1100)}
    X, y = labelled(random, *shapes.get(form, (60, 6)), 2)
    if form == "stamps":
        X[:, 0] = 1.7e9 + 3e6 * X[:, 0]
    elif form == "one-hot":
        X = np.column_stack([X[:, 0] + 1e6, np.eye(20)[random.integers(20, size=60)]])
    elif form == "wild value":
        X[0, 1] = 1e9
    given = sparse.csr_array(X) if form == "sparse" else X
    settings = {"Cs": [0.3, 3], "l1_ratios": [0, 0.5], "cv": KFold(2), "tol": 1e-6}
    model = LogisticRegressionCV(use_legacy_attributes=False, **settings).fit(given, y)
    for k, (train, test) in enumerate(model.cv.split(X)):
        for i, j in np.ndindex(2, 2):
            alone = LogisticRegression(C=model.Cs_[j], l1_ratio=model.l1_ratios_[i], tol=1e-9)
            alone.fit(X[train], y[train])
            outputs = X[train] @ model.coefs_paths_[k, i, j, 0, :-1]
            outputs += model.coefs_paths_[k, i, j, 0, -1]
            assert_allclose(special.expit(outputs), alone.predict_proba(X[train])[:, 1], atol=1e-5)
            assert_allclose(model.scores_[k, i, j], alone.score(X[test], y[test]))


@pytest.mark.parametrize(("n_folds", "has_rare_flag"), [(3, False), (9, True)])
def test_folds_of_many_rows_are_fitted_together(n_folds, has_rare_flag, monkeypatch, random):
    monkeypatch.delattr("fastml_kernels.linear.logistic_folds.logistic_path")
    X = random.normal(size=(9000, 4))
    y, weights = X[:, 0] + X[:, 1] > random.logistic(size=9000), random.integers(3, size=9000)
    X[:, 1] = 1.7e9 + 3e6 * X[:, 1]
    if has_rare_flag:
        X[:, -1] = y & (np.arange(9000) % 300 == 0)
    cv = KFold(n_folds, shuffle=True, random_state=0)
    model = LogisticRegressionCV(Cs=[10, 0.001], cv=cv, tol=1e-6).fit(X, y, weights)
    for path, (train, _) in zip(model.coefs_paths_[True], cv.split(X), strict=True):
        for C, params in zip(model.Cs_, path, strict=True):
            alone = LogisticRegression(C=C, tol=1e-9).fit(X[train], y[train], weights[train])
            assert_allclose(X @ params[:-1] + params[-1], alone.decision_function(X), atol=1e-4)


def test_a_separable_rare_flag_follows_the_path(random):
    X, y = labelled(random, 9000, 20, 2)
    X[:, -1] = 0
    X[np.flatnonzero(y == "b")[::400], -1] = 1
    rows = np.arange(len(y))
    model = LogisticRegressionCV(Cs=5, cv=[(rows, rows)]).fit(X, y)
    for C, params in zip(model.Cs_, model.coefs_paths_["b"][0], strict=True):
        assert_allclose(
            params[:-1], LogisticRegression(C=C, tol=1e-9).fit(X, y).coef_[0], 0.02, 1e-4
        )


def test_late_steps_of_a_path_need_no_pass(monkeypatch, random):
    passes, evaluate = [], DataTerm.evaluate
    monkeypatch.setattr(DataTerm, "evaluate", lambda *a: passes.append(1) or evaluate(*a))
    X, y = random.normal(size=(3000, 4)), random.integers(2, size=3000)
    LogisticRegressionCV(Cs=np.geomspace(1, 1e4, 20), cv=2).fit(X, y)
    assert len(passes) < 15  # for 41 fits


@pytest.mark.parametrize("n_classes", [2, 3, 4])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_class_that_a_fold_lacks(n_classes, fit_intercept, random):
    X, y = random.normal(size=(12 * n_classes, 3)), np.repeat(np.arange(n_classes), 12)
    settings = {"Cs": [1], "cv": KFold(n_classes), "fit_intercept": fit_intercept, "tol": 1e-7}
    model = LogisticRegressionCV(scoring="neg_log_loss", **settings).fit(X, y)
    assert np.isfinite(model.scores_[1]).all()
    if fit_intercept:
        assert (model.scores_[1] < -30).all()
    if n_classes > 2:
        theirs = peer.LogisticRegressionCV(max_iter=1000, **settings).fit(X, y)
        assert_alike(model.coefs_paths_[1][..., :3], theirs.coefs_paths_[1][..., :3], 1e-3)


def test_a_class_of_no_weight_counts_as_an_error(random):
    X, y = labelled(random, 60, 6, 3)
    settings = {"Cs": [1], "cv": 2, "class_weight": {"a": 0}}
    counted, scored = (
        LogisticRegressionCV(scoring=scoring, **settings).fit(X, y).scores_["c"]
        for scoring in (None, lambda model, X, y: model.score(X, y))
    )
    assert_array_equal(counted, scored)
    assert counted.max() <= 2 / 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"Cs": [1, 0]}, r"Cs\[1\]"),
        ({"l1_ratios": [2]}, r"l1_ratios\[0\]"),
        ({"penalty": "elasticnet"}, "l1_ratios must be given"),
    ],
)
def test_bad_settings(settings, message, random):
    with pytest.raises(ValueError, match=message):
        LogisticRegressionCV(**settings).fit(*labelled(random, 20, 6, 2))


def test_a_tolerance_below_rounding_ends(random):
    X, y = random.normal(size=(30, 3)), np.arange(30) % 3
    settings = {"Cs": 1, "fit_intercept": False, "class_weight": "balanced"}
    assert LogisticRegressionCV(tol=1e-18, **settings).fit(X, y).n_iter_.max() < 20


def test_three_classes_reach_the_optimum_on_two_time_stamps_with_no_intercept():
    random = np.random.default_rng(0)
    start, duration, other = random.normal(size=(3, 300))
    start = 1.7e9 + 1e7 * start
    X = np.column_stack([start, start + 10 * duration, other])
    y = np.digitize(duration + other + random.normal(size=300), [-1, 1])
    # A rotation leaves the penalty as it is, and gives the difference a column of its own.
    rotated = np.column_stack([(X[:, 0] + X[:, 1]) / 2**0.5, (X[:, 1] - X[:, 0]) / 2**0.5, other])
    expected = LogisticRegression(fit_intercept=False).fit(rotated, y).predict_proba(rotated)
    model = LogisticRegression(fit_intercept=False).fit(X, y)
    assert_allclose(model.predict_proba(X), expected, atol=0.01)
