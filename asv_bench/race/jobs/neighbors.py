"""Distances, neighbours, and the methods that stand on them."""

from functools import partial

import numpy as np
from sklearn.neighbors import NearestNeighbors

from asv_bench.benchmarks._data import blobs
from asv_bench.benchmarks._real_data import fashion_axes, fashion_mnist, letter, real_table
from asv_bench.race.job import Goal, Job, fit
from asv_bench.race.peers import FAISS, PYNNDESCENT, SCIKIT_LEARN, SCIPY, WITH_INTELEX

# Recall is judged on so many rows.
N_JUDGED = 3000


def manhattan(n_rows, find, n_columns=64):
    X, measure = blobs(n_rows + 8000, n_columns)[0], find("metrics.pairwise_distances")
    return lambda: measure(X[:n_rows], X[n_rows:], metric="manhattan"), np.mean


def search(n_rows, n_queries, n_columns, dtype, find):
    X = blobs(n_rows + n_queries, n_columns, dtype=dtype)[0]
    model = find("neighbors.NearestNeighbors")(n_neighbors=10)
    return lambda: model.fit(X[:n_rows]).kneighbors(X[n_rows:]), lambda found: found[0].mean()


def classify(load, find):
    X, y, X_test, y_test = load()
    model = find("neighbors.KNeighborsClassifier")()
    return lambda: model.fit(X, y).predict(X_test), lambda found: np.mean(found == y_test)


def graph(load, k, find):
    X = load()[0]
    model = find("neighbors.NearestNeighbors")(n_neighbors=k, algorithm="approximate")

    def recall(found):
        exact = NearestNeighbors(n_neighbors=k + 1).fit(X).kneighbors(X[:N_JUDGED])[1][:, 1:]
        return (exact[:, :, None] == found[:N_JUDGED, None, :]).any(axis=2).mean()

    return lambda: model.fit(X).kneighbors(return_distance=False), recall


def mean_factor(model, *_):
    return -model.negative_outlier_factor_.mean()


def nearest_neighbour_accuracy(model, X, y):
    nearest = NearestNeighbors(n_neighbors=1).fit(model.transform(X)).kneighbors()[1][:, 0]
    return np.mean(y[nearest] == y)


def classifying_job(description, load):
    return Job(description, partial(classify, load), "accuracy", WITH_INTELEX)


REAL = {
    "knn-letter": classifying_job("classify 4,000 rows, k = 5", partial(real_table, "letter")),
    "lof": Job(
        "60k Fashion images on 50 principal axes",
        partial(
            fit,
            partial(fashion_axes, 60_000),
            "neighbors.LocalOutlierFactor",
            mean_factor,
            n_jobs=-1,
        ),
        "mean factor",
        goal=Goal(4),
    ),
    "nca": Job(
        "4k rows of letter",
        partial(
            fit,
            partial(letter, 4000),
            "neighbors.NeighborhoodComponentsAnalysis",
            nearest_neighbour_accuracy,
        ),
        "accuracy",
        goal=Goal(4),
    ),
}
GENERATED = {
    "knn-wide": Job(
        "100k × 64 float32, 10k queries, k = 10",
        partial(search, 100_000, 10_000, 64, np.float32),
        "distance",
        (*WITH_INTELEX, FAISS),
        Goal(3, 1.5),
    ),
    "knn-narrow": Job(
        "500k × 3, build and 500k queries, k = 10",
        partial(search, 500_000, 500_000, 3, np.float64),
        "distance",
        WITH_INTELEX,
        Goal(8, 2),
    ),
    "knn-graph": Job(
        "300k × 32 float32 in 300 clusters, 15 approximate neighbours; faiss uses HNSW",
        partial(graph, partial(blobs, 300_000, 32, 300, dtype=np.float32), 15),
        "recall",
        (PYNNDESCENT, FAISS),
        Goal(3, 3),
    ),
    "manhattan": Job(
        "8k × 8k distances of 64 columns",
        partial(manhattan, 8000),
        "distance",
        (SCIKIT_LEARN, SCIPY),
        Goal(8, 5),
    ),
}
OTHERS = {
    "knn-covertype": classifying_job(
        "classify 18,593 rows, k = 5", partial(real_table, "covertype_part")
    ),
    "knn-fashion": classifying_job("classify 10,000 rows, k = 5", fashion_mnist),
}
