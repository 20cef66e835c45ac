"""Logistic regression reaches its optimum on two time stamps that are a moment apart."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn.exceptions import ConvergenceWarning

from fastml.linear_model import LogisticRegression, LogisticRegressionCV
from fastml_kernels.linear.collinear import is_nearly_collinear
from tests.linear_model.test_outliers import PENALTIES, objective

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def events(n_classes, duration=0.3):
    """Return a year's starts and ends, and classes that rise with the time between them."""
    random = np.random.default_rng(0)
    start, length = 1.7e9 + 3e7 * random.random(300), random.exponential(size=300)
    scores = 2 * length + random.logistic(size=300)
    y = np.digitize(scores, np.quantile(scores, np.arange(1, n_classes) / n_classes))
    return np.column_stack([start, start + duration * length]), y


@pytest.mark.parametrize(("n_classes", "container"), [(2, np.asarray), (3, sparse.csr_array)])
@pytest.mark.parametrize("settings", [*PENALTIES, {"fit_intercept": False}], ids=str)
def test_the_optimum_is_that_of_times_that_a_hessian_resolves(n_classes, container, settings):
    """The start's own coefficient is too small to be penalised, so its unit does not matter."""
    (X, y), weights = events(n_classes), np.arange(300) % 3
    nearer = X[:, :1] / 1e5 + (X - X[:, :1])
    found = LogisticRegression(**settings).fit(container(X), y, weights)
    expected = LogisticRegression(tol=1e-8, max_iter=1000, **settings).fit(nearer, y, weights)
    assert_allclose(objective(found, X, y, weights), objective(expected, nearer, y, weights), 1e-4)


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
    assert is_nearly_collinear(X, 2e9)
    assert is_nearly_collinear(one_row_apart, 2e9)
    assert not is_nearly_collinear(copies, 2e9)
    assert not is_nearly_collinear(events(2, duration=3600)[0], 2e9)
    assert not is_nearly_collinear(np.float32(X[:, :1] * [1, 0.3]), 2e9)


def test_three_classes_under_l1_on_columns_that_agree_to_two_digits():
    X, y = events(3, duration=1)
    start = (X[:, :1] - X[:, 0].mean()) / X[:, 0].std()
    near, far = (spread * start + (X - X[:, :1]) for spread in (100, 1e7))
    found, expected = (LogisticRegression(l1_ratio=1).fit(rows, y) for rows in (near, far))
    assert objective(found, near, y) == pytest.approx(objective(expected, far, y), rel=1e-4)
