"""Look for cliffs: time fitting and predicting beside scikit-learn, on data of many forms."""

import argparse
import importlib
import json
import subprocess
import sys
import time
import warnings
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags
from threadpoolctl import threadpool_limits

import fastml
from asv_bench.benchmarks._data import blobs, table
from asv_bench.benchmarks._real_data import MissingDataError, raw_table

# A case is a cliff if it takes over so many seconds, and longer than scikit-learn.
NOTICEABLE = 0.002
FOREST = {"n_estimators": 20, "n_jobs": -1}
# name: (class, rows, settings). The rows keep scikit-learn near a third of a second.
MODELS = {
    "kmeans": ("cluster.KMeans", 50_000, {"n_clusters": 16, "max_iter": 10, "tol": 0}),
    "minibatch": ("cluster.MiniBatchKMeans", 50_000, {"n_clusters": 16}),
    "dbscan": ("cluster.DBSCAN", 8000, {}),
    "ward": ("cluster.AgglomerativeClustering", 3000, {}),
    "average": ("cluster.AgglomerativeClustering", 3000, {"linkage": "average"}),
    "knn": ("neighbors.KNeighborsClassifier", 8000, {}),
    "svc": ("svm.SVC", 2000, {}),
    "svr": ("svm.SVR", 2000, {}),
    "linear-svc": ("svm.LinearSVC", 50_000, {}),
    "perceptron": ("linear_model.Perceptron", 100_000, {"max_iter": 5, "tol": None}),
    "logistic": ("linear_model.LogisticRegression", 200_000, {}),
    "least-squares": ("linear_model.LinearRegression", 100_000, {}),
    "ridge": ("linear_model.Ridge", 200_000, {}),
    "lasso": ("linear_model.Lasso", 100_000, {"alpha": 0.01}),
    "lda": ("discriminant_analysis.LinearDiscriminantAnalysis", 50_000, {}),
    "pca": ("decomposition.PCA", 200_000, {"n_components": 2}),
    "tree": ("tree.DecisionTreeClassifier", 5000, {}),
    "regression-tree": ("tree.DecisionTreeRegressor", 5000, {}),
    "forest": ("ensemble.RandomForestClassifier", 5000, FOREST),
    "extra-trees": ("ensemble.ExtraTreesClassifier", 10_000, FOREST),
    "adaboost": ("ensemble.AdaBoostClassifier", 3000, {"n_estimators": 20}),
    "gradient-boosting": ("ensemble.GradientBoostingClassifier", 2000, {"n_estimators": 20}),
    "boosting": ("ensemble.HistGradientBoostingClassifier", 10_000, {"max_iter": 20}),
    "gmm": ("mixture.GaussianMixture", 10_000, {"n_components": 4, "max_iter": 5, "tol": 0}),
    "gaussian-nb": ("naive_bayes.GaussianNB", 200_000, {}),
    "bernoulli-nb": ("naive_bayes.BernoulliNB", 200_000, {}),
    "mlp": ("neural_network.MLPClassifier", 10_000, {"max_iter": 5}),
}


def _thinned(X):
    return sparse.csr_matrix(np.where(2.3 * X.std() < X, X, 0))  # about one value in a hundred


def _heavy_tailed(X):
    """Gaussian values become Student's t with two degrees of freedom."""
    return X / np.sqrt(np.random.default_rng(1).exponential(size=X.shape))


def _in_mixed_units(X):
    X[::500] *= 1000
    return X


def generated(model, n_rows, n_columns=32, convert=np.asarray):
    if is_classifier(model) or is_regressor(model):
        X, y = table(n_rows, max(3, n_columns), is_classifier(model))
        return convert(X[:, :n_columns].copy()), y
    X, y = blobs(n_rows, n_columns, 8)
    return convert(X), y


def many_classes(model, n_rows):
    if not is_classifier(model):
        return None
    return blobs(max(1500, n_rows // 25), 32, 100, spread=1)


def raw(name, model, n_rows):
    """A real table in its own units. California housing is the one for regressors."""
    if is_regressor(model) != (name == "california_housing"):
        return None
    try:
        X, y, *_ = raw_table(name, classes=not is_regressor(model))
    except MissingDataError:
        return None
    return X[:n_rows], y[:n_rows]


# Each takes the model and its number of rows, and returns X and y, or None if it does not apply.
FORMS = {
    "plain": generated,
    "100-rows": lambda model, n: generated(model, 100),
    "10x-rows": lambda model, n: generated(model, 10 * n),
    "2-columns": partial(generated, n_columns=2),
    "1000-columns": lambda model, n: generated(model, max(500, n // 20), 1000),
    "float32": partial(generated, convert=np.float32),
    "fortran": partial(generated, convert=np.asfortranarray),
    "frame": partial(generated, convert=pd.DataFrame),
    "sparse": lambda model, n: generated(model, max(2000, n // 20), 1000, _thinned),
    "one-thread": generated,
    "many-classes": many_classes,
    "heavy-tails": partial(generated, convert=_heavy_tailed),
    "mixed-units": partial(generated, convert=_in_mixed_units),
    **{name: partial(raw, name) for name in ("letter", "magic", "shuttle")},
    "housing": partial(raw, "california_housing"),
}


def best_time(work, *given):
    """Return the best of 2 to 5 calls, of which the first may compile."""
    times = []
    while len(times) < 2 or (len(times) < 5 and sum(times[1:]) < 0.2):
        start = time.perf_counter()
        work(*given)
        times.append(time.perf_counter() - start)
    return min(times)


def measure(library, name, form):
    """Return the seconds of each method."""
    path, n_rows, settings = MODELS[name]
    module, _, kind = path.partition(".")
    model = getattr(importlib.import_module(f"{library}.{module}"), kind)(**settings)
    data = FORMS[form](model, n_rows)
    if data is None or (form == "sparse" and not get_tags(model).input_tags.sparse):
        return {}
    X, y = data
    extra = {"random_state": 0, "eps": 0.1 if X.shape[1] == 2 else 1.1 * X.shape[1] ** 0.5}
    if form == "one-thread":
        extra["n_jobs"] = 1
    model.set_params(**{key: extra[key] for key in extra.keys() & model.get_params()})
    n_threads = 1 if form == "one-thread" else None
    with threadpool_limits(n_threads), fastml.thread_limit(n_threads or 2**10):
        found = {"fit": best_time(model.fit, X, y)}
        if hasattr(model, "predict"):
            found["predict"] = best_time(model.predict, X)
        elif hasattr(model, "transform"):
            found["transform"] = best_time(model.transform, X)
    return found


def enter(library, names, forms):
    command = [sys.executable, "-m", __spec__.name, *names, "--forms", *forms, "--alone", library]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--alone", choices=["fastml", "sklearn"], help="print one side, as JSON")
    options = parser.parse_args()
    if unknown := sorted(set(options.models) - set(MODELS)):
        parser.error(f"no model is named {unknown[0]!r}. The models are: {', '.join(MODELS)}")
    warnings.simplefilter("ignore")
    names, forms = options.models or MODELS, options.forms
    if options.alone:
        print(json.dumps([measure(options.alone, *case) for case in product(names, forms)]))
        return
    found = (enter(library, names, forms) for library in ("fastml", "sklearn"))
    for (name, form), ours, theirs in zip(product(names, forms), *found, strict=True):
        for method, usual in theirs.items():
            taken = ours[method]
            mark = "  CLIFF" if taken > max(NOTICEABLE, usual) else ""
            print(f"{name:18}{form:13}{method:10}{1e3 * taken:9.1f} ms{usual / taken:8.2f}x{mark}")


if __name__ == "__main__":
    main()
