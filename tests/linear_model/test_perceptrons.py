import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model as peer
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_class_weight_classifiers

from fastml.linear_model import KernelPerceptron, Perceptron
from fastml_kernels.runtime import threads
from fastml_kernels.runtime.streams import shuffle
from fastml_kernels.sgd import readers
from tests.tables import noisy, separable

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
each_form = pytest.mark.parametrize("form", [Perceptron, KernelPerceptron])


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@given(st.integers(0, 999), st.integers(1, 12), st.sampled_from([0.05, 0.3]), st.booleans())
def test_novikoffs_bound(seed, n_columns, margin, shuffled):
    X, y = separable(200, n_columns, margin, seed)
    assume(y.min() < y.max())
    bound = (np.square(X).sum(axis=1).max() + 1) / margin**2
    settings = {"eta0": 0.3, "shuffle": shuffled, "max_iter": int(bound) + 1}
    for model in Perceptron(**settings, n_iter_no_change=int(bound)), KernelPerceptron(**settings):
        assert model.fit(X, y).n_updates_ <= bound
        assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"tol": None, "max_iter": 3, "eta0": 0.3},
        {"fit_intercept": False},
        {"class_weight": {0: 3, 1: 0.5}},
        {"class_weight": "balanced"},
        {"penalty": "l2", "alpha": 0.01, "tol": None, "max_iter": 4},
        {"penalty": "l1", "alpha": 0.01, "tol": None, "max_iter": 4},
    ],
    ids=str,
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_same_steps_as_scikit_learn(n_classes, settings, random):
    (X, y, _), weights = noisy(200, 7, n_classes), random.uniform(0.5, 2, 200)
    ours, theirs = (
        form(shuffle=False, **settings).fit(X, y, sample_weight=weights)
        for form in (Perceptron, peer.Perceptron)
    )
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-9)
    assert (ours.n_iter_, ours.t_) == (theirs.n_iter_, theirs.t_)


@pytest.mark.parametrize("kernel", ["linear", "precomputed"])
def test_both_forms_make_the_same_updates(kernel, random):
    (X, y, _), weights = noisy(300, 5, 3), random.integers(3, size=300)
    settings = {"eta0": 0.5, "max_iter": 6, "class_weight": {1: 2}, "random_state": 4}
    primal = Perceptron(tol=None, **settings).fit(X, y, sample_weight=weights)
    rows = X if kernel == "linear" else X @ X.T
    dual = KernelPerceptron(kernel=kernel, **settings).fit(rows, y, weights)
    assert dual.n_updates_ == primal.n_updates_
    assert_allclose(dual.decision_function(rows), primal.decision_function(X), atol=1e-9)
    assert_allclose((dual.alpha_ * np.where(y == np.c_[:3], 1, -1)) @ X, primal.coef_, atol=1e-9)


@each_form
def test_rows_that_cannot_be_separated_get_a_warning(form):
    with pytest.warns(ConvergenceWarning, match="not be separable.*StandardScaler"):
        form().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])


@each_form
def test_a_class_with_no_weight_drops_out(form):
    X, y, _ = noisy(90, n_classes=3)
    model = form(shuffle=False, max_iter=9).fit(X, y, sample_weight=y != 1)
    assert_array_equal(
        model.predict(X), form(shuffle=False, max_iter=9).fit(X[y != 1], y[y != 1]).predict(X)
    )


def test_class_weights_tilt_the_linear_dual_form():
    check_class_weight_classifiers("KernelPerceptron", KernelPerceptron())


def test_batches_and_warm_starts_go_on_from_the_last_weights():
    X, y, _ = noisy(120, n_classes=3)
    order, settings = y.argsort(), {"shuffle": False, "tol": None}
    X, y = X[order], np.array(["a", "b", "c"])[y[order]]  # so that a batch lacks classes
    whole, batched = Perceptron(max_iter=2, **settings).fit(X, y), Perceptron(**settings)
    for rows in np.split(np.arange(120), 4) * 2:
        batched.partial_fit(X[rows], y[rows], classes=["c", "a", "b"])
    warm = Perceptron(max_iter=1, warm_start=True, **settings).fit(X, y)
    given = Perceptron(max_iter=1, **settings).fit(X, y, warm.coef_, warm.intercept_)
    for model in batched, warm.fit(X, y), given:
        assert_array_equal(model.decision_function(X), whole.decision_function(X))
    assert batched.n_updates_ == whole.n_updates_


def test_a_bad_batch_changes_nothing():
    X, y, _ = noisy(30)
    with pytest.raises(ValueError, match="first call"):
        Perceptron().partial_fit(X, y)
    model = Perceptron().partial_fit(X, y, [0, 1])
    before = model.coef_.copy()
    for arguments, message in [((X, y + 1), r"labels \[2\]"), ((X, y, [0, 1, 2]), "not the same")]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*arguments)
    with pytest.raises(ValueError, match="coef_init does not match"):
        model.fit(X, y, coef_init=[1, 2])
    with pytest.raises(ValueError, match="overflow"):
        model.set_params(eta0=1e308).fit(X * 1e9, y)
    assert_array_equal(model.coef_, before)


def test_early_stopping_holds_rows_out():
    X, y = np.eye(40), np.arange(40) % 2  # each row has a column of its own
    model = Perceptron(early_stopping=True, validation_fraction=0.25, fit_intercept=False).fit(X, y)
    assert (model.coef_ == 0).sum() == 10
    assert model.n_iter_ == 1 + model.n_iter_no_change


@pytest.mark.parametrize("penalty", [None, "elasticnet"])
def test_copying_rows_ahead_changes_no_bit(penalty, monkeypatch):
    monkeypatch.setattr(readers, "MAX_CACHED_VALUES", 2000)
    monkeypatch.setattr(readers, "BATCH_VALUES", 170)
    monkeypatch.setattr(threads, "WORK_PER_THREAD", 1000)
    X, y, _ = noisy(1003, 11)
    one, two = (Perceptron(penalty=penalty, max_iter=3, n_jobs=n).fit(X, y) for n in (1, 2))
    assert_array_equal(one.coef_, two.coef_)


def test_penalties_act_alike_on_sparse_rows():
    X, y, _ = noisy(200, 30)
    X[X < 1] = 0
    model = Perceptron(penalty="elasticnet", alpha=0.02, l1_ratio=0.5, max_iter=5)
    assert_allclose(model.fit(sparse.csr_array(X), y).coef_, model.fit(X, y).coef_, atol=1e-9)


def test_shuffles_are_uniform():
    counts = np.zeros((4, 4))
    for seed in range(4000):
        shuffle(items := np.arange(4), seed)
        counts[range(4), items] += 1
    assert_allclose(counts, 1000, atol=100)


def test_a_rate_that_would_overflow_the_dual_form():
    with pytest.raises(ValueError, match="eta0"):
        KernelPerceptron(kernel="rbf", eta0=1e308).fit([[0], [1]], [0, 1])
