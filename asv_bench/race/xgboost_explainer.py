"""XGBoost's `pred_contribs`, under the name of fastml's function."""

import xgboost

from asv_bench.race.xgboost_models import HistGradientBoostingRegressor

__all__ = ["HistGradientBoostingRegressor", "RandomForestRegressor", "shap_values"]


def RandomForestRegressor(n_estimators, min_samples_leaf, **settings):
    """Return trees of any depth, each on as many distinct rows as a bootstrap sample has."""
    return xgboost.XGBRFRegressor(
        n_estimators=n_estimators,
        min_child_weight=min_samples_leaf,
        max_depth=0,
        subsample=0.632,
        colsample_bynode=1,
        **settings,
    )


def shap_values(model, X):
    return model.get_booster().predict(xgboost.DMatrix(X), pred_contribs=True)[:, :-1]
