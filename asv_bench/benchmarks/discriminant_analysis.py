"""Kernel discriminant analysis: on the whole matrix, and then on too many rows for that."""

from fastml import discriminant_analysis

from ._data import table
from ._suite import Held


class KernelDiscriminantAnalysis(Held):
    params = ([1_500, 15_000],)
    timeout = 300

    def prepare(self, n_rows):
        model = discriminant_analysis.KernelDiscriminantAnalysis()
        self.split(model, *table(n_rows + self.n_held, 16))
