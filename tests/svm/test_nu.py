"""The ν machines and the one-class machine: their optimum, LIBSVM's scales, and what ν means."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm as peer
from sklearn.exceptions import ConvergenceWarning

from fastml import svm
from fastml.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from fastml_kernels.reference import svm as reference
from tests.svm.test_optimality import dual_coef, gram
from tests.tables import noisy

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
NAMES = ["NuSVC", "NuSVR", "OneClassSVM"]


def sample(name, n_rows, n_classes=2):
    X, labels, scores = noisy(n_rows, n_classes=n_classes)
    return X + 1, scores if name == "NuSVR" else labels  # off the origin, for one linear class


def outputs(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def assert_optimal(model, X, y, weights):
    """Check the sums, the box and complementary slackness, on the whole kernel matrix."""
    K, beta, total = gram(model, X), dual_coef(model, len(y)), model.nu * weights.sum()
    f, squared_norm = K @ beta + model.intercept_[0], beta @ K @ beta
    if isinstance(model, NuSVC):
        bounds = weights * abs(beta).sum() / total
        excess = shortfall = 1 - (2 * y - 1) * f
        assert (beta * (2 * y - 1) >= 0).all()
        assert_allclose(model.dual_objective_, abs(beta).sum() - squared_norm / 2, rtol=1e-6)
    elif isinstance(model, NuSVR):
        bounds = model.C * weights
        excess, shortfall = abs(y - f) - model.epsilon_, np.sign(beta) * (y - f) - model.epsilon_
        assert_allclose(abs(beta).sum(), model.C * total)
        assert_allclose(model.dual_objective_, beta @ y - squared_norm / 2, rtol=1e-6)
    else:
        bounds, excess, shortfall = weights, -f, -f
        assert (beta >= 0).all()
        assert_allclose(model.dual_objective_, -squared_norm / 2, rtol=1e-6)
    assert_allclose(beta.sum(), total * isinstance(model, OneClassSVM), atol=1e-9 * abs(beta).sum())
    assert (abs(beta) <= bounds * (1 + 1e-9)).all()
    assert (excess[abs(beta) < bounds * (1 - 1e-9)] <= model.tol + 1e-9).all()
    assert (shortfall[beta != 0] >= -model.tol - 1e-9).all()
    assert model.kkt_violation_ <= model.tol


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize("n_rows", [61, 1301])
@pytest.mark.parametrize("name", NAMES)
def test_kkt_conditions(name, n_rows, kernel, random):
    (X, y), weights = sample(name, n_rows), random.integers(4, size=n_rows)
    model = getattr(svm, name)(kernel=kernel, nu=0.6, coef0=1).fit(X, y, weights)
    assert_optimal(model, X, y, weights)


@pytest.mark.parametrize("settings", [{"shrinking": False}, {"cache_size": 0.2}, {"tol": 1e-8}])
@pytest.mark.parametrize("name", NAMES)
def test_any_settings_reach_the_optimum_of_sparse_rows(name, settings):
    X, y = sample(name, 1100)
    model = getattr(svm, name)(**settings).fit(sparse.csr_array(X), y)
    assert_optimal(model, X, y, np.ones(len(y)))


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("name", NAMES)
def test_same_model_as_libsvm(name, kernel, random):
    X, y = sample(name, 200, n_classes=3)
    gamma = 0.01 if kernel == "sigmoid" else "scale"
    settings = {"kernel": kernel, "gamma": gamma, "nu": 0.7, "tol": 1e-8}
    if name == "NuSVC":
        settings["decision_function_shape"] = "ovo"
    data = X, y, random.uniform(0.5, 2, len(y))
    ours = getattr(svm, name)(**settings).fit(*data)
    theirs = getattr(peer, name)(**settings).fit(*data)
    assert_array_equal(ours.support_, theirs.support_)
    assert_array_equal(ours.n_support_, theirs.n_support_)
    assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=0.02 * abs(theirs.dual_coef_).max())
    expected = outputs(theirs, X)
    assert_allclose(outputs(ours, X), expected, atol=1e-3 * abs(expected).max())


@pytest.mark.parametrize("class_size", [30, 200])
def test_compiled_pairs_are_those_of_two_classes(class_size, random):
    y = np.arange(7 * class_size) % 7
    X = random.normal(size=(len(y), 4)) + y[:, None] / 2
    model = NuSVC(nu=0.8, gamma=0.3, tol=1e-6, decision_function_shape="ovo").fit(X, y)
    for pair, classes in [(0, [0, 1]), (20, [5, 6]), (5, [0, 6])]:
        rows = np.isin(y, classes)
        binary = NuSVC(nu=0.8, gamma=0.3, tol=1e-6).fit(X[rows], y[rows])
        expected = -binary.decision_function(X)
        assert_allclose(model.decision_function(X)[:, pair], expected, atol=1e-4)
        assert_allclose(model.dual_objective_[pair], binary.dual_objective_[0])


@pytest.mark.parametrize("n_rows", [80, 500])
def test_a_narrow_margin_is_solved_as_finely_as_svc_solves_it(n_rows):
    X, y = sample("NuSVC", n_rows)
    model = NuSVC(nu=0.05).fit(X, y)
    assert_optimal(model, X, y, np.ones(n_rows))
    C = abs(model.dual_coef_).sum() / (0.05 * n_rows)
    assert C > 50
    assert_allclose(SVC(C=C).fit(X, y).dual_objective_, model.dual_objective_, rtol=1e-3)


def test_classes_with_no_margin_get_a_larger_nu():
    X, y = sample("NuSVC", 300)
    with pytest.warns(ConvergenceWarning, match="nu=0.01 leaves them no margin"):
        model = NuSVC(nu=0.01, kernel="linear").fit(X, y)
    assert model.fit_status_ == 1
    assert model.score(X, y) > SVC(kernel="linear").fit(X, y).score(X, y) - 0.03


def test_classes_that_no_nu_tells_apart_get_a_flat_function():
    with pytest.warns(ConvergenceWarning, match="no margin"):
        model = NuSVC(kernel="linear").fit([[0, 0], [1, 1], [0, 1], [1, 0]], list("aabb"))
    assert_allclose(model.coef_, 0, atol=1e-12)


def test_an_infeasible_nu_is_refused_with_advice_that_works():
    X, y = noisy(50)[0], np.repeat(["a", "b", "c"], [15, 30, 5])
    with pytest.raises(ValueError, match=r"nu is infeasible.* 'b' and 'c' .* at most 0.285714"):
        NuSVC().fit(X, y)
    at_the_limit = NuSVC(nu=2 / 7).fit(X, y)
    assert at_the_limit.n_support_[2] == 5
    assert np.isfinite(at_the_limit.decision_function(X)).all()
    NuSVC(nu=1, class_weight="balanced").fit(X, y)


def test_a_class_weight_multiplies_that_classs_bound():
    X, y = sample("NuSVC", 200)
    model = NuSVC(class_weight={0: 0.5, 1: 1}).fit(X, y)
    beta = dual_coef(model, len(y))
    assert_allclose(beta.max(), -2 * beta.min())
    assert_allclose(abs(beta).sum(), -beta.min() * 0.5 * len(y))


@pytest.mark.parametrize("name", ["NuSVC", "OneClassSVM"])
@pytest.mark.parametrize("unit", [1e-9, 1e6])
def test_the_unit_of_the_weights_changes_no_boundary(name, unit):
    X, y = sample(name, 200)
    expected = getattr(svm, name)().fit(X, y).decision_function(X)
    found = getattr(svm, name)().fit(X, y, np.full(len(y), unit)).decision_function(X)
    assert_allclose(found / (1 if name == "NuSVC" else unit), expected, atol=3e-3)


@pytest.mark.parametrize("name", ["NuSVC", "OneClassSVM"])
def test_the_unit_of_the_rows_changes_no_linear_boundary(name):
    X, y = sample(name, 200)
    model = getattr(svm, name)(kernel="linear", nu=0.7)
    expected = model.fit(X, y).decision_function(X)
    found = model.fit(X * 1e-9, y).decision_function(X * 1e-9)
    assert_allclose(found / found.max(), expected / expected.max(), atol=3e-3)


def test_every_nu_below_one_sample_gives_the_same_boundary():
    X, _ = sample("OneClassSVM", 200)
    tiny, hard = (OneClassSVM(nu=nu).fit(X) for nu in (1e-9, 1 / len(X)))
    expected = hard.decision_function(X) / hard.offset_
    assert_allclose(tiny.decision_function(X) / tiny.offset_, expected, atol=0.02)


def test_probabilities_follow_the_scaled_decision_values():
    X, y = sample("NuSVC", 400)
    model = NuSVC(probability=True, random_state=0).fit(X, y)
    C = abs(model.dual_coef_).max()
    same = SVC(C=C, probability=True, random_state=0).fit(X, y)
    assert_allclose(model.predict_proba(X), same.predict_proba(X), atol=0.05)


def test_the_tube_that_nu_finds_gives_svr_the_same_model():
    X, y = sample("NuSVR", 300)
    model = NuSVR(nu=0.2, C=3, tol=1e-8).fit(X, y + 1.7e9)
    same = SVR(epsilon=model.epsilon_, C=3, tol=1e-8).fit(X, y + 1.7e9)
    assert_allclose(model.predict(X), same.predict(X), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("n_rows", "nu", "C"), [(40, 0.5, 300), (40, 1, 1), (41, 1, 1), (1, 0.5, 1)]
)
def test_a_tube_of_no_width_leaves_some_of_the_sum_unused(n_rows, nu, C):
    X, y = (part[:n_rows] for part in sample("NuSVR", 50))
    model = NuSVR(nu=nu, C=C, gamma=1, tol=1e-8).fit(X, y)
    expected = reference.nu_regression(gram(model, X), y, np.full(n_rows, C, float), nu)
    assert_allclose(dual_coef(model, n_rows), expected, atol=1e-5)
    assert model.epsilon_ < 1e-7


@pytest.mark.parametrize("nu", [0.05, 0.5, 1])
def test_nu_bounds_the_fractions_of_outliers_and_support_vectors(nu):
    X, _ = sample("OneClassSVM", 400)
    model = OneClassSVM(nu=nu, tol=1e-8).fit(X)
    assert (model.decision_function(X) < -1e-7).mean() <= nu <= len(model.support_) / len(X)
    assert_allclose(model.score_samples(X), gram(model, X) @ dual_coef(model, len(X)))
    assert_array_equal(model.predict(X), np.where(model.decision_function(X) > 0, 1, -1))


@pytest.mark.parametrize("name", NAMES)
def test_max_iter_limits_all_the_steps(name):
    X, y = sample(name, 300)
    with pytest.warns(ConvergenceWarning, match="max_iter=7"):
        model = getattr(svm, name)(max_iter=7).fit(X, y)
    assert np.all(model.n_iter_ == 7)
    assert np.isfinite(outputs(model, X)).all()


def test_a_penalty_that_has_no_finite_sum_is_refused():
    for C in (np.inf, 1e300):
        with pytest.raises(ValueError, match=r"\bC\b"):
            NuSVR(C=C).fit(*sample("NuSVR", 20))
