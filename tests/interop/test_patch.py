"""Under the patch, a script's models go to shap and skl2onnx, and hmmlearn and IPython follow."""

import hmmlearn.hmm
import imblearn.ensemble
import numpy as np
import onnxruntime
import pytest
import shap
import skl2onnx
import sklearn
from skl2onnx.common.data_types import FloatTensorType

import fastml
from tests.patch.conftest import patched  # noqa: F401
from tests.processes import run_python

pytestmark = pytest.mark.usefixtures("patched")
X = np.random.default_rng(0).normal(size=(80, 3)).astype(np.float32).astype(float)
Y = (X[:, 0] + X[:, 1] > 0).astype(int)


def forest():
    model = sklearn.ensemble.RandomForestClassifier(3, max_depth=3, random_state=0)
    assert type(model) is fastml.ensemble.RandomForestClassifier
    return model


@pytest.mark.parametrize(
    "explainer",
    [
        lambda model: shap.TreeExplainer(model),
        lambda model: shap.TreeExplainer(model=model, data=X),
        lambda model: shap.Explainer(model),
        lambda model: shap.Explainer(model, X),
    ],
)
def test_shap_explains_a_forest(explainer):
    model = forest().fit(X, Y)
    found = explainer(model)(X[:5])
    total = found.values.sum(axis=1) + found.base_values
    np.testing.assert_allclose(total, model.predict_proba(X[:5]), atol=1e-6)


@pytest.mark.parametrize("name", ["RandomForestRegressor", "GradientBoostingRegressor"])
def test_shap_explains_trees_on_time_stamps_exactly_or_is_refused(name):
    stamps = 1.7e9 + X
    model = getattr(sklearn.ensemble, name)(n_estimators=3, random_state=0).fit(stamps, X[:, 0])
    with pytest.raises(ValueError, match=r"column 0 .* float32"):
        shap.Explainer(model, stamps)
    found = shap.Explainer(model)(stamps[:5])
    expected = fastml.inspection.shap_values(model, stamps[:5])
    np.testing.assert_allclose(found.values, expected.values, atol=1e-6)
    np.testing.assert_allclose(found.base_values.ravel(), expected.base_values, atol=1e-6)


def test_shap_explains_a_linear_model():
    model = sklearn.linear_model.LogisticRegression().fit(X, Y)
    found = shap.Explainer(model, X)(X[:5])
    np.testing.assert_allclose(found.values, model.coef_ * (X[:5] - X.mean(axis=0)), atol=1e-12)


def test_a_refusal_reaches_the_user_of_shap():
    with pytest.raises(ValueError, match="C45Classifier cannot be converted"):
        shap.Explainer(fastml.tree.C45Classifier().fit(X, Y))


@pytest.mark.parametrize(
    "model",
    [
        fastml.ensemble.HistGradientBoostingClassifier(max_iter=2, categorical_features=[2]),
        fastml.ensemble.GradientBoostingClassifier(n_estimators=2, loss="exponential"),
    ],
)
def test_what_shap_would_misread_is_refused(model):
    with pytest.raises(ValueError, match=r"shap misreads .* fastml\.inspection\.shap_values"):
        shap.TreeExplainer(model.fit(X > 0, Y))


def probabilities(graph):
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    return session.run(None, {"X": X.astype(np.float32)})[1]


@pytest.mark.parametrize("key", [id, type])
def test_skl2onnx_keeps_the_options_of_a_step(key):
    model = sklearn.pipeline.make_pipeline(sklearn.preprocessing.Normalizer(), forest()).fit(X, Y)
    options = {key(model[-1]): {"zipmap": False}}
    graph = skl2onnx.to_onnx(model, X[:1].astype(np.float32), options=options)
    np.testing.assert_allclose(probabilities(graph), model.predict_proba(X), atol=1e-6)


def test_skl2onnx_takes_a_tree_that_splits_two_values_of_one_float32():
    rows = X.copy()
    rows[:2] = [[0.1, 0, 0], [0.1 + 1e-12, 0, 0]]
    model = sklearn.tree.DecisionTreeClassifier().fit(rows, rows[:, 0] > 0.1)
    graph = skl2onnx.to_onnx(model, X[:1].astype(np.float32), options={"zipmap": False})
    np.testing.assert_array_equal(probabilities(graph), model.predict_proba(X))


def test_convert_sklearn():
    model = sklearn.linear_model.LogisticRegression().fit(X, Y)
    types, options = [("X", FloatTensorType([None, 3]))], {id(model): {"zipmap": False}}
    graph = skl2onnx.convert_sklearn(model, "line", types, options=options)
    np.testing.assert_allclose(probabilities(graph), model.predict_proba(X), atol=1e-6)


def test_without_the_patch_they_are_as_they_were():
    model = forest().fit(X, Y)
    fastml.unpatch_sklearn()
    with pytest.raises(ValueError, match="not yet supported"):
        shap.TreeExplainer(model)
    with pytest.raises(RuntimeError, match="Unable to find a shape calculator"):
        skl2onnx.to_onnx(model, X[:1])


def test_hmmlearn():
    assert hmmlearn.hmm.GaussianHMM is fastml.hmm.GaussianHMM
    assert hmmlearn.hmm.CategoricalHMM is fastml.hmm.CategoricalHMM
    assert hmmlearn.hmm.GMMHMM.__module__ == "hmmlearn.hmm"


def test_a_library_that_subclasses_scikit_learn_keeps_working():
    model = imblearn.ensemble.BalancedRandomForestClassifier(3, random_state=0).fit(X, Y)
    assert type(model.estimators_[0]).__module__.startswith("sklearn.")


def test_ipython(tmp_path):
    code = """
        from IPython.core.interactiveshell import InteractiveShell
        for magic in ("%load_ext", "%unload_ext"):
            cell = f"{magic} fastml\\nfrom sklearn.svm import SVC\\nprint(SVC.__module__)"
            InteractiveShell.instance().run_cell(cell).raise_error()
    """
    assert run_python(code, IPYTHONDIR=tmp_path).split() == [
        "fastml.svm._svc",
        "sklearn.svm._classes",
    ]
