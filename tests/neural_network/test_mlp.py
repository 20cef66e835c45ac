import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn import neural_network as peer
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

from fastml.neural_network import MLPClassifier, MLPRegressor
from fastml_kernels.neural.backpropagation import Backpropagation

XOR = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), [0, 1, 1, 0]
X, y = load_digits(return_X_y=True)
X, y = X[:300] / 16, y[:300]
TARGETS = {
    "binary": (MLPClassifier, {}, y % 2),
    "classes": (MLPClassifier, {}, y),
    "labels": (MLPClassifier, {}, np.column_stack([y % 2, y > 4, y == 3])),
    "values": (MLPRegressor, {}, y / 9),
    "counts": (MLPRegressor, {"loss": "poisson"}, y),
}


def test_threshold_units_with_the_textbooks_weights_give_xor():
    coefs, intercepts = [[[1, -1], [-1, 1]], [[1], [1]]], [[-0.5, -0.5], [-0.5]]
    model = MLPClassifier.from_weights(coefs, intercepts, "threshold", ["same", "differ"])
    assert model.predict(XOR[0]).tolist() == ["same", "differ", "differ", "same"]
    outputs = MLPRegressor.from_weights(coefs, intercepts, "threshold").predict(XOR[0])
    assert outputs.tolist() == [-0.5, 0.5, 0.5, -0.5]
    with pytest.raises(ValueError, match="no gradient"):
        model.fit(*XOR)
    with pytest.raises(ValueError, match="shapes"):
        MLPClassifier.from_weights(coefs, [[0, 0, 0], [0]])


@pytest.mark.parametrize("batch_size", [1, "full"])
def test_the_textbooks_back_propagation_learns_xor(batch_size):
    settings = {"solver": "sgd", "learning_rate_init": 2, "alpha": 0, "tol": 0, "max_iter": 3000}
    model = MLPClassifier(
        4, "logistic", loss="squared_error", batch_size=batch_size, momentum=0.5, **settings
    )
    assert (
        model.set_params(random_state=0, n_iter_no_change=np.inf).fit(*XOR).predict(XOR[0]).tolist()
        == XOR[1]
    )
    assert model.loss_ < 0.01


def test_one_step_is_the_textbooks(random):
    (V, W), (a, b), x = random.normal(size=(2, 3, 3)), random.normal(size=(2, 3)), random.random(3)
    model = MLPClassifier.from_weights([V, W], [a, b], "logistic")
    model.set_params(
        loss="squared_error", solver="sgd", momentum=0, alpha=0, learning_rate_init=0.7
    )
    hidden = special.expit(x @ V + a)
    out = special.expit(hidden @ W + b)
    g = out * (1 - out) * ([0, 0, 1] - out)
    e = hidden * (1 - hidden) * (W @ g)
    model.partial_fit([x], [2])
    assert_allclose(model.coefs_, [V + 0.7 * np.outer(x, e), W + 0.7 * np.outer(hidden, g)])
    assert_allclose(model.intercepts_, [a + 0.7 * e, b + 0.7 * g])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "tanh"},
        {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.1},
        {"solver": "sgd", "nesterovs_momentum": False, "activation": "logistic", "alpha": 1},
    ],
)
def test_from_one_start_it_takes_the_peers_steps(target, settings, random):
    (kind, more, Y), weights = TARGETS[target], random.random(len(X)) + 0.5
    shared = {"hidden_layer_sizes": (19, 7), "batch_size": 70, "shuffle": False, "max_iter": 1}
    shared |= {"warm_start": True, **settings, **more}
    ours, theirs = kind(**shared).fit(X, Y), getattr(peer, kind.__name__)(**shared).fit(X, Y)
    ours.coefs_, ours.intercepts_ = copy.deepcopy((theirs.coefs_, theirs.intercepts_))
    for model in (ours, theirs):
        model.set_params(max_iter=4).fit(X, Y, weights)
    assert_allclose(ours.loss_curve_[1:], theirs.loss_curve_[1:], 1e-9)
    method = "predict_proba" if kind is MLPClassifier else "predict"
    assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), 1e-8)


def test_partial_fits_are_one_fit_even_through_pickles():
    whole, parts = (MLPClassifier(9, max_iter=5, batch_size=32, random_state=0) for _ in range(2))
    for _ in range(5):
        parts = pickle.loads(pickle.dumps(parts.partial_fit(X, y, classes=range(10))))
    assert_array_equal(parts.predict_proba(X), whole.fit(X, y).predict_proba(X))


@pytest.mark.parametrize(("kind", "more", "Y"), TARGETS.values())
def test_early_stopping_keeps_the_best_epoch(kind, more, Y):
    settings = {"early_stopping": True, "learning_rate_init": 0.02, "random_state": 0, **more}
    model = kind(n_iter_no_change=3, **settings).fit(X, Y)
    best = np.argmax(model.validation_scores_) + 1
    assert best < model.n_iter_ < 200
    assert model.best_validation_score_ > 0.6
    assert_array_equal(kind(max_iter=int(best), **settings).fit(X, Y).coefs_[0], model.coefs_[0])


@pytest.mark.parametrize(
    "way_out", [{"n_init": 12}, {"search": "annealing"}, {"search": "genetic"}]
)
def test_ways_out_of_local_minima(way_out):
    def n_solved(**settings):
        models = (
            MLPClassifier(2, solver="lbfgs", random_state=seed, **settings) for seed in range(8)
        )
        return sum(model.fit(*XOR).score(*XOR) == 1 for model in models)

    assert n_solved(search_rounds=40, **way_out) >= n_solved() + 3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("early_stopping", [False, True])
def test_a_diverging_fit_is_an_error_and_loses_nothing(dtype, early_stopping):
    model = MLPRegressor(solver="sgd", max_iter=3, random_state=0).fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=r"diverged.*Scale.*lower learning rate"):
        model.set_params(early_stopping=early_stopping).fit((X * 1e6).astype(dtype), y)
    assert_array_equal(model.predict(X), before)


def test_large_targets_are_no_divergence():
    assert MLPRegressor(max_iter=3).fit(X, y * 1e12).loss_ > 1e24


def test_ctrl_c_keeps_the_last_finished_epoch(monkeypatch):
    expected = MLPClassifier(max_iter=2, random_state=0).fit(X, y)
    epoch = Backpropagation.train_epoch
    calls = []

    def interrupted(*given):
        calls.append(found := epoch(*given))
        if len(calls) >= 3:
            raise KeyboardInterrupt
        return found

    monkeypatch.setattr(Backpropagation, "train_epoch", interrupted)
    with pytest.warns(UserWarning, match="interrupted"):
        model = MLPClassifier(random_state=0).fit(X, y)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert_array_equal(model.predict_proba(X), expected.predict_proba(X))
    assert model.loss_curve_ == expected.loss_curve_


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_running_out_of_epochs_warns(solver):
    with pytest.warns(ConvergenceWarning):
        MLPClassifier(solver=solver, max_iter=2).fit(X, y)


def test_wide_networks_have_the_same_bits_on_any_threads():
    rows, labels = np.tile(X, (9, 4)), np.tile(y, 9)
    found = [
        MLPClassifier(99, max_iter=2, random_state=0, n_jobs=n).fit(rows, labels) for n in (1, 3)
    ]
    assert_array_equal(found[0].coefs_[0], found[1].coefs_[0])


def test_one_class():
    model = MLPClassifier(max_iter=1).fit(X, ["only"] * len(X))
    assert (model.predict(X[:1]).tolist(), model.predict_proba(X[:1]).tolist()) == (["only"], [[1]])


def test_bad_input():
    with pytest.raises(ValueError, match="GiB"):
        MLPClassifier((10**6, 10**6)).fit(X, y)
    with pytest.raises(ValueError, match="whole numbers"):
        MLPClassifier((2.5,)).fit(X, y)
    with pytest.raises(ValueError, match="y ≥ 0"):
        MLPRegressor("poisson").fit(X, -y)
    model = MLPRegressor(max_iter=1).fit(X.astype("f"), y)
    with pytest.raises(ValueError, match="fitted layers"):
        model.set_params(hidden_layer_sizes=3).partial_fit(X, y)
    model.coefs_[1] = model.coefs_[1][:5]
    with pytest.raises(ValueError, match="shapes"):
        model.predict(X)
