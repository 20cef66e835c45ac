"""Support vector machines with the RBF kernel, at the peers' tolerance."""

from functools import partial

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

from asv_bench.benchmarks._data import table
from asv_bench.benchmarks._real_data import real_table, sms_spam
from asv_bench.race.job import NO_GOAL, Goal, Job, accuracy, fit, score
from asv_bench.race.peers import WITH_INTELEX


def dual_objective(model, X, y, *_):
    """Return the dual objective of one machine, from its coefficients alone."""
    rows, beta = X[model.support_], sparse.csr_array(model.dual_coef_).toarray()[0]
    variance = (X.multiply(X).mean() - X.mean() ** 2) if sparse.issparse(X) else X.var()
    square = sum(
        beta[start : start + 1000]
        @ rbf_kernel(rows[start : start + 1000], rows, 1 / (X.shape[1] * variance))
        @ beta
        for start in range(0, len(beta), 1000)
    )
    if hasattr(model, "classes_"):
        return np.abs(beta).sum() - square / 2
    return beta @ y[model.support_] - model.epsilon * np.abs(beta).sum() - square / 2


def n_support_vectors(model, *_):
    return len(model.support_)


def predict(n_rows, find, n_columns=32):
    X, y = table(16_000 + n_rows, n_columns)
    model = find("svm.SVC")().fit(X[:16_000], y[:16_000])
    return lambda: model.predict(X[16_000:]), lambda found: np.mean(found == y[16_000:])


def scaled_housing():
    """Return its target in standard deviations, which suit the default C."""
    X, y, X_test, y_test = real_table("california_housing", classes=False)
    return X, y / y.std(), X_test, y_test / y.std()


def dual_job(description, load, goal=NO_GOAL, path="svm.SVC"):
    prepare = partial(fit, load, path, dual_objective)
    return Job(description, prepare, "dual objective", WITH_INTELEX, goal)


MAGIC = partial(real_table, "magic")
REAL = {
    "svc-real": Job(
        "letter, C = 10",
        partial(fit, partial(real_table, "letter"), "svm.SVC", accuracy, C=10),
        "accuracy",
        WITH_INTELEX,
        Goal(5, 2),
    ),
    "svc-magic": dual_job("magic, RBF", MAGIC),
    "svc-sms": dual_job("SMS, RBF", sms_spam),
    "nu-svc": Job("magic", partial(fit, MAGIC, "svm.NuSVC", score), "accuracy", goal=Goal(8)),
    "nu-svr": Job("housing", partial(fit, scaled_housing, "svm.NuSVR", score), "R²", goal=Goal(8)),
    "one-class-svm": Job(
        "magic",
        partial(fit, MAGIC, "svm.OneClassSVM", n_support_vectors),
        "support vectors",
        goal=Goal(8),
    ),
}
GENERATED = {
    "svc": dual_job("20k × 32, RBF", partial(table, 20_000, 32), Goal(10, 3)),
    "svc-predict": Job(
        "4k rows, trained on 16k × 32",
        partial(predict, 4000),
        "accuracy",
        WITH_INTELEX,
        Goal(30, 2),
    ),
    "svr": dual_job(
        "15k × 16, RBF", partial(table, 15_000, 16, classes=False), Goal(10, 3), "svm.SVR"
    ),
}
OTHERS = {
    "svc-shuttle": Job(
        "shuttle",
        partial(fit, partial(real_table, "shuttle"), "svm.SVC", accuracy),
        "accuracy",
        WITH_INTELEX,
    ),
    "svc-100k": dual_job("100k × 32, RBF", partial(table, 100_000, 32)),
}
