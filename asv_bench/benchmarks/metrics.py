"""Distances and kernel values to 2,000 rows. The score is their mean."""

from fastml import metrics

from ._data import blobs
from ._suite import Suite


class PairwiseDistances(Suite):
    params = ([2000, 20_000], ["euclidean", "manhattan", "cosine"])
    param_names = ("rows", "metric")

    def prepare(self, n_rows, metric):
        self.X, self.metric = blobs(n_rows, 64)[0], metric

    def run(self):
        return metrics.pairwise_distances(self.X, self.X[:2000], self.metric)

    def score(self, distances):
        return distances.mean()


class PairwiseKernels(PairwiseDistances):
    params = ([2000, 20_000], ["linear", "rbf", "laplacian"])

    def run(self):
        return metrics.pairwise_kernels(self.X, self.X[:2000], self.metric)
