"""What the contestants of the race do.

A job takes a function that finds a class or function in the contestant's library. It makes its
data, and returns the work to time and a function that gives the quality of the work's result.
"""

import functools

import numpy as np
from scipy import sparse
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel

from asv_bench.benchmarks._data import (
    bif_file,
    blobs,
    fashion_mnist,
    hidden_chain,
    predictions,
    rare_table,
    real_frame,
    started_hmm,
    table,
    tagged_english,
    two_workers,
)
from fastml import metrics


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


def seeding(n_rows, find, n_columns=32, k=64):
    X = blobs(n_rows, n_columns, spread=1)[0]
    model = find("cluster.KMeans")(k, n_init=1, max_iter=1, random_state=0)
    return lambda: model.fit(X), functools.partial(inertia, X)


def restarts(load, k, find):
    X = load()[0]
    model = find("cluster.KMeans")(k, n_init=20, random_state=0)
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


def manhattan(n_rows, find, n_columns=64):
    X, measure = blobs(n_rows + 8000, n_columns)[0], find("metrics.pairwise_distances")
    return lambda: measure(X[:n_rows], X[n_rows:], metric="manhattan"), np.mean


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


def svc_predict(n_rows, find, n_columns=32):
    X, y = table(16_000 + n_rows, n_columns)
    model = find("svm.SVC")().fit(X[:16_000], y[:16_000])
    return lambda: model.predict(X[16_000:]), lambda found: np.mean(found == y[16_000:])


def held_out_score(model, X, y, *held_out):
    return model.score(*held_out)


def split_table(n_rows, n_held=20_000, n_columns=32):
    X, y = table(n_rows + n_held, n_columns, dtype=np.float32)
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def forest_predict(n_rows, n_calls, n_trees, find, n_columns=32):
    X, y, X_test, y_test = split_table(100_000, max(20_000, n_calls * n_rows), n_columns)
    model = find("ensemble.RandomForestClassifier")(n_trees, n_jobs=-1, random_state=0).fit(X, y)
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


def boosting(load, kind, only_predicts, find, **settings):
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


def ranking(load, find):
    """Every library grows 100 trees of LambdaMART, on the pairs of each query's first 30 rows."""
    (X, y, qid), (X_test, y_test, qid_test) = load()
    model = find("ensemble.HistGradientBoostingRanker")()

    def quality(_):
        return metrics.ndcg_score(2.0**y_test - 1, model.predict(X_test), k=10, qid=qid_test)

    return lambda: model.fit(X, y, qid=qid), quality


def gaussian_mixture(n_rows, kind, find, n_columns=16, k=16):
    """Every library takes ten steps from the same start."""
    X = blobs(n_rows, n_columns, k)[0]
    unit = np.eye(n_columns) if kind == "full" else np.ones(n_columns)
    start = {
        "weights_init": [1 / k] * k,
        "means_init": X[:k],
        "precisions_init": np.array([unit] * k),
    }
    model = find("mixture.GaussianMixture")(k, covariance_type=kind, max_iter=10, tol=0, **start)
    return lambda: model.fit(X), lambda model: model.score(X)


def baum_welch(n_sequences, name, find, n_states=16, n_columns=8):
    *both, lengths = hidden_chain(n_sequences, 500, n_states, n_columns=n_columns)
    X, kind = both[name == "GaussianHMM"], find(f"hmm.{name}")
    return (
        lambda: started_hmm(kind, n_states, X, n_iter=5, tol=-np.inf).fit(X, lengths),
        lambda model: model.score(X, lengths) / len(X),
    )


def viterbi(n_sequences, find, n_states=16):
    X, _, lengths = hidden_chain(n_sequences, 500, n_states)
    model = started_hmm(find("hmm.CategoricalHMM"), n_states, X)
    return lambda: model.decode(X, lengths), lambda found: found[0] / len(X)


def tagging(find):
    X, y, *held_out = tagged_english()
    model = find("crf.CRF")(c2=0.1, max_iterations=100)
    return lambda: model.fit(X, y), lambda model: model.score(*held_out)


def logistic_objective(model, X, y, *_):
    probabilities = model.predict_proba(X)[np.arange(len(y)), np.searchsorted(model.classes_, y)]
    return np.square(model.coef_).sum() / 2 - np.log(probabilities).sum()


def principal_components(n_rows, find, n_columns=64):
    X, model = blobs(n_rows, n_columns)[0], find("decomposition.PCA")(10)
    return lambda: model.fit(X), lambda model: model.explained_variance_.sum()


def coded_table():
    X, y = table(1_000_000, 32)
    return (X + 3).astype(int).clip(0, 5), y


def structure(n_rows, find):
    """Every contestant's edges are scored alike."""
    import pandas as pd

    from fastml.bayesnet import BayesianNetwork, read_bif

    rows = pd.DataFrame(
        read_bif(bif_file("alarm")).sample(n_rows, random_state=0), dtype="category"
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


def perceptrons(load, find, **settings):
    X, y, *held_out = load()
    model = find("neural_network.MLPClassifier")(random_state=0, **settings)
    return lambda: model.fit(X, y), lambda model: model.score(*held_out)


def fashion_in_unit_range(n_rows=None):
    X, y, X_test, y_test = fashion_mnist()
    return X[:n_rows] / 255, y[:n_rows], X_test / 255, y_test


def restricted_machine(find):
    """The quality is the pseudo-likelihood of test images, by one judge for all."""
    from sklearn.neural_network import BernoulliRBM

    X, _, X_test, _ = fashion_mnist()
    X = 1.0 * (X[:10_000] > 127)
    model = find("neural_network.BernoulliRBM")(learning_rate=0.02, n_iter=3, random_state=0)

    def judge(model):
        vars(known := BernoulliRBM(random_state=0)).update(
            {k: v for k, v in vars(model).items() if k.endswith("_")}
        )
        return known.score_samples(1.0 * (X_test > 127)).mean()

    return lambda: model.fit(X), judge


def kohonen_map(load, shape, find):
    X = load()
    model = find("neural_network.SelfOrganizingMap")(
        shape, n_epochs=5, final_sigma=1, random_state=0
    )
    return lambda: model.fit(X), lambda fitted: fitted.quantization_error(X)


def scoring(name, n_rows, n_classes, find, n_calls=1, **options):
    given, score = predictions(n_rows, n_classes), find(f"metrics.{name}")
    return lambda: [score(*given, **options) for _ in range(n_calls)], lambda found: np.max(
        found[0]
    )


def oversampling(find):
    """The quality is the spread of the new rows."""
    (X, y), sampler = rare_table(100_000, 32), find("imbalance.SMOTE")(random_state=0)
    return lambda: sampler.fit_resample(X, y), lambda found: found[0][len(X) :].std()


def kmeans_on_workers(find):
    X = blobs(2_000_000, 32, spread=1)[0]
    client, rows = two_workers(X)
    model = find("cluster.KMeans")(32, init=X[:32], max_iter=20, tol=0)
    return lambda: (model.fit(rows), client)[0], functools.partial(inertia, X)


def logistic_on_workers(find):
    """dask-ml's L-BFGS is far quicker than its default, ADMM."""
    X, y = table(1_000_000, 64)
    client, *given = two_workers(X, y)
    model = find("linear_model.LogisticRegression")(solver="lbfgs")

    def objective(model):
        w = np.ravel(model.coef_)
        return np.logaddexp(0, (X @ w + model.intercept_) * (1 - 2.0 * y)).sum() + w @ w / 2

    return lambda: (model.fit(*given), client)[0], objective
