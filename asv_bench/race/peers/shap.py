"""shap's `TreeExplainer` on scikit-learn's models, under the name of fastml's function."""

import shap
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor

__all__ = ["HistGradientBoostingRegressor", "RandomForestRegressor", "shap_values"]


def shap_values(model, X, background=None):
    return shap.TreeExplainer(model, background).shap_values(X, check_additivity=False)
