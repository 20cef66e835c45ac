"""Converting histogram boosting."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble as their_ensemble
from sklearn._loss.loss import HalfTweedieLoss, HalfTweedieLossIdentity
from sklearn.base import clone, is_classifier
from threadpoolctl import threadpool_limits

from fastml import ensemble, from_sklearn, to_sklearn
from fastml._convert import to_predictor
from fastml.inspection import shap_values
from tests.convert.checks import exported, imported
from tests.tables import mixed, noisy

pytestmark = pytest.mark.filterwarnings("error")

X, CODES, SCORES = mixed(600)
X["floor"] = pd.Categorical(np.array([10, -3, 7, 2000])[np.round(SCORES).astype(int) % 4])
NEW = pd.concat([X, mixed(100, seed=1)[0].assign(floor=[5, 7] * 50)], ignore_index=True)
NEW.loc[::7, "shop"] = "unseen"
AS_CATEGORIES = X.astype({"shop": "category"})
TARGETS = {
    "labels": np.array(["low", "middle", "high"])[CODES],
    "two": CODES == 2,
    "amounts": np.exp(SCORES / 2),
    "fractions": CODES / 2,
}
SHARED = [
    ("Classifier", {}, "labels"),
    ("Classifier", {"class_weight": "balanced", "max_depth": 3}, "two"),
    ("Regressor", {"early_stopping": True, "n_iter_no_change": 1, "learning_rate": 1}, "amounts"),
    ("Regressor", {"loss": "absolute_error"}, "amounts"),
    ("Regressor", {"loss": "quantile", "quantile": 0.8}, "amounts"),
    ("Regressor", {"loss": "poisson"}, "amounts"),
    ("Regressor", {"loss": "gamma", "min_samples_leaf": 999}, "amounts"),
]
ONLY_OURS = [
    ("Classifier", {"loss": "exponential"}, "two"),
    ("Regressor", {"loss": "tweedie", "power": 1.2}, "amounts"),
    ("Regressor", {"loss": "log_loss"}, "fractions"),
    ("Regressor", {"interaction_cst": [["age", "pay"]]}, "amounts"),
]


@pytest.fixture(autouse=True, scope="module")
def one_openmp_thread():
    """scikit-learn's threads spin at each of many small loops, which is slow on a busy machine."""
    with threadpool_limits(1, "openmp"):
        yield


def booster(module, kind="Regressor", **params):
    return getattr(module, f"HistGradientBoosting{kind}")(max_iter=6, random_state=0, **params)


def assert_same_predictions(actual, expected, rows):
    if is_classifier(expected):
        assert_array_equal(actual.predict(rows), expected.predict(rows))
    for name in ("predict_proba", "decision_function") if is_classifier(expected) else ("predict",):
        assert_allclose(
            getattr(actual, name)(rows), getattr(expected, name)(rows), atol=1e-13, rtol=1e-13
        )
        stages = [[*getattr(model, f"staged_{name}")(rows)] for model in (actual, expected)]
        assert_allclose(*stages, atol=1e-13, rtol=1e-13)
    assert_array_equal(actual.validation_score_, expected.validation_score_)
    assert_array_equal(actual.is_categorical_, expected.is_categorical_)


@pytest.mark.sweep
@pytest.mark.parametrize(("kind", "params", "target"), SHARED + ONLY_OURS)
def test_to_sklearn(kind, params, target):
    ours = booster(ensemble, kind, **params).fit(X, TARGETS[target])
    theirs = exported(ours)
    assert_same_predictions(theirs, ours, NEW)
    back = from_sklearn(theirs)
    assert_same_predictions(back, ours, NEW)
    assert_array_equal(back.apply(NEW), ours.apply(NEW))
    assert_allclose(back.feature_importances_, ours.feature_importances_, atol=1e-12)
    assert (back.loss, getattr(back, "power", 0)) == (ours.loss, getattr(ours, "power", 0))
    assert clone(theirs).set_params(max_iter=1).fit(X, TARGETS[target]).n_iter_ == 1


@pytest.mark.sweep
@pytest.mark.parametrize(("kind", "params", "target"), SHARED)
def test_from_sklearn(kind, params, target, tmp_path):
    theirs = booster(their_ensemble, kind, **params).fit(AS_CATEGORIES, TARGETS[target])
    ours = imported(theirs, tmp_path)
    assert_same_predictions(ours, theirs, NEW)
    assert_same_predictions(to_sklearn(ours), theirs, NEW)


def test_a_converted_booster_is_explained():
    theirs = booster(their_ensemble).fit(AS_CATEGORIES, SCORES)
    explanation = shap_values(from_sklearn(theirs), NEW)
    total = explanation.base_values + explanation.values.sum(axis=1)
    assert_allclose(total, theirs.predict(NEW), atol=1e-12)


def test_gains_give_the_importances():
    rows, _, y = noisy(300)
    theirs = booster(their_ensemble).fit(rows, y)
    nodes = np.concatenate([trees[0].nodes for trees in theirs._predictors])
    splits = nodes[nodes["is_leaf"] == 0]
    gains = np.bincount(splits["feature_idx"], splits["gain"])
    assert_allclose(from_sklearn(theirs).feature_importances_, gains / gains.sum())


@pytest.mark.parametrize(
    ("module", "convert"), [(ensemble, to_sklearn), (their_ensemble, from_sklearn)]
)
def test_raw_columns_and_arrays_of_codes(module, convert):
    rows, _, y = noisy(400)
    rows[:, 0] = 1.7e9 + rows[:, 0]
    rows[:, 1] = np.select([y > 1, y < -1, abs(y) < 0.2], [np.inf, -np.inf, np.nan], rows[:, 1])
    rows[:, 2] = np.where(y > 0.5, np.nan, rows[:, 2].round() + 9)
    rows[:, 3] = np.where(y > 0, 1, np.nan)
    source = booster(module, categorical_features=[2, 3]).fit(rows, y)
    rows[::5, 2:] = 77
    assert_same_predictions(convert(source), source, rows)


def test_polars_frames_and_columns_that_are_all_text():
    frame = pl.DataFrame({"shop": [None if pd.isna(s) else s for s in X["shop"]]})
    ours = booster(ensemble).fit(frame, SCORES)
    assert_same_predictions(to_sklearn(ours), ours, frame)


def test_an_empty_category_column():
    rows = X.assign(empty=pd.Categorical([np.nan] * len(X)))
    ours = booster(ensemble).fit(rows, SCORES)
    assert_same_predictions(to_sklearn(ours), ours, rows)


def squared_error(y, raw):
    return raw - y, np.ones_like(raw)


@pytest.mark.parametrize(
    "params",
    [
        {"max_bins": 600},
        {"subsample": 0.5},
        {"loss": "huber"},
        {"loss": squared_error},
        {"restore_best": True, "early_stopping": True, "learning_rate": 1.5},
    ],
)
def test_a_setting_of_training_stops_only_a_copy_that_can_be_refitted(params):
    ours = booster(ensemble, **params).fit(X, SCORES)
    with pytest.raises(ValueError, match=f"set_params\\({next(iter(params))}="):
        to_sklearn(ours)
    assert_same_predictions(to_predictor(ours), ours, NEW)


def test_the_link_is_that_of_the_fit():
    ours = booster(ensemble, loss="tweedie").fit(X, TARGETS["amounts"])
    assert_same_predictions(to_sklearn(ours.set_params(loss="squared_error")), ours, NEW)


def test_warm_starts():
    ours = booster(ensemble, warm_start=True).fit(X, SCORES)
    ours.set_params(max_iter=9, learning_rate=0.5).fit(X, SCORES)
    theirs = to_sklearn(ours)
    assert_same_predictions(theirs, ours, NEW)
    assert not theirs.warm_start
    longer = from_sklearn(theirs).set_params(warm_start=True, max_iter=12).fit(X, SCORES)
    assert_allclose([*longer.staged_predict(NEW)][8], ours.predict(NEW), atol=1e-13)


def test_many_categories_convert_if_the_splits_name_few_enough():
    codes = np.arange(6000) % 600
    rows = pd.DataFrame({"city": [f"c{code}" for code in codes]})
    ours = booster(ensemble, max_leaf_nodes=2).set_params(max_iter=1)
    ours.fit(rows, codes % 30 == 7)
    assert_same_predictions(to_sklearn(ours), ours, rows)
    ours.set_params(max_iter=30, max_leaf_nodes=31).fit(rows, np.sin(codes))
    with pytest.raises(ValueError, match="categories of column 'city', and its namesake takes 255"):
        to_sklearn(ours)


def test_categories_that_scikit_learn_cannot_encode_are_refused():
    rows = pd.DataFrame({"code": pd.Series(["a", 1] * 50, dtype=object)})
    ours = booster(ensemble, categorical_features=[0]).fit(rows, [0, 1] * 50)
    with pytest.raises(ValueError, match="categories of column 'code' are neither"):
        to_sklearn(ours)


def test_none_as_a_category_of_its_own_is_refused():
    rows = np.array(["a", None, np.nan] * 50, object)[:, None]
    theirs = booster(their_ensemble, categorical_features=[0]).fit(rows, [0, 1, 0] * 50)
    with pytest.raises(ValueError, match="takes None in column 0 for a category"):
        from_sklearn(theirs)


def test_loss_objects():
    rows, _, y = noisy(200)
    theirs = booster(their_ensemble, loss=HalfTweedieLoss(power=1.3)).fit(rows, np.exp(y))
    assert_same_predictions(from_sklearn(theirs), theirs, rows)
    with pytest.raises(ValueError, match="no loss like HalfTweedieLossIdentity"):
        from_sklearn(booster(their_ensemble, loss=HalfTweedieLossIdentity()))
