"""LightGBM's `pred_contrib`, under the name of fastml's function."""

from asv_bench.race.lightgbm_models import HistGradientBoostingRegressor

__all__ = ["HistGradientBoostingRegressor", "shap_values"]


def shap_values(model, X):
    return model.predict(X, pred_contrib=True)[:, :-1]
