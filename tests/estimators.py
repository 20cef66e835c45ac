"""The one list of estimators. Whatever is listed here is held to the contract in `contract/`."""

import importlib
from typing import NamedTuple

import numpy as np
import pytest
from sklearn.base import clone, is_regressor
from sklearn.utils.validation import has_fit_parameter

from fastml import cluster, neighbors

DRAWS = "Repeating a row changes the random draws, and weighting it does not."
WEIGHT_EQUIVALENCE = {
    "check_sample_weight_equivalence_on_dense_data": DRAWS,
    "check_sample_weight_equivalence_on_sparse_data": DRAWS,
}
# The checks of scikit-learn that a class fails, and why.
WAIVERS = {
    cluster.KMeans: WEIGHT_EQUIVALENCE,
    cluster.MiniBatchKMeans: WEIGHT_EQUIVALENCE,
}


class Case(NamedTuple):
    estimator: object  # with tiny settings
    slow_settings: dict  # under which 200,000 rows of noise take minutes
    shift_invariant: bool = True  # moving all the rows alike changes no prediction
    scale_invariant: bool = True  # nor does a change of unit in all the columns

    @property
    def name(self):
        return type(self.estimator).__name__

    @property
    def module(self):
        return type(self.estimator).__module__.split(".")[1]

    @property
    def peer(self):
        return getattr(importlib.import_module(f"sklearn.{self.module}"), self.name, None)

    def new(self, **settings):
        return clone(self.estimator).set_params(**settings)


CASES = [
    Case(cluster.KMeans(3, random_state=0), {"n_clusters": 5000, "n_init": 100}),
    Case(
        cluster.MiniBatchKMeans(3, random_state=0),
        {"max_iter": 10**5, "max_no_improvement": None},
    ),
    Case(neighbors.NearestNeighbors(), {"p": 2.5}),
    Case(neighbors.KNeighborsClassifier(), {"p": 2.5}),
    Case(neighbors.KNeighborsRegressor(weights="distance"), {"p": 2.5}),
]
METHODS = ("predict", "predict_proba", "decision_function", "transform", "kneighbors")


def for_each(wanted=lambda case: True):
    cases = [case for case in CASES if wanted(case)]
    return pytest.mark.parametrize("case", cases, ids=[case.name for case in cases])


def takes_weights(case):
    return has_fit_parameter(case.estimator, "sample_weight")


def sample(case, n_rows=90, n_columns=5):
    """Return whole numbers from 0 to 100 in three groups, so that every dtype holds them."""
    random = np.random.default_rng(0)
    groups = np.arange(n_rows) % 3
    X = random.integers(20, 80, (3, n_columns))[groups] + random.normal(0, 9, (n_rows, n_columns))
    X = X.round().clip(0, 100)
    return X, X[:, 0] / 10 + groups if is_regressor(case.estimator) else groups


def answers(model, X):
    """Return all that a fitted model says about some rows, by name."""
    found = {}
    for method in METHODS:
        if hasattr(model, method):
            answer = getattr(model, method)(X)
            parts = answer if isinstance(answer, tuple) else [answer]
            found.update({f"{method} {i}": part for i, part in enumerate(parts)})
    assert found
    return found


def assert_same(found, expected, tolerance=0.0):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        if tolerance and value.dtype.kind == "f":
            limit = tolerance * np.abs(value).max()
            np.testing.assert_allclose(found[name], value, rtol=0, atol=limit, err_msg=name)
        else:
            np.testing.assert_array_equal(found[name], value, err_msg=name)
