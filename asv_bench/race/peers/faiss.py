"""faiss, behind as much of scikit-learn's API as the jobs use."""

import faiss
import numpy as np

# The links of a row in the HNSW index. More raise the recall, and take longer.
N_LINKS = 16


class KMeans:
    def __init__(self, n_clusters, init, max_iter, **_):
        self.n_clusters, self.init, self.max_iter = n_clusters, init, max_iter

    def fit(self, X):
        # By default faiss trains on a sample, which is another job.
        model = faiss.Kmeans(
            X.shape[1], self.n_clusters, niter=self.max_iter, max_points_per_centroid=len(X)
        )
        model.train(X, init_centroids=self.init)
        self.cluster_centers_ = model.centroids
        return self


class _ExactSearch:
    def __init__(self, n_neighbors):
        self.n_neighbors = n_neighbors

    def fit(self, X):
        self.index = faiss.IndexFlatL2(X.shape[1])
        self.index.add(X)
        return self

    def kneighbors(self, queries):
        squares, rows = self.index.search(queries, self.n_neighbors)
        return np.sqrt(squares), rows


class _HnswGraph:
    def __init__(self, n_neighbors):
        self.n_neighbors = n_neighbors

    def fit(self, X):
        self.X, self.index = X, faiss.IndexHNSWFlat(X.shape[1], N_LINKS)
        self.index.add(X)
        return self

    def kneighbors(self, return_distance):
        return self.index.search(self.X, self.n_neighbors + 1)[1][:, 1:]


def NearestNeighbors(n_neighbors, algorithm="brute"):
    return _HnswGraph(n_neighbors) if algorithm == "approximate" else _ExactSearch(n_neighbors)
