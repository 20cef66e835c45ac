"""The dual solver's answers meet the KKT conditions, checked on the whole kernel matrix."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm as peer
from sklearn.datasets import load_breast_cancer

from fastml.svm import SVC, SVR
from fastml_kernels.reference.svm import kernel_matrix
from fastml_kernels.runtime.arrays import dense
from tests.awkward import matrices
from tests.tables import noisy

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
KERNELS = ["linear", "poly", "rbf", "laplacian"]


def gram(model, X):
    return kernel_matrix(X, X, model.kernel, model._gamma, model.coef0, model.degree)


def dual_coef(model, n_rows):
    beta = np.zeros(n_rows)
    beta[model.support_] = dense(model.dual_coef_)[0]
    return beta


def assert_optimal(model, K, y, weights=1.0):
    """Check feasibility, complementary slackness and the duality gap, and what is reported."""
    beta = dual_coef(model, len(y))
    C = model.C * weights * np.ones(len(y))
    slack = model.tol + 1e-9
    outputs, squared_norm = K @ beta + model.intercept_[0], beta @ K @ beta
    if isinstance(model, SVC):
        targets, epsilon = 2.0 * y - 1, 0
        excess = shortfall = 1 - targets * outputs
        assert (beta * targets >= 0).all()
    else:
        targets, epsilon = y, model.epsilon
        excess, shortfall = abs(y - outputs) - epsilon, np.sign(beta) * (y - outputs) - epsilon
    assert abs(beta.sum()) <= 1e-9 * abs(beta).sum()
    assert (abs(beta) <= C).all()
    assert (excess[abs(beta) < C] <= slack).all()
    assert (shortfall[beta != 0] >= -slack).all()
    primal = squared_norm / 2 + C @ excess.clip(0)
    dual = beta @ targets - epsilon * abs(beta).sum() - squared_norm / 2
    assert -1e-9 * primal <= primal - dual <= slack * C.sum()
    assert_allclose(model.dual_objective_, dual, rtol=1e-6, atol=1e-9)
    assert_allclose(4 / np.square(model.margin_), squared_norm, rtol=1e-5, atol=1e-9)
    assert model.kkt_violation_ <= model.tol


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("n_rows", [61, 1301])
@pytest.mark.parametrize("estimator", [SVC, SVR])
def test_kkt_and_duality_gap(estimator, n_rows, kernel, random):
    (X, labels, scores), weights = noisy(n_rows), random.integers(4, size=n_rows)
    y = labels if estimator is SVC else scores
    model = estimator(kernel=kernel, C=3, coef0=1).fit(X, y, weights)
    assert_optimal(model, gram(model, X), y, weights)


@pytest.mark.parametrize(
    "settings",
    [{"shrinking": False}, {"cache_size": 1e-9}, {"cache_size": 0.2}, {"tol": 1e-9}, {"C": 1000}],
    ids=str,
)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_any_settings_reach_the_optimum(settings, container):
    X, y, _ = noisy(1700, 6)
    model = SVC(**settings).fit(container(X), y)
    assert_optimal(model, gram(model, X), y)


@given(matrices(st.integers(2, 400), st.integers(1, 20)), st.sampled_from(["rbf", "laplacian"]))
def test_awkward_data(X, kernel):
    y = np.arange(len(X)) % 2
    model = SVC(kernel=kernel, gamma=0.3).fit(X, y)
    assert_optimal(model, gram(model, X), y)


def test_the_reported_violation_is_the_true_one():
    X, y, _ = noisy(1500, 10)  # enough rows to start in float32
    model = SVC().fit(X, y)
    beta, signs = dual_coef(model, len(y)), 2 * y - 1
    gradient = gram(model, X) @ beta - signs
    violation = (
        gradient[beta > np.minimum(0, signs)].max() - gradient[beta < np.maximum(0, signs)].min()
    )
    assert_allclose(model.kkt_violation_, violation, rtol=1e-8)


def test_unscaled_features_are_solved_in_few_steps():
    X, y = load_breast_cancer(return_X_y=True)  # units 10⁵ apart: LIBSVM takes millions of steps
    model = SVC(kernel="linear").fit(X, y)
    assert_optimal(model, X @ X.T, y)
    assert model.n_iter_ < 50_000


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("name", ["SVC", "SVR"])
def test_same_model_as_libsvm(name, kernel, random):
    X, labels, scores = noisy(200, n_classes=4)
    settings = {"kernel": kernel, "tol": 1e-7, "gamma": 0.02 if kernel == "sigmoid" else "scale"}
    if name == "SVC":
        settings |= {"class_weight": {0: 2, 3: 0.5}, "decision_function_shape": "ovo"}
    data = X, labels if name == "SVC" else scores, random.uniform(0.5, 2, 200)
    ours = globals()[name](**settings).fit(*data)
    theirs = getattr(peer, name)(**settings).fit(*data)
    assert_array_equal(ours.support_, theirs.support_)
    assert_array_equal(ours.n_support_, theirs.n_support_)
    assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=0.02)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)
    if name == "SVC":
        for shape in ("ovo", "ovr"):
            ours.decision_function_shape = theirs.decision_function_shape = shape
            assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)


def test_memory_is_bounded_by_the_cache():
    X, y, _ = noisy(12_000)
    SVC().fit(X[:1500], y[:1500])
    tracemalloc.start()
    SVC(cache_size=4).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (4 + 20) * 2**20  # the whole matrix has 1,100 MiB
