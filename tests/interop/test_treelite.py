"""treelite on converted ensembles: its own predictor must give our model's output."""

import numpy as np
import pytest
import treelite
from numpy.testing import assert_allclose

from fastml import ensemble, to_sklearn
from tests.tables import noisy

ROWS, CODES, SCORES = noisy(400, n_classes=3)
X = ROWS.round(1)
WITH_MISSING = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)
WITH_CODES = np.column_stack([WITH_MISSING[:, :3], 3 * np.abs(WITH_MISSING[:, 3] * 4).round()])
FEW = {"n_estimators": 10, "random_state": 0}
BY_CODES = {"max_iter": 9, "categorical_features": [3]}
CASES = [
    (ensemble.RandomForestClassifier(**FEW), WITH_MISSING, CODES),
    (ensemble.RandomForestRegressor(**FEW), X, np.column_stack([SCORES, CODES])),
    (ensemble.ExtraTreesClassifier(**FEW), X, CODES == 2),
    (ensemble.ExtraTreesRegressor(**FEW), WITH_MISSING, SCORES),
    (ensemble.GradientBoostingClassifier(**FEW), X, CODES),
    (ensemble.GradientBoostingRegressor(**FEW), X, SCORES),
    (ensemble.HistGradientBoostingClassifier(max_iter=9), WITH_MISSING, CODES),
    (ensemble.HistGradientBoostingClassifier(**BY_CODES), WITH_CODES, CODES),
    (ensemble.HistGradientBoostingRegressor(max_iter=9, loss="poisson"), X, np.exp(SCORES)),
    (
        ensemble.HistGradientBoostingRegressor(**BY_CODES),
        WITH_CODES,
        SCORES + (WITH_CODES[:, 3] % 2 == 0),
    ),
]


@pytest.mark.parametrize(("model", "rows", "y"), CASES)
def test_treelite_predicts_as_we_do(model, rows, y):
    model.fit(rows[:300], y[:300])
    expected = getattr(model, "predict_proba", model.predict)(rows)
    imported = treelite.sklearn.import_model(to_sklearn(model))
    actual = treelite.gtil.predict(imported, rows)
    if hasattr(model, "decision_function"):  # treelite's softmax rounds to float32 on the way
        assert_allclose(actual.reshape(expected.shape), expected, atol=1e-6)
        expected = model.decision_function(rows)
        actual = treelite.gtil.predict(imported, rows, pred_margin=True)
    assert_allclose(actual.reshape(expected.shape), expected, atol=1e-12)
