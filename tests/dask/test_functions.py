"""Functions take their Dask arguments from one computation."""

import inspect

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastml import metrics, stats, tree
from tests.dask.restless import Restless

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({"y": np.arange(90) % 2, "weight": 1.0 + np.arange(90) % 5})
FRAME["score"] = (FRAME.y + 2 * RANDOM.random(90)) / 3
FRAME["predicted"] = (FRAME.score > 0.5).astype(int)
COLUMNS = {
    **dict.fromkeys(["y", "y_true", "labels_true", "second"], "y"),
    **dict.fromkeys(["x", "y_pred", "labels_pred", "first"], "predicted"),
    **dict.fromkeys(["y_score", "y_proba"], "score"),
    "sample_weight": "weight",
    "qid": "weight",
}
FUNCTIONS = [
    function
    for module in (metrics, stats, tree)
    for function in (getattr(module, name) for name in module.__all__)
    if inspect.isfunction(function)
    and next(iter(inspect.signature(function).parameters)) in ("y_true", "labels_true", "x", "y")
]


def call(function, rows):
    names = inspect.signature(function).parameters.keys()
    given = {name: rows[COLUMNS[name]] for name in names & COLUMNS.keys()}
    if "y_proba" in given:
        del given["y_pred"]
    settings = {"beta": 2, "cost_matrix": [[0, 1], [2, 0]]}
    found = function(**given, **{name: settings[name] for name in names & settings.keys()})
    return np.hstack([np.ravel(part) for part in (found if isinstance(found, tuple) else [found])])


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_labels_meet_their_predictions(function):
    assert_allclose(call(function, Restless(FRAME).rows), call(function, FRAME))


@pytest.mark.parametrize(
    "function", [metrics.silhouette_score, metrics.dunn_score, metrics.davies_bouldin_score]
)
def test_rows_meet_their_clusters(function):
    rows = Restless(FRAME).rows
    assert function(rows[["score"]], rows.y) == pytest.approx(function(FRAME[["score"]], FRAME.y))
