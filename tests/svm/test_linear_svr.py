import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import svm as peer
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from fastml.model_selection import validation_curve
from fastml.svm import LinearSVC, LinearSVR
from tests.convert.checks import check_both_ways
from tests.tables import noisy

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
SQUARED = "squared_epsilon_insensitive"
each_loss = pytest.mark.parametrize("loss", ["epsilon_insensitive", SQUARED])


def objective(model, X, y, weights=1):
    losses = np.maximum(0, abs(model.predict(X) - y) - model.epsilon)
    losses **= 2 if model.loss == SQUARED else 1
    intercept = np.sum(model.intercept_) / model.intercept_scaling
    return (model.coef_ @ model.coef_ + intercept**2) / 2 + model.C * np.sum(weights * losses)


def wide_rows():
    X, _, y = noisy(80, 300)
    return sparse.csr_array(X * (X > 1) / 6), y


@each_loss
@pytest.mark.parametrize(
    "settings",
    [{}, {"epsilon": 0.4, "C": 0.05}, {"fit_intercept": False}, {"intercept_scaling": 3}],
    ids=str,
)
def test_the_optimum_is_liblinears(loss, settings, random):
    (X, _, y), weights = noisy(150), random.integers(4, size=150)
    ours = LinearSVR(loss=loss, **settings).fit(X, y + 2, weights)
    theirs = peer.LinearSVR(loss=loss, tol=1e-9, max_iter=10**6, random_state=0, **settings)
    best = objective(theirs.fit(X, y + 2, weights), X, y + 2, weights)
    assert_allclose(objective(ours, X, y + 2, weights), best, rtol=2e-5)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_targets_in_any_unit(unit):
    X, _, y = noisy(500)
    found = LinearSVR(C=unit, epsilon=0.1 * unit).fit(X, y * unit)
    assert_allclose(found.coef_ / unit, LinearSVR(epsilon=0.1).fit(X, y).coef_, atol=1e-6)


@each_loss
def test_time_stamps_and_units_far_apart(loss):
    X, _, y = noisy(500)
    raw, model = X * [1e6, 1, 1e-3, 1] + [0, 1.7e9, 0, 0], LinearSVR(loss=loss, C=1e9)
    model.set_params(intercept_scaling=1e100)
    assert_allclose(model.fit(raw, y).predict(raw), model.fit(X, y).predict(X), atol=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_a_free_intercept_far_from_every_target(seed):
    X, _, y = noisy(30, 1, seed=seed)
    model = LinearSVR(C=10, epsilon=0.1, intercept_scaling=1e100)
    far, near = (objective(model.fit(X, targets), X, targets) for targets in (y + 1000, y))
    assert_allclose(far, near, rtol=2e-5)


@pytest.mark.parametrize("seed", range(4))
def test_a_time_stamp_stands_in_for_a_penalised_intercept(seed):
    X, _, y = noisy(200, 3, seed=seed)
    raw, free = np.c_[X, np.full(200, 1.7e9) + X[:, 0]], LinearSVR(C=1e4, intercept_scaling=1e100)
    found = objective(LinearSVR(C=1e4).fit(raw, y), raw, y)
    assert_allclose(found, objective(free.fit(X, y), X, y), rtol=2e-5)


@each_loss
def test_a_tube_that_holds_every_target(loss):
    X, _, y = noisy(200, 1)
    model = LinearSVR(loss=loss, epsilon=5, C=1e4, intercept_scaling=1e100).fit(X, y + 1000)
    assert objective(model, X, y + 1000) < 1e-6


def test_one_wild_target_counts_like_any_other_that_is_too_high():
    X, _, y = noisy(500)
    wild, high = (LinearSVR().fit(X, np.r_[first, y[1:]]) for first in (1e9, 20))
    assert_allclose(wild.coef_, high.coef_, atol=2e-3)


@each_loss
@pytest.mark.parametrize(("slope", "constant"), [(0, 0), (0, 5), (2, 1)])
def test_targets_on_a_line(loss, slope, constant):
    X = noisy(60)[0]
    y = slope * X[:, 0] + constant
    assert_allclose(LinearSVR(loss=loss, C=1e5).fit(X, y).predict(X), y, atol=1e-4)


@each_loss
def test_the_dual_and_the_primal_agree(loss):
    X, y = wide_rows()
    models = (LinearSVR(loss=loss, epsilon=0.1, dual=d, random_state=0) for d in (True, False))
    assert_allclose(*(objective(model.fit(X, y), X, y) for model in models), rtol=2e-4)


def test_newton_takes_over_where_the_dual_stalls():
    X, y = wide_rows()
    X = sparse.hstack([X, 1000 + np.arange(80.0)[:, None]], "csr")
    found, best = (LinearSVR(dual=dual, random_state=0).fit(X, y) for dual in (True, False))
    assert_allclose(objective(found, X, y), objective(best, X, y), rtol=2e-4)


@pytest.mark.parametrize("max_iter", [0, 2])
def test_max_iter(max_iter):
    for X, y in noisy(99)[::2], wide_rows():
        with pytest.warns(ConvergenceWarning, match="LinearSVR .*max_iter"):
            assert LinearSVR(max_iter=max_iter, random_state=0).fit(X, y).n_iter_ == max_iter


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_conversion_of_what_liblinear_does_otherwise():
    X, _, y = noisy(50)
    check_both_ways(LinearSVR(dual=False, fit_intercept=False, random_state=0), X, y, X)


@pytest.mark.parametrize(
    ("model", "is_wide"),
    [
        (LinearSVC(), False),
        (LinearSVC("l1"), False),
        (LinearSVC(loss="hinge"), False),
        (LinearSVC(random_state=0), True),
        (LinearSVR(), False),
        (LinearSVR(loss=SQUARED, epsilon=0.5), False),
        (LinearSVR(random_state=0), True),
    ],
    ids=str,
)
def test_a_path_of_c_gives_the_separate_fits(model, is_wide, random):
    X, y = wide_rows() if is_wide else noisy(200)[::2]
    y = np.digitize(y, [-0.5, 0.5]) if isinstance(model, LinearSVC) else y
    weights = random.uniform(0.5, 2, len(y))
    candidates = [clone(model).set_params(C=C) for C in (3, 0.03, 0.3, 3)]
    fitted = list(model._fit_path(candidates, X, y, sample_weight=weights))
    assert len(fitted) == len(candidates)
    for found in fitted:
        alone = clone(found).fit(X, y, weights)
        assert_allclose(found.coef_, alone.coef_, atol=5e-3)
    if is_wide or "squared" in model.loss:
        assert fitted[-1].n_iter_ <= alone.n_iter_ / 2  # it starts at its own optimum


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_fits_that_max_iter_cuts_short_follow_no_path():
    (X, _, y), values = noisy(200), [0.1, 1, 10]
    model = LinearSVR(max_iter=2)
    together, *apart = (
        validation_curve(model, X, y, param_name="C", param_range=part, cv=2)[1]
        for part in (values, values[:1], values[1:2], values[2:])
    )
    assert_allclose(together, np.vstack(apart), rtol=1e-12)
