"""Mixtures, for ten iterations. Scores are the mean log-likelihood."""

from fastml import mixture

from ._data import blobs
from ._suite import Suite

TEN_STEPS = {"max_iter": 10, "tol": 0, "random_state": 0}


class GaussianMixture(Suite):
    params = ([20_000, 200_000], ["full", "diag"])
    param_names = ("rows", "covariance_type")

    def prepare(self, n_rows, kind):
        self.X = blobs(n_rows, 16, 16)[0]
        self.model = mixture.GaussianMixture(16, covariance_type=kind, **TEN_STEPS)

    def run(self):
        return self.model.fit(self.X)

    def score(self, model):
        return model.score(self.X)


class BinomialMixture(GaussianMixture):
    params = ([20_000, 200_000],)
    param_names = ("rows",)

    def prepare(self, n_rows):
        self.X = blobs(n_rows, 64, 16, spread=1)[0] > 0
        self.model = mixture.BinomialMixture(16, **TEN_STEPS)
