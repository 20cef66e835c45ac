"""The one list of estimators. Whatever is listed here is held to the contract in `contract/`."""

import importlib.util
import re
from typing import NamedTuple

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from fastml import (
    cluster,
    compose,
    decomposition,
    discriminant_analysis,
    ensemble,
    imbalance,
    impute,
    linear_model,
    manifold,
    metrics,
    mixture,
    model_selection,
    multiclass,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)

DRAWS = "Repeating a row changes the random draws, and weighting it does not."
ORDER = "A repeated row is visited twice, and a weighted one once."
SIZE = "A repeated row counts twice towards min_samples_leaf, and a weighted one once."
SCALE = 'Repeating a row changes gamma="scale", and the fit is only within tol.'


def weight_equivalence(reason):
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


# These refuse values outside [0, 1], as scikit-learn's samples have: no tag asks for that range.
# They take its checks with that refusal turned off.
RANGE_WAIVERS = (
    neural_network.ART,
    neural_network.BernoulliRBM,
    neural_network.DeepBeliefClassifier,
)
# The checks of scikit-learn that a class fails, and why. One that passes is an error.
WAIVERS = {
    cluster.KMeans: weight_equivalence(DRAWS),
    cluster.MiniBatchKMeans: weight_equivalence(DRAWS),
    **dict.fromkeys(
        (
            ensemble.RandomForestClassifier,
            ensemble.RandomForestRegressor,
            ensemble.BaggingClassifier,
            ensemble.BaggingRegressor,
            ensemble.IsolationForest,
        ),
        weight_equivalence(DRAWS),
    ),
    ensemble.HistGradientBoostingClassifier: weight_equivalence(SIZE),
    ensemble.HistGradientBoostingRegressor: weight_equivalence(SIZE),
    linear_model.KernelPerceptron: {
        **weight_equivalence(ORDER),
        "check_class_weight_classifiers": "With RBF, even the light rows end up right.",
    },
    linear_model.LogLinearRegression: {"check_regressor_multioutput": "Its y is not positive."},
    **{
        kind: {"check_non_transformer_estimators_n_iter": "It is solved without steps."}
        for kind in (linear_model.Ridge, linear_model.RidgeClassifier)
    },
    linear_model.Perceptron: weight_equivalence(ORDER),
    linear_model.SGDClassifier: weight_equivalence(ORDER),
    linear_model.SGDRegressor: weight_equivalence(ORDER),
    metrics.ValueDifferenceMetric: dict.fromkeys(
        ("check_estimators_nan_inf", "check_dtype_object"),
        "It spoils the category column, where a missing value or any hashable value is a category.",
    ),
    mixture.BinomialMixture: dict.fromkeys(
        ("check_estimator_sparse_array", "check_estimator_sparse_matrix"),
        "The rows are not counts.",
    ),
    neural_network.BernoulliRBM: dict.fromkeys(
        ("check_methods_subset_invariance", "check_methods_sample_order_invariance"),
        "score_samples draws a column for each row.",
    ),
    **dict.fromkeys((svm.SVC, svm.SVR, svm.NuSVR, svm.OneClassSVM), weight_equivalence(SCALE)),
    svm.NuSVC: {
        **weight_equivalence(SCALE),
        "check_class_weight_classifiers": "Each class keeps half of Σα, whatever its weight.",
    },
}


class Case(NamedTuple):
    estimator: object  # with tiny settings
    slow_settings: dict | None  # under which 200,000 rows of noise take minutes, if any do
    shift_invariant: bool = True  # moving all the rows alike changes no prediction
    scale_invariant: bool = True  # nor does a change of unit in all the columns
    for_shifts: dict | None = None  # the settings that make it shift invariant
    for_sparse: dict | None = None  # the settings under which sparse rows give the same model
    for_checks: dict | None = None  # the settings that suit scikit-learn's standardised samples
    most_rows: int = 200_000  # in a sample, where the time is quadratic
    keeps_rows: int = 0  # float64 copies of the training rows that the model or the fit needs
    ranks_rows: bool = False  # the fit holds four bytes for each value
    is_unit_ranged: bool = False  # it takes only values in [0, 1]
    narrows: bool = False  # it trains in float32 on float32 rows, as scikit-learn's networks do

    @property
    def name(self):
        return type(self.estimator).__name__

    @property
    def module(self):
        return type(self.estimator).__module__.split(".")[1]

    @property
    def peer(self):
        home = f"sklearn.{self.module}"
        return importlib.util.find_spec(home) and getattr(
            importlib.import_module(home), self.name, None
        )

    @property
    def predicts(self):
        return any(hasattr(self.estimator, method) for method in METHODS)

    @property
    def converges(self):
        """Whether it solves a convex problem, for which its settings leave it steps enough."""
        is_convex = self.module in ("linear_model", "svm", "discriminant_analysis", "decomposition")
        return is_convex and not re.search("Perceptron|SGD", self.name)

    def new(self, **settings):
        return clone(self.estimator).set_params(**settings)

    def legal(self, X):
        """Return the rows, as counts if it takes nothing else."""
        if self.is_unit_ranged:
            return X.clip(0, 1)
        tags = get_tags(self.estimator).input_tags
        return np.ceil(abs(X)) if tags.categorical or tags.positive_only else X


# gamma="scale" follows the unit, but also the variance of all the columns together.
RADIAL = {"for_shifts": {"gamma": 2.0**-15}}
ENDLESS = {"max_iter": 10**6, "n_iter_no_change": np.inf}
# The answers depend on the columns' origin and on their unit.
NOT_INVARIANT = {"shift_invariant": False, "scale_invariant": False}
UNIT = {**NOT_INVARIANT, "is_unit_ranged": True}
CASES = [
    Case(cluster.KMeans(3, random_state=0), {"n_clusters": 5000, "n_init": 100}),
    Case(
        cluster.MiniBatchKMeans(3, random_state=0),
        {"max_iter": 10**5, "max_no_improvement": None},
    ),
    Case(
        cluster.DBSCAN(22),
        {"p": 2.5, "metric": "minkowski", "eps": 3},
        for_checks={"eps": 0.5},
        most_rows=6000,
        scale_invariant=False,
        keeps_rows=1,
    ),
    Case(
        cluster.HDBSCAN(),
        {"metric": "minkowski", "metric_params": {"p": 2.5}},
        most_rows=3000,
        keeps_rows=3,
    ),
    Case(cluster.AgglomerativeClustering(3), {}, most_rows=1500, keeps_rows=3),
    Case(cluster.DivisiveClustering(3), None, most_rows=1100, keeps_rows=1),
    Case(cluster.LVQ(2, random_state=0), {"n_epochs": 10**6}),
    Case(
        metrics.ValueDifferenceMetric(categorical_features=[0]), None, **NOT_INVARIANT, keeps_rows=1
    ),
    Case(neighbors.NearestNeighbors(), {"p": 2.5}),
    Case(neighbors.KNeighborsTransformer(n_neighbors=2), None, most_rows=1200),
    Case(neighbors.KNeighborsClassifier(), {"p": 2.5}),
    Case(neighbors.KNeighborsRegressor(weights="distance"), {"p": 2.5}),
    Case(neighbors.LocalOutlierFactor(novelty=True), {"p": 2.5}, most_rows=3300, keeps_rows=2),
    Case(svm.SVC(probability=True, random_state=0), {}, **RADIAL, most_rows=3300),
    Case(svm.NuSVC(nu=0.3), {}, **RADIAL, most_rows=3300),
    Case(svm.NuSVR(), {}, **RADIAL, most_rows=2200, keeps_rows=1),
    Case(svm.OneClassSVM(), {}, **RADIAL, most_rows=2200, keeps_rows=1),
    Case(svm.SVR(), {}, **RADIAL, most_rows=2200, keeps_rows=1),
    Case(svm.LinearSVC(), {"loss": "hinge", "multi_class": "crammer_singer"}, **NOT_INVARIANT),
    Case(linear_model.Perceptron(), {"max_iter": 10**6, "tol": None}, **NOT_INVARIANT),
    Case(svm.LinearSVR(tol=1e-10), None, **NOT_INVARIANT),
    Case(
        linear_model.SGDClassifier("log_loss", alpha=30, max_iter=5, tol=None, random_state=0),
        {"max_iter": 10**6},
        **NOT_INVARIANT,
        for_sparse={"fit_intercept": False},
        for_checks={"alpha": 0.01, "max_iter": 20},
    ),
    Case(
        linear_model.SGDRegressor(eta0=1e-5, max_iter=5, tol=None, average=True, random_state=0),
        {"max_iter": 10**6},
        **NOT_INVARIANT,
        for_checks={"eta0": 0.01, "max_iter": 20},
    ),
    Case(linear_model.KernelPerceptron(kernel="rbf", max_iter=30), {}, **RADIAL, most_rows=2200),
    Case(
        discriminant_analysis.KernelDiscriminantAnalysis(alpha=0.01),
        {},
        **RADIAL,
        most_rows=1100,
        keeps_rows=1,
    ),
    Case(tree.DecisionTreeClassifier(), {"criterion": "error"}, ranks_rows=True),
    Case(tree.DecisionTreeRegressor(), {"criterion": "absolute_error"}, ranks_rows=True),
    Case(tree.ID3Classifier(), {}, ranks_rows=True),
    Case(tree.C45Classifier(max_depth=8), {"max_depth": None}, ranks_rows=True),
    Case(tree.ObliqueTreeClassifier(max_depth=3), {"max_depth": None}, ranks_rows=True),
    *(
        Case(kind(n_estimators=3, random_state=0), {"n_estimators": 10**4}, ranks_rows=True)
        for kind in (
            getattr(ensemble, name)
            for name in ensemble.__all__
            if re.search("RandomForest|Trees|Bagging|Ada", name)
        )
    ),
    Case(ensemble.IsolationForest(n_estimators=10, random_state=0), {"n_estimators": 10**5}),
    *(
        Case(
            kind(n_estimators=8, learning_rate=0.5, random_state=0),
            {"n_estimators": 10**4},
            ranks_rows=True,
        )
        for kind in (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)
    ),
    *(
        Case(
            kind(max_iter=8, learning_rate=0.5, min_samples_leaf=5, random_state=0),
            {"max_iter": 10**5, "early_stopping": False},
            ranks_rows=True,
        )
        for kind in (
            ensemble.HistGradientBoostingClassifier,
            ensemble.HistGradientBoostingRegressor,
        )
    ),
    Case(
        mixture.GaussianMixture(3, covariance_type="diag", random_state=0),
        {"n_components": 30, "max_iter": 10**6, "tol": 0},
    ),
    Case(
        mixture.BinomialMixture(3, n_trials=1000, max_iter=20, random_state=0),
        {"n_components": 30, "max_iter": 10**6, "tol": 0},
        **NOT_INVARIANT,
    ),
    Case(linear_model.LinearRegression(), None),
    Case(linear_model.LogLinearRegression(), None),
    Case(linear_model.GeneralizedLinearModel("poisson"), None),
    *(
        Case(kind(0.1, tol=1e-8), None, scale_invariant=False)
        for kind in (linear_model.Ridge, linear_model.Lasso, linear_model.ElasticNet)
    ),
    *(
        Case(kind(alphas=[1, 0.1], cv=2, tol=1e-8), None, scale_invariant=False)
        for kind in (linear_model.LassoCV, linear_model.ElasticNetCV)
    ),
    Case(linear_model.RidgeCV(), None, scale_invariant=False),
    Case(linear_model.RidgeClassifier(tol=1e-8), None, scale_invariant=False),
    Case(linear_model.LogisticRegression(C=0.01, tol=1e-11), None, scale_invariant=False),
    Case(
        linear_model.LogisticRegressionCV(Cs=[0.003, 0.01], cv=2, tol=1e-11),
        None,
        scale_invariant=False,
    ),
    Case(linear_model.MaxEntClassifier(alpha=100, tol=1e-11), None, **NOT_INVARIANT),
    Case(discriminant_analysis.LinearDiscriminantAnalysis(), None),
    Case(decomposition.PCA(2), None),
    Case(
        # Each thread packs rows for its tiles, so the memory is checked for one.
        decomposition.KernelPCA(2, kernel="rbf", gamma=2.0**-15, n_jobs=1),
        {"gamma": 0.1},
        scale_invariant=False,
        for_checks={"gamma": None},
        most_rows=1100,
        keeps_rows=1,
    ),
    Case(
        neighbors.NeighborhoodComponentsAnalysis(2, init="identity", max_iter=3),
        {"n_components": None},
        **NOT_INVARIANT,  # its outputs move with the rows, though its components do not
        most_rows=1100,
        keeps_rows=1,
    ),
    Case(decomposition.TruncatedSVD(random_state=0), None, shift_invariant=False),
    Case(
        decomposition.NMF(2, max_iter=60, tol=0, random_state=0),
        {"n_components": 16, "max_iter": 10**6},
        **NOT_INVARIANT,
        for_checks={"max_iter": 500},
    ),
    Case(preprocessing.StandardScaler(), None),
    Case(preprocessing.MinMaxScaler(), None),
    # Conversions are tried on new values, which must be no error.
    Case(preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False), None),
    Case(preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), None),
    Case(preprocessing.TargetEncoder(), None),
    Case(impute.SimpleImputer(strategy="median"), None, **NOT_INVARIANT),
    Case(naive_bayes.GaussianNB(), None),
    Case(naive_bayes.MixedNB(), None),
    Case(naive_bayes.MultinomialNB(), None, **NOT_INVARIANT),
    Case(naive_bayes.BernoulliNB(binarize=50), None, **NOT_INVARIANT, for_checks={"binarize": 0}),
    Case(naive_bayes.CategoricalNB(), None, **NOT_INVARIANT),
    Case(naive_bayes.SPODE(0), None, for_checks={"super_parent": None}, keeps_rows=1),
    *(
        Case(kind(n_bins=2), None, for_checks={"n_bins": 10}, keeps_rows=4)
        for kind in (naive_bayes.AODE, naive_bayes.TAN)
    ),
    *(
        Case(
            kind(hidden_layer_sizes=8, activation="tanh", max_iter=3, random_state=0),
            ENDLESS,
            **NOT_INVARIANT,
            for_checks={"max_iter": 100, "learning_rate_init": 0.02},
            narrows=True,
        )
        for kind in (neural_network.MLPClassifier, neural_network.MLPRegressor)
    ),
    *(
        Case(kind(6, random_state=0), {"solver": "adam", **ENDLESS}, for_checks={"n_centers": 60})
        for kind in (neural_network.RBFNetworkClassifier, neural_network.RBFNetworkRegressor)
    ),
    Case(
        neural_network.CascadeCorrelationClassifier(
            1, n_candidates=2, candidate_max_iter=5, random_state=0
        ),
        {"max_hidden": 10**4},
        keeps_rows=3,
    ),
    Case(
        neural_network.DeepBeliefClassifier((7, 5), pretrain_epochs=1, max_iter=2, random_state=0),
        {"pretrain_epochs": 10**6},
        for_checks={"solver": "lbfgs", "max_iter": 50, "pretrain_learning_rate": 0.001},
        narrows=True,
        **UNIT,
    ),
    Case(
        neural_network.BernoulliRBM(5, n_iter=2, random_state=0),
        {"n_iter": 10**6},
        narrows=True,
        **UNIT,
    ),
    Case(
        neural_network.ART(0.3, max_iter=3),
        {"vigilance": 0.99},
        most_rows=3000,
        keeps_rows=2,
        **UNIT,
    ),
    Case(neural_network.SelfOrganizingMap((2, 3), n_epochs=2, random_state=0), {"n_epochs": 10**6}),
    Case(multiclass.ECOCClassifier(naive_bayes.GaussianNB(), random_state=0), None),
    Case(imbalance.MinimumRiskClassifier(naive_bayes.GaussianNB(), priors="uniform"), None),
    *(
        Case(
            kind(estimator=naive_bayes.GaussianNB(), n_estimators=3, random_state=0),
            {"n_estimators": 10**5},
            keeps_rows=3,
        )
        for kind in (imbalance.EasyEnsembleClassifier, ensemble.PerturbedEnsembleClassifier)
    ),
    Case(
        manifold.UMAP(5, n_epochs=6, random_state=0),
        {"n_epochs": 10**6},
        most_rows=6000,
        keeps_rows=1,
    ),
    Case(
        manifold.SpectralEmbedding(n_neighbors=10, random_state=0),
        None,
        scale_invariant=False,  # its coordinates have no unit, so they do not grow with the rows
        keeps_rows=1,
    ),
    Case(
        cluster.SpectralClustering(3, affinity="nearest_neighbors", n_init=2, random_state=0),
        None,
        keeps_rows=1,
    ),
    Case(
        manifold.TSNE(perplexity=3, max_iter=250, random_state=0),
        {},
        most_rows=700,
        keeps_rows=5,  # so few rows are one tile of the exact search, which has copies of its own
    ),
    Case(manifold.ClassicalMDS(), None, keeps_rows=1),
    Case(manifold.MDS(max_iter=5, random_state=0), None, most_rows=700, keeps_rows=1),
]
# These are scikit-learn's meta-estimators or extend them, or they predict nothing. The contract is
# not theirs, and `ensemble/test_combining.py` and `imbalance/test_samplers.py` check them.
CLASSIFIERS = [("bayes", naive_bayes.GaussianNB()), ("line", linear_model.LogisticRegression())]
REGRESSORS = [("line", linear_model.Ridge()), ("tree", tree.DecisionTreeRegressor(max_depth=3))]
COMBINERS = [
    compose.ColumnTransformer([("scale", preprocessing.StandardScaler(), [0, 2])]),
    ensemble.VotingClassifier(CLASSIFIERS, voting="soft"),
    ensemble.VotingRegressor(REGRESSORS),
    ensemble.StackingClassifier(CLASSIFIERS),
    ensemble.StackingRegressor(REGRESSORS),
    ensemble.MajorityVoteClassifier(CLASSIFIERS, weights=[1, 2]),
    multiclass.OneVsOneClassifier(linear_model.LogisticRegression()),
    multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
    model_selection.GridSearchCV(naive_bayes.GaussianNB(), {"ddof": [0, 1]}, cv=2),
    model_selection.RandomizedSearchCV(
        linear_model.LogisticRegression(), {"C": [0.5, 1, 2]}, n_iter=2, cv=2, random_state=0
    ),
]
SAMPLERS = [
    imbalance.RandomUnderSampler(random_state=0),
    imbalance.SMOTE(k_neighbors=1, random_state=0),
]
METHODS = ("predict", "predict_proba", "decision_function", "transform", "kneighbors")


def for_each(wanted=lambda case: True, in_full=lambda case: False):
    """Run a test for these cases. Those that are `in_full` run only in `make test-full`."""
    cases = [
        pytest.param(case, id=case.name, marks=[pytest.mark.full] if in_full(case) else [])
        for case in CASES
        if wanted(case)
    ]
    return pytest.mark.parametrize("case", cases)


def has_twin(case):
    """Return whether it is a regressor whose fit is that of a classifier in the list."""
    twin = case.name.replace("Regressor", "Classifier")
    return twin != case.name and any(other.name == twin for other in CASES)


def takes_weights(case):
    return has_fit_parameter(case.estimator, "sample_weight")


def sample(case, n_rows=90, n_columns=5):
    """Return whole numbers from 0 to 100 in three groups, so that every dtype holds them."""
    random, n_rows = np.random.default_rng(0), min(n_rows, case.most_rows)
    groups = np.arange(n_rows) % 3
    X = random.integers(20, 80, (3, n_columns))[groups] + random.normal(0, 9, (n_rows, n_columns))
    X = 1.0 * (X > 50) if case.is_unit_ranged else X.round().clip(0, 100)
    least = get_tags(case.estimator).target_tags.positive_only
    return X, least + X[:, 0] / 10 + groups if is_regressor(case.estimator) else groups


def answers(model, X):
    """Return all that a fitted model says about some rows, by name."""
    found = {}
    for method in METHODS:
        if hasattr(model, method):
            answer = getattr(model, method)(X)
            answer = answer.toarray() if sparse.issparse(answer) else answer
            parts = answer if isinstance(answer, tuple) else [answer]
            found.update({f"{method} {i}": part for i, part in enumerate(parts)})
    if not found:  # it speaks only of its training rows
        check_is_fitted(model)
        names = {"embedding_": "transform 0", "labels_": "labels", "children_": "children"}
        found = {key: getattr(model, name) for name, key in names.items() if hasattr(model, name)}
    return found


def assert_same(found, expected, tolerance=0.0):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        if tolerance and value.dtype.kind == "f":
            limit = tolerance * np.abs(value).max()
            np.testing.assert_allclose(found[name], value, rtol=0, atol=limit, err_msg=name)
        else:
            np.testing.assert_array_equal(found[name], value, err_msg=name)
