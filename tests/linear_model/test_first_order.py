"""Solving by a few passes gives the answer of a factor, or leaves the problem to one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from fastml.linear_model import ElasticNet, LinearRegression, LogisticRegression, Ridge
from fastml_kernels.linear import elastic_net, least_squares, plan


def recorded(monkeypatch, module, name):
    results, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a: results.append(function(*a)) or results[-1])
    return results


@pytest.mark.parametrize("kind", [LinearRegression, Ridge])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("form", ["even", "repeated", "units"])
def test_sparse_least_squares(monkeypatch, kind, fit_intercept, form):
    random = np.random.default_rng(0)
    X = sparse.random_array((3000, 700), density=0.006, rng=0).toarray()
    X[:, 1] = 2 * X[:, 0] if form == "repeated" else X[:, 1]
    X *= np.geomspace(1e-8, 1e3, 700) if form == "units" else 1
    y, weights = random.normal(size=(3000, 1)) + 5, random.uniform(1, 2, 3000)
    found = recorded(monkeypatch, least_squares, "ridge_by_conjugate_gradients")
    ours = kind(fit_intercept=fit_intercept).fit(sparse.csr_array(X), y, weights)
    assert (found[0] is None) == (form == "units" and kind is LinearRegression)
    expected = kind(fit_intercept=fit_intercept).fit(X, y, weights)
    assert_allclose(ours.coef_, expected.coef_, rtol=1e-6, atol=1e-9)
    assert_allclose(ours.intercept_, expected.intercept_)


@pytest.mark.parametrize("settings", [{}, {"positive": True}, {"fit_intercept": False}])
@pytest.mark.parametrize("shared", [0, 30])
def test_the_elastic_net(monkeypatch, settings, shared):
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 150)) + shared * random.normal(size=(1500, 1))
    y = X @ random.normal(size=150) + random.normal(size=1500)
    found = recorded(monkeypatch, elastic_net, "proximal_gradient")
    ours = ElasticNet(0.1, tol=1e-6, **settings).fit(X, y)
    assert shared or np.array_equal(found[0].coef, ours.coef_)
    w = ours.coef_
    correlations = X.T @ (y - ours.predict(X)) / len(y) - 0.05 * w
    assert_allclose(correlations[w != 0], 0.05 * np.sign(w[w != 0]), atol=1e-5)
    assert (correlations if ours.positive else abs(correlations))[w == 0].max(
        initial=0
    ) <= 0.05 + 1e-5


@pytest.mark.parametrize("shared", [0, 30])
def test_logistic_regression(monkeypatch, shared, random):
    X = random.normal(size=(3000, 200)) + shared * random.normal(size=(3000, 1)) + 5
    y = X[:, 0] - X[:, 1] + 3 * random.logistic(size=3000) > 0
    ours = LogisticRegression(tol=1e-6).fit(X, y)
    assert (ours.n_iter_ == 1) == (not shared)
    monkeypatch.setattr(plan, "MIN_LBFGS_VALUES_PER_FEATURE", np.inf)
    expected = LogisticRegression(tol=1e-8).fit(X, y)
    assert_allclose(ours.predict_proba(X), expected.predict_proba(X), atol=2e-4)
