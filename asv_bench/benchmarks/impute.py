"""Filling in a tenth of the values. The score is the mean of the result."""

import numpy as np

from fastml import impute

from ._data import blobs
from ._suite import Suite


class SimpleImputer(Suite):
    params = ([100_000, 1_000_000], ["mean", "median", "most_frequent"])
    param_names = ("rows", "strategy")

    def prepare(self, n_rows, strategy):
        self.X = blobs(n_rows, 32)[0].round(2)
        self.X[np.random.default_rng(0).random(self.X.shape) < 0.1] = np.nan
        self.model = impute.SimpleImputer(strategy=strategy)

    def run(self):
        return self.model.fit_transform(self.X)

    def score(self, result):
        return result.mean()
