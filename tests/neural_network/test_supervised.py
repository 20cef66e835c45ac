"""Each of the other supervised networks learns what it is known for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, make_moons

from fastml import neural_network as nets

X, y = load_digits(return_X_y=True)
LENGTHS = [12] * 300


@pytest.mark.parametrize("centers", ["kmeans", "sample"])
@pytest.mark.parametrize("solver", ["least_squares", "adam", "lbfgs"])
def test_radial_networks(centers, solver):
    rows, labels = make_moons(800, noise=0.1, random_state=0)
    settings = {"centers": centers, "solver": solver, "random_state": 0}
    assert (
        nets.RBFNetworkClassifier(20, **settings).fit(rows[::2], labels[::2]).score(rows, labels)
        > 0.98
    )
    Y = np.column_stack([np.sin(3 * rows[:, 0]), rows[:, 1] * 1e6 + 1e9])
    model = nets.RBFNetworkRegressor(20, **settings).fit(rows[::2], Y[::2])
    assert model.score(rows, Y) > 0.95
    bumps = np.exp(-model.betas_ * cdist(rows, model.centers_, "sqeuclidean"))
    assert_allclose(
        model.predict(rows), bumps @ model.output_coef_ + model.output_intercept_, atol=1e-9
    )


def test_a_gradient_finds_the_width():
    rows = np.linspace(-1, 1, 101)[:, None]
    model = nets.RBFNetworkRegressor(1, solver="lbfgs", alpha=0, tol=1e-9)
    assert_allclose(model.fit(rows, np.exp(-7 * rows[:, 0] ** 2)).betas_, [7], 1e-3)


def test_cascade_correlation_solves_the_two_spirals():
    steps = np.arange(97)
    arm = (6.5 - steps / 16) * np.exp(1j * np.pi * steps / 16)
    rows, labels = np.r_[arm, -arm].view(float).reshape(-1, 2), np.repeat([0, 1], 97)
    model = nets.CascadeCorrelationClassifier(random_state=0).fit(rows, labels)
    assert model.score(rows, labels) == 1
    assert 3 < model.n_hidden_ < 20
    fewer = nets.CascadeCorrelationClassifier(3, random_state=0).fit(rows, labels)
    assert_array_equal(np.hstack(fewer.hidden_coefs_), np.hstack(model.hidden_coefs_[:3]))


def test_elman_recalls_what_an_mlp_cannot(random):
    symbols = random.integers(3, size=(2, 3600))
    (rows, new), (labels, truth) = np.eye(3)[symbols], np.roll(symbols, 4, axis=1)
    is_known = np.arange(3600) % 12 >= 4
    model = nets.ElmanNetwork(random_state=0).fit(rows, labels, LENGTHS, is_known)
    assert model.score(new, truth, LENGTHS, is_known) > 0.99
    assert nets.MLPClassifier(random_state=0).fit(rows, labels).score(new, truth, is_known) < 0.4
    assert_array_equal(model.predict_proba(new[12:24]), model.predict_proba(new, LENGTHS)[12:24])


def test_elman_gives_a_value_for_each_sequence_of_raw_columns(random):
    steps = random.normal(size=(300, 12))
    rows, totals = steps.reshape(-1, 1) * 1e3 + 1.7e9, steps.sum(axis=1) * 1e-9
    model = nets.ElmanNetwork(random_state=0).fit(rows, totals, LENGTHS)
    assert model.score(rows, totals, LENGTHS) > 0.97
    assert not hasattr(model, "predict_proba")
    with pytest.raises(ValueError, match="Sequence 1 is empty"):
        model.predict(rows[:3], [3, 0])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (nets.CascadeCorrelationClassifier(1, random_state=0), (-1, 16)),
        (nets.ElmanNetwork(8, max_iter=30, random_state=0), (-1, 16)),
        (nets.ConvNetClassifier(4, kernel_size=3, max_iter=30, random_state=0), (-1, 4, 4)),
    ],
    ids=["cascade", "Elman", "convolutional"],
)
def test_outliers_do_not_squash_their_column(model, shape, random):
    labels, rows = np.arange(1200) % 7 % 2, random.normal(size=(1200, 16))
    rows[:, 5] += 8 * labels
    spoilt = rows.copy()
    spoilt[[0, 99], 5] = -1e15, 999_999
    lengths = {"lengths": [12] * 100} if isinstance(model, nets.ElmanNetwork) else {}
    model.fit(spoilt.reshape(shape), labels, **lengths)
    assert model.score(rows.reshape(shape), labels, **lengths) > 0.95


def test_pretraining_gives_a_deep_network_a_head_start():
    def score(n, max_iter):
        model = nets.DeepBeliefClassifier(
            (64, 64), pretrain_epochs=n, batch_size=16, max_iter=max_iter, random_state=0
        )
        return model.fit(X[::2] / 16, y[::2]).score(X[1::2] / 16, y[1::2])

    assert score(30, 2) > score(0, 2) + 0.2
    assert score(30, 40) > 0.93


@pytest.mark.parametrize("settings", [{}, {"pooling": "mean", "padding": "valid", "filters": 12}])
def test_convolutions_read_images_in_any_form(settings):
    images = X.reshape(-1, 8, 8)
    model = nets.ConvNetClassifier(kernel_size=3, random_state=0, **settings)
    expected = model.fit(images[::2], y[::2]).predict_proba(X)
    assert model.score(images[1::2, ..., None].tolist(), y[1::2]) > 0.95
    model.set_params(image_shape=(8, 8)).fit(X[::2] * 16, y[::2])
    assert_array_equal(model.predict_proba(images * 16), expected)


def test_wrong_image_shapes():
    model = nets.ConvNetClassifier(2, max_iter=1)
    with pytest.raises(ValueError, match="image_shape"):
        model.fit(X, y)
    with pytest.raises(ValueError, match="window of 5, but its image is only 4 by 16"):
        nets.ConvNetClassifier(padding="valid").fit(X.reshape(-1, 4, 16), y)
    model.fit(X.reshape(-1, 8, 8), y)
    for wrong in (X.reshape(-1, 4, 16), X[:, :60], X[0].reshape(8, 8), X.reshape(-1, 2, 2, 4, 4)):
        with pytest.raises(ValueError, match="shape"):
            model.predict(wrong)


@pytest.mark.parametrize("model", [nets.RBFNetworkClassifier(), nets.SelfOrganizingMap()])
def test_distances_that_would_vanish_are_refused(model):
    with pytest.raises(ValueError, match="too small"):
        model.fit(X * 1e-200, y)


@pytest.mark.parametrize("model", [nets.ElmanNetwork(4), nets.RBFNetworkRegressor(solver="adam")])
def test_a_target_of_no_weight_may_be_any_placeholder(model, random):
    rows, is_known = random.normal(size=(60, 1)), np.arange(60) % 3 > 0
    model.set_params(max_iter=3, random_state=0)
    first, second = (
        model.fit(rows, np.where(is_known, rows[:, 0], filler), sample_weight=is_known).predict(
            rows
        )
        for filler in (0, -1e9)
    )
    assert_array_equal(first, second)


def test_a_tiny_unit_is_no_constant(random):
    rows, model = random.normal(size=(40, 2)), nets.ElmanNetwork(3, max_iter=2, random_state=0)
    first, second = (model.fit(own, y[:40]).predict_proba(own) for own in (rows, rows * 2.0**-997))
    assert_array_equal(first, second)
