"""Beyond memory, beyond one process, and on disk."""

import multiprocessing
import pickle
import re
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import fastml

from ._data import table, two_workers

ROWS = {"kmeans": 2_000_000, "mixture": 1_000_000, "logistic": 8_000_000, "boosting": 4_000_000}


def model(name, long=False):
    """Return one of the estimators that fit block by block. A long one works for ten seconds."""
    return {
        "kmeans": fastml.cluster.KMeans(
            256 if long else 16, max_iter=100 if long else 10, tol=0, random_state=0
        ),
        "mixture": fastml.mixture.GaussianMixture(
            16 if long else 4,
            covariance_type="full" if long else "diag",
            init_params="random_from_data",
            max_iter=10,
            tol=0,
            random_state=0,
        ),
        "least squares": fastml.linear_model.LinearRegression(),
        "logistic": fastml.linear_model.LogisticRegression(),
        "bayes": fastml.naive_bayes.GaussianNB(),
        "pca": fastml.decomposition.PCA(10),
        "boosting": fastml.ensemble.HistGradientBoostingClassifier(
            max_iter=100 if long else 10, random_state=0
        ),
    }[name]


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def own_megabytes(name):
    """Fit the mapped file, and return the most memory in use that no file backs. Linux only."""
    warnings.simplefilter("ignore")
    X, y, peaks = np.load("X.npy", mmap_mode="r"), np.load("y.npy"), []
    model(name).fit(X[:30_000], y[:30_000])

    def watch():
        while True:
            peaks.append(
                int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])
            )
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    model(name).fit(X, y)
    return max(peaks) * 1024 / 1e6


class OutOfCore:
    """A file of 8 GB: 10 million rows of 100 columns."""

    params = (["kmeans", "mixture", "least squares", "logistic", "bayes", "pca", "boosting"],)
    param_names, unit, timeout = ("model",), "MB", 900

    def setup_cache(self):
        if sys.platform != "linux":
            return
        X, labels = np.lib.format.open_memmap("X.npy", "w+", float, (10**7, 100)), []
        for seed, block in enumerate(np.split(X, 100)):
            block[:] = np.random.default_rng(seed).normal(size=block.shape)
            labels.append(block[:, 0] + block[:, 1] * block[:, 2] > 0)
        np.save("y.npy", np.concatenate(labels))

    def setup(self, name):
        if sys.platform != "linux":
            raise NotImplementedError("The memory that no file backs is read from Linux's /proc.")

    def track_own_memory(self, name):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(own_megabytes, name).result()


class Workers:
    """Two workers of one thread each, against two threads in one process."""

    params, param_names = (["kmeans", "mixture", "logistic", "boosting"],), ("model",)
    unit, timeout = "ratio", 900

    def track_slowdown(self, name):
        warnings.simplefilter("ignore")
        X, y = table(ROWS[name], 28 if name == "boosting" else 48, dtype=np.float32)
        y = (X[:, :8] + X[:, 8:16] * X[:, 16:24]).argmax(axis=1) if name == "logistic" else y
        model(name, True).fit(X[:30_000], y[:30_000])
        local = seconds(lambda: model(name, True).fit(X, y))
        client, rows, labels = two_workers(X, y)
        with client:
            model(name).fit(rows[:30_000], labels[:30_000])
            spread = seconds(lambda: model(name, True).fit(rows, labels))
        return spread / local


class Loading:
    """A forest of 50 full trees, against unpickling scikit-learn's."""

    params, param_names, unit, timeout = ([10_000, 100_000],), ("rows",), "ratio", 300

    def track_slowdown(self, n_rows):
        from sklearn.ensemble import RandomForestClassifier

        data = table(n_rows, 32, dtype=np.float32)
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = Path(folder, "ours"), Path(folder, "theirs")
            fastml.save(fastml.ensemble.RandomForestClassifier(50).fit(*data), ours)
            theirs.write_bytes(pickle.dumps(RandomForestClassifier(50, n_jobs=-1).fit(*data), 5))

            def unpickle():
                with theirs.open("rb") as file:
                    pickle.load(file)

            loading = min(seconds(lambda: fastml.load(ours)) for _ in range(7))
            return loading / min(seconds(unpickle) for _ in range(7))
