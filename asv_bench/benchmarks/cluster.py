"""Clustering. The scores of k-means are the inertia for each value, so lower is better."""

from fastml import cluster
from fastml.metrics import adjusted_rand_score

from ._data import blobs, towns
from ._suite import Held, Suite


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


class DBSCAN(Suite):
    """Points of the plane, as dense at every size. The score is the share of noise."""

    params = ([100_000, 1_000_000, 10_000_000],)
    param_names = ("rows",)

    def prepare(self, n_rows):
        self.X = towns(n_rows, n_rows // 2500, (n_rows / 50) ** 0.5)

    def run(self):
        return cluster.DBSCAN(0.2, min_samples=10).fit_predict(self.X)

    def score(self, labels):
        return (labels < 0).mean()


class HDBSCAN(Suite):
    """Blobs of 2,000 rows. The score is the adjusted Rand index with them."""

    params = ([20_000, 200_000], [2, 8, 50])
    param_names = ("rows", "columns")

    def prepare(self, n_rows, n_columns):
        self.X, self.truth = blobs(n_rows, n_columns, n_rows // 2000)

    def run(self):
        return cluster.HDBSCAN(25).fit_predict(self.X)

    def score(self, labels):
        return adjusted_rand_score(self.truth, labels)


class Linkage(Suite):
    """The score is the adjusted Rand index with the true clusters."""

    params = ([1200, 12_000], ["single", "complete", "average", "ward"])
    param_names = ("rows", "linkage")

    def prepare(self, n_rows, linkage):
        self.X, self.truth = blobs(n_rows, 16)
        self.model = cluster.AgglomerativeClustering(64, linkage=linkage)

    def run(self):
        return self.model.fit_predict(self.X)

    def score(self, labels):
        return adjusted_rand_score(self.truth, labels)


class LargeWard(Linkage):
    params = ([20_000, 200_000], ["ward"])
    timeout = 900


class Divisive(Linkage):
    params, param_names = ([1200, 12_000],), ("rows",)

    def prepare(self, n_rows):
        (self.X, self.truth), self.model = blobs(n_rows, 16), cluster.DivisiveClustering(64)


class LVQ(Held):
    params = ([50_000, 500_000],)

    def prepare(self, n_rows):
        self.split(cluster.LVQ(2, random_state=0), *blobs(n_rows, 32, 16, spread=0.5))
