"""The settings that change how the other models predict, each in onnxruntime."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier

import fastml
from fastml import (
    decomposition,
    discriminant_analysis,
    ensemble,
    imbalance,
    linear_model,
    mixture,
    multiclass,
    naive_bayes,
    neighbors,
    neural_network,
    svm,
)
from tests.interop.onnx_graphs import assert_exports, each, numbers

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SEED = {"random_state": 0}
NETWORK = {"hidden_layer_sizes": (6, 5), "max_iter": 3, **SEED}
LOGISTIC = linear_model.LogisticRegression()
VARIANTS = [
    *(svm.SVR(kernel=k, coef0=0.3) for k in ("linear", "poly", "laplacian", "sigmoid")),
    svm.SVR(epsilon=100),
    *(linear_model.SGDClassifier(loss, **SEED) for loss in ("hinge", "modified_huber")),
    svm.SVC(kernel="linear", probability=True, **SEED),
    svm.SVC(probability=True, break_ties=True, **SEED),
    svm.SVC(kernel="poly", decision_function_shape="ovo"),
    discriminant_analysis.LinearDiscriminantAnalysis(solver="eigen", n_components=2),
    discriminant_analysis.KernelDiscriminantAnalysis(n_components=1),
    decomposition.PCA(3, whiten=True),
    *(decomposition.KernelPCA(3, kernel=k) for k in ("linear", "cosine", "sigmoid")),
    decomposition.KernelPCA(3, kernel="poly", degree=1.5, coef0=9),
    *(mixture.GaussianMixture(3, covariance_type=c, **SEED) for c in ("full", "tied", "spherical")),
    naive_bayes.GaussianNB(priors=[0.5, 0, 0.1, 0.1, 0.3]),
    *(neural_network.MLPClassifier(activation=a, **NETWORK) for a in ("relu", "identity")),
    neural_network.MLPClassifier(loss="squared_error", activation="logistic", **NETWORK),
    neural_network.MLPRegressor(loss="poisson", **NETWORK),
    neural_network.RBFNetworkClassifier(8, solver="lbfgs", max_iter=3, **SEED),
    multiclass.ECOCClassifier(soft=True, decoding="euclidean", code="ternary", **SEED),
    imbalance.MinimumRiskClassifier(cost_matrix=1 + np.tri(5, k=-1) * 3 - np.eye(5)),
    ensemble.AdaBoostClassifier(LOGISTIC, n_estimators=3, **SEED),
    ensemble.BaggingClassifier(LOGISTIC, n_estimators=3, max_features=2, **SEED),
    ensemble.BaggingClassifier(neighbors.KNeighborsClassifier(1), max_samples=5, **SEED),
    ensemble.BaggingClassifier(svm.LinearSVC(), n_estimators=3, **SEED),
]


@each(VARIANTS)
def test_settings(model):
    X, labels, values = numbers(5, 300)
    y = labels if is_classifier(model) else values
    assert_exports(clone(model).fit(X[:150], y[:150]), X)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_kernel_pca_of_time_stamps(kernel):
    X = numbers()[0] + [1.7e9, 0, 0, 0]
    assert_exports(decomposition.KernelPCA(3, kernel=kernel).fit(X[:150]), X)


def test_kernel_pca_of_units_far_apart():
    X = numbers()[0] * [1e9, 1, 1, 1]
    assert_exports(decomposition.KernelPCA(3).fit(X[:150]), X)


def test_kernel_pca_of_a_precomputed_kernel():
    X = numbers()[0]
    K = X @ X[:50].T
    assert_exports(decomposition.KernelPCA(3, kernel="precomputed").fit(K[:50]), K)


@pytest.mark.parametrize(
    ("family", "link"),
    [
        *(("binomial", link) for link in ("logit", "probit", "cloglog")),
        *(("gamma", link) for link in ("log", "inverse", "identity")),
        ("poisson", "sqrt"),
    ],
)
def test_each_link(family, link):
    X, _, y = numbers()
    y = (y > 1) * 1.0 if family == "binomial" else y + 5
    model = linear_model.GeneralizedLinearModel(family, link=link).fit(X, y)
    assert_exports(model, np.vstack([X, 8 * X]) if family == "binomial" else X, tolerance=1e-13)


@pytest.mark.parametrize(
    "model",
    [
        linear_model.Ridge(),
        neighbors.KNeighborsRegressor(),
        neighbors.KNeighborsClassifier(),
        neural_network.MLPClassifier(**NETWORK),
        neural_network.MLPRegressor(**NETWORK),
    ],
)
def test_several_targets(model):
    X = numbers()[0]
    assert_exports(clone(model).fit(X, (X[:, :3] > 0).astype(int)), X)


def test_a_graph_of_connectivity():
    X = numbers()[0]
    assert_exports(neighbors.KNeighborsTransformer(mode="connectivity").fit(X[:40]), X)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_neighbours_that_tie_but_for_rounding(random, metric, weights):
    X = random.integers(8, size=(900, 5)) / 10
    model = neighbors.KNeighborsRegressor(metric=metric, weights=weights)
    assert_exports(model.fit(X[:500], random.normal(size=500)), X)


@pytest.mark.parametrize(
    "model",
    [
        naive_bayes.MultinomialNB(alpha=0),
        naive_bayes.BernoulliNB(alpha=0),
        naive_bayes.CategoricalNB(alpha=0),
        naive_bayes.GaussianNB(var_smoothing=0),
    ],
)
def test_rows_that_are_impossible_in_some_classes_or_in_all(model):
    X = np.array([[1.0, 0, 0], [2, 0, 0], [0, 1, 0], [0, 2, 0], [0, 1, 0]])
    new = np.array([[1.0, 1, 0], [0, 0, 1], [0, 0, 0], [9, 0, 0]])
    assert_exports(clone(model).fit(X, list("aabbb")), np.vstack([X, new]))


def test_sparse_coefficients_and_support_vectors():
    X, y, _ = numbers()
    assert_exports(clone(LOGISTIC).fit(X, y).sparsify(), X)
    assert_exports(svm.SVC(kernel="linear").fit(sparse.csr_array(X), y), X)
    assert_exports(neighbors.KNeighborsClassifier().fit(sparse.csr_array(X), y), X)


def test_a_precomputed_kernel():
    X, y, _ = numbers()
    assert_exports(svm.SVC(kernel="precomputed").fit(X @ X.T, y), X @ X.T)


def test_threshold_units():
    coefs, intercepts = [[[1, 1], [1, 1]], [[1], [-1]]], [[-1, -2], [-0.5]]
    model = neural_network.MLPClassifier.from_weights(coefs, intercepts, "threshold")
    X = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])
    assert assert_exports(model, X).run(X)["predict"].tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (svm.SVC(kernel=lambda A, B: A @ B.T), "kernel is a Python function"),
        (neighbors.KNeighborsClassifier(metric="cosine"), "'cosine' has no graph.*Normalizer"),
        (neighbors.KNeighborsTransformer(algorithm="approximate"), "search is approximate"),
        (neighbors.KNeighborsClassifier(weights=np.exp), "weights are a Python function"),
        (linear_model.MaxEntClassifier(features=[lambda x, y: x[0] * (y == "a")]), "functions"),
    ],
)
def test_settings_without_a_graph_are_refused_by_name(model, cause):
    X, y, _ = numbers()
    with pytest.raises(ValueError, match=f"{type(model).__name__} cannot be exported.*{cause}"):
        fastml.to_onnx(clone(model).fit(X, y), X)
