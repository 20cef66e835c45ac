"""Linear models reach their optimum on time stamps that are a moment apart."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from fastml.discriminant_analysis import LinearDiscriminantAnalysis
from fastml.linear_model import (
    ElasticNet,
    Lasso,
    LinearRegression,
    LogisticRegression,
    LogisticRegressionCV,
    MaxEntClassifier,
)
from fastml.svm import LinearSVC, LinearSVR
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.linear.collinear import collinear_groups
from fastml_kernels.optimize.penalties import Penalty
from tests.linear_model.test_outliers import PENALTIES, objective

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def events(n_classes, duration=0.3):
    """Return a year's starts and ends, and classes that rise with the time between them."""
    random = np.random.default_rng(0)
    start, length = 1.7e9 + 3e7 * random.random(300), random.exponential(size=300)
    scores = 2 * length + random.logistic(size=300)
    y = np.digitize(scores, np.quantile(scores, np.arange(1, n_classes) / n_classes))
    return np.column_stack([start, start + duration * length]), y


def widened(X):
    """Return the rows with more columns than a Hessian is formed for, which are all zeros."""
    return sparse.hstack([X, sparse.csr_array((len(X), 1030))], "csr")


def resolved(X):
    """Return the same differences, of times so small that no model finds them nearly collinear.

    The times' own coefficient is still too small to be penalised, so the optimum is the same.
    """
    return X[:, :1] / 1e5 + (X - X[:, :1])


def collinear_features(X):
    groups = collinear_groups(ArrayRows(X), Penalty(l2=1.0), with_mean=True)
    return [group.features.tolist() for group in groups]


@pytest.mark.parametrize(("n_classes", "container"), [(2, np.asarray), (3, sparse.csr_array)])
@pytest.mark.parametrize("settings", [*PENALTIES, {"fit_intercept": False}], ids=str)
def test_the_optimum_is_that_of_times_that_a_hessian_resolves(n_classes, container, settings):
    (X, y), weights = events(n_classes), np.arange(300) % 3
    nearer = resolved(X)
    found = LogisticRegression(**settings).fit(container(X), y, weights)
    expected = LogisticRegression(tol=1e-8, max_iter=1000, **settings).fit(nearer, y, weights)
    assert_allclose(objective(found, X, y, weights), objective(expected, nearer, y, weights), 1e-4)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize(
    ("solver", "container"), [("bfgs", np.asarray), ("gd", np.asarray), ("newton-cg", widened)]
)
def test_solvers_that_form_no_hessian(solver, container, l1_ratio):
    X, y = events(2)
    found = LogisticRegression(solver=solver, l1_ratio=l1_ratio).fit(container(X), y)
    expected = LogisticRegression(l1_ratio=l1_ratio, tol=1e-8).fit(resolved(X), y)
    assert_allclose(found.coef_[:, :2], expected.coef_, rtol=1e-3)


@pytest.mark.parametrize("penalty", ["l2", "l1"])
@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
def test_support_vector_classifiers_of_three_times(penalty, loss):
    """Under L1 the cheapest difference is that of the last two."""
    X, y = events(2, duration=0.1)
    X = np.column_stack([X[:, 0] - np.random.default_rng(1).random(300), X])
    found = LinearSVC(penalty, loss).fit(X, y)
    expected = LinearSVC(penalty, loss, tol=1e-7).fit(resolved(X), y)
    assert_allclose(found.coef_, expected.coef_, atol=0.01)


@pytest.mark.parametrize(
    ("model", "container"),
    [
        (LinearSVR(), np.asarray),
        (LinearSVR(loss="squared_epsilon_insensitive"), np.asarray),
        (LinearRegression(), widened),
        (Lasso(0.01), widened),
        (ElasticNet(0.01), widened),
        (ElasticNet(0.01, l1_ratio=0), np.asarray),
    ],
)
def test_regressors(model, container):
    X, y = events(10, duration=0.1)
    found, expected = clone(model).fit(container(X), y), clone(model).fit(resolved(X), y)
    assert_allclose(found.predict(container(X)), expected.predict(resolved(X)), atol=0.01)


@pytest.mark.parametrize(
    "model",
    [
        MaxEntClassifier(),
        MaxEntClassifier(solver="iis"),
        MaxEntClassifier([lambda x, y, j=j: x[j] * y for j in range(2)]),
        LinearDiscriminantAnalysis(),
        LinearDiscriminantAnalysis("eigen", shrinkage=0),
    ],
    ids=["bfgs", "iis", "functions", "lda", "textbook lda"],
)
@pytest.mark.parametrize("unit", [1, 1e9])
def test_unpenalised_classifiers_are_those_of_the_start_and_the_length(model, unit):
    X, y = events(3)
    plain = np.column_stack([X[:, 0] / 1e9, X[:, 1] - X[:, 0]])
    expected = clone(model).set_params(**{"solver": "bfgs"} if model.solver == "iis" else {})
    found = clone(model).fit(X / unit, y).predict_proba(X / unit)
    assert_allclose(found, expected.fit(plain, y).predict_proba(plain), atol=1e-4)


def test_a_column_that_adds_only_rounding_is_not_fitted():
    X, y = events(2)
    more = np.column_stack([X, X[:, 0] / 3 + 3600])
    found, expected = (LogisticRegression(C=np.inf).fit(own, y) for own in (more, X))
    assert_allclose(found.predict_proba(more), expected.predict_proba(X), atol=1e-4)


def test_a_column_that_is_constant_but_for_rounding_under_l1():
    X, y = events(2)
    constant = np.column_stack([X[:, 0], X[:, 1] - X[:, 0], np.full(300, 43200.0)])
    rounded = constant + [0, 0, 1e-9] * np.random.default_rng(0).normal(size=(300, 1))
    found, expected = (LinearSVC("l1").fit(own, y) for own in (rounded, constant))
    assert_allclose(found.coef_[0, 1], expected.coef_[0, 1], rtol=1e-3)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_an_unknown_start_that_makes_the_difference_an_outlier(container):
    X, y = events(2)
    X[y.argmin(), 0] = 0
    found = LogisticRegression(l1_ratio=1).fit(container(X), y)
    expected = LogisticRegression(C=1e3).fit(X / 1e9, y)  # the outlier forbids using the length
    assert objective(found, X, y) <= -expected.predict_log_proba(X / 1e9)[range(300), y].sum()


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_warm_start_stays_at_the_optimum(l1_ratio):
    X, y = events(2)
    model = LogisticRegression(l1_ratio=l1_ratio, warm_start=True).fit(X, y)
    expected = model.coef_
    assert_allclose(model.set_params(max_iter=2).fit(X, y).coef_, expected, rtol=1e-4)


def test_a_fit_that_cannot_resolve_the_columns_names_them():
    X, y = events(2)
    many = X[:, :1] + np.random.default_rng(0).random((300, 24))
    with pytest.warns(ConvergenceWarning, match="Columns 0, 1, .* and 16 more nearly cancel"):
        LinearSVC("l1").fit(many, y)
    frame = pd.DataFrame(X, columns=["start", "end"])
    with pytest.warns(ConvergenceWarning, match="Columns 'start', 'end' nearly cancel"):
        LinearSVC(multi_class="crammer_singer", random_state=0).fit(frame, y)


def test_a_penalised_intercept():
    X, y = events(2)
    model = LogisticRegression(solver="liblinear", intercept_scaling=2).fit(X, y)
    errors = special.expit(model.decision_function(X)) - y
    (w_start, w_end), (intercept,) = model.coef_[0], model.intercept_
    assert errors @ (X[:, 1] - X[:, 0]) == pytest.approx(w_start - w_end, rel=1e-3)
    # Along the constant less a multiple of the start, only the intercept's penalty changes.
    assert errors @ (1 - X[:, 0] / X[:, 0].mean()) == pytest.approx(-intercept / 4, abs=1e-4)


def test_a_path_of_folds():
    X, y = events(2)
    model = LogisticRegressionCV(Cs=[1e-3, 1], cv=2, scoring="neg_log_loss").fit(X, y)
    assert_allclose(model.coef_, LogisticRegression().fit(X, y).coef_, rtol=1e-4)


def test_classes_that_the_difference_separates():
    X, _ = events(2)
    y = X[:, 1] - X[:, 0] > 0.2
    with pytest.warns(ConvergenceWarning, match="No optimum"):
        assert LogisticRegression(C=np.inf).fit(X, y).score(X, y) == 1


def test_which_columns_are_nearly_collinear():
    X, _ = events(2)
    copies, one_row_apart = X[:, [0, 0]], X[:, [0, 0]]
    one_row_apart[7, 1] += 1  # which the sample misses
    some_long, every_third_absent, most_absent = X.copy(), X.copy(), X.copy()
    some_long[::20, 1] += 1e6
    every_third_absent[::3] = most_absent[20:] = 0
    for rows in X, one_row_apart, some_long, every_third_absent, sparse.csr_array(most_absent):
        assert collinear_features(rows) == [[0, 1]]
    for rows in copies, events(2, duration=1e5)[0], np.float32(X[:, :1] * [1, 0.3]), resolved(X):
        assert not collinear_features(rows)
    larger = np.random.default_rng(0).lognormal(20, size=(300, 400))
    assert collinear_features(np.hstack([larger, X])) == [[400, 401]]


def test_three_classes_under_l1_on_columns_that_agree_to_two_digits():
    X, y = events(3, duration=1)
    start = (X[:, :1] - X[:, 0].mean()) / X[:, 0].std()
    near, far = (spread * start + (X - X[:, :1]) for spread in (100, 1e7))
    found, expected = (LogisticRegression(l1_ratio=1).fit(rows, y) for rows in (near, far))
    assert objective(found, near, y) == pytest.approx(objective(expected, far, y), rel=1e-4)
