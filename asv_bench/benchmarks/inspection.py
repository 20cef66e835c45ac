"""Explaining a model that was fitted on 20,000 rows. Scores are the size of the largest effect."""

import functools

import numpy as np

from fastml import ensemble, inspection

from ._data import table
from ._suite import Suite

N_TRAINING_ROWS, N_COLUMNS = 20_000, 16


@functools.cache
def fitted(name):
    model = {
        "booster": ensemble.HistGradientBoostingRegressor(early_stopping=False),
        "forest": ensemble.RandomForestRegressor(20, min_samples_leaf=5, random_state=0),
    }[name]
    return model.fit(*table(N_TRAINING_ROWS, N_COLUMNS, classes=False))


class Explaining(Suite):
    params = ([2_000, 20_000], ["booster", "forest"])
    param_names = ("rows", "model")

    def prepare(self, n_rows, name, *settings):
        X, y = table(N_TRAINING_ROWS + n_rows, N_COLUMNS, classes=False)
        self.model, self.X, self.y = fitted(name), X[-n_rows:], y[-n_rows:]
        self.settings = settings


class Permutation(Explaining):
    def run(self):
        return inspection.permutation_importance(self.model, self.X, self.y, random_state=0)

    def score(self, result):
        return result.importances_mean.max()


class PartialDependence(Explaining):
    params = (*Explaining.params, ["recursion", "brute", "individual"])
    param_names = (*Explaining.param_names, "method")

    def run(self):
        (method,) = self.settings
        options = {"kind": "both"} if method == "individual" else {"method": method}
        return inspection.partial_dependence(self.model, self.X, 0, **options)

    def score(self, result):
        return np.ptp(result.average)


class Shap(Explaining):
    params = ([200, 2_000], ["booster", "forest"], [0, 100])
    param_names = (*Explaining.param_names, "background rows")

    def run(self):
        (n_background,) = self.settings
        background = self.X[:n_background] if n_background else None
        return inspection.shap_values(self.model, self.X, background=background)

    def score(self, result):
        return np.abs(result.values).mean(axis=0).max()
