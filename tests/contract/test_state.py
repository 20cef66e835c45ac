"""An estimator is its parameters and its declared state, and nothing else."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator

from fastml.svm import SVC
from tests.estimators import answers, assert_same, for_each, sample


def through_plain_data(value):
    """Copy a value by way of JSON and raw bytes, so that no other object can come along."""
    if isinstance(value, np.ndarray):
        return np.frombuffer(value.tobytes(), value.dtype).reshape(value.shape)
    if isinstance(value, list):
        return [through_plain_data(item) for item in value]
    if isinstance(value, BaseEstimator) or sparse.issparse(value):
        return value
    return json.loads(json.dumps(value))


@for_each()
def test_rebuilt_from_declared_state(case):
    X, y = sample(case)
    X = pd.DataFrame(X, columns=list("abcde"))
    model, rebuilt = case.new().fit(X, y), case.new()
    rebuilt._import_state({k: through_plain_data(v) for k, v in model._export_state().items()})
    assert vars(rebuilt).keys() == vars(model).keys()
    assert_same(answers(rebuilt, X), answers(model, X))


def damaged_versions(state):
    for name, value in state.items():
        if isinstance(value, np.ndarray):
            yield {**state, name: value[None]}
            if name == "classes_":  # any labels will do
                continue
            yield {**state, name: value.astype(str)}
            if value.dtype.kind == "i" and value.size and name not in ("n_iter_", "_steps"):
                yield {**state, name: value + 10**6}
                yield {**state, name: value - 10**6}
    yield {"schema": state["schema"]}
    yield {**state, "stranger_": 1}
    yield {**state, "schema": {**state["schema"], "n_columns": 99}}


@for_each()
def test_damaged_state_is_refused(case):
    for state in damaged_versions(case.new().fit(*sample(case))._export_state()):
        with pytest.raises(ValueError, match=r"damaged|no fitted attribute|points outside"):
            case.new()._import_state(state)


@for_each()
def test_refitting_forgets_the_old_model(case):
    X, y = sample(case)
    model = case.new().fit(pd.DataFrame(X[:, :2], columns=["a", "b"]), y).fit(X, y)
    fresh = case.new().fit(X, y)
    assert vars(model).keys() == vars(fresh).keys()
    assert_same(answers(model, X), answers(fresh, X))


def test_an_assigned_array_becomes_the_model():
    X, y = [[0.0], [1.0], [3.0], [4.0]], [0, 0, 1, 1]
    model = SVC().fit(X, y)
    outputs = model.decision_function(X) - model.intercept_
    model.dual_coef_, model.intercept_ = (2 * model.dual_coef_).tolist(), 5
    np.testing.assert_allclose(model.decision_function(X), 2 * outputs + 5)
    model.dual_coef_ = model.dual_coef_[:, 1:]
    for _ in range(2):
        with pytest.raises(ValueError, match="dual_coef_ of SVC is damaged"):
            model.predict(X)
    assert model.fit(X, y).predict(X).tolist() == y
