"""The work around a model: preparing a frame, searches, and a whole script."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.pipeline import make_pipeline

from asv_bench.benchmarks._data import rare_table
from asv_bench.benchmarks._real_data import data_file, real_frame, real_table, text_frame
from asv_bench.race.job import Goal, Job
from asv_bench.race.peers import IMBALANCED_LEARN


def preparation(find, X, **encoding):
    imputer = find("impute.SimpleImputer")(strategy="median")
    numbers = make_pipeline(imputer, find("preprocessing.StandardScaler")())
    text = find("preprocessing.OneHotEncoder")(handle_unknown="ignore", **encoding)
    return find("compose.ColumnTransformer")(
        [
            ("numbers", numbers, list(X.select_dtypes("number"))),
            ("text", text, list(X.select_dtypes(exclude="number"))),
        ]
    )


def prepare(n_copies, find):
    X, _ = text_frame("adult", n_copies)
    model = preparation(find, X)
    return lambda: model.fit_transform(X), lambda found: abs(found).mean()


def serve(n_calls, find):
    X, y = text_frame("adult")
    booster = find("ensemble.HistGradientBoostingClassifier")(early_stopping=False)
    model = make_pipeline(preparation(find, X, sparse_output=False), booster).fit(X, y)
    rows = [X.iloc[i : i + 1] for i in range(n_calls)]
    return lambda: [model.predict_proba(row)[0, 1] for row in rows], np.mean


def search(load, path, grid, find, **settings):
    X, y, *_ = load()
    model = find("model_selection.GridSearchCV")(find(path)(**settings), grid, n_jobs=-1)
    return lambda: model.fit(X, y), lambda model: model.best_score_


def project(find):
    """The time includes starting Python, importing, and reading the file."""
    is_ours = find("model_selection.GridSearchCV").__module__.startswith("fastml.")
    script = Path(__file__).parent.with_name("project.py")
    launcher = ["-m", "fastml"] if is_ours else []
    command = [sys.executable, *launcher, script, data_file("adult.csv.gz")]
    return (
        lambda: subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout,
        lambda printed: float(printed.split()[-1]),
    )


def oversample(find):
    """The quality is the spread of the new rows."""
    (X, y), sampler = rare_table(100_000, 32), find("imbalance.SMOTE")(random_state=0)
    return lambda: sampler.fit_resample(X, y), lambda found: found[0][len(X) :].std()


LETTER = partial(real_table, "letter")
REAL = {
    "project": Job(
        "a whole script on adult, unchanged, with its imports", project, "AUC", goal=Goal(6)
    ),
    "prepare": Job(
        "adult tiled to 470k rows with text columns: median, scale, one-hot",
        partial(prepare, 12),
        "mean size",
        goal=Goal(6),
    ),
    "serve": Job(
        "200 single rows of adult, through that preparation and a booster",
        partial(serve, 200),
        "mean probability",
    ),
    "search-svc": Job(
        "letter, 3 values of C × 2 of gamma",
        partial(search, LETTER, "svm.SVC", {"C": [1, 10, 100], "gamma": [0.03, 0.1]}),
        "accuracy",
        goal=Goal(10),
    ),
    "search-boosting": Job(
        "adult, `max_iter` 50, 100, 200 × 8 or 31 leaves",
        partial(
            search,
            partial(real_frame, "adult"),
            "ensemble.HistGradientBoostingClassifier",
            {"max_iter": [50, 100, 200], "max_leaf_nodes": [8, 31]},
            early_stopping=False,
        ),
        "accuracy",
        goal=Goal(8),
    ),
    "search-knn": Job(
        "letter, 6 values of k × both weights",
        partial(
            search,
            LETTER,
            "neighbors.KNeighborsClassifier",
            {"n_neighbors": [1, 3, 5, 9, 15, 25], "weights": ["uniform", "distance"]},
        ),
        "accuracy",
        goal=Goal(20),
    ),
}
GENERATED = {}
OTHERS = {
    "smote": Job("100k × 32, a tenth of them rare", oversample, "spread", (IMBALANCED_LEARN,))
}
