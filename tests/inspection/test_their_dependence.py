"""fastml's boosters in scikit-learn's own `partial_dependence`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.inspection import partial_dependence as their_dependence

from fastml import ensemble
from fastml.inspection import partial_dependence
from tests.tables import noisy


@pytest.mark.parametrize("features", [["a"], ["colour"], ["a", "b"]])
@pytest.mark.parametrize(
    "model",
    [
        ensemble.GradientBoostingClassifier(n_estimators=5),
        ensemble.HistGradientBoostingClassifier(max_iter=5),
        ensemble.HistGradientBoostingRegressor(max_iter=5),
    ],
    ids=lambda model: type(model).__name__,
)
def test_it_gives_the_recursion_as_for_its_own_boosters(model, features):
    X = pd.DataFrame(noisy(300, 2)[0], columns=["a", "b"])
    X["colour"] = pd.Categorical(np.resize(["red", "green", "blue"], 300))
    model.fit(X, X["a"] + 2 * (X["colour"] == "red") > X["b"] + 1)
    settings = {"grid_resolution": 5, "categorical_features": ["colour"]}
    expected = partial_dependence(model, X, features, method="recursion", **settings).average
    assert expected.min() < 0 < expected.max()
    np.testing.assert_allclose(their_dependence(model, X, features, **settings).average, expected)


def test_a_booster_with_an_init_gets_probabilities_as_its_own_does():
    X = noisy(100, 2)[0]
    model = ensemble.GradientBoostingClassifier(n_estimators=5, init=DummyClassifier())
    model.fit(X, X[:, 0] > 0)
    expected = partial_dependence(model, X, [0], method="brute").average
    np.testing.assert_allclose(their_dependence(model, X, [0]).average, expected)
