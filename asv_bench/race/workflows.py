"""The jobs around a model: preparing a frame, searches, paths, and a whole script."""

import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
from sklearn.pipeline import make_pipeline

from asv_bench.benchmarks._data import data_file, real_frame, real_table, table, text_frame
from asv_bench.race.jobs import REAL, SCIKIT_LEARN, fit_job, job
from asv_bench.race.work import accuracy, held_out_score

LETTER = REAL["letter"][0]
MAGIC = functools.partial(real_table, "magic")


def housing():
    """Return its target in standard deviations, which suit the default C."""
    X, y, X_test, y_test = real_table("california_housing", classes=False)
    return X, y / y.std(), X_test, y_test / y.std()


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


def correlated_columns(n_rows=5000, n_columns=2000, correlation=0.6, n_used=20):
    """Return columns that are correlated with their neighbours, and a target of a few of them."""
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, n_columns))
    for j in range(1, n_columns):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    used = random.choice(n_columns, n_used, replace=False)
    return X, X[:, used] @ random.standard_normal(n_used) + random.standard_normal(n_rows)


def project(find):
    """The time includes starting Python, importing, and reading the file."""
    is_ours = find("model_selection.GridSearchCV").__module__.startswith("fastml.")
    script = Path(__file__).with_name("project.py")
    launcher = ["-m", "fastml"] if is_ours else []
    command = [sys.executable, *launcher, script, data_file("adult.csv.gz")]
    return (
        lambda: subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout,
        lambda printed: float(printed.split()[-1]),
    )


def search_job(load, path, grid, **settings):
    return job(search, load, path, grid, quality="accuracy", peers=SCIKIT_LEARN, **settings)


def chosen_alpha(model, *_):
    return model.alpha_


def n_support_vectors(model, *_):
    return len(model.support_)


WORKFLOWS = {
    "project": job(project, quality="AUC", peers=SCIKIT_LEARN),
    "prepare": job(prepare, 12, quality="mean size", peers=SCIKIT_LEARN),
    "serve": job(serve, 200, quality="mean probability", peers=SCIKIT_LEARN),
    "search-svc": search_job(LETTER, "svm.SVC", {"C": [1, 10, 100], "gamma": [0.03, 0.1]}),
    "search-boosting": search_job(
        functools.partial(real_frame, "adult"),
        "ensemble.HistGradientBoostingClassifier",
        {"max_iter": [50, 100, 200], "max_leaf_nodes": [8, 31]},
        early_stopping=False,
    ),
    "search-knn": search_job(
        LETTER,
        "neighbors.KNeighborsClassifier",
        {"n_neighbors": [1, 3, 5, 9, 15, 25], "weights": ["uniform", "distance"]},
    ),
    "lasso-cv": fit_job(
        correlated_columns, "linear_model.LassoCV", chosen_alpha, "alpha", n_jobs=-1
    ),
    "logistic-cv": fit_job(
        functools.partial(table, 200_000, 64),
        "linear_model.LogisticRegressionCV",
        accuracy,
        "accuracy",
        n_jobs=-1,
    ),
    "sgd": fit_job(
        functools.partial(table, 1_000_000, 32),
        "linear_model.SGDClassifier",
        accuracy,
        "accuracy",
        max_iter=5,
        tol=None,
        random_state=0,
    ),
    "nu-svc": fit_job(MAGIC, "svm.NuSVC", held_out_score, "accuracy"),
    "nu-svr": fit_job(housing, "svm.NuSVR", held_out_score, "R²"),
    "one-class-svm": fit_job(MAGIC, "svm.OneClassSVM", n_support_vectors, "support vectors"),
}
