"""Boosting keeps a small part of the data: a rare category, value or class, or a light group."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastml
from fastml.ensemble import (
    HistGradientBoostingClassifier,
)
from fastml_kernels.boosting import dense_server, histogram_grower, quantisation
from fastml_kernels.data import bin_edges
from tests.ensemble.boosters import CLASSIFIERS, REGRESSORS, make, regressor
from tests.tables import noisy

QUANTISED_ROWS = quantisation.MIN_QUANTISED_SAMPLES + 808


@pytest.mark.parametrize("n_categories", [255, 256, 600])
def test_every_one_of_many_categories_is_learned(n_categories, random, tmp_path):
    ids = random.permutation(24 * n_categories) % n_categories
    X = pd.DataFrame({"x": random.integers(2, size=len(ids)), "id": ids.astype(str)})
    y = random.normal(size=n_categories)[ids] + X["x"]
    model = regressor(20, learning_rate=0.5).fit(X, y)
    assert model.score(X, y) > 0.99
    fastml.save(model, tmp_path / "model")
    assert_array_equal(fastml.load(tmp_path / "model").predict(X), model.predict(X))


def test_wide_features_give_one_model_on_any_threads_and_parts(
    container, random, tmp_path, monkeypatch
):
    monkeypatch.setattr(dense_server, "MIN_SHARED_ROOT_WORK", 0)
    X = np.memmap(tmp_path / "rows", float, "w+", shape=(20_000, 3))
    X[:] = random.integers([700, 9, 300], size=X.shape)
    y = np.sin(X).sum(axis=1) + random.normal(size=len(X))
    X[::50, 2] = np.nan
    settings = {"categorical_features": [0, 2], "early_stopping": True, "validation_fraction": None}
    one = regressor(3, n_jobs=1, **settings).fit(np.array(X), y)
    three = regressor(3, n_jobs=3, **settings).fit(container(X), y)
    assert_allclose(three.predict(X), one.predict(X), atol=1e-3)
    assert three.train_score_[-1] == pytest.approx(-np.mean((three.predict(X) - y) ** 2) / 2)


def test_an_unseen_id_is_taken_for_a_rare_one():
    ids = np.append(np.arange(3000) % 6, np.arange(6, 600))
    model = regressor(20, learning_rate=0.5, categorical_features=[0]).fit(ids[:, None], ids >= 6)
    assert_allclose(model.predict([[0], [599], [9999]]), [0, 1, 1], atol=1e-3)
    assert max(len(tree._get_tree().categories) for tree in model._trees) <= 6


def test_missing_values_differ_from_rare_ids():
    ids = np.concatenate([np.arange(3000) % 6, np.arange(6, 600), np.full(30, np.nan)])
    model = regressor(20, learning_rate=0.5, categorical_features=[0])
    model.fit(ids[:, None], np.where(np.isnan(ids), -1, ids >= 6))
    assert_allclose(model.predict([[0], [599], [np.nan]]), [0, 1, -1], atol=1e-3)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_a_column_of_no_categories(kind):
    X = pd.DataFrame({"note": pd.Series([None] * 100, dtype="string"), "x": np.arange(100) // 50})
    assert make(kind, 2, learning_rate=1).fit(X, X["x"]).score(X.assign(note="a"), X["x"]) == 1


def test_rare_values_that_the_sample_misses(container, monkeypatch, random):
    monkeypatch.setattr(bin_edges, "SAMPLE_ROWS", 50)
    X, rare = np.zeros((6000, 5)), random.choice(6000, (5, 20), replace=False)
    X[:, 1], X[:, 4] = 2 * random.integers(3, size=6000), np.nan
    for j, value in enumerate([1, 3, np.nan, 7, 0.5]):  # column 3 holds categories
        X[rare[j], j] = value
    X[rare[4, :10], 4] = -0.5
    y = np.zeros(6000)
    y[rare], y[rare[4, :10]] = np.arange(1, 6)[:, None], -5
    model = regressor(1, learning_rate=1, min_samples_leaf=10, categorical_features=[3])
    assert_allclose(model.fit(container(X), y).predict(X), y, atol=1e-9)


def test_rows_of_no_weight_give_no_edges(monkeypatch):
    monkeypatch.setattr(bin_edges, "SAMPLE_ROWS", 50)
    X = np.append(np.zeros(5000), [2, 1])[:, None]
    edges, _ = bin_edges.learn_edges(X, np.arange(5001), np.ones(5001), [0], 255)
    assert edges[0].tolist() == [1, np.inf]


@pytest.mark.parametrize("categorical_features", [None, [0]])
@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_small_means_beside_large_ones(loss, categorical_features, random):
    group = np.arange(QUANTISED_ROWS) % 3
    y = random.gamma(2, np.array([1e-3, 1, 1e7])[group])
    model = regressor(50, loss=loss, learning_rate=0.7, categorical_features=categorical_features)
    found = model.fit(group[:, None], y).predict([[0], [1], [2]])
    assert_allclose(found, np.bincount(group, y) / np.bincount(group), rtol=1e-3)


@pytest.mark.parametrize("categorical_features", [None, [0]])
@pytest.mark.parametrize(("weight", "noise"), [(1e-8, 1), (1, 1e7)])
def test_a_light_group_beside_a_heavy_one(weight, noise, categorical_features, random):
    x = random.integers(12, size=QUANTISED_ROWS) * (np.arange(QUANTISED_ROWS) % 2)
    y = np.where(x > 0, np.sin(x), noise * random.normal(size=len(x)))
    model = regressor(30, learning_rate=0.7, categorical_features=categorical_features)
    found = model.fit(x[:, None], y, np.where(x > 0, weight, 1)).predict(x[:, None])
    assert_allclose(found[x > 0], y[x > 0], atol=1e-3)


def test_a_light_group_of_classes(container, random):
    x = random.integers(8, size=QUANTISED_ROWS) * (np.arange(QUANTISED_ROWS) % 2)
    y = np.where(x > 0, x % 2, random.integers(2, size=len(x)))
    model = make(HistGradientBoostingClassifier, 1, learning_rate=1)
    model.fit(container(x[:, None]), y, np.where(x > 0, 1e-8, 1))
    assert_array_equal(model.predict(x[x > 0, None]), y[x > 0])


def test_a_light_group_has_bins_of_its_own():
    x = np.linspace(-1, 1, 4000)
    y = np.maximum(0, x)
    model = regressor(5, learning_rate=1).fit(x[:, None], y, np.where(x > 0, 1e-6, 1))
    assert_allclose(model.predict(x[:, None]), y, atol=0.05)


def test_ordinary_gradients_stay_quantised(monkeypatch):
    is_quantised, grow_trees = [], histogram_grower._TreeWorkspace.grow_trees

    def recording(workspace, *given):
        trees = grow_trees(workspace, *given)
        is_quantised.append(workspace._builder.splitter.fixed_point[0]["is_quantised"])
        return trees

    monkeypatch.setattr(histogram_grower._TreeWorkspace, "grow_trees", recording)
    X, classes, scores = noisy(QUANTISED_ROWS)
    regressor(10).fit(X, scores)
    make(HistGradientBoostingClassifier, 10, max_depth=3).fit(X, classes)
    assert is_quantised == [True] * 20


def test_a_very_rare_class_is_split_off():
    X = (np.arange(5000) < 20)[:, None]
    model = make(HistGradientBoostingClassifier, 20, learning_rate=1)
    model.fit(X, X[:, 0], np.where(X[:, 0], 1e-4, 1))
    assert_array_equal(model.predict(X), X[:, 0])


def test_early_stopping_in_small_units():
    X, _, y = noisy(1000)
    found, expected = (regressor(30, early_stopping=True).fit(X, t) for t in (y * 2.0**-20, y))
    assert found.n_iter_ == expected.n_iter_ == 30


@pytest.mark.parametrize("n_rare", [1, 4])
def test_a_scorer_sees_a_rare_class(n_rare, monkeypatch):
    monkeypatch.setattr("fastml.ensemble._validation.MAX_SCORED_SAMPLES", 50)
    X, y, _ = noisy(1001)
    y[:n_rare] = 2
    model = make(HistGradientBoostingClassifier, 2, early_stopping=True, scoring="neg_log_loss")
    assert np.isfinite([model.fit(X, y).train_score_, model.validation_score_]).all()


def rare_classes(n_classes):
    random = np.random.default_rng(n_classes)
    X = random.normal(size=(3000, 3))
    return X, np.where(random.random(3000) < 0.008, random.integers(1, n_classes, 3000), 0)


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize("learning_rate", [0.1, 1.0])
@pytest.mark.parametrize(
    ("loss", "n_classes"), [("log_loss", 2), ("log_loss", 6), ("exponential", 2)]
)
def test_rare_classes_do_not_diverge(kind, learning_rate, loss, n_classes):
    X, y = rare_classes(n_classes)
    model = make(kind, 12, loss=loss, learning_rate=learning_rate).fit(X, y)
    fractions = np.bincount(y) / len(y)
    stages = [fastml.metrics.log_loss(y, p) for p in model.staged_predict_proba(X)]
    assert stages[-1] < stages[0]
    assert max(stages) < -fractions @ np.log(fractions)


def test_steps_are_damped_on_parts_too(container):
    X, y = rare_classes(2)
    model = make(HistGradientBoostingClassifier, 3, learning_rate=1)
    assert_allclose(
        model.fit(container(X), y).decision_function(X), model.fit(X, y).decision_function(X)
    )


def shops(names, n_rows=400):
    return pd.DataFrame({"shop": np.resize(list(names), n_rows)})


@pytest.mark.parametrize("kind", REGRESSORS)
def test_a_warm_start_learns_new_categories(kind):
    model = make(kind, 3, learning_rate=0.8, warm_start=True).fit(shops("bd"), [0, 1] * 200)
    X, y = shops("abcde"), np.resize([7, 0, -7, 1, 3], 400)
    before = model.predict(X)
    model.set_params(**make(kind, 15, learning_rate=0.8, warm_start=True).get_params()).fit(X, y)
    assert_array_equal(list(model.staged_predict(X))[2], before)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), y, atol=1e-3)


def test_a_warm_start_on_parts_learns_new_categories():
    frames = pytest.importorskip("dask.dataframe")
    model = regressor(1, learning_rate=1, warm_start=True).fit(shops("bd"), [0, 1] * 200)
    X, y = pd.concat([shops("ab"), shops("cd")], ignore_index=True), np.repeat([5, 9], 400)
    model.set_params(max_iter=3).fit(frames.from_pandas(X, 2), y)
    assert_allclose(model.predict(X), y, atol=1e-9)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_a_failed_warm_start_keeps_the_old_categories(kind):
    model = make(kind, 3, warm_start=True).fit(shops("bd"), [0, 1] * 200)
    before = model.predict(shops("abcd"))
    with pytest.raises(ValueError, match="NaN"):
        model.fit(shops("abcd"), np.full(400, np.nan))
    assert_array_equal(model.predict(shops("abcd")), before)


def test_a_warm_start_on_a_new_range_is_not_stopped_by_the_old_scores():
    x = np.arange(1000.0)[:, None] % 20
    model = regressor(20, learning_rate=0.3, early_stopping=True, warm_start=True)
    model.fit(x % 2, x[:, 0] % 2)
    model.set_params(max_iter=60).fit(x, x[:, 0] ** 2)
    assert_allclose(model.predict(x), x[:, 0] ** 2, atol=0.01)


@pytest.mark.parametrize("kind", [*REGRESSORS, *CLASSIFIERS, fastml.ensemble.AdaBoostClassifier])
def test_too_many_rows_are_refused_before_they_are_read(kind):
    X = np.broadcast_to(np.inf, (2**30 + 1, 1))
    with pytest.raises(ValueError, match="at most 1,073,741,824 rows"):
        kind().fit(X, X[:, 0])
