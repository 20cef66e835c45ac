"""In a search, the machines of one path are those of separate fits, and cost fewer steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import model_selection as peer
from sklearn.base import clone, is_classifier

from fastml.model_selection import GridSearchCV
from fastml.svm import SVC, SVR, NuSVC, NuSVR
from tests.tables import noisy

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
TOL = 1e-7
CS = {"C": [3, 0.01, 30, 3, 0.1]}


def path_of(model, grid, X, y, **fit_params):
    candidates = [clone(model).set_params(**settings) for settings in peer.ParameterGrid(grid)]
    fitted = list(model._fit_path(candidates, X, y, **fit_params))
    assert sorted(map(id, fitted)) == sorted(map(id, candidates))
    return fitted


@pytest.mark.parametrize(
    ("model", "grid", "n_rows", "n_classes"),
    [
        pytest.param(SVC(class_weight={0: 2}), CS, 200, 3, id="small pairs"),
        pytest.param(SVC(), CS, 2100, 7, id="medium pairs"),
        pytest.param(SVC(), CS, 1500, 2, id="working sets"),
        pytest.param(SVC(kernel="linear"), CS, 600, 2, id="linear"),
        pytest.param(SVC(), {"C": np.geomspace(0.1, 10, 14)}, 90, 2, id="long"),
        pytest.param(SVC(gamma=3), {"C": [np.inf, 1, np.inf]}, 90, 2, id="hard margin"),
        pytest.param(NuSVC(), {"nu": [0.6, 0.2]}, 200, 3, id="NuSVC"),
        pytest.param(SVR(), CS, 500, 2, id="SVR"),
        pytest.param(NuSVR(), CS, 500, 2, id="NuSVR"),
    ],
)
def test_each_model_is_that_of_its_own_fit(model, grid, n_rows, n_classes, random):
    X, labels, scores = noisy(n_rows, n_classes=n_classes)
    y, weights = labels if is_classifier(model) else scores, random.integers(4, size=n_rows)
    for found in path_of(model.set_params(tol=TOL), grid, X, y, sample_weight=weights):
        expected = clone(found).fit(X, y, weights)
        assert np.max(found.kkt_violation_) <= TOL
        assert_allclose(found.dual_objective_, expected.dual_objective_, rtol=1e-7)
        assert_allclose(found._read(X), expected._read(X), atol=1e-5)


def test_a_start_from_float32_ends_within_tol_in_float64():
    X, y, _ = noisy(1500, 10)
    signs = 2 * y - 1
    for model in path_of(SVC(), {"C": [0.1, 1, 10, 1e5]}, X, y):
        beta = np.zeros(len(y))
        beta[model.support_] = model.dual_coef_[0]
        gradient = model.decision_function(X) - signs
        down = gradient[beta > np.minimum(0, model.C * signs)]
        up = gradient[beta < np.maximum(0, model.C * signs)]
        assert_allclose(model.kkt_violation_, down.max() - up.min(), atol=1e-9)


@pytest.mark.parametrize("n_rows", [200, 600])
def test_warm_starts_save_steps(n_rows):
    X, y, _ = noisy(n_rows)
    X = sparse.csr_array(X)
    _, bounded, _, unbounded = path_of(SVC(gamma=3), {"C": [1e-4, 1e-3, 1e3, 1e4]}, X, y)
    for model in (bounded, unbounded):
        assert model.n_iter_ < clone(model).fit(X, y).n_iter_ / 2


@pytest.mark.parametrize(
    "settings",
    [
        {"kernel": "sigmoid"},
        {"kernel": "poly", "coef0": -1},
        {"kernel": "precomputed"},
        {"max_iter": 50},
        {"probability": True},
    ],
)
def test_no_path_where_the_start_decides_the_end_or_saves_little(settings):
    assert SVC()._path_params() == ("C",)
    assert SVC(**settings)._path_params() == ()


def test_a_search_scores_as_separate_fits_do():
    X, y, _ = noisy(300, n_classes=3)
    grid = {"C": [0.1, 10, 1], "gamma": [0.1, 1]}
    ours = GridSearchCV(SVC(tol=TOL), grid, cv=3).fit(X, y)
    theirs = peer.GridSearchCV(SVC(tol=TOL), grid, cv=3).fit(X, y)
    assert_array_equal(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
