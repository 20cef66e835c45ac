"""Look for cliffs: time fitting and predicting beside scikit-learn, on data of many forms."""

import argparse
import importlib
import json
import subprocess
import sys
import time
import warnings
from itertools import product

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import get_tags
from threadpoolctl import threadpool_limits

import fastml
from asv_bench.benchmarks._data import blobs, table

# A case is a cliff if it takes over so many seconds, and so many times scikit-learn's time.
NOTICEABLE, SLOWER = 0.01, 1.25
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


def _rows(n_rows, n_columns, model):
    if get_tags(model).estimator_type in ("classifier", "regressor"):
        X, y = table(n_rows, max(3, n_columns), get_tags(model).estimator_type == "classifier")
        return X[:, :n_columns].copy(), y
    return blobs(n_rows, n_columns, 8)


def _thinned(X):
    return sparse.csr_matrix(np.where(2.3 * X.std() < X, X, 0))  # about one value in a hundred


# name: (rows, from the model's own number; columns; what becomes of the array)
FORMS = {
    "plain": (lambda n: n, 32, np.asarray),
    "100-rows": (lambda n: 100, 32, np.asarray),
    "10x-rows": (lambda n: 10 * n, 32, np.asarray),
    "2-columns": (lambda n: n, 2, np.asarray),
    "1000-columns": (lambda n: max(500, n // 20), 1000, np.asarray),
    "float32": (lambda n: n, 32, np.float32),
    "fortran": (lambda n: n, 32, np.asfortranarray),
    "frame": (lambda n: n, 32, pd.DataFrame),
    "sparse": (lambda n: max(2000, n // 20), 1000, _thinned),
    "one-thread": (lambda n: n, 32, np.asarray),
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
    (path, n_rows, settings), (rows, n_columns, formed) = MODELS[name], FORMS[form]
    module, _, kind = path.partition(".")
    model = getattr(importlib.import_module(f"{library}.{module}"), kind)(**settings)
    extra = {"random_state": 0, "eps": 0.1 if n_columns == 2 else 1.1 * n_columns**0.5}
    if form == "one-thread":
        extra["n_jobs"] = 1
    model.set_params(**{key: extra[key] for key in extra.keys() & model.get_params()})
    if form == "sparse" and not get_tags(model).input_tags.sparse:
        return {}
    X, y = _rows(rows(n_rows), n_columns, model)
    X, n_threads = formed(X), 1 if form == "one-thread" else None
    with threadpool_limits(n_threads), fastml.thread_limit(n_threads or 2**10):
        found = {"fit": best_time(model.fit, X, y)}
        for method in [m for m in ("predict", "transform") if hasattr(model, m)][:1]:
            found[method] = best_time(getattr(model, method), X)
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
            mark = "  CLIFF" * (taken > max(NOTICEABLE, SLOWER * usual))
            print(f"{name:18}{form:13}{method:10}{1e3 * taken:9.1f} ms{usual / taken:8.2f}x{mark}")


if __name__ == "__main__":
    main()
