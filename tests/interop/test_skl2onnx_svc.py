"""Under the patch, skl2onnx's graph of an SVC has the model's own probabilities."""

import numpy as np
import onnx
import onnxruntime
import pytest
import skl2onnx
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from fastml.ensemble import VotingClassifier
from fastml.svm import SVC
from tests.patch.conftest import patched  # noqa: F401

pytestmark = pytest.mark.usefixtures("patched")
X = np.random.default_rng(0).normal(size=(90, 3)).astype(np.float32)
CODES = np.digitize(X[:, 0] + np.sin(50 * X[:, 1]), [-0.5, 0.5])
ARRAYS = {"zipmap": False}


def svc(**settings):
    return SVC(probability=True, random_state=0, **settings)


def outputs(model, rows=X, **arguments):
    graph = skl2onnx.to_onnx(model, rows[:1], **arguments)
    onnx.checker.check_model(graph)
    return onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"X": rows})


@pytest.mark.parametrize(
    ("y", "kernel", "dtype", "opset"),
    [
        (CODES, "rbf", np.float32, None),
        (CODES, "rbf", np.float32, 12),
        (CODES > 0, "linear", np.float32, 12),
        (np.array(["b", "a", "c"])[CODES], "poly", np.float64, 17),
    ],
)
def test_labels_and_probabilities(y, kernel, dtype, opset):
    model = svc(kernel=kernel).fit(X, y)
    labels, found = outputs(model, X.astype(dtype), options=ARRAYS, target_opset=opset)
    assert_array_equal(labels, model.predict(X))
    assert found.dtype == dtype
    assert_allclose(found, model.predict_proba(X), atol=1e-7)


def test_a_pipeline_gives_a_map_for_each_row():
    model = make_pipeline(MaxAbsScaler(), svc()).fit(X, CODES)
    found = [[row[code] for code in range(3)] for row in outputs(model)[1]]
    assert_allclose(found, model.predict_proba(X), atol=1e-6)


def test_members_of_an_ensemble():
    members = [("a", svc()), ("b", svc(C=9))]
    model = VotingClassifier(members, voting="soft", flatten_transform=False).fit(X, CODES)
    assert_allclose(outputs(model, options=ARRAYS)[1], model.predict_proba(X), atol=1e-6)


@pytest.mark.filterwarnings("ignore::FutureWarning")  # skl2onnx reads `probA_`
def test_raw_scores_are_the_decision_function():
    model = svc().fit(X, CODES)
    _, found = outputs(model, options={**ARRAYS, "raw_scores": True})
    assert_allclose(found, model.decision_function(X), atol=1e-5)


def test_an_opset_that_is_too_old_is_refused():
    with pytest.raises(ValueError, match=r"SVC cannot be exported.*target_opset=12"):
        outputs(svc().fit(X, CODES), target_opset=11)
