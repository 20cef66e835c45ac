"""A new process that imports, fits 2,000 rows and predicts, with a warm or an empty JIT cache."""

import os
import subprocess
import sys
import tempfile
import time

MODELS = {
    "kmeans": ("cluster", "KMeans(8, random_state=0)"),
    "knn": ("neighbors", "KNeighborsClassifier()"),
    "svc": ("svm", "SVC()"),
    "linear-svc": ("svm", "LinearSVC()"),
    "perceptron": ("linear_model", "Perceptron()"),
    "logistic": ("linear_model", "LogisticRegression()"),
    "least-squares": ("linear_model", "LinearRegression()"),
    "tree": ("tree", "DecisionTreeClassifier()"),
    "forest": ("ensemble", "RandomForestClassifier(n_jobs=-1)"),
    "boosting": ("ensemble", "HistGradientBoostingClassifier()"),
    "gmm": ("mixture", "GaussianMixture(4, random_state=0)"),
    "gaussian-nb": ("naive_bayes", "GaussianNB()"),
    "mlp": ("neural_network", "MLPClassifier(n_iter_no_change=1, tol=0.01)"),
    "dbscan": ("cluster", "DBSCAN(3.0)"),
    "ward": ("cluster", "AgglomerativeClustering()"),
}
PROGRAM = """
import numpy as np
from {library} import {module}
X = np.random.default_rng(0).normal(size=(2000, 16))
model = {module}.{model}.fit(X, X[:, 0] > 0)
model.predict(X) if hasattr(model, "predict") else model.labels_
"""


def seconds_to_run(name, cache, library="fastml"):
    """Return the wall time of the whole process, with this folder as the JIT cache."""
    module, model = MODELS[name]
    program = PROGRAM.format(library=library, module=module, model=model)
    start = time.perf_counter()
    environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
    return time.perf_counter() - start


class Startup:
    params = (list(MODELS),)
    param_names = ("model",)
    unit = "seconds"

    def track_cold(self, name):
        with tempfile.TemporaryDirectory() as cache:
            return seconds_to_run(name, cache)

    def track_warm(self, name):
        with tempfile.TemporaryDirectory() as cache:
            return min(seconds_to_run(name, cache) for _ in range(4))
