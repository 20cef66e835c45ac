"""The isolation forest: its trees, its draws, raw columns, and conversion."""

import itertools

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
from scipy import sparse, stats

import fastml
from fastml.ensemble import IsolationForest
from fastml.inspection import shap_values
from fastml.model_selection import GridSearchCV
from fastml_kernels.outliers import isolation_tree
from fastml_kernels.outliers.isolation_forest import row_sampler
from fastml_kernels.reference import outliers as reference
from tests.convert.checks import exported, imported


def forest(n_estimators=20, **settings):
    return IsolationForest(n_estimators=n_estimators, random_state=0, **settings)


def with_missing(random, n_rows=300):
    X = random.normal(size=(n_rows, 5))
    X[random.random(X.shape) < 0.1] = np.nan
    return X


@pytest.mark.parametrize("bootstrap", [False, True])
def test_the_score_is_the_papers_on_the_rows_and_features_that_are_reported(bootstrap, random):
    X = with_missing(random).astype(np.float32).astype(float)
    model = forest(4, max_samples=50, max_features=3, bootstrap=bootstrap).fit(X)
    lengths = []
    drawn = model.estimators_samples_, model.estimators_features_
    for tree, rows, features in zip(model, *drawn, strict=True):
        assert (len(set(rows)) < 50) == bootstrap
        leaves = tree.apply(X[:, features])
        sizes = np.bincount(leaves[rows], minlength=tree.tree_.node_count)
        np.testing.assert_array_equal(sizes[leaves], tree.tree_.n_node_samples[leaves])
        subtrees = [reference.average_path_length(size) for size in sizes[leaves]]
        lengths.append(tree.tree_.compute_node_depths()[leaves] - 1 + subtrees)
        np.testing.assert_allclose(tree.predict(X[:, features]), lengths[-1])
        np.testing.assert_allclose(tree.tree_.impurity[0], lengths[-1][rows].var())
    expected = -(2 ** (-np.mean(lengths, axis=0) / reference.average_path_length(50)))
    np.testing.assert_allclose(model.score_samples(X), expected)


def test_a_root_is_uniform_among_the_features_that_vary_and_within_their_range(random):
    X = np.ones((8, 40))
    X[:, [3, 20, 21]] = np.linspace(2, 3, 8)[:, None]
    roots = [tree.tree_ for tree in forest(600).fit(X)]
    features, counts = np.unique([root.feature[0] for root in roots], return_counts=True)
    assert features.tolist() == [3, 20, 21]
    assert stats.chisquare(counts).pvalue > 0.01
    assert stats.kstest([root.threshold[0] - 2 for root in roots], "uniform").pvalue > 0.01


def test_wide_sparse_rows_give_the_trees_of_dense_ones():
    X = sparse.random_array((400, 300), density=0.01, format="csr", rng=0)
    for n_estimators in (1, 5):  # each tree copies its rows, or they share X
        found, expected = (
            forest(n_estimators, max_features=0.5).fit(rows).score_samples(rows)
            for rows in (X, X.toarray())
        )
        np.testing.assert_array_equal(found, expected)


def test_a_tree_that_takes_several_calls_is_the_same(random, monkeypatch):
    X = with_missing(random)
    expected = forest(3).fit(X).score_samples(X)
    monkeypatch.setattr(isolation_tree, "ROWS_PER_CALL", 1)
    np.testing.assert_array_equal(forest(3).fit(X).score_samples(X), expected)


def test_large_trees_are_the_same_on_any_threads(random):
    X = random.normal(size=(1500, 3))
    one, two = (forest(4, max_samples=1.0, n_jobs=n).fit(X).score_samples(X) for n in (1, 2))
    np.testing.assert_array_equal(one, two)


@pytest.mark.parametrize(("offset", "unit"), [(1.7e9, 1), (1.7e18, 1e7), (0, 1e-200), (0, 1e200)])
@pytest.mark.parametrize("has_wild_value", [False, True])
def test_a_column_that_float32_cannot_hold_keeps_its_outlier(offset, unit, has_wild_value, random):
    X = offset + unit * np.append(random.uniform(1, 2, 200), 9)[:, None]
    if has_wild_value:
        X[0] = -1e6 * X.max()
    model = forest().fit(pd.DataFrame({"when": X[:, 0]}))
    assert model.score_samples(pd.DataFrame({"when": X[1:, 0]})).argmin() == 199
    with pytest.raises(ValueError, match=r"column 'when' .* float32"):
        fastml.to_sklearn(model)


@pytest.mark.parametrize("n_rows", [1, 2, 7, 30, 100, 256])
def test_equal_rows_are_all_inliers(n_rows):
    X = np.full((n_rows, 2), 0.1)
    assert (forest(100).fit(X).score_samples([[0.1, 0.1], [5, 5]]) == -0.5).all()


def test_a_missing_value_sets_a_row_apart_from_equal_ones():
    X = np.append(np.ones(50), np.nan)[:, None]
    assert np.flatnonzero(forest(contamination=0.01).fit_predict(X) < 0).tolist() == [50]


def test_infinity_is_the_most_extreme_value(random):
    X = with_missing(random, 200)
    X[0, :3], X[1, 2:] = np.inf, -np.inf
    model = forest(contamination=0.01).fit(X)
    scores = model.score_samples(X)
    assert np.flatnonzero(model.predict(X) < 0).tolist() == [0, 1]
    for rows in (X.astype(np.float32), sparse.csr_array(X)):
        np.testing.assert_array_equal(model.score_samples(rows), scores)
    np.testing.assert_array_equal(fastml.to_sklearn(model).score_samples(X), scores)
    explanation = shap_values(model, X[:3])
    lengths = -np.log2(-scores[:3]) * reference.average_path_length(200)
    np.testing.assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, lengths)
    with pytest.raises(ValueError, match="float32"):
        fastml.to_sklearn(forest().fit([[1e200], [np.inf]]))


@pytest.mark.parametrize("weights", [[1, 2, 3, 4, 0], [1e9, 1, 2, 3, 0]])
def test_weighted_draws_without_replacement_are_successive(weights, random):
    p = np.divide(weights, sum(weights))
    pairs = list(itertools.combinations(range(4), 2))
    expected = [p[i] * p[j] * (1 / (1 - p[i]) + 1 / (1 - p[j])) for i, j in pairs]
    sampler = row_sampler(5, 2, False, p)
    drawn = [pairs.index(tuple(sorted(sampler.draw(random)))) for _ in range(1500)]
    np.testing.assert_allclose(np.bincount(drawn, minlength=6) / 1500, expected, atol=0.04)


@pytest.mark.parametrize("bootstrap", [False, True])
def test_rows_of_no_weight_are_not_drawn(bootstrap, random):
    X, weights = random.normal(size=(90, 2)), np.arange(90) % 3
    model = forest(bootstrap=bootstrap).fit(X, sample_weight=weights)
    assert set(np.concatenate(model.estimators_samples_) % 3) == {1, 2}


def test_a_warm_start_gives_the_forest_of_one_fit(random):
    X = with_missing(random)
    whole = forest(8, contamination=0.1).fit(X)
    warm = forest(3, contamination=0.1, warm_start=True).fit(X).set_params(n_estimators=8).fit(X)
    np.testing.assert_array_equal(warm.decision_function(X), whole.decision_function(X))
    np.testing.assert_array_equal(warm.estimators_samples_, whole.estimators_samples_)
    with pytest.warns(UserWarning, match="does not fit new trees"):
        warm.fit(X)
    with pytest.raises(ValueError, match="n_estimators=2 must be larger"):
        warm.set_params(n_estimators=2).fit(X)


def test_a_warm_start_on_fewer_rows_keeps_the_scale_of_the_scores():
    model = forest(3, warm_start=True).fit(np.ones((200, 1)))
    model.set_params(n_estimators=5).fit(np.ones((10, 1)))
    assert model.score_samples([[1]]) == -0.5
    assert [rows is None for rows in model.estimators_samples_] == [True] * 3 + [False] * 2
    with pytest.raises(ValueError, match="several sizes"):
        fastml.to_sklearn(model)


def test_a_search_over_sizes_gives_each_its_own_offset(random):
    X = random.normal(size=(60, 3))
    folds = [(np.arange(60), np.arange(60))]
    search = GridSearchCV(
        forest(contamination=0.2, max_features=2),
        {"n_estimators": [2, 6]},
        scoring=lambda model, X, y=None: model.decision_function(X).sum(),
        cv=folds,
    ).fit(X)
    models = (forest(size, contamination=0.2, max_features=2).fit(X) for size in (2, 6))
    expected = [model.decision_function(X).sum() for model in models]
    assert search.cv_results_["mean_test_score"].tolist() == expected


@pytest.mark.parametrize("settings", [{}, {"max_features": 2, "bootstrap": True}])
def test_conversions_keep_every_bit_even_beside_a_threshold(settings, random):
    X = with_missing(random) + np.array([0, 0, 0, 300, 0])
    X[:, 4] = (1000 + X[:, 4].round()) * 0.1 - random.integers(9, size=len(X)) * 0.1  # with noise
    ours = forest(10, contamination=0.1, **settings).fit(X)
    theirs = sklearn.ensemble.IsolationForest(**ours.get_params()).fit(X)
    for model, converted in ((ours, exported(ours)), (theirs, imported(theirs))):
        near = np.array([tree.tree_.threshold[0] for tree in model])
        near = np.concatenate([near, np.nextafter(near, np.inf), near * (1 - 3e-8)])
        queries = np.vstack([X, np.tile(near[np.isfinite(near), None], 5)])
        found, expected = (each.decision_function(queries) for each in (converted, model))
        np.testing.assert_array_equal(found, expected)


def test_shap_values_add_up_to_the_path_length_and_blame_the_odd_feature(random):
    X = random.normal(size=(200, 4))
    X[0] = 0, 0, 9, 0
    model = forest(max_features=3).fit(X)
    explanation = shap_values(model, X[:5])
    lengths = -np.log2(-model.score_samples(X[:5])) * reference.average_path_length(200)
    np.testing.assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, lengths)
    assert (explanation.values[0].argmin(), explanation.output) == (2, "path length")
