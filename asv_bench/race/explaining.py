"""The jobs that explain a fitted model. Each contestant fits its own, which is not timed."""

import numpy as np

from asv_bench.benchmarks._data import real_frame, real_table
from asv_bench.race.jobs import SCIKIT_LEARN, job

SHAP = {"shap": "asv_bench.race.shap_explainer"}
WOODELF = {"woodelf": "asv_bench.race.woodelf_explainer"}
LIGHTGBM = {"LightGBM": "asv_bench.race.lightgbm_explainer"}
XGBOOST = {"XGBoost": "asv_bench.race.xgboost_explainer"}


def housing():
    """Return frames, which woodelf needs."""
    import pandas as pd

    X, y, X_test, y_test = real_table("california_housing", classes=False)
    names = [f"x{j}" for j in range(X.shape[1])]
    return pd.DataFrame(X, columns=names), y, pd.DataFrame(X_test, columns=names), y_test


def adult():
    return real_frame("adult")


def booster(find, kind="Regressor"):
    return find(f"ensemble.HistGradientBoosting{kind}")(early_stopping=False, random_state=0)


def classifying_booster(find):
    return booster(find, "Classifier")


def forest(find, **settings):
    return find("ensemble.RandomForestRegressor")(50, n_jobs=-1, random_state=0, **settings)


def forest_with_leaves_of_five(find):
    return forest(find, min_samples_leaf=5)


def shap_values(new_model, n_rows, n_background, find):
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


def shap_job(new_model, peers, n_rows=None, n_background=0):
    return job(shap_values, new_model, n_rows, n_background, quality="mean |SHAP|", peers=peers)


def permutation_job(load, new_model):
    return job(permutation, load, new_model, quality="top importance", peers=SCIKIT_LEARN)


def dependence_job(new_model, **settings):
    return job(dependence, new_model, quality="widest range", peers=SCIKIT_LEARN, **settings)


EXPLAINING = {
    "shap-boosting": shap_job(booster, SHAP | LIGHTGBM | XGBOOST | WOODELF),
    "shap-forest": shap_job(forest_with_leaves_of_five, SHAP | XGBOOST | WOODELF, n_rows=200),
    "shap-interventional": shap_job(booster, SHAP | WOODELF, n_background=100),
    "permutation": permutation_job(housing, forest),
    "permutation-adult": permutation_job(adult, classifying_booster),
    "partial-dependence": dependence_job(forest),
    "ice-curves": dependence_job(booster, kind="both"),
}
