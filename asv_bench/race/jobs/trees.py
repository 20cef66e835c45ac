"""Trees, forests and AdaBoost. They are judged on held-out rows."""

from functools import partial

import numpy as np

from asv_bench.benchmarks._data import blobs, split_table
from asv_bench.benchmarks._real_data import real_frame, real_table, sms_spam
from asv_bench.race.job import Goal, Job, fit, score
from asv_bench.race.peers import CONIFEREST, SCIKIT_LEARN, WITH_INTELEX

CLASSIFIER, REGRESSOR = "ensemble.RandomForestClassifier", "ensemble.RandomForestRegressor"


def forest(load, path=CLASSIFIER):
    return partial(fit, load, path, score, n_estimators=50, n_jobs=-1, random_state=0)


def forest_predict(n_rows, n_calls, n_trees, find, n_columns=32):
    X, y, X_test, y_test = split_table(100_000, max(20_000, n_calls * n_rows), n_columns)
    model = find(CLASSIFIER)(n_trees, n_jobs=-1, random_state=0).fit(X, y)
    if n_rows == 1:  # threads only slow the peers down here
        model.set_params(n_jobs=None)
    parts = np.split(X_test[: n_calls * n_rows], n_calls)
    return (
        lambda: [model.predict(part) for part in parts],
        lambda found: np.mean(np.concatenate(found) == y_test[: n_calls * n_rows]),
    )


def with_codes(X):
    return X.apply(lambda column: column.cat.codes if column.dtype == "category" else column)


def forest_on_frame(name, path, find):
    """The peers have no category splits, so they get each category's code."""
    X, y, X_test, y_test = real_frame(name)
    model = find(path)(50, n_jobs=-1, random_state=0)
    if not hasattr(model, "categorical_features"):
        X, X_test = with_codes(X), with_codes(X_test)
    return lambda: model.fit(X, y), lambda model: model.score(X_test, y_test)


def isolation_forest(find):
    X = blobs(1_000_000, 16)[0]
    model = find("ensemble.IsolationForest")(n_jobs=-1, random_state=0)
    return lambda: model.fit(X).score_samples(X), np.mean


REAL = {
    "forest-small": Job(
        "magic, 50 trees",
        forest(partial(real_table, "magic")),
        "accuracy",
        WITH_INTELEX,
        Goal(8, 2),
    ),
    "forest-real": Job(
        "housing, 50 regression trees",
        forest(partial(real_table, "california_housing", classes=False), REGRESSOR),
        "R²",
        WITH_INTELEX,
        Goal(8, 1.5),
    ),
    "forest-adult": Job(
        "50 trees; the peers have no category splits, and get codes",
        partial(forest_on_frame, "adult", CLASSIFIER),
        "accuracy",
        WITH_INTELEX,
    ),
    "forest-covertype": Job(
        "50 trees", forest(partial(real_table, "covertype_part")), "accuracy", WITH_INTELEX
    ),
}
GENERATED = {
    "tree": Job(
        "200k × 32 float32, fully grown",
        partial(
            fit, partial(split_table, 200_000), "tree.DecisionTreeClassifier", score, random_state=0
        ),
        "accuracy",
        goal=Goal(20),
    ),
    "forest": Job(
        "100k × 32 float32, 50 trees",
        forest(partial(split_table, 100_000)),
        "accuracy",
        WITH_INTELEX,
        Goal(8, 1.5),
    ),
    "forest-predict": Job(
        "20k rows, on the trees of `forest`",
        partial(forest_predict, 20_000, 1, 50),
        "accuracy",
        WITH_INTELEX,
        Goal(3, 1.5),
    ),
    "forest-one-row": Job(
        "200 calls of one row, 100 trees",
        partial(forest_predict, 1, 200, 100),
        "accuracy",
        WITH_INTELEX,
        Goal(100, 10),
    ),
    "extra-trees": Job(
        "100k × 32 float32, 50 trees",
        forest(partial(split_table, 100_000), "ensemble.ExtraTreesClassifier"),
        "accuracy",
        WITH_INTELEX,
        Goal(4, 3),
    ),
    "isolation-forest": Job(
        "1M × 16 in clusters, fit and score",
        isolation_forest,
        "mean score",
        (SCIKIT_LEARN, CONIFEREST),
        Goal(10, 4),
    ),
    "adaboost": Job(
        "100k × 32 float32, 50 stumps",
        partial(
            fit, partial(split_table, 100_000), "ensemble.AdaBoostClassifier", score, random_state=0
        ),
        "accuracy",
        goal=Goal(50),
    ),
}
OTHERS = {
    "forest-diamonds": Job(
        "50 regression trees; the peers get the categories' codes",
        partial(forest_on_frame, "diamonds", REGRESSOR),
        "R²",
        WITH_INTELEX,
    ),
    "forest-sms": Job("50 trees", forest(sms_spam), "accuracy"),
}
