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


class LinearSVC(Held):
    params = ([100_000, 1_000_000], ["squared_hinge", "hinge"], ["l2", "l1"])
    param_names = ("rows", "loss", "penalty")
    timeout = 300

    def prepare(self, n_rows, loss, penalty):
        self.split(svm.LinearSVC(penalty, loss), *table(n_rows + self.n_held, 64))
