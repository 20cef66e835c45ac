"""Ensembles of 20 trees, fitted and then asked for 4,000 rows."""

import numpy as np

from fastml import ensemble

from ._data import queries, table
from ._suite import Held, Suite


class RandomForestClassifier(Held):
    params = ([10_000, 100_000],)
    timeout = 300

    def prepare(self, n_rows):
        data = table(n_rows + self.n_held, 32, dtype=np.float32)
        self.split(ensemble.RandomForestClassifier(n_estimators=20, random_state=0), *data)


class RandomForestRegressor(Held):
    params = ([10_000, 100_000],)
    timeout = 300

    def prepare(self, n_rows):
        data = table(n_rows + self.n_held, 32, classes=False, dtype=np.float32)
        self.split(ensemble.RandomForestRegressor(n_estimators=20, random_state=0), *data)


class ExtraTreesClassifier(Held):
    params = ([10_000, 100_000],)
    timeout = 300

    def prepare(self, n_rows):
        data = table(n_rows + self.n_held, 32, dtype=np.float32)
        self.split(ensemble.ExtraTreesClassifier(n_estimators=20, random_state=0), *data)


class ExtraTreesRegressor(Held):
    params = ([10_000, 100_000],)
    timeout = 300

    def prepare(self, n_rows):
        data = table(n_rows + self.n_held, 32, classes=False, dtype=np.float32)
        self.split(ensemble.ExtraTreesRegressor(n_estimators=20, random_state=0), *data)


class BaggingClassifier(Held):
    params = ([10_000, 100_000],)
    timeout = 300

    def prepare(self, n_rows):
        data = table(n_rows + self.n_held, 32, dtype=np.float32)
        self.split(ensemble.BaggingClassifier(n_estimators=20, random_state=0), *data)


class BaggingRegressor(Held):
    params = ([10_000, 100_000],)
    timeout = 300

    def prepare(self, n_rows):
        data = table(n_rows + self.n_held, 32, classes=False, dtype=np.float32)
        self.split(ensemble.BaggingRegressor(n_estimators=20, random_state=0), *data)


class AdaBoostClassifier(Held):
    params = ([10_000, 100_000],)
    timeout = 300

    def prepare(self, n_rows):
        data = table(n_rows + self.n_held, 32, dtype=np.float32)
        self.split(ensemble.AdaBoostClassifier(n_estimators=20, random_state=0), *data)


class ForestPrediction(Suite):
    """20,000 rows in one call, or 200 in a call each."""

    params, param_names = ([10_000, 100_000], [1, 20_000]), ("training rows", "rows per call")

    def prepare(self, n_rows, per_call):
        X, y = table(n_rows + 20_000, 32, dtype=np.float32)
        self.model = ensemble.RandomForestClassifier(50, random_state=0).fit(X[:n_rows], y[:n_rows])
        self.calls, self.y = np.split(X[n_rows:], 20_000 // per_call)[:200], y[n_rows:]

    def run(self):
        return np.concatenate([self.model.predict(rows) for rows in self.calls])

    def score(self, result):
        return np.mean(result == self.y[: len(result)])


class GradientBoostingClassifier(Held):
    params = ([10_000, 100_000],)

    def prepare(self, n_rows):
        data = table(n_rows + self.n_held, 28, dtype=np.float32)
        self.split(ensemble.GradientBoostingClassifier(n_estimators=20, random_state=0), *data)


class GradientBoostingRegressor(Held):
    params = ([10_000, 100_000],)

    def prepare(self, n_rows):
        data = table(n_rows + self.n_held, 28, classes=False, dtype=np.float32)
        self.split(ensemble.GradientBoostingRegressor(n_estimators=20, random_state=0), *data)


class HistGradientBoostingClassifier(Held):
    params = ([100_000, 1_000_000],)

    def prepare(self, n_rows):
        data = table(n_rows + self.n_held, 28, dtype=np.float32)
        self.split(ensemble.HistGradientBoostingClassifier(max_iter=20, random_state=0), *data)


class HistGradientBoostingRegressor(Held):
    params = ([100_000, 1_000_000],)

    def prepare(self, n_rows):
        data = table(n_rows + self.n_held, 28, classes=False, dtype=np.float32)
        self.split(ensemble.HistGradientBoostingRegressor(max_iter=20, random_state=0), *data)


class HistGradientBoostingRanker(Suite):
    """Queries of about 100 rows. The score is NDCG@10 on other queries."""

    params, param_names = ([100_000, 1_000_000],), ("rows",)

    def prepare(self, n_rows):
        self.training, self.held = queries(n_rows, 28)

    def run(self):
        X, y, qid = self.training
        return ensemble.HistGradientBoostingRanker(max_iter=20, random_state=0).fit(X, y, qid=qid)

    def score(self, model):
        X, y, qid = self.held
        return model.score(X, y, qid=qid)


class BoostingSettings(Held):
    """The settings that draw rows or features for each tree, and one with another loss."""

    params = ([100_000, 1_000_000], ["subsample", "max_features_per_tree", "tweedie"])
    param_names = ("rows", "setting")

    def prepare(self, n_rows, setting):
        X, y = table(n_rows + self.n_held, 28, classes=False, dtype=np.float32)
        settings = {"loss": setting} if setting == "tweedie" else {setting: 0.5}
        model = ensemble.HistGradientBoostingRegressor(max_iter=20, random_state=0, **settings)
        self.split(model, X, np.maximum(y, 0))


class BoostingEarlyStopping(Held):
    params = ([10_000, 100_000], ["loss", "roc_auc", "accuracy"])
    param_names = ("rows", "scoring")

    def prepare(self, n_rows, scoring):
        model = ensemble.HistGradientBoostingClassifier(
            early_stopping=True, scoring=scoring, n_iter_no_change=100, random_state=0
        )
        self.split(model, *table(n_rows + self.n_held, 28, dtype=np.float32))


class Perturbed(Held):
    params = ([10_000, 100_000],)

    def prepare(self, n_rows):
        model = ensemble.PerturbedEnsembleClassifier(flip_probability=0.1, random_state=0)
        self.split(model, *table(n_rows, 32))
