"""Linear models and their paths."""

from functools import partial

import numpy as np

from asv_bench.benchmarks._data import table, two_workers
from asv_bench.benchmarks._real_data import fashion_in_unit_range, raw_table, real_table
from asv_bench.race.job import NO_GOAL, Goal, Job, accuracy, fit, score
from asv_bench.race.peers import DASK_ML, WITH_INTELEX

FIVE_PASSES = {"max_iter": 5, "tol": None}


def logistic_objective(model, X, y, *_):
    probabilities = model.predict_proba(X)[np.arange(len(y)), np.searchsorted(model.classes_, y)]
    return np.square(model.coef_).sum() / 2 - np.log(probabilities).sum()


def squared_hinge_objective(model, X, y):
    w, b = model.coef_[0], model.intercept_[0]
    return (w @ w + b * b) / 2 + np.square(np.maximum(0, 1 - (2 * y - 1) * (X @ w + b))).sum()


def chosen_alpha(model, *_):
    return model.alpha_


def correlated_columns(n_rows=5000, n_columns=2000, correlation=0.6, n_used=20):
    """Return columns that are correlated with their neighbours, and a target of a few of them."""
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, n_columns))
    for j in range(1, n_columns):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    used = random.choice(n_columns, n_used, replace=False)
    return X, X[:, used] @ random.standard_normal(n_used) + random.standard_normal(n_rows)


def logistic_on_workers(find):
    """dask-ml's L-BFGS is far quicker than its default, ADMM."""
    X, y = table(1_000_000, 64)
    client, rows, labels = two_workers(X, y)
    model = find("linear_model.LogisticRegression")(solver="lbfgs")

    def work():
        with client.as_current():
            return model.fit(rows, labels)

    def objective(model):
        w = np.ravel(model.coef_)
        return np.logaddexp(0, (X @ w + model.intercept_) * (1 - 2.0 * y)).sum() + w @ w / 2

    return work, objective


def logistic_job(description, load, goal=NO_GOAL, **settings):
    prepare = partial(fit, load, "linear_model.LogisticRegression", logistic_objective, **settings)
    return Job(description, prepare, "objective", WITH_INTELEX, goal)


REAL = {
    "logistic-real": logistic_job(
        "letter, to convergence", partial(real_table, "letter"), Goal(3, 2), max_iter=10_000
    ),
    "logistic-shuttle": logistic_job(
        "unscaled; the peers stop short of the optimum", partial(raw_table, "shuttle"), Goal(1)
    ),
}
GENERATED = {
    "least-squares": Job(
        "1M × 64",
        partial(
            fit,
            partial(table, 1_000_000, 64, classes=False),
            "linear_model.LinearRegression",
            score,
        ),
        "R²",
        WITH_INTELEX,
        Goal(15, 1.2),
    ),
    "lasso-cv": Job(
        "5,000 × 2,000, neighbouring columns correlated at 0.6, 100 alphas",
        partial(fit, correlated_columns, "linear_model.LassoCV", chosen_alpha, n_jobs=-1),
        "alpha",
        goal=Goal(8),
    ),
    "logistic": logistic_job("1M × 64", partial(table, 1_000_000, 64), Goal(3, 2)),
    "logistic-cv": Job(
        "200k × 64, 10 values of C",
        partial(
            fit,
            partial(table, 200_000, 64),
            "linear_model.LogisticRegressionCV",
            accuracy,
            n_jobs=-1,
        ),
        "accuracy",
        goal=Goal(5),
    ),
    "linear-svc": Job(
        "500k × 64",
        partial(fit, partial(table, 500_000, 64), "svm.LinearSVC", squared_hinge_objective),
        "objective",
        goal=Goal(5),
    ),
    "perceptron": Job(
        "1M × 32, 5 shuffled passes; no plane separates the rows, so the last updates decide",
        partial(
            fit, partial(table, 1_000_000, 32), "linear_model.Perceptron", accuracy, **FIVE_PASSES
        ),
        "accuracy",
        goal=Goal(4),
    ),
    "sgd": Job(
        "1M × 32, 5 shuffled passes, hinge loss",
        partial(
            fit,
            partial(table, 1_000_000, 32),
            "linear_model.SGDClassifier",
            accuracy,
            **FIVE_PASSES,
            random_state=0,
        ),
        "accuracy",
        goal=Goal(3),
    ),
}
OTHERS = {
    "logistic-fashion": logistic_job(
        "60k × 784 in [0, 1]; the peers stop short of the optimum", fashion_in_unit_range
    ),
    "dask-logistic": Job("1M × 64, on two workers", logistic_on_workers, "objective", (DASK_ML,)),
}
