"""The jobs of the race.

A job takes a function that finds a class or function in the contestant's library. It makes its
data, and returns the work to time and a function that gives the quality of the work's result.
"""

import functools
import importlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel

from asv_bench.benchmarks._data import (
    bif_file,
    blobs,
    fashion_mnist,
    hidden_chain,
    real_frame,
    real_points,
    real_table,
    sms_spam,
    started_hmm,
    table,
    tagged_english,
    towns,
    word_counts,
)

SCIKIT_LEARN = {"scikit-learn": "sklearn"}
WITH_INTELEX = {**SCIKIT_LEARN, "intelex": "sklearnex"}
WITH_FAISS = {**WITH_INTELEX, "faiss": "asv_bench.race.faiss_models"}
WITH_BOOSTERS = {
    **SCIKIT_LEARN,
    "LightGBM": "asv_bench.race.lightgbm_models",
    "XGBoost": "asv_bench.race.xgboost_models",
}
WITH_DBSCAN = {**WITH_INTELEX, "dbscan": "asv_bench.race.dbscan_models"}
WITH_FASTCLUSTER = {**SCIKIT_LEARN, "fastcluster": "asv_bench.race.fastcluster_models"}
HMMLEARN = {"hmmlearn": "hmmlearn"}
WITH_SCALING = {**HMMLEARN, "its scaling": "asv_bench.race.hmmlearn_models"}
PGMPY = {"pgmpy": "asv_bench.race.pgmpy_models"}
PYAGRUM = {"pyAgrum": "asv_bench.race.pyagrum_models"}


class Job(NamedTuple):
    make: Callable
    quality: str
    peers: dict  # name: package. The first is the usual choice.

    def prepare(self, contestant):
        package = {"fastml": "fastml", **self.peers}[contestant]

        def find(path):
            module, _, name = path.rpartition(".")
            adapter = package.startswith("asv_bench")
            return getattr(
                importlib.import_module(package if adapter else f"{package}.{module}"), name
            )

        return self.make(find)


def inertia(X, model):
    """Return the mean squared distance to the nearest centre, whatever the model itself says."""
    origin = X[:1000].mean(axis=0, dtype=np.float64)
    centres, total = model.cluster_centers_ - origin, 0.0
    for start in range(0, len(X), 10_000):
        rows = X[start : start + 10_000] - origin
        nearest = ((centres**2).sum(axis=1) - 2 * rows @ centres.T).min(axis=1)
        total += nearest.sum() + (rows**2).sum()
    return total / len(X)


def rounds_from_given_centres(load, k, find):
    X = load()[0]
    model = find("cluster.KMeans")(k, init=X[:k].copy(), n_init=1, max_iter=20, tol=0)
    return lambda: model.fit(X), functools.partial(inertia, X)


def seeding(find):
    X = blobs(500_000, 32, spread=1)[0]
    model = find("cluster.KMeans")(64, n_init=1, max_iter=1, random_state=0)
    return lambda: model.fit(X), functools.partial(inertia, X)


def density(load, eps, min_samples, find):
    X, model = load(), find("cluster.DBSCAN")(eps, min_samples=min_samples)
    return lambda: model.fit_predict(X), lambda labels: labels.max() + 1


def hierarchy(load, linkage, find):
    X = load()
    model = find("cluster.AgglomerativeClustering")(linkage=linkage, compute_distances=True)
    return lambda: model.fit(X), lambda model: model.distances_.mean()


def silhouette(find):
    (X, labels), score = blobs(50_000, 32), find("metrics.silhouette_score")
    return lambda: score(X, labels), float


def neighbours(n_rows, n_queries, n_columns, dtype, find):
    X = blobs(n_rows + n_queries, n_columns, dtype=dtype)[0]
    model = find("neighbors.NearestNeighbors")(n_neighbors=10)
    return lambda: model.fit(X[:n_rows]).kneighbors(X[n_rows:]), lambda found: found[0].mean()


def classify(load, path, find, **settings):
    X, y, X_test, y_test = load()
    model = find(path)(**settings)
    return lambda: model.fit(X, y).predict(X_test), lambda found: np.mean(found == y_test)


def manhattan(find):
    X, measure = blobs(16_000, 64)[0], find("metrics.pairwise_distances")
    return lambda: measure(X[:8000], X[8000:], metric="manhattan"), np.mean


def fit(load, path, judge, find, **settings):
    X, y, *held_out = load()
    model = find(path)(**settings)
    return lambda: model.fit(X, y), lambda model: judge(model, X, y, *held_out)


def dual_objective(model, X, y, *_):
    """Return the dual objective of one RBF machine, from its coefficients alone."""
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


def squared_hinge_objective(model, X, y):
    w, b = model.coef_[0], model.intercept_[0]
    return (w @ w + b * b) / 2 + np.square(np.maximum(0, 1 - (2 * y - 1) * (X @ w + b))).sum()


def accuracy(model, *data):
    """Return the accuracy on the held-out rows, or on the training rows if there are none."""
    return np.mean(model.predict(data[-2]) == data[-1])


def svc_predict(find):
    X, y = table(20_000, 32)
    model = find("svm.SVC")().fit(X[:16_000], y[:16_000])
    return lambda: model.predict(X[16_000:]), lambda found: np.mean(found == y[16_000:])


def kernel_machine(load, name="SVC", judge=dual_objective, **settings):
    quality = judge.__name__.replace("_", " ")
    return job(fit, load, f"svm.{name}", judge, quality=quality, peers=WITH_INTELEX, **settings)


def held_out_score(model, X, y, *held_out):
    return model.score(*held_out)


def split_table(n_rows, n_held=20_000, n_columns=32):
    X, y = table(n_rows + n_held, n_columns, dtype=np.float32)
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def trees(load, path, peers=WITH_INTELEX, quality="accuracy", **settings):
    return job(
        fit, load, path, held_out_score, quality=quality, peers=peers, random_state=0, **settings
    )


def forest_predict(n_trees, n_calls, n_rows, find):
    X, y, X_test, y_test = split_table(100_000)
    model = find("ensemble.RandomForestClassifier")(n_trees, n_jobs=-1, random_state=0).fit(X, y)
    if n_rows == 1:  # threads only slow the peers down here
        model.set_params(n_jobs=None)
    parts = np.split(X_test[: n_calls * n_rows], n_calls)
    return (
        lambda: [model.predict(part) for part in parts],
        lambda found: np.mean(np.concatenate(found) == y_test[: n_calls * n_rows]),
    )


def forest_on_frame(name, path, find):
    """The peers have no category splits, so they get each category's code."""
    X, y, X_test, y_test = real_frame(name)
    model = find(path)(50, n_jobs=-1, random_state=0)
    if not hasattr(model, "categorical_features"):
        X, X_test = (
            part.apply(lambda c: c.cat.codes if c.dtype == "category" else c)
            for part in (X, X_test)
        )
    return lambda: model.fit(X, y), lambda model: model.score(X_test, y_test)


def boosting(load, kind, only_predicts, find):
    """Every library grows 100 trees of 31 leaves on 255 bins, from the same frame or array."""
    X, y, X_test, y_test = load()
    model = find(f"ensemble.HistGradientBoosting{kind}")(early_stopping=False)
    if kind == "Classifier":
        y, y_test = np.split(np.unique(np.append(y, y_test), return_inverse=True)[1], [len(y)])

    def quality(_):
        if kind == "Classifier":
            return log_loss(y_test, model.predict_proba(X_test))
        return np.sqrt(np.mean(np.square(model.predict(X_test) - y_test)))

    if only_predicts:
        model.fit(X, y)
    return (lambda: model.predict_proba(X_test)) if only_predicts else (
        lambda: model.fit(X, y)
    ), quality


def booster(load, kind="Classifier", only_predicts=False):
    quality = "log loss" if kind == "Classifier" else "RMSE"
    return job(boosting, load, kind, only_predicts, quality=quality, peers=WITH_BOOSTERS)


def gaussian_mixture(kind, find):
    """Every library takes ten steps from the same start."""
    X, unit = blobs(200_000, 16, 16)[0], np.eye(16) if kind == "full" else np.ones(16)
    start = {
        "weights_init": [1 / 16] * 16,
        "means_init": X[:16],
        "precisions_init": np.array([unit] * 16),
    }
    model = find("mixture.GaussianMixture")(16, covariance_type=kind, max_iter=10, tol=0, **start)
    return lambda: model.fit(X), lambda model: model.score(X)


def baum_welch(name, find):
    *both, lengths = hidden_chain(1000, 500, 16)
    X, kind = both[name == "GaussianHMM"], find(f"hmm.{name}")
    return (
        lambda: started_hmm(kind, 16, X, n_iter=5, tol=-np.inf).fit(X, lengths),
        lambda model: model.score(X, lengths) / len(X),
    )


def viterbi(find):
    X, _, lengths = hidden_chain(4000, 500, 16)
    model = started_hmm(find("hmm.CategoricalHMM"), 16, X)
    return lambda: model.decode(X, lengths), lambda found: found[0] / len(X)


def tagging(find):
    X, y, *held_out = tagged_english()
    model = find("crf.CRF")(c2=0.1, max_iterations=100)
    return lambda: model.fit(X, y), lambda model: model.score(*held_out)


def logistic_objective(model, X, y, *_):
    chances = model.predict_proba(X)[np.arange(len(y)), np.searchsorted(model.classes_, y)]
    return np.square(model.coef_).sum() / 2 - np.log(chances).sum()


def logistic(load, **settings):
    path, peers = "linear_model.LogisticRegression", WITH_INTELEX
    return job(fit, load, path, logistic_objective, quality="objective", peers=peers, **settings)


def principal_components(find):
    X, model = blobs(1_000_000, 64)[0], find("decomposition.PCA")(10)
    return lambda: model.fit(X), lambda model: model.explained_variance_.sum()


def coded_table():
    X, y = table(1_000_000, 32)
    return (X + 3).astype(int).clip(0, 5), y


def structure(find):
    """Every contestant's edges are scored alike."""
    import pandas as pd

    from fastml.bayesnet import BayesianNetwork, read_bif

    rows = pd.DataFrame(
        read_bif(bif_file("alarm")).sample(100_000, random_state=0), dtype="category"
    )
    model = find("bayesnet.BayesianNetwork")()
    return lambda: model.fit(rows), lambda model: BayesianNetwork(model.edges_).fit(rows).bic(rows)


def marginals(name, find):
    """Twenty queries, each given three leaves of a random row."""
    from fastml.bayesnet import read_bif

    known, network = read_bif(bif_file(name)), find("bayesnet.read_bif")(bif_file(name))
    rows, inner = known.sample(20, random_state=0), {parent for parent, _ in known.edges_}
    leaves = [name for name in rows if name not in inner][:3]
    cases = [{name: str(rows[name][i]) for name in leaves} for i in range(20)]
    return (
        lambda: [network.marginals(evidence) for evidence in cases],
        lambda found: np.mean([max(each[name].values()) for each in found for name in inner]),
    )


def gibbs(name, find):
    network = find("bayesnet.read_bif")(bif_file(name))

    def agreement(drawn):
        return np.mean([np.unique(drawn[v], return_counts=True)[1].max() for v in drawn]) / 10_000

    return lambda: network.gibbs_sample(10_000, random_state=0), agreement


def job(function, *arguments, quality, peers, **settings):
    return Job(functools.partial(function, *arguments, **settings), quality, peers)


REAL = {
    "letter": (functools.partial(real_table, "letter"), 26),
    "covertype": (functools.partial(real_table, "covertype_part"), 64),
    "fashion": (fashion_mnist, 64),
}
FOREST = {"n_estimators": 50, "n_jobs": -1}
JOBS = {
    "kmeans": job(
        rounds_from_given_centres,
        functools.partial(blobs, 1_000_000, 32, spread=1, dtype=np.float32),
        64,
        quality="inertia",
        peers=WITH_FAISS,
    ),
    "kmeans-seeding": job(seeding, quality="inertia", peers=WITH_INTELEX),
    "knn-wide": job(
        neighbours, 100_000, 10_000, 64, np.float32, quality="distance", peers=WITH_FAISS
    ),
    "knn-narrow": job(
        neighbours, 500_000, 500_000, 3, np.float64, quality="distance", peers=WITH_INTELEX
    ),
    "manhattan": job(
        manhattan,
        quality="distance",
        peers={**SCIKIT_LEARN, "SciPy": "asv_bench.race.scipy_models"},
    ),
    "svc": kernel_machine(functools.partial(table, 20_000, 32)),
    "svc-real": kernel_machine(REAL["letter"][0], judge=accuracy, C=10),
    "svc-predict": job(svc_predict, quality="accuracy", peers=WITH_INTELEX),
    "svr": kernel_machine(functools.partial(table, 15_000, 16, classes=False), "SVR"),
    "linear-svc": job(
        fit,
        functools.partial(table, 500_000, 64),
        "svm.LinearSVC",
        squared_hinge_objective,
        quality="objective",
        peers=SCIKIT_LEARN,
    ),
    "perceptron": job(
        fit,
        functools.partial(table, 1_000_000, 32),
        "linear_model.Perceptron",
        accuracy,
        quality="accuracy",
        peers=SCIKIT_LEARN,
        max_iter=5,
        tol=None,
    ),
    "tree": trees(
        functools.partial(split_table, 200_000), "tree.DecisionTreeClassifier", SCIKIT_LEARN
    ),
    "forest": trees(
        functools.partial(split_table, 100_000), "ensemble.RandomForestClassifier", **FOREST
    ),
    "forest-real": trees(
        functools.partial(real_table, "california_housing", classes=False),
        "ensemble.RandomForestRegressor",
        quality="R²",
        **FOREST,
    ),
    "forest-predict": job(forest_predict, 50, 1, 20_000, quality="accuracy", peers=WITH_INTELEX),
    "forest-one-row": job(forest_predict, 100, 200, 1, quality="accuracy", peers=WITH_INTELEX),
    "adaboost": trees(
        functools.partial(split_table, 100_000), "ensemble.AdaBoostClassifier", SCIKIT_LEARN
    ),
    "forest-adult": job(
        forest_on_frame,
        "adult",
        "ensemble.RandomForestClassifier",
        quality="accuracy",
        peers=WITH_INTELEX,
    ),
    "forest-diamonds": job(
        forest_on_frame,
        "diamonds",
        "ensemble.RandomForestRegressor",
        quality="R²",
        peers=WITH_INTELEX,
    ),
    "forest-covertype": trees(REAL["covertype"][0], "ensemble.RandomForestClassifier", **FOREST),
    "forest-sms": trees(sms_spam, "ensemble.RandomForestClassifier", SCIKIT_LEARN, **FOREST),
    "extra-trees": trees(
        functools.partial(split_table, 100_000), "ensemble.ExtraTreesClassifier", **FOREST
    ),
    "boosting": booster(functools.partial(split_table, 1_000_000, 100_000, 28)),
    "boosting-real": booster(functools.partial(real_frame, "adult")),
    "boosting-predict": booster(
        functools.partial(split_table, 200_000, 100_000, 28), only_predicts=True
    ),
    "boosting-covertype": booster(REAL["covertype"][0]),
    "boosting-diamonds": booster(functools.partial(real_frame, "diamonds"), "Regressor"),
    "boosting-housing": booster(functools.partial(real_frame, "california_housing"), "Regressor"),
    "gmm-full": job(gaussian_mixture, "full", quality="log-likelihood", peers=SCIKIT_LEARN),
    "gmm-diag": job(gaussian_mixture, "diag", quality="log-likelihood", peers=SCIKIT_LEARN),
    "hmm-categorical": job(
        baum_welch, "CategoricalHMM", quality="log-likelihood", peers=WITH_SCALING
    ),
    "hmm-gaussian": job(baum_welch, "GaussianHMM", quality="log-likelihood", peers=WITH_SCALING),
    "viterbi": job(viterbi, quality="log-probability", peers=HMMLEARN),
    "crf": job(tagging, quality="accuracy", peers={"CRFsuite": "asv_bench.race.crfsuite_models"}),
    "logistic": logistic(functools.partial(table, 1_000_000, 64)),
    "logistic-real": logistic(functools.partial(real_table, "letter"), max_iter=10_000),
    "least-squares": job(
        fit,
        functools.partial(table, 1_000_000, 64, classes=False),
        "linear_model.LinearRegression",
        lambda model, X, y: model.score(X, y),
        quality="R²",
        peers=WITH_INTELEX,
    ),
    "pca": job(principal_components, quality="variance", peers=WITH_INTELEX),
    "dbscan": job(
        density,
        functools.partial(towns, 500_000),
        0.2,
        10,
        quality="clusters",
        # intelex races on the smaller, real sets.
        peers={name: path for name, path in WITH_DBSCAN.items() if name != "intelex"},
    ),
    **{
        f"linkage-{linkage}": job(
            hierarchy,
            lambda: blobs(12_000, 16)[0],
            linkage,
            quality="mean height",
            peers=WITH_FASTCLUSTER,
        )
        for linkage in ("average", "ward", "single")
    },
    **{
        name: job(
            fit, load, f"naive_bayes.{kind}", accuracy, quality="accuracy", peers=SCIKIT_LEARN
        )
        for name, kind, load in [
            ("gaussian-nb", "GaussianNB", functools.partial(table, 2_000_000, 32)),
            ("multinomial-nb", "MultinomialNB", functools.partial(word_counts, 200_000)),
            ("bernoulli-nb", "BernoulliNB", functools.partial(word_counts, 200_000)),
            ("categorical-nb", "CategoricalNB", coded_table),
        ]
    },
    "bayesnet": job(structure, quality="BIC", peers={**PGMPY, **PYAGRUM}),
    **{
        f"marginals-{name}": job(marginals, name, quality="mean peak", peers={**PGMPY, **PYAGRUM})
        for name in ("asia", "alarm", "insurance", "hailfinder", "hepar2")
    },
    "gibbs": job(gibbs, "asia", quality="mean peak", peers=PGMPY),
    "silhouette": job(silhouette, quality="score", peers=SCIKIT_LEARN),
    **{
        f"dbscan-{short}": job(
            density,
            functools.partial(real_points, name),
            *settings,
            quality="clusters",
            peers=WITH_DBSCAN,
        )
        for short, name, *settings in [
            ("mopsi", "mopsi_finland", 500, 10),
            ("t4", "chameleon_t4_8k", 8.5, 15),
            ("t7", "chameleon_t7_10k", 10, 12),
        ]
    },
    **{
        f"linkage-{short}": job(
            hierarchy,
            functools.partial(real_points, name),
            linkage,
            quality="mean height",
            peers=WITH_FASTCLUSTER,
        )
        for short, name, linkage in [
            ("mopsi", "mopsi_finland", "ward"),
            ("t7", "chameleon_t7_10k", "average"),
        ]
    },
    "svc-magic": kernel_machine(functools.partial(real_table, "magic")),
    "svc-shuttle": kernel_machine(functools.partial(real_table, "shuttle"), judge=accuracy),
    "svc-sms": kernel_machine(sms_spam),
    "svc-100k": kernel_machine(functools.partial(table, 100_000, 32)),
    **{
        f"kmeans-{name}": job(
            rounds_from_given_centres, load, k, quality="inertia", peers=WITH_INTELEX
        )
        for name, (load, k) in REAL.items()
    },
    **{
        f"knn-{name}": job(
            classify, load, "neighbors.KNeighborsClassifier", quality="accuracy", peers=WITH_INTELEX
        )
        for name, (load, _) in REAL.items()
    },
}
# The peers take many minutes on these, so they run only when named.
LONG_JOBS = {"svc-100k"}
