import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model as peer
from sklearn.base import clone

import fastml
from fastml import linear_model
from tests.convert.checks import (
    assert_close,
    assert_same_answers,
    check_both_ways,
    exported,
    imported,
    quietly,
    table,
)

REGRESSORS = (linear_model.LinearRegression, linear_model.Ridge, linear_model.Lasso)


@pytest.mark.sweep
@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize("n_targets", [1, 3])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_columns_of_targets(kind, n_targets, fit_intercept, tmp_path):
    X, _, y, queries = table()
    Y = 3 * y[:, None] + X[:, :n_targets]
    check_both_ways(kind(fit_intercept=fit_intercept), X, Y, queries, tmp_path)


@pytest.mark.parametrize("kind", [linear_model.LogisticRegression, fastml.svm.LinearSVC])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_classifiers_without_an_intercept(kind, n_classes, tmp_path):
    X, y, _, queries = table(n_classes)
    check_both_ways(kind(fit_intercept=False), X, y, queries, tmp_path)


@pytest.mark.parametrize(
    "model", [peer.LinearRegression(), peer.Ridge(solver="lsqr"), peer.LogisticRegression()]
)
def test_float32_coefficients_are_widened(model, tmp_path):
    X, y, _, queries = table()
    theirs = clone(model).fit(X.astype(np.float32), y)
    ours = imported(theirs, tmp_path)
    assert ours.coef_.dtype == np.float64
    assert_same_answers(ours, theirs, queries, 1e-6)


def test_sparse_coefficients_stay_sparse():
    X, y, _, queries = table()
    ours = linear_model.LogisticRegression().fit(X, y).sparsify()
    theirs = exported(ours)
    assert sparse.issparse(theirs.coef_)
    assert_same_answers(imported(theirs), theirs, queries)


def test_an_assigned_array_is_converted():
    X, _, y, _ = table()
    ours = linear_model.Ridge().fit(X, y)
    ours.coef_ = [1, 2, 3, 4, 5]
    assert fastml.to_sklearn(ours).predict(np.eye(5)[:1]) == pytest.approx(1 + ours.intercept_)


@pytest.mark.parametrize(
    ("settings", "solver"),
    [
        ({"solver": "newton"}, "newton-cholesky"),
        ({"solver": "bfgs", "dual": True, "n_jobs": 2}, "lbfgs"),
        ({"l1_ratio": 1}, "saga"),
        ({"l1_ratio": 0.5, "solver": "newton"}, "saga"),
        ({"l1_ratio": 1, "solver": "liblinear", "dual": True}, "liblinear"),
        ({"C": np.inf, "solver": "liblinear"}, "lbfgs"),
    ],
)
def test_a_refit_finds_the_same_optimum(settings, solver):
    X, y, _, _ = table(2)
    X, y = X[:, :2], np.where(np.arange(len(y)) % 7, y, 1 - y)
    ours = linear_model.LogisticRegression(tol=1e-10, max_iter=5000, random_state=0, **settings)
    theirs = exported(ours)
    assert (theirs.solver, theirs.n_jobs) == (solver, None)
    assert_close(theirs.fit(X, y).coef_, ours.fit(X, y).coef_, 1e-4)


@pytest.mark.parametrize("settings", [{"solver": "lbfgs"}, {"solver": "svd", "positive": True}])
def test_a_ridge_gets_a_solver_that_takes_it(settings):
    X, _, y, _ = table()
    ours = linear_model.Ridge(tol=1e-10, **settings)
    assert_close(exported(ours).fit(X, y).coef_, ours.fit(X, y).coef_, 1e-4)


def test_a_perceptron_goes_on_alike():
    X, y, _, queries = table()
    ours = quietly(linear_model.Perceptron(shuffle=False, max_iter=2).fit, X, y)
    theirs = exported(ours)
    back = imported(theirs)
    for model in (ours, theirs, back):
        model.partial_fit(queries, y)
    assert_close([theirs.coef_, back.coef_], [ours.coef_, ours.coef_])


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
def test_a_glm_becomes_a_tweedie_regressor(family):
    X, _, y, queries = table()
    y = np.exp(y / 3)
    ours = linear_model.GeneralizedLinearModel(family).fit(X, y)
    theirs = exported(ours)
    assert type(theirs) is peer.TweedieRegressor
    assert_same_answers(theirs, ours, queries)
    assert_close(clone(theirs).fit(X, y).coef_, ours.coef_, 1e-4)


@pytest.mark.parametrize(
    ("settings", "named"),
    [({"family": "binomial"}, "family='binomial'"), ({"link": "inverse"}, "link='inverse'")],
)
def test_other_glms_are_refused(settings, named):
    with pytest.raises(ValueError, match=f"TweedieRegressor does not take {named}"):
        fastml.to_sklearn(linear_model.GeneralizedLinearModel(**settings))
