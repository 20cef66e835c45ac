"""Prediction by blocks gives the bits of traversal, at the limits of its bytes."""

import numpy as np
import pytest

from fastml.ensemble import HistGradientBoostingClassifier, RandomForestRegressor
from fastml_kernels.tree.predictor_blocks import MAX_TREE_LEAVES, MIN_SAMPLES


def by_traversal(predict, X):
    return np.concatenate(
        [predict(X[i : i + MIN_SAMPLES - 1]) for i in range(0, len(X), MIN_SAMPLES - 1)]
    )


@pytest.mark.parametrize("n_leaves", [MAX_TREE_LEAVES, MAX_TREE_LEAVES + 1])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_many_thresholds_of_one_feature(random, n_leaves, dtype):
    X = random.normal(size=(1500, 1))
    forest = RandomForestRegressor(5, max_leaf_nodes=n_leaves, random_state=0).fit(X, X[:, 0])
    thresholds = np.concatenate([tree.tree_.threshold for tree in forest.estimators_]).astype(dtype)
    neighbours = [np.nextafter(thresholds, dtype(side)) for side in (-np.inf, np.inf)]
    queries = np.concatenate([thresholds, *neighbours, [dtype("nan")]])[:, None]
    np.testing.assert_array_equal(forest.predict(queries), by_traversal(forest.predict, queries))


def test_categories_infinity_and_missing_values_in_several_classes(random):
    X = np.column_stack([random.integers(70, size=3000), random.normal(size=(3000, 2))])
    X[random.random(X.shape) < 0.1] = np.nan
    y = (np.nan_to_num(X[:, 0]) + np.isnan(X[:, 1]) + (X[:, 2] > 0)).astype(int) % 3
    model = HistGradientBoostingClassifier(max_iter=6, categorical_features=[0]).fit(X, y)
    X[::7, 0], X[::11, 1], X[::13, 1] = 99, np.inf, -np.inf
    np.testing.assert_array_equal(
        model.decision_function(X), by_traversal(model.decision_function, X)
    )


def test_trees_of_one_leaf(random):
    X, y = random.normal(size=(300, 2)), np.zeros(300)
    for has_splits in (False, True):
        y[0] = has_splits  # some bootstraps leave this row out
        forest = RandomForestRegressor(8, random_state=0).fit(X, y)
        n_leaves = [tree.get_n_leaves() for tree in forest.estimators_]
        assert min(n_leaves) == 1
        assert (max(n_leaves) > 1) == has_splits
        np.testing.assert_array_equal(forest.predict(X), by_traversal(forest.predict, X))
