"""`LassoCV` and `ElasticNetCV` score each alpha as separate fits to the folds would."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model as peer
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

from fastml.linear_model import ElasticNet, ElasticNetCV, Lasso, LassoCV
from fastml_kernels.linear import elastic_net, folds
from tests.linear_model.test_path import correlated


def errors_of_separate_fits(model, X, y, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    settings = {name: getattr(model, name) for name in ("fit_intercept", "positive")}
    settings |= {"l1_ratio": getattr(model, "l1_ratio", 1), "tol": 1e-10}
    errors = []
    for train, test in model.cv.split(X):
        for alpha in model.alphas_:
            fitted = ElasticNet(alpha, **settings).fit(X[train], y[train], weights[train])
            errors.append(np.average((fitted.predict(X[test]) - y[test]) ** 2, 0, weights[test]))
    return np.reshape(errors, (-1, len(model.alphas_))).T


@pytest.fixture
def newton_fits_no_fold(monkeypatch):
    newton_path = elastic_net._newton_path

    def checked(rows, target, penalties, start, *settings):
        assert len(penalties) == 1
        assert not start.any()
        return newton_path(rows, target, penalties, start, *settings)

    monkeypatch.setattr(elastic_net, "_newton_path", checked)


@pytest.mark.parametrize("shape", [(90, 7), (200, 150), (30, 170)])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("settings", [{}, {"positive": True, "fit_intercept": False}])
@pytest.mark.usefixtures("newton_fits_no_fold")
def test_coordinate_descent_gives_the_peers_answers(shape, container, settings, random):
    X, y = correlated(random, *shape)
    X[X < 0.8] = 0
    weights = random.integers(3, size=len(y))
    settings = {"l1_ratio": [0.5, 1], "alphas": 11, "eps": 0.02, "cv": 3, **settings}
    ours = ElasticNetCV(tol=1e-7, **settings).fit(container(X), y, weights)
    theirs = peer.ElasticNetCV(tol=1e-9, max_iter=10**5, **settings).fit(X, y, weights)
    for name in ("alphas_", "alpha_", "l1_ratio_", "mse_path_", "coef_", "intercept_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-4, 1e-7, err_msg=name)


@pytest.mark.parametrize(
    "cv", [KFold(3), TimeSeriesSplit(3), ShuffleSplit(2, test_size=0.3, random_state=0)]
)
@pytest.mark.parametrize("spoilt", ["stamps", "wild value", "wild target", "start and end"])
def test_raw_columns(cv, spoilt, random):
    X, y = correlated(random, 90, 6)
    if spoilt == "stamps":
        X[:, 0] = 1.7e9 + 3e6 * X[:, 0]
    elif spoilt == "wild value":
        X[-1, 1] = 1e12
    elif spoilt == "wild target":
        y[-1] = 1e12
    else:
        X[:, :2] += 1.7e9 + 1e5 * random.normal(size=(90, 1))
        y += 3 * (X[:, 0] - X[:, 1])
    model = LassoCV(alphas=[1, 0.1, 0.01], cv=cv).fit(X, y)
    assert_allclose(model.mse_path_, errors_of_separate_fits(model, X, y), 1e-4)
    assert_allclose(model.predict(X), Lasso(model.alpha_).fit(X, y).predict(X), 1e-5, 1e-4)


def test_a_wild_test_row_does_not_reach_its_folds_model(random):
    X, y = correlated(random, 60, 6)
    X[0, 5] = 1e12
    rows = folds.CentredRows(folds.ArrayRows(X), y[:, None])
    splits = [folds.Fold(*split) for split in KFold(2).split(X)]
    _, scatter = folds.FoldedRows(X, rows, splits, forms_scatter=True).problem(0)
    Z = X[30:] - X[30:].mean(axis=0)
    assert_allclose(scatter.gram, Z.T @ Z, 1e-12)
    assert_allclose(scatter.cross[:, 0], Z.T @ y[30:], 1e-12)


def test_the_folds_products_read_each_row_once(monkeypatch, random):
    sums, gram_of = [], folds.gram_of
    monkeypatch.setattr(folds, "gram_of", lambda *a: sums.append(gram_of(*a)) or sums[-1])
    monkeypatch.delattr(folds, "scatter_of")
    LassoCV().fit(*correlated(random, 100, 6))
    assert [part.n_rows for part in sums] == [20] * 5


def test_products_by_blas(monkeypatch, random):
    X, y = correlated(random, 100, 6)
    X[:, 0] += 1.7e9
    weights = random.integers(3, size=100)
    expected = LassoCV(alphas=5).fit(X, y, weights)
    monkeypatch.setattr(folds, "MIN_BLAS_FEATURES", 6)
    monkeypatch.delattr(folds, "gram_of")
    assert_allclose(LassoCV(alphas=5).fit(X, y, weights).mse_path_, expected.mse_path_)


def test_rows_may_repeat_in_a_fold(random):
    X, y = correlated(random, 40, 6)
    train, test = random.integers(30, size=30), np.r_[30:40, 35]
    model = LassoCV(alphas=[0.1], cv=[(train, test)]).fit(X, y)
    expected = np.mean((Lasso(0.1).fit(X[train], y[train]).predict(X[test]) - y[test]) ** 2)
    assert_allclose(model.mse_path_, expected)


def test_alphas_with_no_l1_term(random):
    X, y = correlated(random, 40, 6)
    for model in (LassoCV(alphas=[0, 1]), ElasticNetCV(l1_ratio=0, alphas=[0.1, 1])):
        model.set_params(cv=KFold(2)).fit(X, y)
        assert_allclose(model.mse_path_, errors_of_separate_fits(model, X, y), 1e-6)


def test_a_constant_target(random):
    model = LassoCV(alphas=3).fit(random.normal(size=(20, 3)), np.full(20, 7.0))
    assert_array_equal(model.predict(np.eye(3)), 7)


def test_groups_are_routed_to_the_splitter(random):
    X, y = correlated(random, 40, 6)
    groups, cv = np.arange(40) % 4, GroupKFold(2)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        LassoCV(cv=cv).fit(X, y, groups=groups)
    with sklearn.config_context(enable_metadata_routing=True):
        found = LassoCV(cv=cv).fit(X, y, groups=groups)
    assert_array_equal(found.mse_path_, LassoCV(cv=cv.split(X, y, groups)).fit(X, y).mse_path_)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alphas": [1, -1]}, r"alphas\[1\]"),
        ({"alphas": []}, "alphas is empty"),
        ({"l1_ratio": [0.5, 2]}, r"l1_ratio\[1\]"),
        ({"l1_ratio": 0}, "Pass a list of alphas"),
        ({"cv": []}, "no folds"),
        ({"cv": [([0, 1], [])]}, "Fold 0 has no test row"),
    ],
)
def test_bad_settings(settings, message, random):
    with pytest.raises(ValueError, match=message):
        ElasticNetCV(**settings).fit(*correlated(random, 20, 6))


def test_several_targets_are_refused(random):
    with pytest.raises(ValueError, match="MultiTaskLassoCV"):
        LassoCV().fit(*correlated(random, 20, 6, n_targets=2))


def test_it_warns_if_a_fit_stops_early(random):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        LassoCV(alphas=[0.01], max_iter=1).fit(*correlated(random, 20, 6))
