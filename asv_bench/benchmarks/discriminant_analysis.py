"""Discriminant analysis."""

from fastml import discriminant_analysis

from ._data import blobs, table
from ._suite import Held


class KernelDiscriminantAnalysis(Held):
    """On the whole matrix, and then on too many rows for that."""

    params = ([1_500, 15_000],)
    timeout = 300

    def prepare(self, n_rows):
        model = discriminant_analysis.KernelDiscriminantAnalysis()
        self.split(model, *table(n_rows + self.n_held, 16))


class LinearDiscriminantAnalysis(Held):
    params = ([100_000, 1_000_000],)

    def prepare(self, n_rows):
        model = discriminant_analysis.LinearDiscriminantAnalysis()
        self.split(model, *blobs(n_rows + self.n_held, 64, 16, spread=0.4))
