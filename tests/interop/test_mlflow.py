"""MLflow's scikit-learn flavour, in a temporary folder. No tracking server is used."""

import os

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # it is read on import

import mlflow.pyfunc
import mlflow.sklearn
import pandas as pd
import pytest
from mlflow.models import infer_signature
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastml
from tests.convert.checks import assert_close, assert_same_answers, table

X, CODES, _, QUERIES = table()
X, QUERIES = (pd.DataFrame(rows, columns=list("abcde")) for rows in (X, QUERIES))


@pytest.fixture(autouse=True)
def _in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


def save(model, **options):
    # Without requirements, MLflow infers them in a process of its own, which takes seconds.
    mlflow.sklearn.save_model(model, "model", pip_requirements=["scikit-learn"], **options)


def test_a_converted_pipeline_needs_no_trusted_types():
    steps = fastml.decomposition.PCA(3), fastml.linear_model.LogisticRegression()
    ours = make_pipeline(StandardScaler(), *steps).fit(X, CODES)
    signature = infer_signature(X, ours.predict(X))
    save(fastml.to_sklearn(ours), serialization_format="skops", signature=signature)
    assert_close(mlflow.pyfunc.load_model("model").predict(QUERIES), ours.predict(QUERIES))
    assert_same_answers(fastml.from_sklearn(mlflow.sklearn.load_model("model")), ours, QUERIES)


@pytest.mark.parametrize("convert", [fastml.to_sklearn, lambda model: model])
def test_a_pickled_forest_serves_probabilities(convert):
    ours = fastml.ensemble.RandomForestClassifier(3, random_state=0).fit(X, CODES)
    save(convert(ours), serialization_format="cloudpickle", pyfunc_predict_fn="predict_proba")
    assert_close(mlflow.pyfunc.load_model("model").predict(QUERIES), ours.predict_proba(QUERIES))
    assert type(mlflow.sklearn.load_model("model")) is type(convert(ours))
