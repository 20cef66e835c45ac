"""Histogram boosting's Tweedie loss, soft labels, offsets and leaf indices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics import mean_tweedie_deviance, r2_score
from sklearn.model_selection import cross_val_score

from fastml.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from fastml_kernels.boosting import losses
from fastml_kernels.boosting.gradients import Samples
from fastml_kernels.reference import losses as reference
from tests.ensemble.boosters import squared
from tests.tables import mixed, noisy

X, CLASSES, VALUES = noisy(400)
AMOUNTS = np.maximum(0, VALUES) ** 2
WEIGHTS = np.linspace(0.5, 2, 400)
OFFSETS = np.random.default_rng(1).normal(size=400)


def regressor(loss="squared_error", **settings):
    return HistGradientBoostingRegressor(loss, **{"max_iter": 5, "random_state": 0} | settings)


def test_tweedie_takes_newtons_steps_on_the_deviance():
    model = regressor("tweedie", max_iter=1, learning_rate=1).fit(X, AMOUNTS, WEIGHTS)
    start = np.full(400, np.log(np.average(AMOUNTS, weights=WEIGHTS)))
    _, gradients, hessians = WEIGHTS * reference.tweedie(AMOUNTS, start, 1.5)
    leaves = np.unique(model.apply(X)[:, 0], return_inverse=True)[1]
    steps = -np.bincount(leaves, gradients) / np.bincount(leaves, hessians)
    assert_allclose(model.predict(X), np.exp(start + steps[leaves]))


@pytest.mark.parametrize("power", [1.01, 1.5, 1.99])
def test_tweedie_lowers_the_deviance_in_any_unit(power):
    model = regressor(
        "tweedie", power=power, max_iter=10, early_stopping=True, validation_fraction=None
    )
    stages = list(model.fit(X, AMOUNTS).staged_predict(X))
    deviances = [mean_tweedie_deviance(AMOUNTS, mean, power=power) for mean in stages]
    assert_allclose(np.diff(deviances), -2 * np.diff(model.train_score_[1:]))
    assert (np.diff(deviances) < 0).all()
    for unit in (2.0**-30, 2.0**30):
        assert (
            np.median(abs(model.fit(X, AMOUNTS * unit).predict(X) / unit / stages[-1] - 1)) < 1e-6
        )


@pytest.mark.parametrize(("power", "ratio"), [(1.05, 40), (1.95, 1 / 40)])
def test_a_tweedie_step_that_would_overshoot_is_the_best_one(power, ratio):
    _, gradient, hessian = reference.tweedie(np.array([ratio]), np.zeros(1), power)
    assert_allclose(losses.TweedieRegression(power).limit_steps(-gradient / hessian), np.log(ratio))


def test_soft_labels_are_weighted_rows_of_both_classes():
    rows, soft = (X * 8).round(), special.expit(VALUES)
    found = regressor("log_loss", min_samples_leaf=10).fit(rows, soft)
    expected = HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=20).fit(
        np.vstack([rows, rows]), np.repeat([1, 0], 400), np.append(soft, 1 - soft)
    )
    assert_allclose(found.predict(rows), expected.predict_proba(rows)[:, 1], atol=1e-7)


def test_soft_labels_do_not_diverge_at_a_high_learning_rate():
    soft = np.where(X[:, 0] > 1.5, 0.02, 1e-6)
    settings = {"early_stopping": True, "validation_fraction": None, "min_samples_leaf": 5}
    model = regressor("log_loss", learning_rate=1, max_iter=12, **settings).fit(X, soft)
    assert (np.diff(model.train_score_) >= -1e-15).all()
    assert_allclose(np.median(model.predict(X[soft > 0.01])), 0.02, rtol=0.01)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (regressor("tweedie"), VALUES, "'tweedie' requires non-negative y"),
        (regressor("tweedie"), 0 * VALUES, r"sum\(y\) > 0"),
        (regressor("tweedie", power=2), AMOUNTS, "'power' parameter"),
        (regressor("log_loss"), AMOUNTS, "between 0 and 1"),
        (regressor("log_loss"), -special.expit(VALUES), "between 0 and 1"),
        (HistGradientBoostingClassifier(), special.expit(VALUES), "continuous.*soft labels"),
        *(
            (regressor(**{name: value}), VALUES, f"'{name}' parameter")
            for name in ("subsample", "max_features_per_tree")
            for value in (0.0, 1.5)
        ),
        *(
            (regressor(**{name: -1.0}), VALUES, f"'{name}' parameter")
            for name in ("l1_regularization", "min_split_gain", "min_child_weight")
        ),
    ],
)
def test_targets_and_settings_out_of_range_are_refused(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber", squared])
def test_an_offset_is_a_shift_of_y_also_in_held_out_rows(loss):
    model = regressor(loss, early_stopping=True, scoring="neg_mean_absolute_error")
    weights = np.where(np.arange(400) % 7, WEIGHTS, 0)
    found = clone(model).fit(X, VALUES + OFFSETS, weights, init_score=OFFSETS)
    expected = model.fit(X, VALUES, weights)
    assert_allclose(found.predict(X), expected.predict(X), atol=1e-8)
    assert_allclose(found.predict(X, init_score=OFFSETS), expected.predict(X) + OFFSETS, atol=1e-8)
    assert_allclose(found.validation_score_, expected.validation_score_)
    assert_allclose(found.train_score_, expected.train_score_)


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2)])
def test_exposure_as_an_offset_is_a_weighted_rate(loss, power):
    rows, exposure, y = (X * 8).round(), np.exp(OFFSETS), AMOUNTS + (loss == "gamma")
    found = regressor(loss).fit(rows, y, init_score=OFFSETS)
    rates = regressor(loss).fit(rows, y / exposure, exposure ** (2 - power)).predict(rows)
    assert_allclose(found.predict(rows), rates, rtol=1e-6)
    assert_allclose(found.predict(rows, init_score=OFFSETS), rates * exposure, rtol=1e-6)


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (losses.BinaryClassification(), CLASSES * (X[:, 0] > 0.5)),
        (losses.SoftLabelRegression(0.1), special.expit(VALUES - 2)),
        (losses.MulticlassClassification(3), CLASSES + (X[:, 0] > 1)),
    ],
)
def test_a_classifiers_baseline_is_the_best_constant_beside_the_offsets(loss, y):
    offsets = 5 + np.random.default_rng(0).normal(size=(loss.n_outputs, 400))

    def mean_loss(constant):
        return loss.mean_loss(Samples(y * 1.0, WEIGHTS, offsets + constant[:, None]))

    found = loss.baseline_beside(Samples(y * 1.0, WEIGHTS, offsets))
    assert mean_loss(found) < optimize.minimize(mean_loss, found).fun + 1e-8


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("scoring", ["loss", lambda model, X, y: model.predict_proba(X)[0, 0]])
def test_offsets_reach_validation_rows_warm_starts_and_every_prediction(n_classes, scoring):
    (rows, y, _), (X_val, y_val, _) = (noisy(300, 4, n_classes, seed) for seed in (0, 1))
    shape = (2, 300) if n_classes == 2 else (2, 300, 3)
    offsets, own = np.random.default_rng(2).normal(size=shape)
    given = {"init_score": offsets, "X_val": X_val, "y_val": y_val, "init_score_val": own}
    cold = HistGradientBoostingClassifier(max_iter=4, scoring=scoring)
    warm = clone(cold).set_params(max_iter=2, warm_start=True).fit(rows, y, **given)
    warm.set_params(max_iter=4).fit(rows, y, **given)
    assert_allclose(warm.validation_score_, cold.fit(rows, y, **given).validation_score_)

    stages = np.array(list(warm.staged_predict_proba(X_val, init_score=own)))
    losses_by_round = np.log(stages[:, np.arange(300), y_val]).mean(axis=1)
    assert_allclose(
        warm.validation_score_[1:], losses_by_round if scoring == "loss" else stages[:, 0, 0]
    )
    assert_allclose(warm.predict_proba(X_val, init_score=own), stages[-1])
    assert_allclose(warm.predict_log_proba(X_val, init_score=own), np.log(stages[-1]))
    raw = warm.decision_function(X_val, init_score=own)
    assert_allclose(raw, warm.decision_function(X_val) + own)
    assert_allclose(raw, list(warm.staged_decision_function(X_val, init_score=own))[-1])
    assert_array_equal(warm.predict(X_val, init_score=own), stages[-1].argmax(axis=1))
    assert warm.score(X_val, stages[-1].argmax(axis=1), init_score=own) == 1
    assert_array_equal(list(warm.staged_predict(X_val, init_score=own)), stages.argmax(axis=2))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"init_score": OFFSETS[1:]}, r"init_score must have the shape \(400,\)"),
        ({"init_score": 1.0}, r"init_score must have the shape \(400,\)"),
        ({"init_score": np.append(OFFSETS[1:], -np.inf)}, "init_score contains infinity.*row 399"),
        (
            {"init_score": OFFSETS, "X_val": X, "y_val": VALUES},
            "both init_score and init_score_val",
        ),
        ({"init_score_val": OFFSETS}, "X_val was not provided"),
        (
            {"init_score": OFFSETS, "X_val": X[1:], "y_val": VALUES[1:], "init_score_val": OFFSETS},
            r"init_score_val must have the shape \(399,\)",
        ),
    ],
)
def test_bad_offsets_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        regressor().fit(X, VALUES, **given)


def test_cross_validation_routes_offsets_to_fit_and_score():
    y, train, test = VALUES + OFFSETS, np.arange(300), np.arange(300, 400)
    with config_context(enable_metadata_routing=True):
        model = regressor().set_fit_request(init_score=True).set_score_request(init_score=True)
        found = cross_val_score(model, X, y, cv=[(train, test)], params={"init_score": OFFSETS})
    predicted = regressor().fit(X[train], VALUES[train]).predict(X[test]) + OFFSETS[test]
    assert_allclose(found, r2_score(y[test], predicted))


def test_offsets_need_a_column_for_each_of_several_classes():
    y = np.arange(400) % 3
    with pytest.raises(ValueError, match=r"shape \(400, 3\)"):
        HistGradientBoostingClassifier().fit(X, y, init_score=OFFSETS)
    with pytest.raises(ValueError, match=r"shape \(400, 3\)"):
        HistGradientBoostingClassifier(max_iter=1).fit(X, y).predict(X, init_score=OFFSETS)


def test_memory_maps_give_the_same_model(tmp_path):
    def fitted(rows, y, offsets):
        sets = {"X_val": [rows, rows[:99]], "y_val": [y, y[:99]]}
        model = regressor("tweedie", subsample=0.7, scoring="neg_mean_absolute_error")
        model.fit(rows, y, init_score=offsets, init_score_val=[offsets, offsets[:99]], **sets)
        return model.predict(rows, init_score=offsets), model.apply(rows), model.validation_scores_

    mapped = []
    for index, array in enumerate([X, AMOUNTS, OFFSETS]):
        np.save(tmp_path / f"{index}.npy", array)
        mapped.append(np.load(tmp_path / f"{index}.npy", mmap_mode="r"))
    np.testing.assert_equal(fitted(*mapped), fitted(X, AMOUNTS, OFFSETS))


def test_apply_gives_the_leaves_whose_values_add_up_to_the_prediction():
    rows, y, _ = mixed(300)
    model = HistGradientBoostingClassifier(max_iter=4).fit(rows, y)
    leaves = model.apply(rows)
    assert leaves.shape == (300, *model.estimators_.shape) == (300, 4, 3)
    raw = np.tile(model._baseline, (300, 1))
    for (i, k), tree in np.ndenumerate(model.estimators_):
        assert_array_equal(leaves[:, i, k], tree.apply(rows))
        raw[:, k] += model.learning_rate * tree.tree_.value[leaves[:, i, k], 0, 0]
    assert_allclose(raw, model.decision_function(rows))
