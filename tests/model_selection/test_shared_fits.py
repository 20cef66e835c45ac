"""The models of a path, and those fitted from what a fold keeps, are those of separate fits."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import ParameterGrid

from fastml import ensemble, neighbors, tree
from fastml._base.sharing import FoldCache
from fastml._shared import tree_tables
from fastml.ensemble import _histogram_booster
from fastml.model_selection import GridSearchCV, cross_val_score
from fastml.naive_bayes import GaussianNB
from fastml_kernels.distance import search
from fastml_kernels.tree.grower import Grower
from fastml_kernels.tree.predictor import Predictor

N_SAMPLES = 240
SIZES = {"n_estimators": [7, 2, 4]}
ROUNDS = {"max_iter": [40, 1, 5, 12, 25]}
CUTS = {"n_estimators": [2, 4], "max_depth": [2, None, 5], "min_samples_split": [0.2, 2]}


def table(seed=0):
    """Return X, which has many ties, with three classes and a numeric target."""
    random = np.random.default_rng(seed)
    X = random.integers(-2, 3, (N_SAMPLES, 4)).astype(float)
    values = X[:, 0] * X[:, 1] + X[:, 2] + random.normal(size=N_SAMPLES)
    return X, np.array(["low", "mid", "top"])[np.digitize(values, [-1, 1])], values


def as_frame(X):
    frame = pd.DataFrame(X, columns=list("abcd"))
    frame["a"] = frame["a"].map({-2: "p", -1: "q", 0: "r", 1: "s"})
    frame.loc[::7, "b"] = np.nan
    return frame


def assert_same(found, expected, place="model"):
    assert type(found) is type(expected), place
    if isinstance(found, BaseEstimator):
        assert_same(found.__getstate__(), expected.__getstate__(), place)
    elif isinstance(found, dict):
        assert found.keys() == expected.keys(), place
        for key in found:
            assert_same(found[key], expected[key], f"{place}.{key}")
    elif isinstance(found, list | tuple):
        assert len(found) == len(expected), place
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, f"{place}[{index}]")
    elif isinstance(found, np.ndarray):
        np.testing.assert_array_equal(found, expected, place, strict=True)
    elif not isinstance(found, np.random.RandomState):
        assert found == expected or (found != found and expected != expected), place


def candidates_of(model, grid):
    return [clone(model).set_params(**settings) for settings in ParameterGrid(grid)]


def answers(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def check_path(model, grid, convert=np.asarray, **fit_params):
    """Compare each model of the path with its own fit, and return the models."""
    X, labels, values = table()
    y = labels if hasattr(model, "predict_proba") else values
    X, X_test = convert(X), convert(table(1)[0])
    assert set(grid) <= set(model._path_params())
    candidates, found = candidates_of(model, grid), {}
    with FoldCache(X, X_test).in_use():
        for fitted in model._fit_path(candidates, X, y, **fit_params):
            found[id(fitted)] = answers(fitted, X_test), answers(fitted, X)
    assert len(found) == len(candidates)
    for candidate, alone in zip(candidates, candidates_of(model, grid), strict=True):
        alone.fit(X, y, **fit_params)
        assert_same(candidate, alone)
        assert_same(found[id(candidate)], (answers(alone, X_test), answers(alone, X)))
        for name in ("n_iter_", "best_iteration_", "n_estimators_", "oob_score_"):
            assert_same(getattr(candidate, name, None), getattr(alone, name, None), name)
    return candidates


def count_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)

    def counted(*args, **kwargs):
        calls.append(args)
        return function(*args, **kwargs)

    monkeypatch.setattr(owner, name, counted)
    return calls


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (ensemble.RandomForestClassifier(oob_score=True, warm_start=True), SIZES),
        (ensemble.RandomForestClassifier(oob_score=True, voting="hard"), CUTS),
        (ensemble.RandomForestClassifier(class_weight="balanced_subsample"), CUTS),
        (ensemble.RandomForestRegressor(ccp_alpha=0.02, min_samples_leaf=3), CUTS),
        (ensemble.RandomForestRegressor(monotonic_cst=[0, 0, 1, 0]), CUTS),
        (ensemble.RandomForestRegressor(max_leaf_nodes=6), SIZES),
        (ensemble.ExtraTreesClassifier(), CUTS),
        (ensemble.BaggingClassifier(max_features=3, oob_score=True), SIZES),
        (ensemble.BaggingClassifier(GaussianNB(), oob_score=True), SIZES),
        (ensemble.AdaBoostClassifier(store_sample_weights=True), SIZES),
        (ensemble.AdaBoostClassifier(tree.DecisionTreeClassifier(max_depth=2)), SIZES),
        (ensemble.GradientBoostingClassifier(subsample=0.6), SIZES),
        (ensemble.HistGradientBoostingRegressor(subsample=0.6, max_features=0.5), ROUNDS),
    ],
    ids=repr,
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_an_ensemble_of_a_path_is_that_of_its_own_fit(model, grid, is_weighted, random):
    weights = random.uniform(0.5, 2, N_SAMPLES) if is_weighted else None
    check_path(clone(model).set_params(random_state=3), grid, sample_weight=weights)


@pytest.mark.parametrize("convert", [as_frame, sparse.csr_array])
def test_trees_are_cut_on_categories_missing_values_and_sparse_rows(convert):
    check_path(ensemble.RandomForestClassifier(random_state=0), CUTS, convert)


def test_cut_trees_have_the_units_of_extreme_targets_and_weights(random):
    X, _, y = table()
    weights = random.uniform(1, 2, N_SAMPLES) * 1e-30
    model = ensemble.RandomForestRegressor(bootstrap=False, max_features=2, random_state=0)
    for fitted in model._fit_path(candidates_of(model, CUTS), X, y * 1e30, sample_weight=weights):
        assert_same(fitted, clone(fitted).fit(X, y * 1e30, weights))


def test_best_first_trees_are_not_cut():
    assert ensemble.RandomForestClassifier(max_leaf_nodes=5)._path_params() == ("n_estimators",)


@pytest.mark.parametrize("model", [ensemble.RandomForestClassifier, ensemble.AdaBoostClassifier])
def test_a_random_state_object_gives_each_candidate_the_same_draws(model):
    check_path(model(random_state=np.random.RandomState(5)), SIZES)


@pytest.mark.parametrize("restore_best", [False, True])
def test_histogram_boosting_stops_early_as_each_fit_would(restore_best):
    model = ensemble.HistGradientBoostingClassifier(
        learning_rate=0.3,
        early_stopping=True,
        n_iter_no_change=4,
        restore_best=restore_best,
        random_state=0,
    )
    every_size = {"max_iter": list(range(1, 26, 2))}
    assert 3 < check_path(model, every_size)[-1].n_iter_ < 23
    X, y, _ = table(2)
    check_path(model, ROUNDS, X_val=[X[:90], X[90:]], y_val=[y[:90], y[90:]])


def test_exact_boosting_and_adaboost_stop_early_as_each_fit_would():
    model = ensemble.GradientBoostingRegressor(learning_rate=1, n_iter_no_change=2, random_state=0)
    assert 2 < check_path(model, {"n_estimators": [2, 30, 40]})[-1].n_estimators_ < 30
    X = table()[0]
    model = ensemble.AdaBoostClassifier(random_state=0)
    for fitted in model._fit_path(candidates_of(model, SIZES), X, X[:, 0] > 0):
        assert len(fitted) == 1
        assert_same(fitted, clone(fitted).fit(X, X[:, 0] > 0))


def test_each_tree_of_a_path_is_grown_once(monkeypatch):
    X, y, _ = table()
    calls = count_calls(monkeypatch, Grower, "grow")
    forests = [ensemble.RandomForestClassifier(n, max_depth=d) for n, d in [(9, 2), (3, 6), (2, 1)]]
    fitted = list(forests[0]._fit_path(forests, X, y))
    assert len(fitted) == 3
    assert len(calls) == 9


def test_a_fit_that_others_can_steer_is_not_shared():
    def monitor(iteration, model, variables):
        return iteration + 2 == model.n_estimators

    model = ensemble.GradientBoostingClassifier(random_state=0)
    assert [len(each) for each in check_path(model, SIZES, monitor=monitor)] == [6, 1, 3]


def test_a_larger_forest_walks_only_its_further_trees(monkeypatch):
    X, _, y = table()
    calls = count_calls(monkeypatch, Predictor, "sums")
    model = ensemble.RandomForestRegressor(max_depth=3, random_state=0)
    candidates = candidates_of(model, {"n_estimators": [11, 5, 5, 7]})
    with FoldCache(X).in_use():
        found = [fitted.predict(X) for fitted in model._fit_path(candidates, X, y)]
        assert [call[3] for call in calls] == [slice(0, 5), slice(5, 7), slice(7, 11)]
        assert_same(candidates[1].predict(X), found[0])
    assert_same(found[-1], clone(candidates[0]).fit(X, y).predict(X))


def test_a_search_scores_as_separate_fits_do():
    X, y, _ = table()
    model = ensemble.RandomForestClassifier(random_state=0)
    found = GridSearchCV(model, CUTS, scoring="neg_log_loss", cv=3).fit(as_frame(X), y)
    alone = [
        cross_val_score(candidate, as_frame(X), y, scoring="neg_log_loss", cv=3)[-1]
        for candidate in candidates_of(model, CUTS)
    ]
    np.testing.assert_array_equal(found.cv_results_["split2_test_score"], alone)


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (ensemble.RandomForestClassifier(), {"n_estimators": [0, 3]}),
        (ensemble.RandomForestClassifier(2), {"max_depth": [3, 0]}),
        (ensemble.HistGradientBoostingClassifier(), {"max_iter": [1.5, 3]}),
        (neighbors.KNeighborsClassifier(), {"n_neighbors": [3, 0]}),
    ],
)
def test_a_path_refuses_a_bad_candidate(model, grid):
    X, y, _ = table()
    with pytest.raises(ValueError, match=next(iter(grid))):
        list(model._fit_path(candidates_of(model, grid), X, y))


@pytest.mark.parametrize("model", [neighbors.KNeighborsClassifier, neighbors.KNeighborsRegressor])
@pytest.mark.parametrize(
    "settings", [{"algorithm": "brute"}, {"algorithm": "kd_tree"}, {"metric": "canberra"}], ids=str
)
def test_one_query_serves_every_k_among_ties(model, settings, monkeypatch):
    calls = count_calls(monkeypatch, search, "nearest")
    grid = {"n_neighbors": [4, 1, 30, 9], "weights": ["uniform", "distance"]}
    check_path(model(**settings), grid)
    assert len(calls) == 2 + 2 * 8  # two tables on the path, and for each separate fit


def test_too_many_neighbours_fail_only_their_own_candidate():
    X, y, _ = table()
    model = neighbors.KNeighborsClassifier()
    few, many = model._fit_path(candidates_of(model, {"n_neighbors": [1, 999]}), X, y)
    assert_same(few.predict(X), clone(few).fit(X, y).predict(X))
    with pytest.raises(ValueError, match="n_neighbors = 999"):
        many.predict(X)


def check_in_one_fold(models, X, y, weights=None):
    weights = weights or [None] * len(models)
    with FoldCache(X).in_use():
        fitted = [clone(model).fit(X, y, w) for model, w in zip(models, weights, strict=True)]
    return lambda: [
        assert_same(found, clone(found).fit(X, y, w))
        for found, w in zip(fitted, weights, strict=True)
    ]


def test_a_fold_is_coded_and_ranked_once_for_equal_settings(monkeypatch):
    X, y, _ = table()
    opened = count_calls(monkeypatch, tree_tables, "learn")
    ranked = count_calls(monkeypatch, tree_tables, "encode")
    models = [
        tree.DecisionTreeClassifier(max_depth=3),
        ensemble.RandomForestClassifier(2, random_state=0),
        ensemble.GradientBoostingClassifier(n_estimators=2, random_state=0),
        ensemble.ExtraTreesClassifier(2, random_state=0),
        tree.DecisionTreeClassifier(categorical_features=["a", "c"]),
    ]
    compare = check_in_one_fold(models, as_frame(X), y)
    assert (len(opened), len(ranked)) == (2, 3)
    compare()


def test_bins_are_kept_only_for_the_same_rows_weights_and_settings(monkeypatch, random):
    X, y = random.normal(size=(N_SAMPLES, 3)), table()[1]
    calls = count_calls(monkeypatch, _histogram_booster, "learn_bins")
    model = ensemble.HistGradientBoostingClassifier(max_iter=2, max_bins=16, random_state=0)
    changes = [{}, {"max_leaf_nodes": 3}, {"min_samples_leaf": 9}, {"random_state": 1}]
    changes += [{"max_bins": 8}, {}, {"class_weight": {"low": 9}}, {"early_stopping": True}]
    changes += [{"early_stopping": True, "random_state": 1}, {}, {}]
    models = [clone(model).set_params(**change) for change in changes]
    weights = [None] * (len(models) - 1) + [random.exponential(size=N_SAMPLES)]
    compare = check_in_one_fold(models, X, y, weights)
    assert len(calls) == len(models) - 3
    compare()
