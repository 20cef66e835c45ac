"""Markov random fields."""

import itertools

import numpy as np

from fastml import mrf

from ._suite import Suite


class Segmentation(Suite):
    """Four colours in noisy rings. The score is the share of right labels."""

    params = ([316, 1000], ["icm", "gibbs"])
    param_names = ("side", "method")

    def prepare(self, side, method):
        self.truth = (np.hypot(*np.indices((side, side))) // 40 % 4).astype(int)
        noise = np.random.default_rng(0).normal(0, 0.7, (side, side, 3))
        self.image = self.truth[..., None] + noise
        self.model = mrf.PottsSegmenter(4, connectivity=8, method=method, random_state=0)

    def run(self):
        return self.model.fit_predict(self.image)

    def score(self, labels):
        return np.mean(labels == self.truth)


class Elimination(Suite):
    """All marginals of a grid that is 12 variables wide. The score is a corner's probability."""

    params = ([12, 120],)
    param_names = ("length",)

    def prepare(self, length):
        random, cells = np.random.default_rng(0), itertools.product(range(length), range(12))
        pairs = [((i, j), near) for i, j in cells for near in ((i + 1, j), (i, j + 1))]
        self.field = mrf.MarkovRandomField({pair: random.random((2, 2)) for pair in pairs})

    def run(self):
        return self.field.marginals()[0, 0][1]

    def score(self, chance):
        return chance


class Gibbs(Elimination):
    def run(self):
        return self.field.gibbs_sample(2000, random_state=0)[0, 0].mean()
