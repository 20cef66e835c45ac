import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import linear_model as peer
from sklearn.datasets import load_digits, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC as PeerSVC

from fastml.linear_model import LogisticRegression
from fastml.svm import LinearSVC
from fastml_kernels.linear import plan
from fastml_kernels.linear.preconditioner import systematic_sample
from fastml_kernels.reference import linear as reference
from fastml_kernels.runtime.arrays import frozen
from tests.awkward import matrices

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def noisy(n_rows, n_columns, k):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, n_columns)) + random.normal(size=(n_rows, 1))
    return X, (X[:, :3] @ random.normal(size=(3, k)) + random.gumbel(size=(n_rows, k))).argmax(
        axis=1
    )


def violation(model, X, y, weights=1):
    """Return how far the optimality conditions fail, for each row's worth of a column's spread."""
    X, w, ratio = sparse.csr_array(X).toarray().astype(float), model.coef_, model.l1_ratio
    errors = (model.predict_proba(X) - (y[:, None] == model.classes_)).T[-len(w) :] * weights
    X -= X.mean(axis=0) * model.fit_intercept
    gradient = errors @ X + (1 - ratio) / model.C * w
    left = np.where(
        w, gradient + ratio / model.C * np.sign(w), (abs(gradient) - ratio / model.C).clip(0)
    )
    scales = np.sqrt(np.square(X).mean(axis=0) + 1 / model.C / len(X) + 1e-99)
    return max(abs(left / scales).max(), abs(errors.sum(axis=1)).max() * model.fit_intercept) / len(
        X
    )


@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize("ratio", [0, 0.5, 1])
@pytest.mark.parametrize("solver", ["lbfgs", "bfgs", "gd"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_every_solver_takes_every_penalty_on_raw_columns(k, ratio, solver, container):
    X, y = noisy(300, 6, k)
    X, weights = X * [1, 1e6, 1e-3, 30, 1, 0] + [0, 5e6, 0, 1.7e9, 0, 7], np.arange(300) % 3
    model = LogisticRegression(
        C=0.3, l1_ratio=ratio, solver=solver, max_iter=100 if solver == "lbfgs" else 3000
    )
    assert violation(model.fit(container(X), y, weights), X, y, weights) < 2e-4


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("ratio", [0, 1])
@pytest.mark.parametrize("has_intercept", [False, True])
def test_wide_sparse_rows(k, ratio, has_intercept):
    X = sparse.random_array((200, 1500), density=0.02, format="csr", rng=0)
    model = LogisticRegression(C=10, l1_ratio=ratio, fit_intercept=has_intercept, tol=1e-6)
    assert violation(model.fit(X, y := np.arange(200) % k), X, y) < 1e-5


@given(
    matrices(
        st.integers(8, 80),
        st.integers(1, 12),
        ("plain", "repeated rows", "mixed units", "far groups", "a constant column"),
    ),
    st.integers(2, 4),
)
def test_awkward_rows(X, k):
    assert violation(LogisticRegression().fit(X, y := np.arange(len(X)) % k), X, y) < 2e-4


@pytest.mark.parametrize("max_coupled", [0, plan.MAX_COUPLED_UNKNOWNS])
def test_raw_digits(max_coupled, monkeypatch):
    monkeypatch.setattr(plan, "MAX_COUPLED_UNKNOWNS", max_coupled)
    X, y = load_digits(return_X_y=True)
    assert violation(LogisticRegression().fit(X, y), X, y) < 1e-5


@pytest.mark.parametrize("container", [np.asarray, np.float32, sparse.csr_array])
def test_many_unknowns_on_sorted_weighted_rows(container):
    X, y = noisy(3000, 133, 10)
    X, y, weights = container(X[y.argsort()] + 5), np.sort(y), np.arange(3000) % 3
    one, three = (LogisticRegression(n_jobs=n).fit(X, y, weights) for n in (1, 3))
    assert violation(one, X, y, weights) < 1e-4
    assert one.n_iter_[0] < 6
    np.testing.assert_array_equal(one.coef_, three.coef_)


@pytest.mark.parametrize(
    ("n_columns", "k", "settings"),
    [
        (400, 2, {}),  # conjugate gradients
        (400, 4, {}),  # a diagonal round, and then each class's block
        (1100, 3, {}),  # the diagonal alone
        (20, 2, {"solver": "bfgs", "max_iter": 500}),
        (20, 4, {"solver": "bfgs", "max_iter": 500}),
        (20, 4, {"l1_ratio": 1}),
    ],
)
def test_it_finds_the_difference_of_two_time_stamps(n_columns, k, settings, random):
    X, y = random.normal(size=(1200, n_columns)), np.arange(1200) % k
    X[:, 0] = 1.7e9 + 1e6 * X[:, 0]
    X[:, 1] = X[:, 0] + 30 * y + X[:, 1]
    model = LogisticRegression(C=0.01, **settings).fit(X[:600], y[:600])
    assert model.score(X[600:], y[600:]) > 0.95


def test_few_changed_rows_of_many_columns():
    X, y = noisy(2500, 200, 2)
    ours, theirs = LinearSVC(tol=1e-7).fit(X + 3, y), PeerSVC(tol=1e-9).fit(X + 3, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)


@pytest.mark.parametrize("ratio", [0, 1])
def test_a_sample_that_misses_a_rare_column(ratio):
    X, y = noisy(90_000, 4, 2)
    X[:, 3] = 1e3 * (np.arange(len(X)) < 5)
    model = LogisticRegression(l1_ratio=ratio).fit(X, y)
    exact = LogisticRegression(l1_ratio=ratio, solver="bfgs", tol=1e-9).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), exact.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"solver": "liblinear", "intercept_scaling": 0.3},
        {"solver": "liblinear", "l1_ratio": 1},
        {"class_weight": "balanced"},
        {"C": np.inf},
    ],
)
def test_the_peers_objective(settings):
    X, y = noisy(200, 5, 2)
    ours, theirs = (
        kind(**{"C": 0.2, "tol": 1e-9, "max_iter": 999, **settings}).fit(X + 1, y)
        for kind in (LogisticRegression, peer.LogisticRegression)
    )
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-5)


@pytest.mark.parametrize("k", [2, 3])
def test_no_penalty_with_dependent_columns_or_ones_for_an_intercept(k):
    X, y = noisy(200, 3, k)
    expected = reference.logistic(X, y, np.ones(200), 0)
    for more, has_intercept in (
        (X[:, :2] * 3, True),
        (np.ones((200, 1)), False),
        (np.zeros((200, 1)), True),
    ):
        model = LogisticRegression(penalty=None, fit_intercept=has_intercept, tol=1e-7).fit(
            np.c_[X, more], y
        )
        np.testing.assert_allclose(model.predict_proba(np.c_[X, more]), expected, atol=1e-6)


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("how", ["wholly", "one row", "more columns than rows"])
def test_separable_classes_warn_and_stay_finite(k, how):
    X, y = noisy(*(20, 30) if "more" in how else (300, 3), k)
    X = np.c_[X, y if how == "wholly" else np.arange(len(y)) == 0]
    with pytest.warns(ConvergenceWarning, match="No optimum"):
        model = LogisticRegression(C=np.inf).fit(X, y)
    assert np.isfinite(model.coef_).all()
    assert model.predict_proba(X)[0, y[0]] > 0.999


@pytest.mark.parametrize(("k", "label"), [(2, 0), (2, 1), (3, 0), (3, 1), (3, 2)])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_one_outlier_does_not_stop_the_fit(k, label, container):
    X, y = noisy(500, 3, k)
    y[0], losses = label, []
    for value in (1e5, 1e12):
        X[0, 0] = value
        losses.append(
            -LogisticRegression().fit(container(X), y).predict_log_proba(X)[range(500), y].sum()
        )
    assert losses[1] == pytest.approx(losses[0], 1e-3)


def test_one_separable_class_of_three():
    with pytest.warns(ConvergenceWarning, match="No optimum"):
        LogisticRegression(C=np.inf).fit(*load_iris(return_X_y=True))


@pytest.mark.parametrize("k", [2, 3])
def test_warm_start_and_the_limit(k):
    X, y = noisy(200, 4, k)
    model = LogisticRegression(max_iter=1, warm_start=True, tol=1e-8)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        first = violation(model.fit(X, y), X, y)
    assert model.set_params(max_iter=100).fit(X, y).fit(X, y).n_iter_ == 1
    assert violation(model, X, y) < 1e-7 < first
    assert violation(model.fit(X * 1e6, y), X * 1e6, y) < 1e-7


@pytest.mark.parametrize("loss", ["logistic", "exponential"])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_the_other_losses_of_linear_svc(loss, penalty):
    X, y = noisy(200, 4, 2)
    X = np.c_[X * [1, 1e4, 1, 1e-3], np.ones(200)]
    model = LinearSVC(penalty, loss, tol=1e-8).fit(X[:, :-1], y)
    w = np.append(model.coef_, model.intercept_)
    gradient = reference.terms(loss, 2 * y - 1, X @ w)[1] @ X
    expected = -w if penalty == "l2" else np.where(w, -np.sign(w), gradient.clip(-1, 1))
    np.testing.assert_allclose(gradient, expected, atol=1e-5)


def test_empty_columns_change_no_multinomial_lasso():
    """With them, the Hessian's diagonal is large enough for NumPy to reuse as a temporary."""
    X, y = noisy(300, 4, 3)
    wide = sparse.hstack([sparse.csr_array(X), sparse.csr_array((300, 12_000))], "csr")
    found, expected = (LogisticRegression(l1_ratio=1).fit(rows, y).coef_ for rows in (wide, X))
    np.testing.assert_allclose(found[:, :4], expected, atol=2e-3)


def test_bfgs_with_no_penalty_finds_the_difference_of_two_time_stamps():
    X, y = noisy(500, 3, 2)
    raw = X.copy()
    raw[:, 2] = 1.7e9 + 1e5 * X[:, 2]
    raw[:, 1] = raw[:, 2] + X[:, 1]
    found = LogisticRegression(C=np.inf, solver="bfgs", max_iter=500).fit(raw, y)
    expected = LogisticRegression(C=np.inf).fit(X, y)
    np.testing.assert_allclose(found.predict_proba(raw), expected.predict_proba(X), atol=2e-3)


def test_a_subsample_passes_on_a_hessian_that_the_whole_fit_would_not_start_with(monkeypatch):
    """Lower thresholds stand in for 620,000 rows of 129 correlated columns."""
    monkeypatch.setattr(plan, "FEW_FEATURES", 2)
    X, y = noisy(90_000, 4, 2)
    assert violation(LogisticRegression().fit(X, y), X, y) < 1e-5


def test_a_few_rows_in_other_units_take_few_rounds():
    X, y = noisy(10_000, 8, 4)
    X[::500] *= 1000
    model = LogisticRegression().fit(X, y)
    assert violation(model, X, y) < 1e-5
    assert model.n_iter_[0] <= 12


@pytest.mark.parametrize("size", [30, 200, 5000])
def test_the_hessians_sample_keeps_its_size_and_the_rows_of_high_leverage(size, random):
    leverages = random.uniform(1, 2, 1000)
    leverages[::100], leverages[1::10] = np.geomspace(1e3, 1e12, 10), 0
    drawn, probabilities = np.empty(1000, np.int64), np.empty(1000)
    count = systematic_sample(frozen(leverages), float(size), drawn, probabilities)
    assert abs(count - min(size, 900)) <= 1
    assert set(range(0, 1000, 100)) <= set(drawn[:count])
    assert (1 / probabilities[:count]).sum() == pytest.approx(900, rel=0.15)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_clusters_of_confused_classes_save_rounds(container, monkeypatch, random):
    """Pairs of classes overlap, and lie far from the other pairs, in large units."""
    monkeypatch.setattr(plan, "MAX_COUPLED_UNKNOWNS", 0)
    y = np.arange(900) % 6
    centres = random.normal(size=(3, 12))[y // 2] * 2 + random.normal(size=(6, 12))[y] / 3
    X = 100 * (centres + random.normal(size=(900, 12)))
    model = LogisticRegression(tol=1e-6).fit(container(X), y)
    assert violation(model, X, y) < 1e-6
    monkeypatch.setattr(plan, "MAX_CLUSTERED_CLASSES", 0)
    assert model.n_iter_ < LogisticRegression(tol=1e-6).fit(container(X), y).n_iter_
