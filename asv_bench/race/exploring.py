"""The jobs on unlabelled rows: neighbour graphs, clusters, embeddings, outliers and factors."""

import functools

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors

from asv_bench.benchmarks._data import blobs, real_table, weighted_texts
from asv_bench.race.jobs import SCIKIT_LEARN, WITH_INTELEX, fit_job, job
from asv_bench.race.work import fashion_in_unit_range

GRAPH_BUILDERS = {
    "pynndescent": "asv_bench.race.pynndescent_models",
    "faiss HNSW": "asv_bench.race.hnsw_models",
}
WITH_FAST_HDBSCAN = {**SCIKIT_LEARN, "fast-hdbscan": "asv_bench.race.fast_hdbscan_models"}
WITH_OPENTSNE = {**WITH_INTELEX, "openTSNE": "asv_bench.race.opentsne_models"}
UMAP_LEARN = {"umap-learn": "asv_bench.race.umap_models"}
WITH_CONIFEREST = {**SCIKIT_LEARN, "coniferest": "asv_bench.race.coniferest_models"}
# Recall and trustworthiness are judged on so many rows.
N_JUDGED = 3000


def fashion_axes(n_rows):
    """Return Fashion-MNIST's first images on their 50 principal axes, and their classes."""
    X, y, *_ = fashion_in_unit_range(n_rows)
    return PCA(50, svd_solver="covariance_eigh").fit_transform(X), y


def letter(n_rows):
    X, y, *_ = real_table("letter")
    return X[:n_rows], y[:n_rows]


def neighbour_graph(load, k, find):
    X = load()[0]
    model = find("neighbors.NearestNeighbors")(n_neighbors=k, algorithm="approximate")

    def recall(found):
        exact = NearestNeighbors(n_neighbors=k + 1).fit(X).kneighbors(X[:N_JUDGED])[1][:, 1:]
        return (exact[:, :, None] == found[:N_JUDGED, None, :]).any(axis=2).mean()

    return lambda: model.fit(X).kneighbors(return_distance=False), recall


def clusters(load, path, find, **settings):
    (X, y), model = load(), find(path)(**settings)
    return lambda: model.fit_predict(X), functools.partial(adjusted_rand_score, y)


def embedding(load, path, find, **settings):
    X, model = load()[0], find(path)(**settings)
    return (
        lambda: model.fit_transform(X),
        lambda found: trustworthiness(X[:N_JUDGED], found[:N_JUDGED]),
    )


def isolation(n_rows, find, n_columns=16):
    X = blobs(n_rows, n_columns)[0]
    model = find("ensemble.IsolationForest")(n_jobs=-1, random_state=0)
    return lambda: model.fit(X).score_samples(X), np.mean


def mean_factor(model, *_):
    return -model.negative_outlier_factor_.mean()


def reconstruction_error(model, *_):
    return model.reconstruction_err_


def explained_variance(model, *_):
    return model.explained_variance_ratio_.sum()


def sum_of_eigenvalues(model, *_):
    return model.eigenvalues_.sum()


def nearest_neighbour_accuracy(model, X, y):
    nearest = NearestNeighbors(n_neighbors=1).fit(model.transform(X)).kneighbors()[1][:, 0]
    return np.mean(y[nearest] == y)


def embedding_job(load, path, peers, **settings):
    return job(embedding, load, path, quality="trustworthiness", peers=peers, **settings)


def cluster_job(load, path, peers, **settings):
    return job(clusters, load, path, quality="adjusted Rand index", peers=peers, **settings)


EXPLORING = {
    "knn-graph": job(
        neighbour_graph,
        functools.partial(blobs, 300_000, 32, 300, dtype=np.float32),
        15,
        quality="recall",
        peers=GRAPH_BUILDERS,
    ),
    "hdbscan": cluster_job(
        functools.partial(blobs, 60_000, 8, 30, spread=4),
        "cluster.HDBSCAN",
        WITH_FAST_HDBSCAN,
        min_cluster_size=25,
    ),
    "hdbscan-images": cluster_job(
        functools.partial(fashion_axes, 15_000),
        "cluster.HDBSCAN",
        WITH_FAST_HDBSCAN,
        min_cluster_size=25,
    ),
    "tsne": embedding_job(
        functools.partial(fashion_axes, 15_000), "manifold.TSNE", WITH_OPENTSNE, n_jobs=-1
    ),
    "umap": embedding_job(functools.partial(fashion_axes, 60_000), "manifold.UMAP", UMAP_LEARN),
    "spectral-embedding": embedding_job(
        functools.partial(fashion_axes, 10_000),
        "manifold.SpectralEmbedding",
        SCIKIT_LEARN,
        n_neighbors=15,
        n_jobs=-1,
    ),
    "spectral-clustering": cluster_job(
        functools.partial(fashion_axes, 10_000),
        "cluster.SpectralClustering",
        SCIKIT_LEARN,
        n_clusters=10,
        affinity="nearest_neighbors",
        random_state=0,
        n_jobs=-1,
    ),
    "isolation-forest": job(isolation, 1_000_000, quality="mean score", peers=WITH_CONIFEREST),
    "lof": fit_job(
        functools.partial(fashion_axes, 60_000),
        "neighbors.LocalOutlierFactor",
        mean_factor,
        n_jobs=-1,
    ),
    "nmf": fit_job(
        functools.partial(fashion_in_unit_range, 10_000),
        "decomposition.NMF",
        reconstruction_error,
        n_components=32,
        random_state=0,
    ),
    "nmf-text": fit_job(
        functools.partial(weighted_texts, 20_000),
        "decomposition.NMF",
        reconstruction_error,
        n_components=20,
        random_state=0,
    ),
    **{
        name: fit_job(
            load, "decomposition.TruncatedSVD", explained_variance, n_components=100, random_state=0
        )
        for name, load in [("svd-images", fashion_in_unit_range), ("svd-text", weighted_texts)]
    },
    "kernel-pca": fit_job(
        functools.partial(letter, 12_000),
        "decomposition.KernelPCA",
        sum_of_eigenvalues,
        n_components=5,
        kernel="rbf",
        n_jobs=-1,
    ),
    "nca": fit_job(
        functools.partial(letter, 4000),
        "neighbors.NeighborhoodComponentsAnalysis",
        nearest_neighbour_accuracy,
    ),
}
