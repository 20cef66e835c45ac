import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import optimize, special
from sklearn import ensemble as theirs
from sklearn.linear_model import LinearRegression

from fastml import ensemble
from fastml.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
)
from fastml_kernels.boosting import dense_server, losses, quantisation, requests
from fastml_kernels.data import binning, quantiles
from tests.ensemble.boosters import CLASSIFIERS, REGRESSORS, make, squared
from tests.tables import mixed, noisy

REGRESSION_LOSSES = ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma"]


def raw_predictions(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize(
    ("name", "loss", "n_classes"),
    [
        ("GradientBoostingRegressor", "squared_error", 0),
        *(
            ("GradientBoostingClassifier", *pair)
            for pair in [("log_loss", 2), ("log_loss", 3), ("exponential", 2)]
        ),
        ("HistGradientBoostingRegressor", "squared_error", 0),
        *(("HistGradientBoostingClassifier", "log_loss", n) for n in (2, 3)),
    ],
)
def test_it_matches_scikit_learn_where_binning_loses_nothing(name, loss, n_classes):
    X, classes, scores = noisy(1500, n_classes=n_classes or 2)
    X, y, weights = (X * 8).round(), classes if n_classes else scores, np.linspace(0.5, 2, 1500)
    settings = {"loss": loss, "max_leaf_nodes": 6, "min_samples_leaf": 30}
    ours, peer = (
        make(getattr(m, name), 6, **settings).fit(X, y, weights) for m in (ensemble, theirs)
    )
    np.testing.assert_allclose(raw_predictions(ours, X), raw_predictions(peer, X), atol=1e-6)
    np.testing.assert_array_equal(list(ours.staged_predict(X))[-1], ours.predict(X))
    if "Hist" not in name:
        np.testing.assert_allclose(ours.train_score_, peer.train_score_)
        np.testing.assert_allclose(ours.feature_importances_, peer.feature_importances_, atol=1e-9)


@pytest.mark.parametrize(
    ("loss", "cost"),
    [
        ("absolute_error", lambda y, mean: abs(y - mean)),
        ("quantile", lambda y, mean: np.maximum(0.8 * (y - mean), 0.2 * (mean - y))),
        ("poisson", lambda y, mean: mean - y * np.log(mean)),
        ("gamma", lambda y, mean: y / mean + np.log(mean)),
    ],
)
def test_leaves_minimise_the_loss(loss, cost):
    X, _, scores = noisy(300)
    y, weights = np.exp(scores), np.linspace(0.1, 2, 300)
    model = make(GradientBoostingRegressor, 1, loss=loss, learning_rate=1).fit(X, y, weights)
    for leaf in np.unique(model.apply(X)):
        rows = model.apply(X)[:, 0] == leaf

        def total(mean, rows=rows):
            return weights[rows] @ cost(y[rows], mean)

        assert (
            total(model.predict(X[rows]))
            <= optimize.minimize_scalar(total, bounds=(1e-3, 500)).fun + 1e-9
        )


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize("loss", REGRESSION_LOSSES)
@pytest.mark.parametrize("unit", [2.0**-30, 2.0**30])
def test_every_loss_learns_in_any_unit(kind, loss, unit):
    X, _, scores = mixed(500)
    y = np.exp(scores / 3)
    found, expected = (make(kind, 30, loss=loss).fit(X, t).predict(X) for t in (y * unit, y))
    assert np.corrcoef(expected, y)[0, 1] > 0.75
    assert np.median(abs(found / unit / expected - 1)) < 1e-6
    if loss == "quantile":
        assert np.mean(y <= expected) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize("loss", REGRESSION_LOSSES)
def test_heavy_tails(kind, loss):
    X, rng = noisy(400)[0], np.random.default_rng(1)
    y, weights = rng.pareto(0.3, (2, 400)) + 1e-9
    assert np.isfinite(
        make(kind, 20, loss=loss, learning_rate=0.5).fit(X, y, weights).predict(X)
    ).all()


def logistic(y, raw):
    p = special.expit(raw) if raw.ndim == 1 else special.softmax(raw, axis=1)
    return p - (y if raw.ndim == 1 else np.eye(raw.shape[1])[y.astype(int)]), p * (1 - p)


@pytest.mark.parametrize(
    ("kind", "n_classes"),
    [*((k, 0) for k in REGRESSORS), (CLASSIFIERS[0], 2), *((CLASSIFIERS[1], n) for n in (2, 3))],
)
def test_a_custom_loss_matches_the_named_one(kind, n_classes):
    X, classes, scores = noisy(600, n_classes=n_classes or 2)
    y, weights = classes if n_classes else scores + 1000, np.linspace(0.5, 2, 600)
    given = make(kind, 5, loss=logistic if n_classes else squared).fit(X, y, weights)
    expected = raw_predictions(make(kind, 5).fit(X, y, weights), X)
    np.testing.assert_allclose(
        raw_predictions(pickle.loads(pickle.dumps(given)), X), expected, atol=1e-8
    )


def test_a_custom_loss_stops_early():
    X, _, y = noisy(600)
    own, usual = (
        make(REGRESSORS[1], 300, early_stopping=True, loss=loss).fit(X, y)
        for loss in (squared, "squared_error")
    )
    np.testing.assert_allclose(
        np.diff(own.validation_score_), np.diff(usual.validation_score_), atol=1e-9
    )
    assert own.n_iter_ < 300


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda y, raw: (raw * np.nan, raw + 1), "NaN"),
        (lambda y, raw: (raw[1:], raw[1:]), r"each of shape \(50,\)"),
        (lambda y, raw: raw - y, "a gradient and a Hessian"),
        (lambda y, raw: (raw - y, -np.ones(50)), "negative Hessian"),
    ],
)
def test_a_bad_custom_loss_is_refused(kind, loss, message):
    with pytest.raises(ValueError, match=message):
        kind(loss=loss).fit(*noisy(50)[:2])


@pytest.mark.parametrize("loss", REGRESSION_LOSSES)
@given(seed=st.integers(0, 999), l2=st.sampled_from([0, 5]))
@example(seed=301, l2=5)  # a node of negative score parts the missing values from the rest
def test_monotonic_constraints_hold_exactly(loss, seed, l2):
    X, _, scores = noisy(300, 3, seed=seed)
    X[::9, 0] = np.nan
    settings = {"monotonic_cst": [1, -1, 0], "min_samples_leaf": 3, "l2_regularization": l2}
    model = make(REGRESSORS[1], 6, loss=loss, learning_rate=0.7, **settings).fit(X, np.exp(scores))
    rows = noisy(200, 3, seed=seed + 1)[0]
    rise = model.predict(rows + np.array([0.3, -0.4, 0])) - model.predict(rows)
    assert rise.min() >= 0 < rise.max()
    for leaves in model.apply(X).reshape(len(X), -1).T:
        assert np.unique(leaves, return_counts=True)[1].min() >= 3


@pytest.mark.parametrize(
    ("given", "groups"),
    [
        ("no_interactions", [[0], [1], [2], [3]]),
        ([[0, 1], ["x1", 2]], [[0, 1], [1, 2], [3]]),
        ("pairwise", None),
    ],
)
def test_interaction_constraints(given, groups):
    X = pd.DataFrame(noisy(900)[0]).add_prefix("x")
    model = make(REGRESSORS[1], 10, interaction_cst=given).fit(X, abs(X).prod(axis=1))
    paths = {
        frozenset(tree.tree_.feature[row.indices[:-1]].tolist())
        for tree in model._trees
        for row in tree.decision_path(X[:50])
    }
    assert max(map(len, paths)) == (1 if given == "no_interactions" else 2)
    assert not groups or all(any(path <= set(group) for group in groups) for path in paths)


def test_feature_sampling_spreads_the_gain():
    X, _, y = noisy(500, 1)
    every, some = (
        make(REGRESSORS[1], 30, max_features=f).fit(np.hstack([X, X]), y) for f in (1.0, 0.5)
    )
    assert every.feature_importances_.tolist() == [1, 0]
    assert some.feature_importances_.min() > 0.2


@pytest.mark.parametrize("kind", [*REGRESSORS, *CLASSIFIERS])
def test_a_warm_start_gives_the_cold_model(kind):
    X, y, _ = mixed(400)
    settings = {
        "max_features": 0.7,
        **({"early_stopping": True} if "Hist" in kind.__name__ else {"subsample": 0.6}),
    }
    warm = make(kind, 2, warm_start=True, **settings).fit(X, y)
    cold = make(kind, 5, **settings).fit(X, y)
    warm.set_params(**cold.get_params() | {"warm_start": True}).fit(X, y)
    np.testing.assert_allclose(raw_predictions(warm, X), raw_predictions(cold, X), atol=1e-9)
    np.testing.assert_allclose(warm.train_score_, cold.train_score_)


@pytest.mark.parametrize(
    "scoring",
    [
        "loss",
        "neg_log_loss",
        lambda model, X, y: np.log(model.predict_proba(X[::-1])[::-1][np.arange(len(y)), y]).mean(),
    ],
)
def test_early_stopping_on_given_validation_rows(scoring):
    (X, y, _), (X_val, y_val, _) = mixed(400), mixed(200, 1)
    model = make(CLASSIFIERS[1], 200, scoring=scoring, n_iter_no_change=3).fit(
        X, y, X_val=X_val, y_val=y_val
    )
    staged = [np.log(p[np.arange(200), y_val]).mean() for p in model.staged_predict_proba(X_val)]
    np.testing.assert_allclose(model.validation_score_[1:], staged)
    assert np.argmax(staged) == model.n_iter_ - 4


def test_exact_boosting_stops_early_and_starts_from_an_estimator():
    X, noise = noisy(400)[0], np.random.default_rng(1).normal(size=400)
    model = make(REGRESSORS[0], 200, init=LinearRegression(), n_iter_no_change=3).fit(
        X, 50 * X[:, 0] + noise
    )
    assert model.n_estimators_ < 30
    assert model.predict([[10, 0, 0, 0]]) == pytest.approx(500, abs=5)


@pytest.mark.parametrize(
    "model", [CLASSIFIERS[0](n_iter_no_change=2), CLASSIFIERS[1](early_stopping=True)]
)
def test_a_class_of_one_row(model):
    X, y, _ = noisy(200)
    y[5] = 2
    assert model.set_params(random_state=0).fit(X, y).score(X, y) > 0.7
    assert np.isfinite(model.decision_function(X)).all()


def test_rare_categories_share_a_bin():
    codes = np.append(np.arange(3000) % 6, np.arange(6, 2006))
    X, y = pd.DataFrame({"shop": codes.astype(str)}), np.where(codes < 6, codes % 2, 5)
    assert make(REGRESSORS[1], 100, max_bins=7).fit(X, y).predict(X) == pytest.approx(y, abs=1e-3)


def test_a_heavy_value_takes_one_bin():
    def edges(values, sample_weight, max_bins):
        return quantiles.quantile_edges(quantiles.distinct_values(values, sample_weight), max_bins)

    values = np.append(np.zeros(9000), np.arange(1.0, 991))
    assert edges(values, None, 100).tolist() == [0.5 + 10 * k for k in range(99)] + [np.inf]
    repeats = np.arange(990) % 3 + 1
    weighted = edges(values[9000:], repeats * 1.0, 50)
    np.testing.assert_array_equal(weighted, edges(values[9000:].repeat(repeats), None, 50))


@pytest.mark.parametrize("max_leaf_nodes", [31, None])
def test_shards_on_threads_give_the_same_bits(max_leaf_nodes):
    X, _, y = noisy(100_000, 9)
    X[::11, 1] = np.nan
    settings = {
        "early_stopping": True,
        "validation_fraction": None,
        "max_leaf_nodes": max_leaf_nodes,
    }
    one, three = (make(REGRESSORS[1], 4, n_jobs=n, **settings).fit(X, y) for n in (1, 3))
    np.testing.assert_array_equal(found := one.predict(X), three.predict(X))
    assert one.train_score_[-1] == pytest.approx(-np.mean((found - y) ** 2) / 2)


@pytest.mark.parametrize("n_rows", [900, 5000])  # one shard, and fewer shards than threads
@pytest.mark.parametrize(
    "settings", [{}, {"max_features": 0.3}, {"monotonic_cst": [0, 1, -1] * 14}], ids=str
)
def test_the_split_search_on_threads_gives_the_same_bits(n_rows, settings):
    X, _, y = noisy(n_rows, 42)
    X[::11, 1], X[:, 39] = np.nan, np.digitize(y, [-1, 0, 1, 2]) * 3 % 5
    one, five = (
        make(REGRESSORS[1], 3, n_jobs=n, categorical_features=[39], **settings).fit(X, y)
        for n in (1, 5)
    )
    np.testing.assert_array_equal(one.predict(X), five.predict(X))
    assert one.feature_importances_.argmax() == 39


@given(st.integers(1, 40), st.sampled_from([1e-9, 0.25, 1 / 3, 0.5, 0.9, 1 - 1e-9]))
def test_a_quantile_of_equal_weights_matches_numpy(n, quantile):
    values = np.random.default_rng(n).normal(size=n).round(1)
    expected = np.quantile(values, quantile, method="averaged_inverted_cdf")
    found = losses.weighted_quantile(values, np.full(n, 0.3), quantile)
    assert found == pytest.approx(expected, abs=1e-15)


def test_the_first_of_equal_features_is_split():
    X, _, y = noisy(900, 3)
    model = make(REGRESSORS[1], 3, n_jobs=2).fit(np.tile(X, 12), y)
    assert not model.feature_importances_[3:].any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_batch_and_single_row_predictions_agree_at_the_thresholds(dtype):
    X, _, y = noisy(400, 2)
    X[::7, 0] = np.nan
    model = make(REGRESSORS[1], 8, min_samples_leaf=3).fit(X, y)
    thresholds = np.concatenate([tree.tree_.threshold for tree in model._trees])
    rows = np.column_stack([thresholds, thresholds[::-1]]).astype(dtype)
    rows[~np.isfinite(rows) | (rows == -2)] = np.nan
    np.testing.assert_array_equal(
        model.predict(rows), [model.predict(row[None])[0] for row in rows]
    )


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_rare_class_does_not_make_newton_steps_overshoot(n_classes):
    X = noisy(6000)[0]
    y = np.where(X[:, 0] > 2.6, n_classes - 1, np.arange(6000) % (n_classes - 1))
    model = make(CLASSIFIERS[1], 30, early_stopping=True, validation_fraction=None).fit(X, y)
    assert (np.diff(model.train_score_) > 0).all()
    assert np.ptp(next(model.staged_decision_function(X)), axis=0).max() < 2


def test_bundled_and_uncached_features_give_the_trees_of_scikit_learn(monkeypatch):
    monkeypatch.setattr(requests, "CACHE_BYTES", 0)
    rng = np.random.default_rng(0)
    X = rng.integers(rng.choice([2, 3, 9, 90, 90], 110), size=(3000, 110)).astype(float)
    y = X / X.std(axis=0) @ rng.uniform(1, 1.5, 110)
    X[::5, ::7] = np.nan
    ours, peer = (make(m.HistGradientBoostingRegressor, 8).fit(X, y) for m in (ensemble, theirs))
    np.testing.assert_allclose(ours.predict(X), peer.predict(X), atol=1e-4)
    bins = binning.learn_bins(X, np.arange(3000), np.ones(3000), {}, 255)
    assert len(set(bins.byte_offsets[ours.feature_importances_ > 0])) > requests.MIN_CACHED_FEATURES
    assert bins.byte_offsets.max() < 70


@pytest.mark.parametrize("outlier", [0, 20, 1e3, 1e7])
def test_quantised_gradients_cost_no_accuracy(outlier, monkeypatch):
    X, _, y = noisy(40_000, 5)
    X[:, 4] = X[:, 4] > 2.3
    y = y + outlier * X[:, 4] * np.random.default_rng(0).choice([-1, 1], 40_000)
    errors = []
    for min_samples in (quantisation.MIN_QUANTISED_SAMPLES, np.inf):
        monkeypatch.setattr(quantisation, "MIN_QUANTISED_SAMPLES", min_samples)
        found = (
            make(REGRESSORS[1], 15, early_stopping=False, max_leaf_nodes=60).fit(X, y).predict(X)
        )
        errors.append(np.mean((found - y)[X[:, 4] == 0] ** 2))
    assert errors[0] < 1.03 * errors[1]


def test_a_quantised_bin_holds_the_largest_gradients_without_overflow():
    X = np.repeat([[0], [1]], 40_000, axis=0)
    model = make(REGRESSORS[1], 1, early_stopping=False, learning_rate=1).fit(X, X[:, 0])
    assert model._trees[0].tree_.n_node_samples.tolist() == [80_000, 40_000, 40_000]
    assert model.predict([[0], [1]]).tolist() == [0, 1]


@pytest.mark.parametrize("n_classes", [2, 5])
def test_threads_change_no_bit_of_quantised_trees(n_classes, random, monkeypatch):
    monkeypatch.setattr(dense_server, "MIN_SHARED_ROOT_WORK", 0)
    X = random.normal(size=(20_000, 6))
    y = (X[:, 0] * X[:, 1] + X[:, 2]).argsort().argsort() * n_classes // len(X)
    alone, together = (
        HistGradientBoostingClassifier(max_iter=3, early_stopping=False, n_jobs=n_jobs).fit(X, y)
        for n_jobs in (1, 3)
    )
    np.testing.assert_array_equal(alone.decision_function(X), together.decision_function(X))
