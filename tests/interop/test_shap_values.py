"""Our SHAP values beside those of the shap library, and our result in its plots."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import shap
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, linear_model, tree

from fastml.inspection import shap_interaction_values, shap_values
from fastml.tree import DecisionTreeRegressor
from tests.tables import mixed, noisy

X, CLASSES, SCORES = noisy(300, n_columns=6, n_classes=3)
X = X.astype(np.float32).astype(float)  # shap rounds rows to float32
FEW = {"n_estimators": 5, "random_state": 0}


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (tree.DecisionTreeRegressor(random_state=0), SCORES),
        (ensemble.RandomForestClassifier(**FEW), CLASSES),
        (ensemble.ExtraTreesClassifier(**FEW), CLASSES % 2),
        (ensemble.GradientBoostingClassifier(**FEW), CLASSES % 2),
        (ensemble.HistGradientBoostingRegressor(max_iter=5), SCORES),
        (ensemble.HistGradientBoostingClassifier(max_iter=5), CLASSES),
    ],
)
def test_trees_have_shaps_values_and_shapes(model, y):
    model.fit(X, y)
    explainer = shap.TreeExplainer(model)
    theirs, ours = explainer(X[:20]), shap_values(model, X[:20])
    assert_allclose(ours.values, theirs.values, atol=1e-10, strict=True)
    assert_allclose(ours.base_values, theirs.base_values, atol=1e-10, strict=True)
    pairs = shap_interaction_values(model, X[:5]).values
    assert_allclose(pairs, explainer.shap_interaction_values(X[:5]), atol=1e-10, strict=True)


def test_a_background_gives_shaps_interventional_values():
    model = ensemble.RandomForestRegressor(max_depth=6, **FEW).fit(X[:200], SCORES[:200])
    theirs = shap.TreeExplainer(model, X[200:260])(X[260:])
    ours = shap_values(model, X[260:], background=X[200:260])
    assert_allclose(ours.values, theirs.values, atol=1e-6)  # it holds the leaves in float32
    assert_allclose(ours.base_values, theirs.base_values, atol=1e-6)


def test_a_linear_model_has_shaps_values():
    model = linear_model.LogisticRegression().fit(X, CLASSES)
    theirs = shap.LinearExplainer(model, X[:60])(X[60:])
    ours = shap_values(model, X[60:], background=X[:60])
    assert_allclose(ours.values, theirs.values, atol=1e-12, strict=True)
    assert_allclose(ours.base_values, theirs.base_values, atol=1e-12, strict=True)


def test_values_add_up_at_a_depth_where_shaps_do_not(random):
    rows = np.eye(90)
    model = tree.DecisionTreeRegressor(random_state=0).fit(rows, random.normal(size=90))
    assert model.get_depth() == 89
    ours = shap_values(model, rows)
    assert_allclose(ours.values.sum(axis=1) + ours.base_values, model.predict(rows), atol=1e-12)
    theirs = shap.TreeExplainer(model)(rows, check_additivity=False)
    assert abs(theirs.values.sum(axis=1) + theirs.base_values - model.predict(rows)).max() > 1e-3


def test_the_result_converts_and_plots():
    model = ensemble.RandomForestClassifier(**FEW).fit(X, np.array(["a", "b", "c"])[CLASSES])
    ours = shap_values(model, X[:6])  # as many rows as features
    theirs = ours.to_shap()
    assert isinstance(theirs, shap.Explanation)
    assert_array_equal(theirs[:, "x2", "b"].values, ours.values[:, 2, 1])
    assert_array_equal(ours[4].to_shap().values, theirs[4].values)
    assert shap_interaction_values(model, X[:2]).to_shap()[0].shape == (6, 6, 3)
    shap.plots.beeswarm(theirs[:, :, 1], show=False)
    shap.plots.waterfall(theirs[0, :, 1], show=False)
    shap.plots.waterfall(ours[0].for_output("b").to_shap(), show=False)
    plt.close("all")


@pytest.mark.filterwarnings("ignore:invalid value encountered in:RuntimeWarning")  # shap's NaN
def test_text_and_missing_values_are_drawn_by_shap():
    frame, _, scores = mixed(100)
    frame = frame.astype({"age": "Float64"})  # whose missing value is pandas' NA
    ours = shap_values(DecisionTreeRegressor(max_depth=4).fit(frame, scores), frame)
    theirs = ours.to_shap()
    assert theirs[:, "shop"].data.tolist() == frame["shop"].fillna("missing").tolist()
    assert "missing" not in ours.data[:, 1].tolist()
    shap.plots.scatter(theirs[:, "shop"], color=theirs, show=False)
    shap.plots.scatter(theirs[:, "age"], color=theirs[:, "size"], show=False)
    plt.close("all")
