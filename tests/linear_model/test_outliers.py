"""An extreme value costs a linear model no part of its optimum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

from fastml.linear_model import (
    GeneralizedLinearModel,
    Lasso,
    LogisticRegression,
    MaxEntClassifier,
    Ridge,
)
from fastml.svm import LinearSVC
from fastml_kernels.linear.outliers import find_outliers

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
PENALTIES = [{}, {"l1_ratio": 1}, {"l1_ratio": 0.5}, {"C": np.inf}]


def flagged(k, n_rows=800):
    """Return rows whose first column is a flag that favours the later classes."""
    random = np.random.default_rng(0)
    X = np.c_[random.random(n_rows) < 0.1, random.normal(size=(n_rows, 2))]
    W = np.c_[np.linspace(0, 2, k), random.normal(size=(k, 2)) / 2]
    return X, (X @ W.T + random.gumbel(size=(n_rows, k))).argmax(axis=1)


def with_outliers(X, y, k, size):
    """Return the rows with outliers that the other rows' optimum gets right, and those others."""
    X, is_other = X.copy(), np.ones(len(X), bool)
    for label, value in ((k - 1, size), (0, -size / 10)):
        rows = np.flatnonzero(y == label)[:2]
        X[rows, 0], is_other[rows] = value, False
    return X, is_other


def objective(model, X, y, weights=1):
    loss, w = -(weights * model.predict_log_proba(X)[range(len(y)), y]).sum(), model.coef_
    return loss + (model.l1_ratio * abs(w) + (1 - model.l1_ratio) * w**2 / 2).sum() / model.C


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("settings", PENALTIES)
@pytest.mark.parametrize(("container", "size"), [(np.asarray, 1e9), (sparse.csr_array, 1e30)])
def test_outliers_on_the_right_side_change_nothing(k, settings, container, size):
    X, y = flagged(k)
    X, others = with_outliers(X, y, k, size)
    weights = 1 + np.arange(len(y)) % 3
    found = LogisticRegression(**settings).fit(container(X), y, weights)
    expected = LogisticRegression(**settings).fit(X[others], y[others], weights[others])
    assert_allclose(found.predict_proba(X), expected.predict_proba(X), atol=2e-3)


@pytest.mark.parametrize("settings", PENALTIES)
@pytest.mark.parametrize("label", [0, 1])
def test_an_outlier_that_ties_two_classes(settings, label):
    """The least loss hardly depends on its size, once that is large."""
    X, y = flagged(3)
    objectives = []
    for size in (1e6, 1e9, 1e12):
        X[np.argmax(y == label), 0] = size
        objectives.append(objective(LogisticRegression(**settings).fit(X, y), X, y))
    assert_allclose(objectives, objectives[0], rtol=2e-5)


def test_a_code_for_missing_values_in_one_column_and_an_outlier_in_another():
    X, y = flagged(2)
    X[::20, 2] = 999_999_999
    others = np.arange(len(y)) != 1 + np.argmax(y[1:])
    expected = LogisticRegression().fit(X[others], y[others])
    X[~others, 0] = 1e12
    assert_allclose(LogisticRegression().fit(X, y).coef_, expected.coef_, rtol=1e-3)


@pytest.mark.parametrize(
    "model",
    [
        LinearSVC(),
        LinearSVC(penalty="l1", loss="logistic"),
        LinearSVC(loss="exponential"),
        MaxEntClassifier(),
        LogisticRegression(solver="bfgs"),
        *(GeneralizedLinearModel("binomial", link) for link in ("logit", "probit", "cloglog")),
    ],
    ids=repr,
)
def test_other_classifiers(model):
    X, y = flagged(2)
    X, others = with_outliers(X, y, 2, 1e15)
    assert_allclose(model.fit(X, y).coef_, model.fit(X[others], y[others]).coef_, atol=2e-3)


def test_a_binomial_model_counts_the_whole_loss_of_an_outlier_on_the_wrong_side():
    X, y = flagged(2)
    X[y.argmin(), 0] = 1e9
    model = GeneralizedLinearModel("binomial").fit(X, y)
    margins = (2 * y - 1) * (X @ model.coef_ + model.intercept_)
    assert model.deviance_ == pytest.approx(-2 * special.log_expit(margins).sum())
    without = GeneralizedLinearModel("binomial").fit(
        X[y.argmin() != np.arange(len(y)), 1:], np.delete(y, y.argmin())
    )
    assert model.deviance_ == pytest.approx(without.deviance_)


@pytest.mark.parametrize(
    ("model", "container"), [(Lasso(0.02), np.asarray), (Ridge(), sparse.csr_array)]
)
def test_an_outlier_that_is_nearly_all_of_the_squared_targets(model, container, random):
    X = random.normal(size=(1500, 700)) * (random.random((1500, 700)) < 0.01)
    X[:, :3] = random.normal(size=(1500, 3))
    X[0, 2] = 1e12
    y = X[:, :3] @ [1, -1, 3] + random.normal(size=1500) / 10
    assert_allclose(model.fit(container(X), y).coef_[:3], [1, -1, 3], atol=0.05)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_which_columns_have_outliers(container, random):
    X = np.zeros((5000, 6))
    X[:, 0], X[:, 1] = 1.7e9 + random.normal(size=5000), 1e9 * random.normal(size=5000)
    X[7:12, 2], X[7:12, 3] = 1e9, 1  # values that the sample misses
    X[:, 4] = 1e-9 * random.normal(size=5000)
    assert find_outliers(container(X), abs(X).max()) is None
    X[0, [0, 3, 4]] = 0, 1e9, 1
    assert find_outliers(container(X), abs(X).max()).features.tolist() == [0, 3, 4]
