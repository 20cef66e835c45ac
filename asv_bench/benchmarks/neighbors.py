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
