"""Every estimator exports or is refused by name, and a graph's interface is as documented."""

import json
import os
import pickle
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import StandardScaler

import fastml
from fastml import ensemble, hmm, linear_model, manifold, neighbors, svm, tree
from tests.estimators import CASES, COMBINERS, METHODS, Case, sample
from tests.interop.onnx_graphs import Exported, assert_exports, numbers
from tests.saving.models import GOLDEN

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

REFUSED = {
    "TSNE",
    "UMAP",
    *("AODE", "SPODE", "TAN", "ART", "NearestNeighbors", "ValueDifferenceMetric"),
    "HDBSCAN",
    *("SpectralClustering", "SpectralEmbedding"),
    *("AgglomerativeClustering", "DBSCAN", "DivisiveClustering", "ClassicalMDS", "MDS"),
}
ALL = [*CASES, *(Case(model, None) for model in COMBINERS)]
EXPORTED = [case for case in ALL if case.name not in REFUSED]


def each_case(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


@each_case(EXPORTED)
def test_a_graph_answers_as_its_model(case):
    X, y = sample(case, 150)
    model = case.new().fit(X[:90], y[:90])
    before = pickle.dumps(model)
    exported = Exported(model, X[:2])
    assert pickle.dumps(model) == before
    exported.assert_agrees(X)
    exported.assert_agrees(X[100:101])
    assert all(len(output) == 0 for output in exported.run(X[:0]).values())
    methods = [method for method in METHODS[:4] if hasattr(model, method)]
    assert exported.outputs == (methods[:-1] if "Vot" in case.name else methods)


@each_case([case for case in EXPORTED if is_classifier(case.estimator)])
def test_two_classes_of_text(case):
    X, y = sample(case, 150)
    labels = np.array(["no", "yes", "no"])[y]
    assert_exports(case.new().fit(X[:90], labels[:90]), X)


@each_case([case for case in EXPORTED if case.shift_invariant])
def test_time_stamps(case):
    X, y = sample(case, 150)
    X += 1.7e9
    assert_exports(case.new().fit(X[:90], y[:90]), X, tolerance=1e-6)


@each_case([case for case in EXPORTED if (GOLDEN / "1" / f"{case.name}.fastml").exists()])
def test_a_file_of_format_1(case):
    X, _ = sample(case, 30, 3)
    assert_exports(fastml.load(GOLDEN / "1" / f"{case.name}.fastml"), X)


@each_case([case for case in ALL if case.name in REFUSED])
def test_a_class_without_a_graph_is_refused_by_name(case):
    with pytest.raises(ValueError, match=rf"{case.name} cannot be exported.*Trees, forests"):
        fastml.to_onnx(case.new(), sample(case)[0])


def test_umap_is_refused_with_the_reason():
    with pytest.raises(ValueError, match="magnifies rounding"):
        fastml.to_onnx(manifold.UMAP(), numbers()[0])


@pytest.mark.parametrize("dtype", ["f4", ">f8", "i8", "i4", "u1", "?"])
def test_the_input_has_the_dtype_of_the_sample(dtype):
    X, y, _ = numbers()
    X = (X * 3).clip(0).astype(dtype)
    exported = Exported(linear_model.LogisticRegression().fit(X, y), X)
    exported.assert_agrees(X.astype(X.dtype.newbyteorder("=")), 1e-6 if dtype == "f4" else 1e-11)
    assert exported.session.get_inputs()[0].shape == ["n_samples", 4]
    assert [each.shape for each in exported.session.get_outputs()] == [
        ["n_samples"],
        ["n_samples", 3],
        ["n_samples", 3],
    ]


@pytest.mark.parametrize("container", [np.ndarray.tolist, sparse.coo_array, np.asfortranarray])
def test_any_matrix_gives_one_dense_input(container):
    X, y, _ = numbers()
    Exported(svm.SVC().fit(container(X), y), container(X)).assert_agrees(X)


@pytest.mark.parametrize("library", [pd, pl])
def test_columns_keep_their_names(library):
    X, y, _ = numbers()
    names = ["predict", "Gemm_7", "price in $", "größe/m²"]
    frame = library.DataFrame(dict(zip(names, X.T, strict=True)))
    model = linear_model.LogisticRegression().fit(frame, y)
    exported = Exported(model, frame)
    assert list(exported.inputs) == names
    assert exported.run(frame)["predict_"].tolist() == model.predict(frame).tolist()


def test_an_array_of_objects_has_an_input_for_each_column():
    X = np.array([["a", 1.5], ["b", 2.5], [None, np.nan], ["a", 0.5]], object)
    model = tree.DecisionTreeClassifier().fit(X, [0, 1, 2, 3])
    feeds = {"x0": X[:, 0], "x1": X[:, 1].astype(float)}
    assert Exported(model, X).session.run(["predict"], feeds)[0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "classes", [[False, True], [-5, 2**62], [1.0, 4.0], ["é", "日本"], np.array([3, 200], "u1")]
)
def test_labels_are_the_users_own(classes):
    X, y, _ = numbers(2)
    model = tree.DecisionTreeClassifier().fit(X, np.take(classes, y == "b"))
    exported = assert_exports(model, X)
    assert exported.run(X)["predict"].dtype in (model.classes_.dtype, object)
    metadata = exported.session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == list(classes)


@pytest.mark.parametrize(
    ("model", "value", "message"),
    [
        (linear_model.LogisticRegression(), np.nan, "LogisticRegression takes no NaN"),
        (neighbors.KNeighborsClassifier(), -np.inf, "takes no NaN or infinity"),
        (tree.DecisionTreeClassifier(), np.inf, "DecisionTreeClassifier takes no infinity"),
    ],
)
def test_a_value_that_the_model_refuses_fails_the_run(model, value, message):
    X, y, _ = numbers()
    exported = Exported(clone(model).fit(X, y), X)
    X[7, 2] = value
    with pytest.raises(Exception, match=message):
        exported.run(X)


def test_constants_that_float32_takes_for_0_or_1_are_kept():
    X, _, y = numbers()
    assert_exports(linear_model.Ridge().fit(X, y * 1e-60), X)
    column = np.array([[-1], [1 + 2e-8]])
    assert_exports(StandardScaler().fit(column), column, tolerance=0)


def test_a_costly_graph_is_checked_on_fewer_rows(monkeypatch):
    X, _, y = numbers()
    monkeypatch.setattr("fastml._onnx.samples.MAX_WORK", 10 * X.size)
    model = neighbors.KNeighborsRegressor().fit(X, y)
    model._neighbours_and_weights = lambda X: (np.zeros((len(X), 1), int), np.ones((len(X), 1)))
    with pytest.raises(ValueError, match="of the 10 rows that were checked"):
        fastml.to_onnx(model, X)


def test_bad_arguments_are_named():
    X, y, _ = numbers()
    model = tree.DecisionTreeClassifier()
    with pytest.raises(NotFittedError):
        fastml.to_onnx(model, X)
    model.fit(X, y)
    with pytest.raises(TypeError, match="a fitted estimator, and then a sample"):
        fastml.to_onnx(X, model)
    with pytest.raises(ValueError, match="has 3 features"):
        fastml.to_onnx(model, X[:, :3])
    with pytest.raises(ValueError, match="a matrix or a frame"):
        fastml.to_onnx(model, X[0])
    with pytest.raises(ValueError, match="0 sample"):
        fastml.to_onnx(model, X[:0])
    with pytest.raises(ValueError, match="GaussianHMM cannot be exported"):
        fastml.to_onnx(hmm.GaussianHMM(), X)
    dates = np.array(["2020-01-01", "2021-01-01"], "M8[D]")[(y == "a").astype(int)]
    with pytest.raises(ValueError, match="all text or all numbers"):
        fastml.to_onnx(model.fit(X, dates), X)


def test_a_dask_sample_is_refused():
    import dask.array

    X, y, _ = numbers()
    with pytest.raises(TypeError, match="Compute a few rows"):
        fastml.to_onnx(tree.DecisionTreeClassifier().fit(X, y), dask.array.from_array(X))


def test_a_subclass_exports_unless_it_predicts_otherwise():
    class Renamed(ensemble.RandomForestRegressor):
        pass

    class Clipped(Renamed):
        def predict(self, X):
            return super().predict(X).clip(0, 100)

    class Shifted(Renamed):
        def _values(self, X):
            return super()._values(X) + 1e-4

    X, _, y = numbers()
    assert_exports(Renamed(3).fit(X, y), X)
    with pytest.raises(ValueError, match=r"Clipped cannot .* its predict is Python code"):
        fastml.to_onnx(Clipped(3).fit(X, y), X)
    with pytest.raises(ValueError, match="predict differs from the model's on 200 of the 200 rows"):
        fastml.to_onnx(Shifted(3).fit(X, y), X)


def test_exporting_turns_off_onnxruntimes_telemetry(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    with pytest.raises(TypeError):  # before any session is made
        fastml.to_onnx(None, None)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("fastml._onnx.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"needs onnx.*pip install 'fastml-numba\[onnx\]'"):
        fastml.to_onnx(tree.DecisionTreeClassifier(), [[0]])
