"""The outlier detectors in ONNX graphs, and under the patch in shap and skl2onnx."""

import numpy as np
import onnxruntime
import pytest
import shap
import skl2onnx
import sklearn
from sklearn.base import clone

from fastml.ensemble import IsolationForest
from fastml.inspection import shap_values
from fastml.neighbors import LocalOutlierFactor
from tests.interop.onnx_graphs import assert_exports
from tests.patch.conftest import patched  # noqa: F401

X = np.random.default_rng(0).normal(size=(101, 3))


def test_a_forests_graph_keeps_time_stamps_nan_infinity_and_ties_with_the_offset():
    rows = np.where(X > 1.5, np.nan, X + np.array([1.7e9, 0, 0]))
    rows[::9, 1], rows[::7, 2] = np.inf, -np.inf
    for contamination in (0.1, 0.2, 0.3, 0.4):
        model = IsolationForest(
            n_estimators=20, max_features=2, contamination=contamination, random_state=0
        ).fit(rows)
        assert (model.decision_function(rows) == 0).any()
        assert_exports(model, rows)


@pytest.mark.parametrize("n_rows", [1, 30])
def test_the_graph_of_a_forest_that_could_not_split_finds_no_outlier(n_rows):
    model = IsolationForest(random_state=0).fit(np.ones((n_rows, 3)))
    assert (assert_exports(model, X).run(X)["predict"] == 1).all()


@pytest.mark.parametrize("p", [1, 2])
def test_a_local_factors_graph_beside_duplicates(p):
    rows = 1.7e9 + np.vstack([X, X[[0] * 9]])
    assert_exports(LocalOutlierFactor(5, p=p, novelty=True).fit(rows), rows + 0.1)


@pytest.mark.usefixtures("patched")
@pytest.mark.parametrize("background", [None, X[:20]])
def test_shap_agrees_with_our_values(background):
    model = sklearn.ensemble.IsolationForest(n_estimators=5, max_features=2, random_state=0).fit(X)
    assert type(model) is IsolationForest
    found = shap.TreeExplainer(model, background).shap_values(X[:9])
    expected = shap_values(model, X[:9], background=background).values
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.usefixtures("patched")
@pytest.mark.parametrize(
    "model", [IsolationForest(n_estimators=3, random_state=0), LocalOutlierFactor(novelty=True)]
)
def test_skl2onnx_takes_them(model):
    training, queries = np.split(X.astype(np.float32), [80])
    model = clone(model).fit(training)
    proto = skl2onnx.to_onnx(model, queries, target_opset={"": 18, "ai.onnx.ml": 3})
    _, scores = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"X": queries})
    np.testing.assert_allclose(scores.ravel(), model.decision_function(queries), atol=1e-5)
