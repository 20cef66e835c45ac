"""A path of the elastic net has the answers of separate fits, for less work."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from fastml.linear_model import ElasticNet, Lasso, LinearRegression
from fastml_kernels.linear import elastic_net
from fastml_kernels.linear.data_term import DataTerm
from fastml_kernels.linear.sign_search import sign_search
from fastml_kernels.optimize.penalties import Penalty


def correlated(random, n_samples, n_features, n_targets=1):
    X = random.normal(size=(n_samples, n_features)) + random.normal(size=(n_samples, 1))
    Y = X[:, :5] @ random.normal(size=(5, n_targets)) + random.normal(size=(n_samples, n_targets))
    return X, Y.squeeze()


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("shape", [(60, 8, 2), (300, 140, 1), (40, 200, 1)])
def test_a_path_equals_separate_fits(shape, positive, container, random):
    X, y = correlated(random, *shape)
    settings = {"l1_ratio": 0.8, "tol": 1e-8, "positive": positive}
    alphas, coefs, gaps, n_iter = ElasticNet.path(
        container(X), y, alphas=4, eps=0.01, return_n_iter=True, **settings
    )
    assert gaps.shape == n_iter.shape == (*y.shape[1:], 4)
    for i, alpha in enumerate(alphas):
        model = ElasticNet(alpha, fit_intercept=False, **settings).fit(X, y)
        assert_allclose(coefs[..., i], model.coef_, atol=1e-6)


@pytest.mark.parametrize(
    ("l1_ratio", "expected"), [(0.5, ["scatter_of"]), (0, ["tall_qr", "hessian"])]
)
def test_a_path_multiplies_the_columns_once(l1_ratio, expected, monkeypatch, random):
    calls = []

    def count(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(name) or function(*a, **k))

    count(elastic_net, "tall_qr")
    count(elastic_net, "scatter_of")
    count(DataTerm, "hessian")
    X = random.normal(size=(400, 150))
    ElasticNet.path(X, X[:, 0] + X[:, 1], l1_ratio=l1_ratio, alphas=np.geomspace(1, 0.001, 20))
    assert calls == expected


@pytest.mark.parametrize("settings", [{"alphas": [1, -1]}, {"alphas": []}, {"tol": -1}])
def test_bad_settings(settings, random):
    with pytest.raises(ValueError, match=next(iter(settings))):
        ElasticNet.path(*correlated(random, 20, 6), **settings)


def test_a_path_warns_if_a_fit_stops_early(random):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        ElasticNet.path(*correlated(random, 20, 6), alphas=[0.01], max_iter=1)


def test_the_difference_of_two_time_stamps_is_found(random):
    durations = random.normal(0, 100, 90)
    starts = 1.7e9 + 1e7 * random.normal(size=90)
    X, y = np.column_stack([starts, starts + durations]), durations / 100 + random.normal(size=90)
    assert_allclose(Lasso(0.01).fit(X, y).coef_, LinearRegression().fit(X, y).coef_, 1e-3)


def test_a_working_set_on_a_block_of_no_weight(random):
    X, y = correlated(random, 2000, 140)
    weights = np.arange(2000) >= 1200
    found, expected = Lasso(0.1).fit(X, y, weights), Lasso(0.1).fit(X[weights], y[weights])
    assert_allclose(found.coef_, expected.coef_, atol=1e-5)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("duration", [1, 0.01])
def test_the_difference_of_two_time_stamps(duration, container, random):
    start = 1.7e9 + 1e7 * random.normal(size=200)
    end = start + duration * random.normal(size=200)
    useless = 1e-9 * random.normal(size=200)
    y = (end - start) / duration + 0.1 * random.normal(size=200)
    alpha = 0.05 * duration
    X = np.column_stack([start, end, useless, end])
    model = Lasso(alpha).fit(container(X), y)
    # With the signs (−, +), the penalty is linear in the coefficients of these two columns.
    Z = np.column_stack([start, end - start])
    Z -= Z.mean(axis=0)
    expected = np.linalg.solve(Z.T @ Z, Z.T @ y - [-200 * alpha, 400 * alpha])
    assert_allclose(model.coef_[1] + model.coef_[3], expected[1], 1e-5)
    assert_allclose(model.predict(X), Z @ expected + y.mean(), atol=1e-3)
    assert model.coef_[2] == 0


@pytest.mark.parametrize("shape", [(40, 8), (12, 20)])
@pytest.mark.parametrize("penalty", [Penalty(l1=2), Penalty(l1=2, l2=3, positive=True)])
def test_a_sign_search_from_afar_equals_coordinate_descent(shape, penalty, random):
    X, y = correlated(random, *shape)
    X[:, -1] = 0
    found = sign_search(X, y, penalty, np.ones(shape[1]), max_iter=200)
    strength = penalty.l1 + penalty.l2
    settings = {"positive": penalty.positive, "fit_intercept": False, "tol": 1e-8}
    expected = ElasticNet(strength / len(y), l1_ratio=penalty.l1 / strength, **settings).fit(X, y)
    assert found.converged
    assert found.duality_gap < 1e-9
    assert_allclose(found.coef, expected.coef_, atol=1e-7)
