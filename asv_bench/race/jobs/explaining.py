"""Explaining a fitted model. Each contestant fits its own, which is not timed."""

from functools import partial

import numpy as np

from asv_bench.benchmarks._real_data import real_frame, real_table
from asv_bench.race.job import Goal, Job
from asv_bench.race.peers import LIGHTGBM, SHAP, WOODELF, XGBOOST


def housing():
    """Return frames, which woodelf needs."""
    import pandas as pd

    X, y, X_test, y_test = real_table("california_housing", classes=False)
    names = [f"x{j}" for j in range(X.shape[1])]
    return pd.DataFrame(X, columns=names), y, pd.DataFrame(X_test, columns=names), y_test


def booster(find, kind="Regressor"):
    return find(f"ensemble.HistGradientBoosting{kind}")(early_stopping=False, random_state=0)


def forest(find, **settings):
    return find("ensemble.RandomForestRegressor")(50, n_jobs=-1, random_state=0, **settings)


def shap_values(new_model, find, n_rows=None, n_background=0):
    """The time includes reading the model, which is where the peers build their explainers."""
    X, y, X_test, _ = housing()
    model, explain = new_model(find).fit(X, y), find("inspection.shap_values")
    options = {"background": X[:n_background]} if n_background else {}
    return (
        lambda: explain(model, X_test[:n_rows], **options),
        lambda found: np.abs(getattr(found, "values", found)).mean(),
    )


def permutation(load, new_model, find):
    """The models have threads of their own, which serve scikit-learn better than its processes."""
    X, y, X_test, y_test = load()
    model, measure = new_model(find).fit(X, y), find("inspection.permutation_importance")
    return (
        lambda: measure(model, X_test, y_test, random_state=0),
        lambda found: found.importances_mean.max(),
    )


def dependence(new_model, find, **settings):
    """The curves of all eight features, on 100 values each."""
    X, y, X_test, _ = housing()
    model, measure = new_model(find).fit(X, y), find("inspection.partial_dependence")
    return (
        lambda: [measure(model, X_test, [name], **settings) for name in X_test],
        lambda found: max(np.ptp(each.average) for each in found),
    )


REAL = {
    "shap-boosting": Job(
        "housing, 100 trees, 4,128 rows",
        partial(shap_values, booster),
        "mean size",
        (SHAP, LIGHTGBM, XGBOOST, WOODELF),
        Goal(25, 15),
    ),
    "shap-forest": Job(
        "housing, 50 trees with leaves of 5 rows, 200 rows",
        partial(shap_values, partial(forest, min_samples_leaf=5), n_rows=200),
        "mean size",
        (SHAP, XGBOOST, WOODELF),
        Goal(20, 3),
    ),
    "permutation": Job(
        "housing, 50 full trees, 4,128 rows",
        partial(permutation, housing, forest),
        "top importance",
        goal=Goal(6),
    ),
    "partial-dependence": Job(
        "housing, 50 full trees, 100 values of each feature",
        partial(dependence, forest),
        "widest range",
    ),
}
GENERATED = {}
OTHERS = {
    "shap-interventional": Job(
        "housing, 100 trees, 4,128 rows, 100 background rows",
        partial(shap_values, booster, n_background=100),
        "mean size",
        (SHAP, WOODELF),
    ),
    "permutation-adult": Job(
        "100 boosted trees, 9,769 rows with categories",
        partial(permutation, partial(real_frame, "adult"), partial(booster, kind="Classifier")),
        "top importance",
    ),
    "ice-curves": Job(
        "housing, 100 boosted trees, 100 values of each feature for each of 4,128 rows",
        partial(dependence, booster, kind="both"),
        "widest range",
    ),
}
