"""How histogram trees sample rows and features, and how their splits are regularised."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from fastml_kernels.boosting import dense_server, requests
from fastml_kernels.boosting.rounds import SEED_STRIDE
from fastml_kernels.reference.boosting import drawn_rows
from tests.tables import noisy

SAMPLED = {"subsample": 0.6, "max_features_per_tree": 0.7, "max_features": 0.8}
REGULARISED = {"l1_regularization": 0.5, "min_split_gain": 0.2, "min_child_weight": 3.0}


def regressor(max_iter=1, **settings):
    defaults = {"early_stopping": False, "random_state": 0, "learning_rate": 1}
    return HistGradientBoostingRegressor(max_iter=max_iter, **defaults | settings)


def classifier(max_iter=3, **settings):
    defaults = {"early_stopping": False, "random_state": 0}
    return HistGradientBoostingClassifier(max_iter=max_iter, **defaults | settings)


def mixed_rows(random, n_rows):
    """Return rows of numbers, bundled flags, missing values and 90 categories, and a target."""
    X = random.integers([200, 200, 2, 3, 5, 90], size=(n_rows, 6)).astype(float)
    y = np.sin(X / [40, 60, 1, 1, 1, 1]).sum(axis=1) + 0.3 * random.normal(size=n_rows)
    X[::7, 1] = X[::9, 4] = np.nan
    return X, y


def features_of(tree):
    return set(tree.tree_.feature[tree.tree_.feature >= 0].tolist())


def first_draw(model, n_rows):
    return drawn_rows(n_rows, model.subsample, (model._seed + SEED_STRIDE) % 2**31)


def test_each_tree_draws_its_own_rows_and_features():
    X, _, y = noisy(4000, 10)
    model = regressor(12, learning_rate=0.1, subsample=0.3, max_features_per_tree=0.3).fit(X, y)
    n_rows = [tree.tree_.n_node_samples[0] for tree in model._trees]
    assert len(set(n_rows)) > 6
    assert_allclose(n_rows, 1200, rtol=0.1)
    features = [features_of(tree) for tree in model._trees]
    assert max(map(len, features)) == 3
    assert len(set.union(*features)) > 7


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "poisson"])
def test_rows_that_are_left_out_follow_the_trees(loss, random):
    X, y = mixed_rows(random, 3000)
    y = np.exp(y / 3)
    settings = {"early_stopping": True, "validation_fraction": None, "categorical_features": [5]}
    model = regressor(4, loss=loss, learning_rate=0.5, **settings, **SAMPLED).fit(X, y)
    found = model.predict(X)
    losses = {
        "squared_error": (found - y) ** 2 / 2,
        "absolute_error": abs(found - y),
        "poisson": found - y * np.log(found),
    }
    assert model.train_score_[-1] == pytest.approx(-losses[loss].mean())


@pytest.mark.parametrize(
    ("loss", "best"), [("squared_error", np.mean), ("absolute_error", np.median)]
)
def test_leaf_values_are_those_of_the_drawn_rows(loss, best, random):
    x = np.arange(400) % 2
    y = 10 * x + random.normal(size=400)
    model = regressor(loss=loss, subsample=0.5).fit(x[:, None], y)
    is_drawn = first_draw(model, 400)
    assert_allclose(model.predict([[0], [1]]), [best(y[is_drawn & (x == k)]) for k in (0, 1)])


def test_the_least_fractions_still_draw_a_row_and_a_feature():
    X, _, y = noisy(200)
    model = regressor(subsample=1e-12).fit(X, y)
    assert_allclose(model.predict(X), y[first_draw(model, 200)].item())
    assert len(features_of(regressor(max_features_per_tree=1e-12).fit(X, y)._trees[0])) == 1


@pytest.mark.parametrize("categorical_features", [None, [0]])
@pytest.mark.parametrize("unit", [1.0, 1e-9, 1e9])
def test_the_penalties_are_in_the_units_of_weighted_gradients(unit, categorical_features):
    # Each side has G = ±100·unit and H = 100, so the split gains 200·unit² before any smoothing.
    X = np.repeat([[0], [1]], 50, axis=0)
    y = unit * (2 * X[:, 0] - 1)

    def step(**settings):
        model = regressor(categorical_features=categorical_features, **settings)
        return model.fit(X, y, np.full(100, 2.0)).predict([[1]])[0] / unit

    gain = (2e4 / 120 if categorical_features else 200) * unit**2
    assert step(l1_regularization=30 * unit, l2_regularization=40) == pytest.approx(0.5)
    assert step(l1_regularization=101 * unit) == pytest.approx(0)
    assert step(min_split_gain=0.99 * gain) == pytest.approx(1)
    assert step(min_split_gain=1.01 * gain) == pytest.approx(0)
    assert step(min_split_gain=0.24 * gain, l1_regularization=50 * unit) == pytest.approx(0.5)
    assert step(min_split_gain=0.26 * gain, l1_regularization=50 * unit) == pytest.approx(0)
    assert step(min_child_weight=99.9) == pytest.approx(1)
    assert step(min_child_weight=100.1) == pytest.approx(0)


def test_min_child_weight_counts_hessians():
    X = np.repeat([[0], [1]], 100, axis=0)  # a side's hessians add up to 25
    for min_child_weight, n_nodes in [(24.9, 3), (25.1, 1)]:
        model = classifier(1, min_child_weight=min_child_weight).fit(X, X[:, 0])
        assert model._trees[0].tree_.node_count == n_nodes


def test_quantised_hessians_do_not_round_a_leaf_up_to_min_child_weight():
    # Each light row's hessian is 4.1 levels, which count as 5.
    x = np.arange(10_000) < 1000
    weights = np.where(x, 1e-3, 1)
    for min_child_weight, expected in [(0.99, 1), (1.1, 0)]:
        model = regressor(min_child_weight=min_child_weight, max_depth=1)
        model.fit(x[:, None], x, weights)
        assert model.predict([[1]])[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"min_child_weight": 44.5},
        # Only stumps: LightGBM drops a feature below any node in which it gains too little.
        {"min_split_gain": 9.0, "max_depth": 1},
    ],
)
def test_regularised_trees_are_those_of_lightgbm(settings, random):
    lightgbm = pytest.importorskip("lightgbm")
    X = random.integers(12, size=(2000, 4)).astype(float)
    y = np.sin(X).sum(axis=1) + random.normal(size=2000)
    l1, n_rounds = (20.0, 90) if "max_depth" in settings else (0.0, 3)
    ours = regressor(n_rounds, l1_regularization=l1, l2_regularization=2.0, **settings).fit(X, y)
    options = {"lambda_l1": l1, "lambda_l2": 2.0, "learning_rate": 1, "num_threads": 1}
    peer = lightgbm.train(settings | options | {"verbose": -1}, lightgbm.Dataset(X, y), n_rounds)
    assert sum(tree.tree_.node_count > 1 for tree in ours._trees) == peer.num_trees() < 90
    assert_allclose(ours.predict(X), peer.predict(X), atol=1e-4)


@pytest.mark.parametrize("loss", ["squared_error", "quantile"])
def test_monotonic_constraints_hold_under_every_setting(loss, random):
    X, y = mixed_rows(random, 2000)
    settings = {"loss": loss, "quantile": 0.7, "monotonic_cst": [-1, 0, 0, 0, 0, 0]}
    model = regressor(6, learning_rate=0.5, **settings, **SAMPLED, **REGULARISED).fit(X, y)
    grid = np.repeat(X[:40, None], 50, axis=1)
    grid[:, :, 0] = 4 * np.arange(50)
    rises = np.diff(model.predict(grid.reshape(-1, 6)).reshape(40, 50))
    assert rises.max() <= 0
    assert rises.min() < 0


def test_a_warm_start_draws_what_one_longer_fit_would(random):
    X, y = mixed_rows(random, 1000)
    whole = regressor(6, **SAMPLED, **REGULARISED).fit(X, y)
    warm = regressor(3, warm_start=True, **SAMPLED, **REGULARISED).fit(X, y)
    assert_allclose(warm.set_params(max_iter=6).fit(X, y).predict(X), whole.predict(X))


@pytest.mark.parametrize("settings", [{}, SAMPLED | REGULARISED], ids=["plain", "sampled"])
@pytest.mark.parametrize("n_classes", [2, 40])
def test_threads_and_cached_bins_change_no_bit(n_classes, settings, random, monkeypatch):
    monkeypatch.setattr(dense_server, "MIN_SHARED_ROOT_WORK", 0)
    X, y = mixed_rows(random, 40_000 // n_classes + 2000)
    y = y.argsort().argsort() * n_classes // len(y)
    model = classifier(2, categorical_features=[5], **settings)
    alone = model.set_params(n_jobs=1).fit(X, y).decision_function(X)
    assert_array_equal(model.set_params(n_jobs=3).fit(X, y).decision_function(X), alone)
    monkeypatch.setattr(requests, "CACHE_BYTES", 0)
    monkeypatch.setattr(requests, "MIN_CACHED_FEATURES", 1)
    assert_array_equal(model.fit(X, y).decision_function(X), alone)


@pytest.mark.parametrize("settings", [{}, SAMPLED], ids=["plain", "sampled"])
def test_threads_that_divide_the_columns_change_no_bit(settings):
    X, _, y = noisy(30_000, 37)  # the rows of the first nodes are divided too
    alone, together = (regressor(2, n_jobs=n, **settings).fit(X, y).predict(X) for n in (1, 3))
    assert_array_equal(together, alone)


@pytest.mark.parametrize("loss", ["log_loss", "absolute_error"])
def test_parts_on_dask_draw_the_same_rows_and_features(loss, random):
    arrays = pytest.importorskip("dask.array")
    X, y = mixed_rows(random, 900)
    settings = {"categorical_features": [5], "max_leaf_nodes": 12, **SAMPLED, **REGULARISED}
    if loss == "log_loss":
        model, y = classifier(learning_rate=1, **settings), y > 2
    else:
        model, y = regressor(loss=loss, **settings), y.round(1)
    weights = np.where(np.arange(900) % 11, 1.0, 0.0)
    predict = getattr(model, "decision_function", model.predict)
    model.fit(X, y, weights)
    expected = predict(X)
    model.fit(arrays.from_array(X, (333, -1)), y, weights)
    assert_allclose(predict(X), expected, atol=1e-9)
