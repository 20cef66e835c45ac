"""UMAP of Gaussian clusters in 50 columns."""

from fastml import manifold, neighbors

from ._data import blobs
from ._suite import Suite


class UMAP(Suite):
    """A fit, and the placing of a tenth as many new rows. The score is their accuracy."""

    params = ([10_000, 100_000],)
    param_names = ("rows",)

    def prepare(self, n_rows):
        X, y = blobs(n_rows + n_rows // 10, 50, spread=0.7, dtype="float32")
        self.X, self.y, self.new, self.new_y = X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]

    def run(self):
        model = manifold.UMAP(n_epochs=200, random_state=0).fit(self.X)
        return model.embedding_, model.transform(self.new)

    def score(self, places):
        classifier = neighbors.KNeighborsClassifier(10).fit(places[0], self.y)
        return classifier.score(places[1], self.new_y)
