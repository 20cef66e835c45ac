"""pynndescent, behind as much of scikit-learn's API as the jobs use."""

import pynndescent


class NearestNeighbors:
    def __init__(self, n_neighbors, algorithm):
        self.n_neighbors = n_neighbors

    def fit(self, X):
        self.index = pynndescent.NNDescent(X, n_neighbors=self.n_neighbors + 1, n_jobs=-1)
        return self

    def kneighbors(self, return_distance):
        return self.index.neighbor_graph[0][:, 1:]  # the first is the row itself
