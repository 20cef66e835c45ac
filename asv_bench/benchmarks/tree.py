"""Fully grown trees, fitted and then asked for 4,000 rows."""

import numpy as np

from fastml import tree

from ._data import table
from ._suite import Held


class DecisionTreeClassifier(Held):
    params = ([50_000, 500_000],)
    timeout = 300

    def prepare(self, n_rows):
        data = table(n_rows + self.n_held, 32, dtype=np.float32)
        self.split(tree.DecisionTreeClassifier(), *data)


class DecisionTreeRegressor(Held):
    params = ([50_000, 500_000],)
    timeout = 300

    def prepare(self, n_rows):
        data = table(n_rows + self.n_held, 32, classes=False, dtype=np.float32)
        self.split(tree.DecisionTreeRegressor(), *data)


class ID3Classifier(Held):
    params = ([10_000, 100_000],)
    timeout = 300

    def prepare(self, n_rows):
        data = table(n_rows + self.n_held, 16, dtype=np.float32)
        self.split(tree.ID3Classifier(), *data)


class C45Classifier(Held):
    params = ([10_000, 100_000],)
    timeout = 300

    def prepare(self, n_rows):
        data = table(n_rows + self.n_held, 16, dtype=np.float32)
        self.split(tree.C45Classifier(), *data)


class ObliqueTreeClassifier(Held):
    params = ([10_000, 100_000],)
    timeout = 300

    def prepare(self, n_rows):
        data = table(n_rows + self.n_held, 16, dtype=np.float32)
        self.split(tree.ObliqueTreeClassifier(), *data)
