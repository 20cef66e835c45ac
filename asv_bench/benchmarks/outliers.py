"""Outlier detectors on blobs, among which one row in a hundred is drawn from a wider Gaussian."""

import numpy as np

from fastml import ensemble, neighbors
from fastml.metrics import roc_auc_score

from ._data import blobs
from ._suite import Suite


class IsolationForest(Suite):
    params = ([100_000, 1_000_000], [16])
    param_names = ("rows", "columns")

    def prepare(self, n_rows, n_columns):
        self.X = blobs(n_rows, n_columns)[0]
        self.is_inlier = np.arange(n_rows) % 100 > 0
        self.X[::100] = np.random.default_rng(1).normal(0, 4, self.X[::100].shape)

    def run(self):
        return ensemble.IsolationForest(random_state=0).fit(self.X).score_samples(self.X)

    def score(self, scores):
        return roc_auc_score(self.is_inlier, scores)


class LocalOutlierFactor(IsolationForest):
    params = ([10_000, 100_000], [3, 50])

    def run(self):
        return neighbors.LocalOutlierFactor().fit(self.X).negative_outlier_factor_
