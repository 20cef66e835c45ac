"""A LightGBM user's script: folds, early stopping on AUC, out-of-fold scores and importances.

The comments give LightGBM's name for each thing that has another. docs/moving.md has them all.
"""

import numpy as np
import pandas as pd
from matplotlib import pyplot

from fastml import tree
from fastml.ensemble import HistGradientBoostingClassifier
from fastml.metrics import roc_auc_score
from fastml.model_selection import StratifiedKFold, train_test_split

# Made-up loans. Defaults follow the debt beside the income, the purpose, and a missing income.
random, n = np.random.default_rng(0), 12_000
loans = pd.DataFrame(
    {
        "income": random.lognormal(10.5, 0.5, n).round(),
        "debt": random.lognormal(9, 0.8, n).round(),
        "age": random.integers(18, 80, n),
        "purpose": random.choice(["car", "home", "study", "travel"], n),
        "branch": pd.Categorical(random.integers(30, size=n)),
    }
)
lacks_income = random.random(n) < 0.1
risk = 1.5 * np.log(loans["debt"] / loans["income"]) + (loans["purpose"] == "travel") + lacks_income
defaulted = risk - 0.02 * (loans["age"] - 40) + random.logistic(size=n) > 0
loans.loc[lacks_income, "income"] = np.nan
X, X_test, y, y_test = train_test_split(loans, defaulted, test_size=0.2, random_state=0)

params = {
    "max_iter": 2000,  # n_estimators
    "learning_rate": 0.05,
    "max_leaf_nodes": 15,  # num_leaves
    "min_samples_leaf": 40,  # min_child_samples
    "subsample": 0.8,  # with subsample_freq=1
    "max_features_per_tree": 0.8,  # colsample_bytree
    "l1_regularization": 0.1,  # reg_alpha
    "l2_regularization": 1.0,  # reg_lambda
    "scoring": "roc_auc",  # metric="auc"
    "n_iter_no_change": 100,  # callbacks=[early_stopping(100)]
    "restore_best": True,  # LightGBM predicts with the best round unasked
    "random_state": 0,
}
folds = StratifiedKFold(5, shuffle=True, random_state=0)
out_of_fold, test_probabilities = np.zeros(len(X)), np.zeros(len(X_test))
importances = pd.Series(0.0, X.columns)
_, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4.5), layout="constrained")

for fold, (train, valid) in enumerate(folds.split(X, y)):
    model = HistGradientBoostingClassifier(**params)
    model.fit(X.iloc[train], y.iloc[train], X_val=X.iloc[valid], y_val=y.iloc[valid])  # eval_set
    out_of_fold[valid] = model.predict_proba(X.iloc[valid])[:, 1]
    test_probabilities += model.predict_proba(X_test)[:, 1] / folds.n_splits
    importances += model.feature_importances_ / folds.n_splits  # importance_type="gain"
    scores = model.validation_score_  # evals_result_
    print(f"fold {fold}: AUC {scores[model.best_iteration_]:.4f} at round {model.best_iteration_}")
    left.plot(range(1, len(scores)), scores[1:], label=f"fold {fold}")

print(f"out of fold: AUC {roc_auc_score(y, out_of_fold):.4f}")
print(f"test, with the folds' mean: AUC {roc_auc_score(y_test, test_probabilities):.4f}")
print(tree.export_text(model, tree_index=0, max_depth=1))  # booster_.dump_model()

left.set(xlabel="Round", ylabel="Validation AUC")
left.legend()
importances.sort_values().plot.barh(ax=right, xlabel="Fraction of the gain")
pyplot.savefig("cross_validation.png")
