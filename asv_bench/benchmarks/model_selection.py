"""Searches and cross-validation over five folds. Scores are the best mean accuracy."""

import numpy as np
from scipy.stats import loguniform
from sklearn.pipeline import make_pipeline

from fastml import decomposition, ensemble, linear_model, model_selection, neighbors, svm

from ._data import table
from ._suite import Suite

GRIDS = {
    "boosting": (
        ensemble.HistGradientBoostingClassifier(early_stopping=False),
        {"max_iter": [25, 50, 100], "max_leaf_nodes": [8, 31]},
    ),
    "neighbours": (
        neighbors.KNeighborsClassifier(),
        {"n_neighbors": [1, 5, 25], "weights": ["uniform", "distance"]},
    ),
    "svc": (svm.SVC(), {"C": [0.1, 1, 10]}),
}


class Searching(Suite):
    params = ([1_000, 10_000],)
    param_names = ("rows",)

    def prepare(self, n_rows, *settings):
        self.rows, self.settings = table(n_rows, 16), settings

    def score(self, result):
        return result


class Grid(Searching):
    params = (*Searching.params, list(GRIDS))
    param_names = ("rows", "model")

    def run(self):
        (name,) = self.settings
        return model_selection.GridSearchCV(*GRIDS[name]).fit(*self.rows).best_score_


class RandomizedPipeline(Searching):
    def run(self):
        pipeline = make_pipeline(decomposition.PCA(12), linear_model.LogisticRegression())
        draws = {"logisticregression__C": loguniform(1e-3, 1e3)}
        search = model_selection.RandomizedSearchCV(pipeline, draws, n_iter=20, random_state=0)
        return search.fit(*self.rows).best_score_


class CrossValidation(Searching):
    def run(self):
        forest = ensemble.RandomForestClassifier(20, random_state=0)
        return np.mean(model_selection.cross_val_score(forest, *self.rows))
