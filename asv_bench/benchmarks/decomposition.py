"""Ten principal components. The score is their share of the variance."""

from scipy import sparse

from fastml import decomposition

from ._data import blobs
from ._suite import Suite


class PCA(Suite):
    params = ([100_000, 1_000_000], ["tall", "wide", "sparse"])
    param_names = ("size", "shape")

    def prepare(self, size, shape):
        if shape == "sparse":
            self.X = sparse.random_array((size // 10, 5000), density=0.004, format="csr", rng=0)
        else:
            self.X = blobs(*(size, 64) if shape == "tall" else (500, size // 20))[0]

    def run(self):
        return decomposition.PCA(10).fit(self.X)

    def score(self, model):
        return model.explained_variance_ratio_.sum()
