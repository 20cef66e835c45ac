"""XGBoost under scikit-learn's names, with the trees, leaves and bins of its defaults."""

import xgboost

SETTINGS = {
    "n_estimators": 100,
    "learning_rate": 0.1,
    "grow_policy": "lossguide",
    "max_leaves": 31,
    "max_depth": 0,
    "max_bin": 255,
    "enable_categorical": True,
}


def HistGradientBoostingClassifier(early_stopping):
    return xgboost.XGBClassifier(**SETTINGS)


def HistGradientBoostingRegressor(early_stopping):
    return xgboost.XGBRegressor(**SETTINGS)
