import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linprog
from sklearn import svm as peer
from sklearn.exceptions import ConvergenceWarning

from fastml.svm import LinearSVC
from fastml_kernels.linear import plan
from fastml_kernels.reference.linear import svc_objective
from tests.tables import noisy, separable

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
each_loss = pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
each_container = pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])


def objective(model, X, y, point=None):
    point = np.append(model.coef_, model.intercept_) if point is None else point
    problem = np.c_[X, np.ones(len(X))], np.where(y > 0, 1, -1), np.full(len(y), model.C)
    return svc_objective(*problem, point, model.loss != "hinge", model.penalty == "l1")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"loss": "hinge"},
        {"penalty": "l1", "C": 0.02},
        {"fit_intercept": False},
        {"penalty": "l1", "fit_intercept": False},
        {"intercept_scaling": 0.1},
        {"class_weight": "balanced"},
        {"class_weight": {0: 3, 1: 0.5}},
        {"multi_class": "crammer_singer"},
    ],
    ids=str,
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_same_model_as_liblinear(n_classes, settings, random):
    (X, y, _), settings = noisy(150, 5, n_classes), {"tol": 1e-8, "max_iter": 10**6, **settings}
    data = X + 0.5, y, random.uniform(0.5, 2, 150)
    ours, theirs = LinearSVC(**settings).fit(*data), peer.LinearSVC(**settings).fit(*data)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-5)
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)


@each_container
def test_l1_hinge_is_the_linear_programs_optimum(container):
    X, y, _ = noisy(300, 6)
    X = X * [1, 1e-3, 1e4, 1, 30, 1] + [0, 0, 5e4, 1e3, 0, 0]
    A = (2 * y - 1)[:, None] * np.c_[X, np.ones(300)]
    best = linprog(np.ones(314), -np.c_[A, -A, np.eye(300)], -np.ones(300)).fun
    assert_allclose(objective(LinearSVC("l1", "hinge").fit(container(X), y), X, y), best, rtol=1e-5)


@each_container
@each_loss
@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_raw_columns_are_as_good_as_tidy_ones(penalty, loss, container):
    X, y, _ = noisy(1000, 5)
    # Columns 0 and 1 are time stamps. A third, constant, lets weights offset them at no cost.
    units, origin = np.array([1e3, 1e3, 1e9, 1e5, 1e2]), np.array([1.7e9, 1.7e9, 0, 0, 0])
    raw = np.c_[X * units + origin, np.full(1000, 1.7e9)]
    model = LinearSVC(penalty, loss).fit(container(raw), y)
    tidy = LinearSVC(penalty, loss, C=1e4).fit(X, y)
    w = tidy.coef_[0] / units
    rival = np.r_[w, (tidy.intercept_[0] - w @ origin) / 1.7e9, 0]
    assert objective(model, raw, y) <= objective(model, raw, y, rival) * (1 + 1e-5)


@each_loss
def test_classes_that_are_far_apart_for_their_c(loss):
    X, y = separable(1500, 40, 0.1)
    model = LinearSVC(loss=loss, C=1e6, max_iter=100).fit(X, y)
    margins = y * model.decision_function(X)
    assert_allclose(margins.min(), 1, atol=1e-4)
    assert (margins < 1 + 1e-4).sum() >= 35  # about one support vector for each column


@each_loss
def test_wide_unscaled_rows_hand_over_to_newton(loss, random):
    X, y, _ = noisy(60, 300)
    X[:, 0] = 1e4 + 100 * X[:, 0]
    model = LinearSVC(loss=loss, random_state=0).fit(X, y)
    expected = LinearSVC(loss=loss, dual=False, tol=1e-9).fit(X, y)
    assert_allclose(objective(model, X, y), objective(expected, X, y), rtol=1e-3)


@each_loss
def test_weights_are_repeats(loss, random):
    (X, y, _), counts = noisy(100, n_classes=3), random.integers(4, size=100)
    weighted = LinearSVC(loss=loss, tol=1e-9).fit(X, y, counts)
    repeated = LinearSVC(loss=loss, tol=1e-9).fit(X.repeat(counts, 0), y.repeat(counts))
    assert_allclose(weighted.coef_, repeated.coef_, atol=1e-7)


def test_a_class_with_no_weight_drops_out():
    X, y, _ = noisy(150, n_classes=3)
    model, expected = LinearSVC().fit(X, y, y != 0), LinearSVC().fit(X[y != 0], y[y != 0])
    assert model.classes_.tolist() == [1, 2]
    assert_allclose(model.decision_function(X), expected.decision_function(X), atol=1e-9)


@pytest.mark.parametrize("settings", [{}, {"loss": "hinge"}, {"multi_class": "crammer_singer"}])
@pytest.mark.parametrize("max_iter", [0, 2])
def test_max_iter(max_iter, settings):
    with pytest.warns(ConvergenceWarning, match="max_iter.*StandardScaler"):
        assert LinearSVC(max_iter=max_iter, **settings).fit(*noisy(99)[:2]).n_iter_ == max_iter


@each_loss
@pytest.mark.parametrize("penalty", ["l2", "l1"])
@pytest.mark.parametrize("n_columns", [3, 200])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_rows_that_tell_nothing(fit_intercept, n_columns, penalty, loss):
    model = LinearSVC(penalty, loss, fit_intercept=fit_intercept)
    model.fit(sparse.csr_array((9, n_columns)), np.arange(9) > 1)
    assert not model.coef_.any()
    assert (model.intercept_ > 0.1) == fit_intercept


def test_a_huge_intercept_scaling_frees_the_intercept():
    X, y, _ = noisy(99)
    near, far = (LinearSVC(intercept_scaling=1e200).fit(X + shift, y) for shift in (0, 1e6))
    assert_allclose(far.coef_, near.coef_, atol=1e-8)


def test_sparse_coefficients_predict_the_same():
    X, y, _ = noisy(99, 30, 3)
    model = LinearSVC("l1", C=0.05).fit(X, y)
    expected = model.decision_function(X)
    assert model.sparsify().coef_.nnz < 45
    for rows in X, sparse.csr_array(X):
        assert_allclose(model.decision_function(rows), expected, atol=1e-12)
    assert_array_equal(model.densify().decision_function(X), expected)


@pytest.mark.parametrize(
    "settings",
    [{}, {"fit_intercept": False}, {"intercept_scaling": 1e200}, {"class_weight": {0: 5}}],
    ids=str,
)
@pytest.mark.parametrize("is_raw", [False, True])
@pytest.mark.parametrize("max_steps", [2, plan.MAX_COMPILED_STEPS])
@pytest.mark.parametrize("k", [2, 6])
def test_small_problems_have_the_general_solvers_optimum(
    k, max_steps, is_raw, settings, monkeypatch
):
    """Sparse rows take the general solver, and so does a problem that has used up its steps."""
    monkeypatch.setattr(plan, "MAX_COMPILED_STEPS", max_steps)
    (X, y, _), weights = noisy(300, 5, k), np.arange(300) % 3
    if is_raw:
        X = X * [1e3, 1e3, 1e9, 1e-3, 0] + [1.7e9, 1.7e9, 0, 0, 7]
    small, general = (
        LinearSVC(tol=1e-7, **settings).fit(rows, y, weights) for rows in (X, sparse.csr_array(X))
    )
    assert_allclose(small.decision_function(X), general.decision_function(X), atol=1e-5)


def test_small_problems_have_the_same_bits_on_any_threads():
    X, y, _ = noisy(1500, 20, 40)
    assert_array_equal(*(LinearSVC(n_jobs=n).fit(X, y).coef_ for n in (1, 3)))
