"""`shap.TreeExplainer` on converted trees. The values must add up to our own model's output."""

import numpy as np
import pytest
import shap
from numpy.testing import assert_allclose
from sklearn import ensemble as their_ensemble

from fastml import ensemble, from_sklearn, to_sklearn, tree
from fastml.inspection import shap_values
from tests.tables import mixed, noisy

ROWS, CODES, SCORES = noisy(400, n_classes=3)
X = ROWS.round(1)
WITH_MISSING = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)
FEW = {"n_estimators": 10, "random_state": 0}
CASES = [
    (tree.DecisionTreeClassifier(), WITH_MISSING, CODES, "predict_proba"),
    (tree.DecisionTreeRegressor(criterion="absolute_error"), X, SCORES, "predict"),
    (ensemble.RandomForestClassifier(**FEW), WITH_MISSING, CODES, "predict_proba"),
    (ensemble.RandomForestClassifier(**FEW, max_depth=3, voting="hard"), X, CODES, "predict_proba"),
    (ensemble.RandomForestRegressor(**FEW), X, SCORES, "predict"),
    (ensemble.ExtraTreesRegressor(**FEW), WITH_MISSING, SCORES, "predict"),
    (ensemble.GradientBoostingClassifier(**FEW), X, CODES == 2, "decision_function"),
    (ensemble.GradientBoostingRegressor(**FEW, loss="huber"), X, SCORES, "predict"),
    (ensemble.HistGradientBoostingClassifier(max_iter=9), WITH_MISSING, CODES, "decision_function"),
    (ensemble.HistGradientBoostingRegressor(max_iter=9), WITH_MISSING, SCORES, "predict"),
]


def explained_output(model, rows):
    explanation = shap.TreeExplainer(model)(rows, check_additivity=False)
    return explanation.base_values + explanation.values.sum(axis=1)


@pytest.mark.parametrize(("model", "rows", "y", "method"), CASES)
def test_the_values_add_up_to_our_output(model, rows, y, method):
    model.fit(rows[:300], y[:300])
    expected = getattr(model, method)(rows)
    assert_allclose(explained_output(to_sklearn(model), rows), expected, atol=1e-10)


@pytest.mark.parametrize(
    "theirs",
    [
        their_ensemble.RandomForestRegressor(**FEW, max_leaf_nodes=20),
        their_ensemble.GradientBoostingRegressor(**FEW, loss="absolute_error"),
        their_ensemble.HistGradientBoostingRegressor(max_iter=9),
    ],
)
def test_a_model_from_scikit_learn_keeps_its_explanation(theirs):
    expected = shap.TreeExplainer(theirs.fit(X, SCORES))(X).values
    assert_allclose(shap_values(from_sklearn(theirs), X).values, expected, atol=1e-10)


def test_shap_misreads_category_splits_whichever_library_fitted_them():
    """The manual warns of this. When the test fails, shap has learned to read them."""
    frame, _, y = mixed(400, missing=0)
    rows = np.column_stack([frame["age"], frame["size"].cat.codes])
    for module in (ensemble, their_ensemble):
        model = module.HistGradientBoostingRegressor(max_iter=9, categorical_features=[1])
        model.fit(rows, y)
        explanation = shap.TreeExplainer(to_sklearn(model))(rows)
        output = explanation.base_values + explanation.values.sum(axis=1)
        assert np.abs(output - model.predict(rows)).max() > 0.5
