"""What `SVC` and `SVR` do beyond the optimum: kernels' forms, classes, probabilities, bad input."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm as peer
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score

from fastml.metrics import pairwise_kernels
from fastml.svm import SVC, SVR
from tests.tables import noisy, separable

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def rbf(A, B):
    return pairwise_kernels(A, B, "rbf", gamma=0.3)


@pytest.mark.parametrize(
    "data", [load_iris(return_X_y=True), noisy(700)[:2]], ids=["ties", "working sets"]
)
def test_every_form_of_a_kernel_takes_the_same_steps(data):
    X, y = data
    expected = SVC(gamma=0.3).fit(X, y)
    for settings, rows in [
        ({"gamma": 0.3}, sparse.csr_array(X)),
        ({"kernel": "precomputed"}, rbf(X, X)),
        ({"kernel": rbf}, X),
        ({"kernel": rbf, "cache_size": 0.05}, X),
    ]:
        model = pickle.loads(pickle.dumps(SVC(**settings).fit(rows, y)))
        assert_array_equal(model.support_, expected.support_)
        assert_allclose(model.decision_function(rows), expected.decision_function(X), atol=1e-9)


def test_a_callable_is_asked_for_no_more_than_the_cache_holds():
    sizes = []

    def kernel(A, B):
        sizes.append(len(A) * len(B))
        return rbf(A, B)

    X, y, _ = noisy(3000)
    SVC(kernel=kernel, cache_size=8).fit(X, y).predict(X)
    assert 8 * max(sizes) <= 8 * 2**20


def test_a_kernel_of_strings():
    def shared_letters(A, B):
        return [[len(set(a) & set(b)) for b in B] for a in A]

    model = SVC(kernel=shared_letters, C=10).fit(["cat", "act", "dog", "god"], [0, 0, 1, 1])
    assert model.predict(["tack", "good"]).tolist() == [0, 1]


def test_a_precomputed_kernel_is_split_both_ways():
    X, y, _ = noisy(120)
    scores = cross_val_score(SVC(kernel="precomputed"), rbf(X, X), y)
    assert_array_equal(scores, cross_val_score(SVC(gamma=0.3), X, y))


@pytest.mark.full
def test_the_compiled_outer_loop_matches_each_pair_alone():
    X, y, _ = noisy(4200, n_classes=7)
    model = SVC(gamma=0.3, tol=1e-8, decision_function_shape="ovo", n_jobs=2).fit(X, y)
    assert_array_equal(model.dual_coef_, SVC(gamma=0.3, tol=1e-8, n_jobs=1).fit(X, y).dual_coef_)
    pair = SVC(gamma=0.3, tol=1e-8).fit(X[y < 2], y[y < 2])
    assert_allclose(model.decision_function(X)[:, 0], -pair.decision_function(X), atol=1e-6)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("estimator", [SVC, SVR])
def test_time_stamps(estimator, kernel, container):
    X, y, _ = noisy(400)
    X, base = (X * 8).round() / 8, 1.7e9 * (estimator is SVR)
    far = container(X + np.array([1.7e9, 0, 1.7e9, 0]))
    # A linear kernel is singular, so rounding steers its steps, and only the optima are the same.
    unfitted = estimator(kernel=kernel, gamma=0.3, tol=1e-8 if kernel == "linear" else 1e-3)
    near, model = (clone(unfitted).fit(*data) for data in [(X, y), (far, y + base)])
    outputs = "decision_function" if estimator is SVC else "predict"
    assert_allclose(getattr(model, outputs)(far) - base, getattr(near, outputs)(X), atol=2e-6)


@pytest.mark.parametrize("how", ["sample_weight", "class_weight"])
@pytest.mark.parametrize("dropped", [0, 1, 2])
def test_a_class_with_no_weight_drops_out(dropped, how):
    X, y = load_iris(return_X_y=True)
    settings, kept = {"gamma": 0.5, "probability": True, "random_state": 0}, y != dropped
    model = SVC(**settings, class_weight={dropped: 0} if how == "class_weight" else "balanced")
    model.fit(X, y, kept if how == "sample_weight" else None)
    expected = SVC(**settings).fit(X[kept], y[kept])
    assert_array_equal(model.classes_, expected.classes_)
    assert_array_equal(model.support_vectors_, X[model.support_])
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("x", [[-3, -2, 2, 3], [-2, 2, 3], [-2, 2], [0, 0, 0, 0]])
def test_probabilities_of_a_few_rows(x):
    X, y = np.c_[x], np.arange(len(x)) >= len(x) // 2
    model, grid = SVC(kernel="linear", probability=True).fit(X, y), np.c_[-5:5:0.25]
    assert_array_equal(model.predict_proba(grid).argmax(axis=1), model.predict(grid))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("n_classes", "break_ties"), [(2, False), (5, False), (5, True)])
def test_probabilities_agree_with_predict_and_are_calibrated(n_classes, break_ties):
    X, y, _ = noisy(3600, n_classes=n_classes)
    rows = np.flatnonzero((y[:600] > 0) | (np.arange(600) % 4 == 0))  # the first class is rare
    settings = {"probability": True, "random_state": 0, "break_ties": break_ties}
    model, theirs = (m(**settings).fit(X[rows], y[rows]) for m in (SVC, peer.SVC))
    found = model.predict_proba(X[600:])
    assert_array_equal(found.argmax(axis=1), model.predict(X[600:]))
    assert_allclose(found.sum(axis=1), 1)
    assert log_loss(y[600:], found) < 1.03 * log_loss(y[600:], theirs.predict_proba(X[600:]))


def test_hard_margin_is_the_widest():
    X, y = separable(1500, 5, 0.05)
    model = SVC(kernel="linear", C=np.inf, tol=1e-8).fit(X, y)
    distances = y * model.decision_function(X) / np.linalg.norm(model.coef_)
    assert_allclose(2 * distances.min(), model.margin_, rtol=1e-6)
    assert model.margin_ >= 0.1


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("n_rows", [40, 700])
def test_hard_margin_on_rows_that_cannot_be_separated(kernel, n_rows):
    X, y, _ = noisy(n_rows, 8 if kernel == "rbf" else 2)
    X[0], y[0] = X[1], 1 - y[1]
    with pytest.warns(ConvergenceWarning, match="No hard margin.*StandardScaler"):
        model = SVC(kernel=kernel, C=np.inf).fit(X, y)
    assert model.fit_status_ == 1
    assert model.score(X, y) > 0.7


def test_units_too_far_apart_stop_with_advice():
    X, y, _ = noisy(200, 3)
    with pytest.warns(ConvergenceWarning, match="StandardScaler"):
        model = SVC(kernel="linear").fit(X * [1, 1e9, 1e12], y)
    assert np.isfinite(model.decision_function(X)).all()


def test_a_finite_c_beyond_float64():
    X, y, _ = noisy(100, 2)
    with pytest.warns(ConvergenceWarning, match="C is too large"):
        assert np.isfinite(SVC(kernel="linear", C=1e300).fit(X, y).coef_).all()


def test_an_outlying_target_loosens_no_tolerance():
    X, _, y = noisy(200)
    y[0] = 1e15
    assert SVR().fit(X, y).kkt_violation_ <= 1e-3


def test_max_iter():
    with pytest.warns(ConvergenceWarning, match="max_iter=700"):
        model = SVC(max_iter=700, C=100).fit(*noisy(1500)[:2])
    assert model.n_iter_ == 700
    assert model.kkt_violation_ > model.tol


def test_two_rows_with_a_large_constant_column():
    X = [[3.0, 123456.0], [5.0, 123456.0]]
    assert SVC(kernel="poly", degree=2, gamma="auto").fit(X, [0, 1]).predict(X).tolist() == [0, 1]


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_repeated_rows_with_opposite_labels(kernel):
    X, y, _ = noisy(300)
    model = SVC(kernel=kernel).fit(np.vstack([X, X]), np.r_[y, 1 - y])
    assert_allclose(model.dual_objective_, 600, rtol=1e-4)  # every α is C, and w is zero


@pytest.mark.parametrize("n_rows", [50, 900])
def test_indefinite_kernels(n_rows, random):
    X, y, _ = noisy(n_rows)
    noise = random.normal(size=(n_rows, n_rows))
    for K in pairwise_kernels(X, metric="sigmoid", gamma=2), noise + noise.T, -X @ X.T:
        assert SVC(kernel="precomputed").fit(K, y).kkt_violation_ <= 1e-3


def test_regression_with_no_support_vector():
    model = SVR(epsilon=5).fit([[0], [1], [2]], [1, 2, 6])
    assert (len(model.support_), model.predict([[9]]).tolist()) == (0, [3.5])


@pytest.mark.parametrize(
    ("settings", "X", "y", "message"),
    [
        ({}, [[0], [1]], [1, 1], "got 1 class"),
        ({"class_weight": {0: 0}}, [[0], [1]], [0, 1], "1 class with any weight"),
        ({"class_weight": {0: -1}}, [[0], [1]], [0, 1], r"class_weight\[0\]"),
        ({"class_weight": {"0": 2}}, [[0], [1]], [0, 1], r"not in class_weight.*'0'"),
        ({"kernel": "poly", "degree": 60, "gamma": 1}, [[0], [1e9]], [0, 1], "kernel overflows"),
        ({"kernel": "precomputed"}, [[0], [1]], [0, 1], "square"),
        ({"kernel": lambda A, B: np.full((2, 2), np.nan)}, [[0], [1]], [0, 1], "returned NaN"),
        ({"kernel": lambda A, B: np.full((2, 2), np.inf)}, [[0], [1]], [0, 1], "overflows"),
        ({"kernel": lambda A, B: A}, [[0], [1]], [0, 1], "shape"),
        ({}, [[0], [1]], [[0, 1], [1, 0]], "1d array"),
    ],
)
def test_bad_input(settings, X, y, message):
    with pytest.raises(ValueError, match=message):
        SVC(**settings).fit(X, y)


def test_targets_that_would_overflow():
    with pytest.raises(ValueError, match="y are too large"):
        SVR().fit([[0], [1]], [0, 1e300])


def test_box_constraints_that_would_underflow():
    model = SVC(C=1e-300).fit([[0], [1]], [0, 1], [1e-300, 1e-300])
    assert np.isfinite(model.intercept_).all()


def test_overflow_in_predict():
    model = SVC(kernel="poly", degree=9).fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match="kernel overflows"):
        model.predict([[1e60]])


@pytest.mark.parametrize("settings", [{}, {"max_iter": 9}, {"kernel": "linear", "C": 0.1}])
def test_small_classes_in_groups_get_the_general_solvers_answer(settings, random, monkeypatch):
    y = random.permutation(np.repeat(np.arange(9), [1, 150, 40, 200, 3, 192, 90, 17, 60]))
    X, weights = random.normal(size=(len(y), 5)) + y[:, None] / 4, random.random(len(y)) + 0.5
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        found = SVC(**settings).fit(X, y, weights)
        monkeypatch.setattr("fastml_kernels.svm.small_pairs.MAX_SMALL_CLASS", 0)
        expected = SVC(**settings).fit(X, y, weights)
    assert found.fit_status_ == expected.fit_status_
    for name in ("support_", "n_iter_", "dual_coef_", "intercept_", "dual_objective_"):
        assert_allclose(getattr(found, name), getattr(expected, name), 1e-7, 1e-9)
    assert_allclose(found.margin_**-2, expected.margin_**-2, 1e-7, 1e-9)  # w may be nearly zero


@pytest.mark.parametrize("farthest", [1, 30, 1e60])
def test_predictions_screened_in_float32_have_the_exact_sign(farthest, random):
    X = random.normal(size=(900, 7))
    model = SVC().fit(X, X[:, 0] + random.normal(size=900) > 0)
    low, high = random.normal(size=(2, 3000, 7))
    low[:, 0], high[:, 0] = -2, 2
    for _ in range(30):  # bisect to the boundary, far within float32's error
        middle = (low + high) / 2
        is_above = model.decision_function(middle)[:, None] > 0
        low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
    queries = np.vstack([low, high, X, X * farthest])
    assert_array_equal(model.predict(queries), model.decision_function(queries) > 0)
