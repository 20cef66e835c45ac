"""Clustering."""

from functools import partial

import numpy as np
from sklearn.metrics import adjusted_rand_score

from asv_bench.benchmarks._data import blobs, towns, two_workers
from asv_bench.benchmarks._real_data import fashion_axes, fashion_mnist, real_points, real_table
from asv_bench.race.job import NO_GOAL, Goal, Job
from asv_bench.race.peers import (
    DASK_ML,
    DBSCAN,
    FAISS,
    FAST_HDBSCAN,
    FASTCLUSTER,
    SCIKIT_LEARN,
    WITH_INTELEX,
)


def inertia(X, model):
    """Return the mean squared distance to the nearest centre, whatever the model itself says."""
    origin = X[:1000].mean(axis=0, dtype=np.float64)
    centres, total = model.cluster_centers_ - origin, 0.0
    for start in range(0, len(X), 10_000):
        rows = X[start : start + 10_000] - origin
        nearest = ((centres**2).sum(axis=1) - 2 * rows @ centres.T).min(axis=1)
        total += nearest.sum() + (rows**2).sum()
    return total / len(X)


def kmeans_from_given_centres(load, k, find):
    X = load()[0]
    model = find("cluster.KMeans")(k, init=X[:k].copy(), n_init=1, max_iter=20, tol=0)
    return lambda: model.fit(X), partial(inertia, X)


def kmeans(load, k, find, **settings):
    X, model = load()[0], find("cluster.KMeans")(k, random_state=0, **settings)
    return lambda: model.fit(X), partial(inertia, X)


def kmeans_on_workers(find):
    X = blobs(2_000_000, 32, spread=1)[0]
    client, rows = two_workers(X)
    model = find("cluster.KMeans")(32, init=X[:32], max_iter=20, tol=0)

    def work():
        with client.as_current():
            return model.fit(rows)

    return work, partial(inertia, X)


def dbscan(load, eps, min_samples, find):
    X, model = load(), find("cluster.DBSCAN")(eps, min_samples=min_samples)
    return lambda: model.fit_predict(X), lambda labels: labels.max() + 1


def hierarchy(load, linkage, find):
    X = load()
    model = find("cluster.AgglomerativeClustering")(linkage=linkage, compute_distances=True)
    return lambda: model.fit(X), lambda model: model.distances_.mean()


def clusters(load, path, find, **settings):
    (X, y), model = load(), find(path)(**settings)
    return lambda: model.fit_predict(X), partial(adjusted_rand_score, y)


def real_kmeans_job(description, load, k):
    return Job(description, partial(kmeans_from_given_centres, load, k), "inertia", WITH_INTELEX)


def real_dbscan_job(description, name, eps, min_samples):
    prepare = partial(dbscan, partial(real_points, name), eps, min_samples)
    return Job(description, prepare, "clusters", (*WITH_INTELEX, DBSCAN))


def linkage_job(description, load, linkage, goal=NO_GOAL):
    prepare = partial(hierarchy, load, linkage)
    return Job(description, prepare, "mean height", (SCIKIT_LEARN, FASTCLUSTER), goal)


def hdbscan_job(description, load, goal):
    prepare = partial(clusters, load, "cluster.HDBSCAN", min_cluster_size=25)
    return Job(description, prepare, "adjusted Rand index", (SCIKIT_LEARN, FAST_HDBSCAN), goal)


def points(n_rows=12_000, n_columns=16):
    return blobs(n_rows, n_columns)[0]


LETTER = partial(real_table, "letter")
REAL = {
    "kmeans-restarts": Job(
        "letter, k = 12, `n_init=20`",
        partial(kmeans, LETTER, 12, n_init=20),
        "inertia",
        WITH_INTELEX,
        Goal(4, 3),
    ),
    "kmeans-letter": real_kmeans_job("k = 26, 20 iterations", LETTER, 26),
    "kmeans-covertype": real_kmeans_job(
        "k = 64, 20 iterations", partial(real_table, "covertype_part"), 64
    ),
    "dbscan-mopsi": real_dbscan_job("13,467 places in Finland", "mopsi_finland", 500, 10),
    "hdbscan-images": hdbscan_job(
        "15k Fashion images on 50 principal axes, `min_cluster_size=25`",
        partial(fashion_axes, 15_000),
        Goal(4),
    ),
    "spectral-clustering": Job(
        "10k Fashion images on 50 principal axes, 10 neighbours, 10 clusters",
        partial(
            clusters,
            partial(fashion_axes, 10_000),
            "cluster.SpectralClustering",
            n_clusters=10,
            affinity="nearest_neighbors",
            random_state=0,
            n_jobs=-1,
        ),
        "adjusted Rand index",
        goal=Goal(4),
    ),
}
GENERATED = {
    "kmeans": Job(
        "1M × 32 float32, k = 64, 20 iterations from given centres",
        partial(
            kmeans_from_given_centres, partial(blobs, 1_000_000, 32, spread=1, dtype=np.float32), 64
        ),
        "inertia",
        (*WITH_INTELEX, FAISS),
        Goal(2.5, 2.5),
    ),
    "kmeans-seeding": Job(
        "500k × 32, k-means++ for k = 64, one iteration",
        partial(kmeans, partial(blobs, 500_000, 32, spread=1), 64, n_init=1, max_iter=1),
        "inertia",
        WITH_INTELEX,
        Goal(4, 1.5),
    ),
    "dbscan": Job(
        "500k × 2 in 200 towns, `eps=0.2`, `min_samples=10`",
        partial(dbscan, partial(towns, 500_000), 0.2, 10),
        "clusters",
        (SCIKIT_LEARN, DBSCAN),  # intelex races on the smaller, real sets
        Goal(15, 1.5),
    ),
    "hdbscan": hdbscan_job(
        "60k × 8 in 30 clusters, `min_cluster_size=25`",
        partial(blobs, 60_000, 8, 30, spread=4),
        Goal(50, 3),
    ),
    "linkage-average": linkage_job("12k × 16", points, "average", Goal(4, 2)),
    "linkage-ward": linkage_job("12k × 16", points, "ward", Goal(15, 4)),
}
OTHERS = {
    "kmeans-fashion": real_kmeans_job(
        "60k × 784 float32, k = 64, 20 iterations", fashion_mnist, 64
    ),
    "dask-kmeans": Job(
        "2M × 32, k = 32, 20 iterations, on two workers", kmeans_on_workers, "inertia", (DASK_ML,)
    ),
    "dbscan-t4": real_dbscan_job("chameleon t4, 8k × 2", "chameleon_t4_8k", 8.5, 15),
    "dbscan-t7": real_dbscan_job("chameleon t7, 10k × 2", "chameleon_t7_10k", 10, 12),
    "linkage-single": linkage_job("12k × 16", points, "single"),
    "linkage-mopsi": linkage_job(
        "Ward, 13,467 places in Finland", partial(real_points, "mopsi_finland"), "ward"
    ),
    "linkage-t7": linkage_job(
        "average, chameleon t7, 10k × 2", partial(real_points, "chameleon_t7_10k"), "average"
    ),
}
