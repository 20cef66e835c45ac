"""Whole models, as projects have them. Each is a fit, a question and its rows, as in `MODELS`."""

import numpy as np
import pandas as pd
from scipy import stats
from sklearn import model_selection, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.frozen import FrozenEstimator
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


def _raw(X):
    """Return a frame with text and missing values."""
    towns = np.array(["Köln", "a,b", None, "$x$"], object)[np.digitize(X[:, 1], [-0.5, 0.5, 1])]
    return _named(np.where(X > 1.5, np.nan, X)).assign(town=towns)


def _tuned_table():
    numbers = make_pipeline(fastml.impute.SimpleImputer(), fastml.preprocessing.StandardScaler())
    columns = fastml.compose.make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (fastml.preprocessing.OneHotEncoder(handle_unknown="ignore"), ["town"]),
    )
    search = fastml.model_selection.RandomizedSearchCV(
        make_pipeline(columns, fastml.naive_bayes.GaussianNB()),
        {"gaussiannb__var_smoothing": stats.loguniform(1e-3, 1)},
        n_iter=2,
        cv=2,
        random_state=0,
    ).fit(_raw(_ROWS), _LABELS)
    calibrated = CalibratedClassifierCV(FrozenEstimator(search), cv=2).fit(_raw(_ROWS), _LABELS)
    tuned = model_selection.TunedThresholdClassifierCV(
        calibrated, thresholds=5, cv="prefit", refit=False
    )
    return tuned.fit(_raw(_ROWS), _LABELS)


def _ask_tuned_table(model, X):
    return answers(model, _raw(X)) | {"predict 0": model.predict(_raw(X)).astype(str)}


_MESSAGES = np.array(["WIN £5 now", "call me später", "free $$$ prize, call now", "home now"] * 2)


def _text():
    steps = TfidfVectorizer(ngram_range=(1, 2)), SelectKBest(chi2, k=5)
    model = make_pipeline(*steps, fastml.naive_bayes.MultinomialNB())
    return model.fit(_MESSAGES, ["spam", "ham"] * 4)


PROJECTS = {
    "scaled_search": (_scaled_search, _ask_scaled_search, _ROWS),
    "tuned_table": (_tuned_table, _ask_tuned_table, _ROWS),
    "text": (_text, answers, _MESSAGES),
}
