"""Multidimensional scaling and t-SNE."""

from fastml import manifold

from ._data import blobs
from ._suite import Suite


class ClassicalMDS(Suite):
    params = ([500, 5000], ["euclidean", "manhattan"])
    param_names = ("rows", "metric")

    def prepare(self, n_rows, metric):
        self.X, self.metric = blobs(n_rows, 16, 8)[0], metric

    def run(self):
        return manifold.ClassicalMDS(metric=self.metric).fit(self.X).eigenvalues_.sum()

    def score(self, total):
        return total / len(self.X)


class MDS(ClassicalMDS):
    """Fifty iterations."""

    def run(self):
        model = manifold.MDS(max_iter=50, eps=0, metric=self.metric, random_state=0)
        return model.fit(self.X).stress_ / len(self.X)


class TSNE(Suite):
    """The score is the divergence."""

    params = ([1500, 15_000], [2, 3])
    param_names = ("rows", "components")

    def prepare(self, n_rows, n_components):
        self.X, self.model = blobs(n_rows, 16, 8)[0], manifold.TSNE(n_components, max_iter=500)

    def run(self):
        return self.model.fit(self.X).kl_divergence_

    def score(self, divergence):
        return divergence
