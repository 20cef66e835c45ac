"""Whole models, as projects have them. Each is a fit, a question and its rows, as in `MODELS`."""

import numpy as np
import pandas as pd
from sklearn import model_selection, preprocessing
from sklearn.pipeline import Pipeline, make_pipeline

import fastml
from tests.estimators import answers

_ROWS = np.random.default_rng(0).normal(size=(40, 3)).round(2)
_LABELS = np.where(_ROWS[:, 0] + _ROWS[:, 1] > 0, "≥ 50 $", "less")


def _named(X):
    return pd.DataFrame(X, columns=["age", "$gain$", "höhe"])


def _scaled_search():
    """Format 1 could hold this."""
    steps = [("scale", preprocessing.StandardScaler()), ("model", fastml.naive_bayes.GaussianNB())]
    search = fastml.model_selection.GridSearchCV(
        Pipeline(steps).set_output(transform="pandas"),
        {"scale": [preprocessing.MinMaxScaler(), preprocessing.RobustScaler()]},
        scoring=["accuracy", "roc_auc"],
        refit="roc_auc",
        cv=model_selection.RepeatedKFold(
            n_splits=2, n_repeats=1, random_state=np.random.RandomState(0)
        ),
    )
    search.trained_on = np.arange(3)
    return make_pipeline(preprocessing.StandardScaler().set_output(transform="pandas"), search).fit(
        _named(_ROWS), _LABELS
    )


def _ask_scaled_search(model, X):
    search = model[-1]
    return answers(model, _named(X)) | {
        "predict 0": model.predict(_named(X)).astype(str),
        "score": np.array(model.score(_named(X), _LABELS)),
        "trained_on": search.trained_on,
        "ranks": search.cv_results_["rank_test_accuracy"],
        "names": model[0].transform(_named(X)).columns.to_numpy(str),
    }


PROJECTS = {"scaled_search": (_scaled_search, _ask_scaled_search, _ROWS)}
