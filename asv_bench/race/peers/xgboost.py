"""XGBoost under the names and the defaults of fastml's ensembles and `shap_values`."""

import functools

import xgboost


def _booster(
    kind,
    early_stopping=False,
    max_iter=100,
    max_leaf_nodes=31,
    learning_rate=0.1,
    subsample=1.0,
    max_features_per_tree=1.0,
    random_state=0,
):
    return kind(
        n_estimators=max_iter,
        learning_rate=learning_rate,
        grow_policy="lossguide",
        max_leaves=max_leaf_nodes,
        max_depth=0,
        subsample=subsample,
        colsample_bytree=max_features_per_tree,
        max_bin=255,
        enable_categorical=True,
        random_state=random_state,
    )


HistGradientBoostingClassifier = functools.partial(_booster, xgboost.XGBClassifier)
HistGradientBoostingRegressor = functools.partial(_booster, xgboost.XGBRegressor)


def HistGradientBoostingRanker():
    return _booster(xgboost.XGBRanker).set_params(lambdarank_num_pair_per_sample=30)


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
