"""A warm start learns new categories, and its earlier members keep their answers."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from fastml import ensemble, tree

MODELS = [
    ensemble.RandomForestRegressor(),
    ensemble.ExtraTreesRegressor(),
    ensemble.BaggingRegressor(),
    ensemble.BaggingRegressor(max_features=1.0, bootstrap_features=True),
    ensemble.BaggingRegressor(tree.DecisionTreeRegressor(pruning="reduced_error")),
    ensemble.RandomForestClassifier(max_features=None),
]


def shops(numbers):
    numbers = np.repeat(numbers, 20)
    X = pd.DataFrame({"size": 1.0, "shop": [f"s{k:02}" for k in numbers], "town": "a"})
    return X, numbers % 3


def answers(model, X):
    columns = getattr(model, "estimators_features_", [[0, 1, 2]] * len(model))
    parts = (
        X.iloc[:, own] if len(set(own)) == len(own) else X.to_numpy()[:, own] for own in columns
    )
    return np.array([member.predict(part) for member, part in zip(model, parts, strict=True)])


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_new_categories(model):
    model = clone(model).set_params(n_estimators=4, warm_start=True, random_state=0)
    X, y = shops(np.arange(80))  # the new ones sort among the old
    before = answers(model.fit(*shops(np.arange(1, 80, 2))), X)
    model.set_params(n_estimators=8).fit(X, y)
    for fitted in (model, pickle.loads(pickle.dumps(model))):
        after = answers(fitted, X)
        assert_array_equal(after[:4], before)
        columns = getattr(model, "estimators_features_", [[1]] * 8)
        for found, own in zip(after[4:], columns[4:], strict=True):
            assert 1 not in own or np.mean(found == y) > 0.99
        if not hasattr(fitted, "classes_"):
            assert_allclose(fitted.predict(X), after.mean(axis=0))


def test_a_failed_warm_start_changes_nothing():
    model = ensemble.RandomForestClassifier(3, warm_start=True).fit(*shops([1, 3, 5]))
    X, y = shops(np.arange(6))
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match="same classes"):
        model.set_params(n_estimators=5).fit(X, y + 1)
    assert_array_equal(model.predict_proba(X), before)
    assert len(model[0]._schema.categories[1]) == 3


def test_a_column_that_was_empty():
    X, y = shops(np.arange(6))
    model = ensemble.RandomForestRegressor(1, warm_start=True).fit(X.assign(shop=None), y)
    assert_allclose(model.set_params(n_estimators=2).fit(X, y)[1].predict(X), y)
