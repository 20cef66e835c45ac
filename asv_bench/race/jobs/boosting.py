"""Histogram boosting and ranking. No booster stops early, and each is judged on held-out rows."""

from functools import partial

import numpy as np
from sklearn.metrics import log_loss

import fastml
from asv_bench.benchmarks._data import queries, split_table, weighted_texts
from asv_bench.benchmarks._real_data import real_frame, real_queries, real_table, sms_spam
from asv_bench.race.job import NO_GOAL, Goal, Job
from asv_bench.race.peers import CATBOOST, LIGHTGBM, SCIKIT_LEARN, XGBOOST

BOOSTERS = (LIGHTGBM, XGBOOST, CATBOOST)
LOSSES = {"Classifier": "log loss", "Regressor": "RMSE"}
TABLES = {
    "adult": (partial(real_frame, "adult"), "Classifier"),
    "magic": (partial(real_table, "magic"), "Classifier"),
    "letter": (partial(real_table, "letter"), "Classifier"),
    "shuttle": (partial(real_table, "shuttle"), "Classifier"),
    "covertype": (partial(real_table, "covertype_part"), "Classifier"),
    "diamonds": (partial(real_frame, "diamonds"), "Regressor"),
    "housing": (partial(real_frame, "california_housing"), "Regressor"),
}
SAMPLING = {
    "max_iter": 300,
    "max_leaf_nodes": 63,
    "learning_rate": 0.05,
    "subsample": 0.7,
    "max_features_per_tree": 0.8,
    "random_state": 0,
}


def boost(load, kind, find, only_predicts=False, **settings):
    """Every library grows as many trees and leaves on 255 bins, from the same frame or array.

    CatBoost's trees are of another kind, so it takes the rounds that give the same quality.
    """
    X, y, X_test, y_test = load()
    model = find(f"ensemble.HistGradientBoosting{kind}")(early_stopping=False, **settings)
    if kind == "Classifier":
        y, y_test = np.split(np.unique(np.append(y, y_test), return_inverse=True)[1], [len(y)])

    def held_out_loss(fitted):
        if kind == "Classifier":
            return log_loss(y_test, fitted.predict_proba(X_test), labels=np.unique(y))
        return np.sqrt(np.mean(np.square(fitted.predict(X_test) - y_test)))

    if hasattr(model, "match_quality"):
        model.match_quality(X, y, X_test, y_test, held_out_loss)
    if only_predicts:
        model.fit(X, y)
        return lambda: model.predict_proba(X_test), lambda _: held_out_loss(model)
    return lambda: model.fit(X, y), held_out_loss


def rank(load, find):
    """Every library grows 100 trees of LambdaMART, on the pairs of each query's first 30 rows."""
    (X, y, qid), (X_test, y_test, qid_test) = load()
    model = find("ensemble.HistGradientBoostingRanker")()

    def ndcg(_):
        gains = 2.0**y_test - 1
        return fastml.metrics.ndcg_score(gains, model.predict(X_test), k=10, qid=qid_test)

    return lambda: model.fit(X, y, qid=qid), ndcg


def boosting_job(description, load, kind="Classifier", goal=NO_GOAL, **settings):
    prepare = partial(boost, load, kind, **settings)
    return Job(description, prepare, LOSSES[kind], (SCIKIT_LEARN, *BOOSTERS), goal)


def sampling_job(table, goal):
    """scikit-learn samples no rows, so LightGBM is the usual library."""
    description = f"{table}, 300 rounds of 63 leaves, rate 0.05, 70% of rows, 80% of columns"
    return boosting_job(description, *TABLES[table], goal, **SAMPLING)._replace(peers=BOOSTERS)


def sparse_job(description, load):
    return boosting_job(description, load, goal=Goal(1))._replace(peers=(LIGHTGBM,))


def ranking_job(description, load, goal=NO_GOAL):
    return Job(description, partial(rank, load), "NDCG@10", (LIGHTGBM, XGBOOST), goal)


REAL = {
    "boosting-small": boosting_job("magic, 100 trees", *TABLES["magic"], Goal(4, 1.5)),
    "boosting-classes": boosting_job(
        "letter, 100 rounds of 26 trees", *TABLES["letter"], Goal(5, 2)
    ),
    "boosting-real": boosting_job("adult, 100 trees", *TABLES["adult"], Goal(2.5, 1.5)),
    "boosting-housing": boosting_job("100 trees", *TABLES["housing"], Goal(fastest=1.5)),
    "boosting-shuttle": boosting_job(
        "100 rounds of 7 trees; scikit-learn and LightGBM diverge",
        *TABLES["shuttle"],
        Goal(fastest=1.5),
    ),
    "boosting-sampled": sampling_job("housing", Goal(2, 2)),
    "boosting-sms": sparse_job("100 trees", sms_spam),
    "ranking-diamonds": ranking_job(
        "queries of equal cut and weight, 100 trees",
        partial(real_queries, "diamonds", {"carat": 0.01, "cut": None}),
        Goal(1, 1),
    ),
}
GENERATED = {
    "boosting": boosting_job(
        "1M × 28 float32, 100 trees of 31 leaves",
        partial(split_table, 1_000_000, 100_000, 28),
        goal=Goal(2.5, 2.5),
    ),
    "boosting-predict": boosting_job(
        "100k rows, 100 trees of 31 leaves",
        partial(split_table, 200_000, 100_000, 28),
        goal=Goal(5, 2),
        only_predicts=True,
    ),
    "boosting-text": sparse_job("50k × 100k sparse TF-IDF, 100 trees", weighted_texts),
    "ranking": ranking_job(
        "200k × 50 in queries, 100 trees", partial(queries, 250_000), Goal(1, 1)
    ),
}
OTHERS = {
    "boosting-covertype": boosting_job("100 rounds of 7 trees", *TABLES["covertype"]),
    "boosting-diamonds": boosting_job("100 trees", *TABLES["diamonds"]),
    "boosting-wide": boosting_job(
        "10k × 100, 100 trees", partial(split_table, 10_000, 20_000, 100)
    ),
    **{
        f"boosting-sampled-{table}": sampling_job(table, Goal(fastest=1.5))
        for table in TABLES
        if table != "housing"
    },
    "ranking-housing": ranking_job(
        "queries of nearby districts, 100 trees",
        partial(real_queries, "california_housing", {"latitude": 0.2, "longitude": 0.2}),
    ),
}
