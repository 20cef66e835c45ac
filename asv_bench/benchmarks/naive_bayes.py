"""Bayes classifiers. Scores are held-out accuracy."""

import numpy as np

from fastml import naive_bayes

from ._data import table, word_counts
from ._suite import Held


class Numeric(Held):
    params = ([200_000, 2_000_000], ["gaussian", "mixed", "categorical"])
    param_names = ("rows", "model")

    def prepare(self, n_rows, name):
        X, y = table(n_rows, 32)
        model, n_coded = {
            "gaussian": (naive_bayes.GaussianNB(), 0),
            "mixed": (naive_bayes.MixedNB(categorical_features=range(8)), 8),
            "categorical": (naive_bayes.CategoricalNB(), 32),
        }[name]
        X[:, :n_coded] = np.floor(X[:, :n_coded] + 3).clip(0, 5)
        self.split(model, X, y)


class Words(Held):
    params = ([20_000, 200_000], ["multinomial", "bernoulli"])
    param_names = ("rows", "model")

    def prepare(self, n_rows, name):
        is_counted = name == "multinomial"
        model = naive_bayes.MultinomialNB() if is_counted else naive_bayes.BernoulliNB()
        self.split(model, *word_counts(n_rows))


class OneDependence(Held):
    params = ([20_000, 200_000], ["spode", "aode", "tan"])
    param_names = ("rows", "model")

    def prepare(self, n_rows, name):
        models = {
            "spode": naive_bayes.SPODE(),
            "aode": naive_bayes.AODE(),
            "tan": naive_bayes.TAN(),
        }
        self.split(models[name], *table(n_rows, 32))
