"""LightGBM under the names and the defaults of fastml's boosters and `shap_values`."""

import functools

import lightgbm
import numpy as np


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
        num_leaves=max_leaf_nodes,
        learning_rate=learning_rate,
        subsample=subsample,
        subsample_freq=int(subsample < 1),
        colsample_bytree=max_features_per_tree,
        max_bin=255,
        random_state=random_state,
        verbose=-1,
    )


HistGradientBoostingClassifier = functools.partial(_booster, lightgbm.LGBMClassifier)
HistGradientBoostingRegressor = functools.partial(_booster, lightgbm.LGBMRegressor)


class HistGradientBoostingRanker:
    def fit(self, X, y, qid):
        sizes = np.unique(qid, return_counts=True)[1]
        self.predict = _booster(lightgbm.LGBMRanker).fit(X, y, group=sizes).predict


def shap_values(model, X):
    return model.predict(X, pred_contrib=True)[:, :-1]
