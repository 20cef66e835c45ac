"""The quality of embeddings beside the peers', on real tables, judged without fastml.

    python -m asv_bench.race.embeddings [METHOD ...] [--cache FOLDER]

Each library runs at its defaults. Trustworthiness is for 10 neighbours, on a sample of the rows and
their ranks among all. Accuracy is that of each point's 10 nearest others' vote. The divergence is
t-SNE's, from one P for both libraries: scikit-learn's, at perplexity 30.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.manifold._t_sne import _joint_probabilities_nn
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from asv_bench.race.exploring import fashion_axes, letter
from fastml import manifold

TABLES = {"fashion": lambda: fashion_axes(15_000), "letter": lambda: letter(16_000)}
N_NEIGHBORS, N_JUDGED, BLOCK = 10, 2000, 250


def opentsne(X):
    import openTSNE

    return np.asarray(openTSNE.TSNE(n_jobs=-1, random_state=0).fit(X))


# Each class of ours, with its peer's name and its peer's embedding.
PEERS = {"TSNE": ("openTSNE", opentsne)}


def trustworthiness(X, points):
    """Return 1 less the scaled excess of the ranks in X of the points' nearest neighbours."""
    n, k = len(X), N_NEIGHBORS
    nearest = NearestNeighbors(n_neighbors=k).fit(points).kneighbors(return_distance=False)
    judged, excess = np.random.default_rng(0).permutation(n)[:N_JUDGED], 0
    for start in range(0, len(judged), BLOCK):
        rows = judged[start : start + BLOCK]
        distances = cdist(X[rows], X)
        distances[np.arange(len(rows)), rows] = np.inf
        for reach in np.take_along_axis(distances, nearest[rows], axis=1).T:
            excess += np.maximum((distances < reach[:, None]).sum(axis=1) + 1 - k, 0).sum()
    return 1 - 2 * excess / (len(judged) * k * (2 * n - 3 * k - 1))


def accuracy(points, y):
    return np.mean(KNeighborsClassifier(N_NEIGHBORS).fit(points, y).predict(None) == y)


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


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("methods", nargs="*", default=list(PEERS))
    parser.add_argument("--cache", type=Path, help="a folder that keeps the peers' embeddings")
    options = parser.parse_args()
    print("| Method | Table | Library | Trustworthiness | Accuracy | Divergence |")
    print("|---|---|---|---|---|---|")
    for method in options.methods:
        peer, embed = PEERS[method]
        for table, load in TABLES.items():
            X, y = load()
            P = affinities(X) if method == "TSNE" else None
            path = options.cache and options.cache / f"{peer}-{table}.npy"
            ours = getattr(manifold, method)(random_state=0).fit_transform(X)
            for library, points in ("fastml", ours), (peer, cached(embed, X, path)):
                print(
                    f"| {method} | {table} | {library} | {trustworthiness(X, points):.4f} "
                    f"| {accuracy(points, y):.4f} "
                    f"| {'' if P is None else format(divergence(P, points), '.4f')} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
