"""woodelf on scikit-learn's models, under the name of fastml's function."""

from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from woodelf import WoodelfExplainer

__all__ = ["HistGradientBoostingRegressor", "RandomForestRegressor", "shap_values"]


def shap_values(model, X, background=None):
    return WoodelfExplainer(model, background).shap_values(X, verbose=False)
