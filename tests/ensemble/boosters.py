"""Seeded boosters of either kind, and a custom loss, for the tests of boosting."""

import numpy as np

from fastml.ensemble import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)

REGRESSORS = [GradientBoostingRegressor, HistGradientBoostingRegressor]
CLASSIFIERS = [GradientBoostingClassifier, HistGradientBoostingClassifier]


def make(kind, n_rounds, quantile=0.8, **settings):
    names = {
        "n_estimators": n_rounds,
        "max_iter": n_rounds,
        "alpha": quantile,
        "quantile": quantile,
    }
    model = kind(random_state=0, **settings)
    return model.set_params(**{k: v for k, v in names.items() if k in model.get_params()})


def regressor(n_rounds, **settings):
    return make(HistGradientBoostingRegressor, n_rounds, **{"early_stopping": False, **settings})


def squared(y, raw):
    return raw - y, np.ones_like(raw)
