"""LightGBM under scikit-learn's names, with the trees, leaves and bins of its defaults."""

import lightgbm

SETTINGS = {"n_estimators": 100, "num_leaves": 31, "max_bin": 255, "verbose": -1}


def HistGradientBoostingClassifier(early_stopping):
    return lightgbm.LGBMClassifier(**SETTINGS)


def HistGradientBoostingRegressor(early_stopping):
    return lightgbm.LGBMRegressor(**SETTINGS)
