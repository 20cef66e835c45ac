"""k-means. Scores are the inertia for each value, so lower is better."""

from fastml import cluster

from ._data import blobs
from ._suite import Suite


class KMeans(Suite):
    params = ([100_000, 1_000_000], ["float32", "float64"])
    param_names = ("rows", "dtype")

    def prepare(self, n_rows, dtype):
        self.X = blobs(n_rows, 32, spread=1, dtype=dtype)[0]

    def run(self):
        return cluster.KMeans(64, init=self.X[:64], max_iter=20, tol=0).fit(self.X)

    def score(self, model):
        return model.inertia_ / self.X.size


class Seeding(KMeans):
    def run(self):
        return cluster.KMeans(64, max_iter=1, random_state=0).fit(self.X)


class MiniBatchKMeans(KMeans):
    def run(self):
        return cluster.MiniBatchKMeans(64, random_state=0).fit(self.X)
