"""Five passes of each perceptron."""

from fastml import linear_model

from ._data import table
from ._suite import Held


class Perceptron(Held):
    params = ([100_000, 1_000_000],)

    def prepare(self, n_rows):
        self.split(linear_model.Perceptron(max_iter=5, tol=None), *table(n_rows + self.n_held, 32))


class KernelPerceptron(Held):
    params = ([3_000, 30_000],)

    def prepare(self, n_rows):
        model = linear_model.KernelPerceptron(kernel="rbf", max_iter=5)
        self.split(model, *table(n_rows + self.n_held, 32))
