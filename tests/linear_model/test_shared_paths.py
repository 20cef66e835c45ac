"""In a search, the candidates of a path are the models that their own fits give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.model_selection import ParameterGrid

from fastml.linear_model import ElasticNet, Lasso, LogisticRegression, Ridge, RidgeClassifier
from fastml_kernels.linear import least_squares
from tests.linear_model.test_path import correlated

ALPHAS = {"alpha": [0.1, 3, 0.5, 0.1]}
PATHS = [
    (Ridge(tol=1e-9), {"alpha": [0.1, 3, [1, 2], 0.1]}),
    (RidgeClassifier(tol=1e-9, class_weight="balanced"), ALPHAS),
    (Lasso(tol=1e-7, positive=True), ALPHAS),
    (ElasticNet(tol=1e-7), {**ALPHAS, "l1_ratio": [0, 0.5]}),
    (LogisticRegression(tol=1e-8, class_weight="balanced"), {"C": [0.1, 3, 0.5, 0.1]}),
    (LogisticRegression(tol=1e-8, l1_ratio=1, solver="liblinear"), {"C": [0.5, 2]}),
]


def candidates_of(model, grid):
    return [clone(model).set_params(**settings) for settings in ParameterGrid(grid)]


@pytest.mark.parametrize(("model", "grid"), PATHS, ids=lambda value: type(value).__name__)
@pytest.mark.parametrize("form", ["tall", "wide", "sparse"])
def test_a_path_equals_separate_fits(model, grid, form, random):
    X, y = correlated(random, 40, {"tall": 6, "wide": 150, "sparse": 1100}[form], 2)
    if form == "sparse":
        X = sparse.csr_array(X * (random.random(X.shape) < 0.2))
    y, weights = y[:, 0] > 0 if is_classifier(model) else y, random.uniform(0.5, 2, 40)
    candidates = candidates_of(model, grid)
    assert all(grid.keys() <= set(each._path_params()) for each in candidates)
    fitted = list(model._fit_path(candidates, X, y, sample_weight=weights))
    assert sorted(map(id, fitted)) == sorted(map(id, candidates))
    for found in fitted:
        expected = clone(found).fit(X, y, weights)
        assert vars(found).keys() == vars(expected).keys()
        assert_allclose(found.coef_, expected.coef_, atol=1e-5)
        assert_allclose(found.intercept_, expected.intercept_, atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        Ridge(max_iter=3),
        Lasso(max_iter=3),
        Lasso(alpha=0),
        LogisticRegression(max_iter=3),
        LogisticRegression(C=np.inf),
    ],
)
def test_a_fit_that_depends_on_its_start_takes_no_path(model):
    assert model._path_params() == ()


@pytest.mark.parametrize(("n_features", "product"), [(6, "scatter_of"), (60, "row_gram")])
def test_ridges_share_one_gram_matrix(n_features, product, monkeypatch, random):
    calls, function = [], getattr(least_squares, product)
    monkeypatch.setattr(least_squares, product, lambda *a: calls.append(1) or function(*a))
    monkeypatch.delattr("fastml_kernels.linalg.qr.scatter_of")
    list(Ridge._fit_path(candidates_of(Ridge(), ALPHAS), *correlated(random, 30, n_features)))
    assert calls == [1]
