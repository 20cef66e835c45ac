"""Neighbours of 10,000 queries: by the tree with 3 columns, and by tiles with 64."""

from fastml import neighbors

from ._data import blobs
from ._suite import Suite

N_QUERIES = 10_000


class NearestNeighbors(Suite):
    params = ([10_000, 100_000], [3, 64])
    param_names = ("rows", "columns")

    def prepare(self, n_rows, n_columns):
        X, y = blobs(n_rows + N_QUERIES, n_columns, dtype="float32")
        self.X, self.y, self.queries, self.truth = X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]

    def run(self):
        return neighbors.NearestNeighbors(n_neighbors=10).fit(self.X).kneighbors(self.queries)

    def score(self, found):
        return found[0].mean()


class KNeighborsClassifier(NearestNeighbors):
    def run(self):
        return neighbors.KNeighborsClassifier().fit(self.X, self.y).predict(self.queries)

    def score(self, predicted):
        return (predicted == self.truth).mean()


class KNeighborsRegressor(NearestNeighbors):
    def run(self):
        return neighbors.KNeighborsRegressor().fit(self.X, self.X[:, 0]).predict(self.queries)

    def score(self, predicted):
        return abs(predicted - self.queries[:, 0]).mean()


class KNeighborsTransformer(Suite):
    """The approximate graph of the rows. The score is its recall."""

    params = ([30_000, 300_000],)
    param_names = ("rows",)

    def prepare(self, n_rows):
        self.X, _ = blobs(n_rows, 32, 300, dtype="float32")

    def run(self):
        transformer = neighbors.KNeighborsTransformer(n_neighbors=15, algorithm="approximate")
        return transformer.fit_transform(self.X)

    def score(self, graph):
        exact = neighbors.KNeighborsTransformer(n_neighbors=15).fit(self.X).transform(self.X[:1000])
        return exact.multiply(graph[:1000]).count_nonzero() / exact.count_nonzero()
