"""Support vector machines, fitted and then asked for 4,000 rows."""

from fastml import svm

from ._data import table
from ._suite import Held


class SVC(Held):
    params = ([10_000, 100_000],)
    timeout = 600

    def prepare(self, n_rows):
        self.split(svm.SVC(), *table(n_rows + self.n_held, 32))


class SVR(Held):
    params = ([3_000, 30_000],)

    def prepare(self, n_rows):
        self.split(svm.SVR(), *table(n_rows + self.n_held, 16, classes=False))


class NuSVC(Held):
    params = ([3_000, 30_000],)

    def prepare(self, n_rows):
        self.split(svm.NuSVC(), *table(n_rows + self.n_held, 32))


class NuSVR(Held):
    params = ([3_000, 30_000],)

    def prepare(self, n_rows):
        self.split(svm.NuSVR(), *table(n_rows + self.n_held, 16, classes=False))


class OneClassSVM(Held):
    params = ([3_000, 30_000],)

    def prepare(self, n_rows):
        self.split(svm.OneClassSVM(nu=0.1), *table(n_rows + self.n_held, 16))

    def run(self):
        """Return the fraction of new rows that are outliers, which should be near nu."""
        return (self.model.fit(self.training[0]).predict(self.held[0]) < 0).mean()


class LinearSVC(Held):
    params = ([100_000, 1_000_000], ["squared_hinge", "hinge"], ["l2", "l1"])
    param_names = ("rows", "loss", "penalty")
    timeout = 300

    def prepare(self, n_rows, loss, penalty):
        self.split(svm.LinearSVC(penalty, loss), *table(n_rows + self.n_held, 64))


class LinearSVR(Held):
    params = ([100_000, 1_000_000], ["epsilon_insensitive", "squared_epsilon_insensitive"])
    param_names = ("rows", "loss")
    timeout = 300

    def prepare(self, n_rows, loss):
        self.split(svm.LinearSVR(loss=loss), *table(n_rows + self.n_held, 64, classes=False))
