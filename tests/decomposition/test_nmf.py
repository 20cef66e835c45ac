"""NMF against scikit-learn's iterates, exact solutions and hard data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn import decomposition as peer
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning

import fastml
from fastml.decomposition import NMF, non_negative_factorization
from fastml_kernels.factorization import frobenius
from fastml_kernels.reference.factorization import beta_divergence
from fastml_kernels.runtime import threads

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

PENALTIES = {"alpha_W": 0.002, "alpha_H": 0.001, "l1_ratio": 0.4}
SOLVERS = [{}, *({"solver": "mu", "beta_loss": beta} for beta in (2, 1, 0.5))]
each_container = pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
each_solver = pytest.mark.parametrize("solver", SOLVERS, ids=str)


def counts(n_rows=70, n_columns=23):
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.5, size=(n_rows, 4)) @ rng.gamma(0.5, size=(4, n_columns))
    return rng.poisson(2 * rates).astype(float)


def loss(model, X, W):
    return beta_divergence(X, W @ model.components_, 2 if model.solver == "cd" else model.beta_loss)


@pytest.mark.sweep
@each_container
@pytest.mark.parametrize(
    "settings",
    [
        *({"init": init} for init in (None, "nndsvd", "nndsvdar", "random")),
        *({"max_iter": max_iter} for max_iter in (1, 2)),
        {"shuffle": True, **PENALTIES},
        *({"solver": "mu", "beta_loss": beta, "max_iter": 40} for beta in (-1, 0, 0.5, 1.5, 3)),
        *({"solver": "mu", "beta_loss": beta, **PENALTIES} for beta in (1, 2)),
    ],
    ids=str,
)
def test_a_seed_gives_the_peers_model(container, settings):
    X = container(counts() + (settings.get("beta_loss", 2) < 1))
    settings = {"n_components": 3, "random_state": 1, **settings}
    ours, theirs = NMF(**settings), peer.NMF(**settings)
    assert_allclose(ours.fit_transform(X), theirs.fit_transform(X), atol=1e-8)
    assert_allclose(ours.components_, theirs.components_, atol=1e-8)
    assert ours.reconstruction_err_ == pytest.approx(theirs.reconstruction_err_, rel=1e-9)
    assert ours.n_iter_ == theirs.n_iter_


@each_container
def test_more_components_than_features_are_the_peers_with_the_best_coefficients(container):
    X, settings = counts(), {"n_components": 30, "max_iter": 20, "random_state": 1}
    ours, theirs = NMF(**settings), peer.NMF(**settings).fit(container(X))
    W = ours.fit_transform(container(X))
    assert_allclose(ours.components_, theirs.components_, atol=1e-8)
    least_errors = [optimize.nnls(theirs.components_.T, row)[1] for row in X]
    assert_allclose(np.linalg.norm(X - W @ ours.components_, axis=1), least_errors, atol=1e-7)
    assert ours.reconstruction_err_ == pytest.approx(np.linalg.norm(least_errors), rel=1e-9)


def test_given_factors_start_the_fit_and_are_not_changed(random):
    X, W, H = counts(), random.random((70, 3)), random.random((3, 23))
    before = W.copy(), H.copy()
    found = non_negative_factorization(X, W, H, init="custom")
    assert_array_equal(W, before[0])
    assert_array_equal(H, before[1])
    expected = peer.non_negative_factorization(X, *before, init="custom")
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-9)


def test_long_rows_and_long_passes_give_the_same_model(monkeypatch):
    X, model = counts(300), NMF(3, max_iter=20, random_state=0)
    expected = model.fit_transform(X)
    monkeypatch.setattr(frobenius, "WORK_PER_CALL", 0)
    assert_array_equal(model.fit_transform(X), expected)
    monkeypatch.setattr(frobenius, "MAX_FUSED_BYTES", 0)
    assert_allclose(model.fit_transform(X), expected, atol=1e-10)


@each_container
def test_transform_is_non_negative_least_squares(container):
    X = counts()
    model = NMF(4, random_state=0).fit(X)
    expected = [optimize.nnls(model.components_.T, row)[0] for row in X]
    assert_allclose(model.transform(container(X)), expected, atol=1e-5)


@each_container
@pytest.mark.parametrize("solver", ["cd", "mu"])
@pytest.mark.parametrize("stamp", [0, 1.7e9])
def test_transform_is_exact_on_raw_columns(container, solver, stamp):
    X = load_wine().data
    X[:, 0] += stamp * np.linspace(1, 1.001, len(X))
    model = NMF(5, solver=solver, random_state=0).fit(X)
    best = np.array([optimize.nnls(model.components_.T, row)[0] for row in X])
    errors = [
        np.linalg.norm(X - W @ model.components_) for W in (model.transform(container(X)), best)
    ]
    assert errors[0] == pytest.approx(errors[1], rel=1e-4)
    assert model.reconstruction_err_ == pytest.approx(errors[1], rel=1e-4)
    assert_allclose(model.fit_transform(container(X)), model.transform(container(X)), atol=1e-9)


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.parametrize("n_components", [5, 20])
def test_a_penalised_transform_of_raw_columns_is_stationary(n_components, l1_ratio):
    X = load_wine().data
    H = np.vstack([X[1:n_components], np.zeros(13)])
    W, _, _ = non_negative_factorization(X, H=H, update_H=False, alpha_W=0.1, l1_ratio=l1_ratio)
    gradient = (W @ H - X) @ H.T + 13 * 0.1 * (l1_ratio + (1 - l1_ratio) * W)
    assert_allclose(np.where(W > 0, gradient, gradient.clip(max=0)), 0, atol=1e-4)


@pytest.mark.sweep
@each_container
@each_solver
def test_transform_stands_alone_and_is_no_worse_than_the_peers(container, solver):
    X = counts()
    X[5], X[6] = 0, 1e6 * X[6]
    model = NMF(3, random_state=0, **solver).fit(counts())
    W = model.transform(container(X))
    for i in (0, 5, 6, 69):
        assert_allclose(model.transform(container(X[i : i + 1]))[0], W[i], rtol=1e-9, atol=1e-12)
    assert_array_equal(W[5], 0)
    theirs = fastml.to_sklearn(model).transform(X[7:])
    assert loss(model, X[7:], W[7:]) <= loss(model, X[7:], theirs) * (1 + 1e-9)


@pytest.mark.sweep
@each_container
@each_solver
def test_empty_repeated_and_constant_rows_and_columns(container, solver):
    X = counts()
    X[:, 2], X[:, 4], X[10:30] = 0, 5, X[9]
    X[3] = 0
    model = NMF(4, random_state=0, **solver)
    W = model.fit_transform(container(X))
    assert_allclose((W @ model.components_)[3], 0, atol=1e-12)
    assert_allclose((W @ model.components_)[:, 2], 0, atol=1e-12)
    assert_allclose(W[10:30], W[[9] * 20], atol=1e-9)
    assert model.reconstruction_err_**2 / 2 == pytest.approx(loss(model, X, W), rel=1e-6)


@pytest.mark.sweep
@each_container
@each_solver
@pytest.mark.parametrize("fill", [0, 7])
def test_a_rank_below_the_components(container, solver, fill):
    X = np.full((9, 5), float(fill))
    model = NMF(3, random_state=0, **solver)
    for W in (model.fit_transform(container(X)), model.transform(container(X))):
        assert_allclose(model.inverse_transform(W), X, atol=0.02)


@pytest.mark.sweep
@each_container
@each_solver
@pytest.mark.parametrize("unit", [1e-100, 1e-12, 1e5, 1e100])
def test_any_unit_is_fitted_about_as_well(container, solver, unit):
    X, model = counts(), NMF(4, random_state=0, **solver)
    usual = loss(model, X, model.fit_transform(X))
    rows = container(X * unit)
    for W in (model.fit_transform(rows), model.transform(rows)):
        assert loss(model, X, W / unit) < 1.1 * usual


@each_container
def test_the_error_of_a_nearly_exact_fit_keeps_its_digits(container):
    X = counts()
    X[:, 0] = 1.7e9 + 60 * np.arange(len(X))
    model = NMF(3, random_state=0)
    residuals = X - model.fit_transform(container(X)) @ model.components_
    assert model.reconstruction_err_ == pytest.approx(np.linalg.norm(residuals), rel=1e-6)


@pytest.mark.parametrize("solver", SOLVERS[:3], ids=str)
@pytest.mark.parametrize("offset", [0, 1e5])
def test_large_float32_rows(solver, offset):
    X = counts(700, 100) + offset
    settings = {"max_iter": 30, "random_state": 0, **solver}
    narrow, wide = (NMF(3, **settings).fit(rows) for rows in (np.float32(X), X))
    assert narrow.components_.dtype == np.float32
    assert narrow.reconstruction_err_ == pytest.approx(wide.reconstruction_err_, rel=1e-4)


@pytest.mark.sweep
@each_container
@each_solver
def test_the_same_bits_on_any_threads(container, solver, monkeypatch):
    monkeypatch.setattr(threads, "WORK_PER_THREAD", 1000)
    X = container(counts(1500, 100))
    one, three = (NMF(3, max_iter=3, random_state=0, n_jobs=n, **solver).fit(X) for n in (1, 3))
    assert_array_equal(one.components_, three.components_)
    assert_array_equal(one.transform(X), three.transform(X))


def test_bad_values_are_named_by_their_column():
    X = pd.DataFrame(counts()[:, :3] + 1, columns=["a", "price", "c"])
    model = NMF(2).fit(X)
    for method in (model.fit, model.transform):
        with pytest.raises(ValueError, match=r"Negative values .* column 'price'"):
            method(X.assign(price=-X["price"]))
    with pytest.raises(ValueError, match=r"Negative values .* column 1"):
        NMF(2).fit(sparse.csr_array(X.to_numpy() * [1, -1, 1]))
    with pytest.raises(ValueError, match=r"contains zeros.* column 1"):
        NMF(2, solver="mu", beta_loss=0).fit(sparse.csr_array(X.to_numpy() * [1, 0, 1]))
    with pytest.raises(ValueError, match=r"No array was passed to NMF \(input H\)"):
        NMF(2, init="custom").fit(X)
    with pytest.raises(ValueError, match="overflowed"):
        NMF(2, solver="mu", beta_loss=9).fit(X * 1e100)


def test_too_few_iterations_are_reported():
    model = NMF(4, max_iter=2, random_state=0)
    for method in (model.fit, model.transform):
        with pytest.warns(ConvergenceWarning, match="iterations 2 reached"):
            method(counts())


def test_a_model_of_tiny_values_is_not_converted():
    model = NMF(2, solver="mu", beta_loss=1, random_state=0).fit(counts() * 1e-12)
    with pytest.raises(ValueError, match="its values are tiny"):
        fastml.to_sklearn(model)
