"""The quality of embeddings beside the peers', on real tables, judged without fastml.

    python -m asv_bench.quality.embeddings [METHOD ...] [--cache FOLDER]

Each library runs at its defaults. Trustworthiness is for 10 neighbours, on a sample of the rows and
their ranks among all. Accuracy is that of each point's 10 nearest others' vote. The divergence is
t-SNE's, from one P for both libraries: scikit-learn's, at perplexity 30. UMAP also places held-out
rows, which are judged by their nearest training rows.
"""

import argparse
import functools
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.manifold._t_sne import _joint_probabilities_nn
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from asv_bench.benchmarks._real_data import fashion_axes, fashion_in_unit_range, letter, real_table
from fastml import manifold


def split_fashion_axes():
    X, y, X_test, y_test = fashion_in_unit_range()
    pca = PCA(50, svd_solver="covariance_eigh").fit(X)
    return pca.transform(X), y, pca.transform(X_test), y_test


SPLIT_TABLES = {"fashion": split_fashion_axes, "letter": lambda: real_table("letter")}
TABLES = {"fashion": lambda: fashion_axes(15_000), "letter": lambda: letter(16_000)}
N_NEIGHBORS, N_JUDGED, BLOCK = 10, 2000, 250


def opentsne(X):
    import openTSNE

    return np.asarray(openTSNE.TSNE(n_jobs=-1, random_state=0).fit(X))


def umap_learn(X, new_rows):
    import umap

    return fit_and_place(umap.UMAP, X, new_rows)


def fit_and_place(kind, X, new_rows):
    """Return the training rows' places, and below them the new rows'."""
    model = kind(random_state=0).fit(X)
    return np.vstack([model.embedding_, model.transform(new_rows)])


def trustworthiness(X, points, new_rows=None, new_points=None):
    """Return 1 less the scaled excess of the ranks in X of the points' nearest neighbours."""
    n, k, queries = len(X), N_NEIGHBORS, X if new_rows is None else new_rows
    search = NearestNeighbors(n_neighbors=k).fit(points)
    nearest = search.kneighbors(new_points, return_distance=False)
    judged, excess = np.random.default_rng(0).permutation(len(queries))[:N_JUDGED], 0
    for start in range(0, len(judged), BLOCK):
        rows = judged[start : start + BLOCK]
        distances = cdist(queries[rows], X)
        if new_rows is None:
            distances[np.arange(len(rows)), rows] = np.inf
        for reach in np.take_along_axis(distances, nearest[rows], axis=1).T:
            excess += np.maximum((distances < reach[:, None]).sum(axis=1) + 1 - k, 0).sum()
    return 1 - 2 * excess / (len(judged) * k * (2 * n - 3 * k - 1))


def accuracy(points, y, new_points=None, new_y=None):
    votes = KNeighborsClassifier(N_NEIGHBORS).fit(points, y).predict(new_points)
    return np.mean(votes == (y if new_y is None else new_y))


def affinities(X, perplexity=30):
    search = NearestNeighbors(n_neighbors=min(3 * perplexity + 1, len(X) - 1)).fit(X)
    graph = search.kneighbors_graph(mode="distance")
    graph.data **= 2
    return _joint_probabilities_nn(graph, perplexity, 0).tocoo()


def divergence(P, points):
    """Return KL(P ‖ Q), with Q's normaliser summed over every pair."""
    points, dof = points.astype(float), max(points.shape[1] - 1, 1)

    def student(squares):
        return (1 + squares / dof) ** (-(dof + 1) / 2)

    blocks = (points[start : start + BLOCK] for start in range(0, len(points), BLOCK))
    total = sum(student(cdist(block, points, "sqeuclidean")).sum() for block in blocks)
    Q = student(np.square(points[P.row] - points[P.col]).sum(axis=1)) / (total - len(points))
    return P.data @ np.log(P.data / Q)


def cached(embed, X, path):
    """Return the embedding that the file keeps, if there is one."""
    if path and path.exists():
        return np.load(path)
    points = embed(X)
    if path:
        np.save(path, points)
    return points


def tsne_rows(cache):
    for table, load in TABLES.items():
        X, y = load()
        P, ours = affinities(X), manifold.TSNE(random_state=0).fit_transform(X)
        theirs = cached(opentsne, X, cache and cache / f"openTSNE-{table}.npy")
        for library, points in ("fastml", ours), ("openTSNE", theirs):
            scores = trustworthiness(X, points), accuracy(points, y), divergence(P, points)
            yield table, library, scores


def umap_rows(cache):
    for table, load in SPLIT_TABLES.items():
        X, y, new_rows, new_y = load()
        ours = fit_and_place(manifold.UMAP, X, new_rows)
        embed = functools.partial(umap_learn, new_rows=new_rows)
        theirs = cached(embed, X, cache and cache / f"umap-learn-{table}.npy")
        for library, places in ("fastml", ours), ("umap-learn", theirs):
            points, new = np.split(places, [len(X)])
            yield table, library, (trustworthiness(X, points), accuracy(points, y))
            scores = trustworthiness(X, points, new_rows, new), accuracy(points, y, new, new_y)
            yield f"{table}, held out", library, scores


METHODS = {"TSNE": tsne_rows, "UMAP": umap_rows}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("methods", nargs="*", default=list(METHODS))
    parser.add_argument("--cache", type=Path, help="a folder that keeps the peers' embeddings")
    options = parser.parse_args()
    print("| Method | Table | Library | Trustworthiness | Accuracy | Divergence |")
    print("|---|---|---|---|---|---|")
    for method in options.methods:
        for table, library, scores in METHODS[method](options.cache):
            cells = [f"{score:.4f}" for score in scores] + [""] * (3 - len(scores))
            print("|", " | ".join([method, table, library, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
