"""Decompositions. The score is the components' share of the variance, or minus NMF's error."""

from scipy import sparse

from fastml import decomposition

from ._data import blobs
from ._suite import Suite


def _counts(rows, kind):
    if kind == "sparse":
        return sparse.random_array((rows, 10_000), density=0.005, format="csr", rng=0)
    return abs(blobs(rows, 256)[0])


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


class TruncatedSVD(Suite):
    params = ([20_000, 200_000], ["dense", "sparse"])
    param_names = ("rows", "kind")

    def prepare(self, rows, kind):
        self.X = _counts(rows, kind)

    def run(self):
        return decomposition.TruncatedSVD(50, random_state=0).fit(self.X)

    def score(self, model):
        return model.explained_variance_ratio_.sum()


class NMF(Suite):
    params = ([5_000, 50_000], ["dense", "sparse"], ["frobenius", "kullback-leibler"])
    param_names = ("rows", "kind", "loss")

    def prepare(self, rows, kind, loss):
        self.X = _counts(rows, kind)
        solver = "cd" if loss == "frobenius" else "mu"
        self.model = decomposition.NMF(
            16, solver=solver, beta_loss=loss, max_iter=50, tol=0, random_state=0
        )

    def run(self):
        return self.model.fit(self.X)

    def score(self, model):
        return -model.reconstruction_err_
