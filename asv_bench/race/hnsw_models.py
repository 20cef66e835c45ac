"""faiss's HNSW index, behind as much of scikit-learn's API as the jobs use."""

import faiss

# The links of a row. More raise the recall, and take longer.
N_LINKS = 16


class NearestNeighbors:
    def __init__(self, n_neighbors, algorithm):
        self.n_neighbors = n_neighbors

    def fit(self, X):
        self.X, self.index = X, faiss.IndexHNSWFlat(X.shape[1], N_LINKS)
        self.index.add(X)
        return self

    def kneighbors(self, return_distance):
        return self.index.search(self.X, self.n_neighbors + 1)[1][:, 1:]
