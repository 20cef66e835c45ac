"""A small model of each of scikit-learn's classes that a file may hold, and of each odd state."""

import functools
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special, stats
from sklearn import (
    calibration,
    cluster,
    compose,
    decomposition,
    dummy,
    ensemble,
    feature_extraction,
    feature_selection,
    frozen,
    impute,
    isotonic,
    linear_model,
    metrics,
    model_selection,
    multiclass,
    multioutput,
    naive_bayes,
    neighbors,
    neural_network,
    pipeline,
    preprocessing,
    svm,
    tree,
)
from sklearn.base import clone
from sklearn.experimental import enable_halving_search_cv, enable_iterative_imputer  # noqa: F401
from sklearn.feature_extraction import text

METHODS = ("predict", "predict_proba", "decision_function", "transform", "get_feature_names_out")
WORDS = ["free", "prize", "call", "home", "the", "naïve", "$5", '"x"', "später", "now"]


def _tables():
    """Return X and y by name. Golden files have answers for these rows, so never change them."""
    random = np.random.default_rng(0)
    X = random.uniform(0.1, 4, (36, 3))
    target = X @ [1, -1, 0.5] + 5 + random.normal(size=36)
    three = np.array(["a", "ü $", "z"])[np.argsort(np.argsort(target)) // 12]
    two = np.where(target > np.median(target), "yes", "no")
    named = pd.DataFrame(X, columns=["x", "$y$", "ü\n"])
    holes = named.mask(random.random(X.shape) < [0.2, 0.2, 0]).assign(empty=np.nan)
    kinds = pd.DataFrame(
        {
            "town": np.array(["Köln"] * 14 + ["a,b"] * 12 + ["", "1", "1"] + [np.nan] * 7, object),
            "size": [1.0] * 2 + [2.0] * 16 + [3.0] * 17 + [np.nan],
            "flag": [True, False] * 18,
        }
    )
    documents = [" ".join(random.choice(WORDS, 5)) for _ in X]
    return {
        "two": (named, two),
        "three": (named, three),
        "float32": (X.astype(np.float32), two),
        "sparse": (sparse.csr_array(X * (X > 1)), three),
        "counts": (X.astype(int), three),
        "kernel": (X @ X.T, two),
        "target": (named, target),
        "targets": (X, np.c_[target, -target]),
        "labels": (X, (X[:, :2] > 2).astype(int)),
        "constant label": (X, (X > [2, 9, 2]).astype(int)),
        "column": (X[:, 0], target),
        "holes": (holes, two),
        "kinds": (kinds, three),
        "mixed": (pd.concat([kinds, holes.iloc[:, :3]], axis=1), two),
        "text": (documents, two),
        "dicts": ([{"x": row[0], "word": str(w)} for row, w in zip(X, three, strict=True)], two),
        "y": (three, None),
        "sets": ([document.split() for document in documents], None),
    }


TABLES = _tables()


class Recorded(NamedTuple):
    model: Any
    table: str

    def fitted(self):
        X, y = TABLES[self.table]
        with warnings.catch_warnings(action="ignore"):
            return clone(self.model).fit(*([X] if y is None else [X, y]))

    def answers(self, model):
        """Return all that a model says of the table's rows, as arrays."""
        X, found = TABLES[self.table][0], {}
        for method in METHODS:
            if hasattr(model, method) and (method != METHODS[-1] or "transform" in found):
                with warnings.catch_warnings(action="ignore"):
                    answer = getattr(model, method)(*([] if "names" in method else [X]))
                found[method] = answer.toarray() if sparse.issparse(answer) else np.asarray(answer)
        return found


def _on(table, *models):
    return [Recorded(model, table) for model in models]


LINE, RIDGE, BAYES = (
    linear_model.LogisticRegression(),
    linear_model.Ridge(),
    naive_bayes.GaussianNB(),
)
GRID = {"var_smoothing": [1e-9, 0.5]}
ONE_HOT = preprocessing.OneHotEncoder
F2_OF_NO = metrics.make_scorer(metrics.fbeta_score, beta=2, pos_label="no")
MEMBERS = [("line", LINE), ("bayes", BAYES), ("none", "drop")]
FEW = {"n_estimators": 2, "max_depth": 2, "random_state": 0}

_PREPROCESSING = [
    *_on(
        "two",
        preprocessing.Binarizer(threshold=2),
        preprocessing.FunctionTransformer(np.log1p, np.expm1, feature_names_out="one-to-one"),
        preprocessing.FunctionTransformer(special.expit),
        preprocessing.FunctionTransformer(np.clip, kw_args={"a_min": 1, "a_max": 2}),
        preprocessing.KBinsDiscretizer([2, 3, 4], dtype=np.float32),
        preprocessing.KBinsDiscretizer(encode="ordinal"),
        preprocessing.MaxAbsScaler(),
        preprocessing.Normalizer("l1"),
        preprocessing.PolynomialFeatures((2, 3), include_bias=False),
        preprocessing.PowerTransformer("box-cox"),
        preprocessing.QuantileTransformer(n_quantiles=5, output_distribution="normal"),
        preprocessing.RobustScaler(with_centering=False),
        preprocessing.SplineTransformer(extrapolation="periodic"),
        decomposition.PCA(2, whiten=True),
    ),
    *_on("float32", preprocessing.StandardScaler(), preprocessing.SplineTransformer(2, 1)),
    *_on("sparse", preprocessing.PolynomialFeatures(), decomposition.TruncatedSVD(random_state=0)),
    *_on("kernel", preprocessing.KernelCenterer()),
    *_on("y", preprocessing.LabelBinarizer(), preprocessing.LabelEncoder()),
    *_on("sets", preprocessing.MultiLabelBinarizer()),
    *_on(
        "kinds",
        ONE_HOT(),
        ONE_HOT(drop="if_binary", min_frequency=3, dtype=int),
        ONE_HOT(drop=["a,b", 3.0, True], max_categories=3, sparse_output=False),
        preprocessing.OrdinalEncoder(encoded_missing_value=-1),
        preprocessing.OrdinalEncoder(min_frequency=3),
        preprocessing.TargetEncoder(),
        impute.SimpleImputer(strategy="most_frequent"),
    ),
    *_on(
        "holes",
        preprocessing.MinMaxScaler((-1, 1)),
        preprocessing.StandardScaler(with_std=False),
        impute.IterativeImputer(max_iter=2, min_value=1, add_indicator=True, random_state=0),
        impute.KNNImputer(n_neighbors=2, add_indicator=True),
        impute.MissingIndicator(),
        impute.SimpleImputer(strategy=np.median, add_indicator=True),
        impute.SimpleImputer(missing_values=pd.NA, keep_empty_features=True),
    ),
]
_SELECTORS = _on(
    "two",
    feature_selection.GenericUnivariateSelect(mode="k_best", param=2),
    feature_selection.RFE(LINE, n_features_to_select=2),
    feature_selection.RFECV(LINE, cv=2),
    feature_selection.SelectFdr(),
    feature_selection.SelectFpr(feature_selection.chi2, alpha=0.5),
    feature_selection.SelectFromModel(LINE, max_features=1),
    feature_selection.SelectFwe(),
    feature_selection.SelectKBest(
        functools.partial(feature_selection.mutual_info_classif, random_state=0), k=2
    ),
    feature_selection.SelectPercentile(percentile=50),
    feature_selection.SequentialFeatureSelector(BAYES, n_features_to_select=1, cv=2),
    feature_selection.VarianceThreshold(1.2),
)
_TEXT = [
    *_on(
        "text",
        text.CountVectorizer(stop_words="english", token_pattern=r"\S+", max_features=5),
        text.CountVectorizer(vocabulary=["now", "call"], dtype=np.int32),
        text.HashingVectorizer(n_features=8, stop_words=["the"]),
        text.TfidfVectorizer(ngram_range=(1, 2), min_df=3, sublinear_tf=True, dtype=np.float32),
        text.TfidfVectorizer(analyzer="char", use_idf=False),
    ),
    *_on("counts", text.TfidfTransformer()),
    *_on(
        "dicts", feature_extraction.DictVectorizer(sort=False), feature_extraction.FeatureHasher(8)
    ),
]
_COLUMNS = [
    ("kinds", ONE_HOT(), compose.make_column_selector(dtype_exclude=np.number)),
    ("filled", impute.SimpleImputer(), slice("size", "size")),
    ("same", "passthrough", [5]),
    ("unused", preprocessing.Normalizer(), []),
]
_LOGS = preprocessing.FunctionTransformer(np.log)
_COMPOSITIONS = [
    *_on(
        "mixed",
        compose.ColumnTransformer(_COLUMNS, remainder=impute.SimpleImputer(), sparse_threshold=1),
        compose.ColumnTransformer([("log", _LOGS, ["x"])]).set_output(transform="pandas"),
    ),
    *_on(
        "two",
        pipeline.make_pipeline(preprocessing.StandardScaler(), "passthrough", LINE),
        pipeline.make_union(clone(_LOGS), decomposition.PCA(1)).set_output(transform="pandas"),
    ),
    *_on(
        "target",
        compose.TransformedTargetRegressor(func=np.log, inverse_func=np.exp),
        ensemble.StackingRegressor([("ridge", RIDGE)], cv=2),
        ensemble.VotingRegressor([("ridge", RIDGE), ("mean", dummy.DummyRegressor())]),
    ),
    *_on(
        "targets",
        compose.TransformedTargetRegressor(RIDGE, transformer=preprocessing.StandardScaler()),
        multioutput.MultiOutputRegressor(RIDGE),
        multioutput.RegressorChain(RIDGE),
    ),
    *_on(
        "labels",
        ensemble.StackingClassifier(
            [("near", neighbors.KNeighborsClassifier())], linear_model.RidgeClassifier(), cv=2
        ),
        multioutput.ClassifierChain(BAYES, order=[1, 0]),
        multioutput.MultiOutputClassifier(BAYES),
    ),
    *_on("constant label", multiclass.OneVsRestClassifier(BAYES)),
    *_on(
        "three",
        ensemble.StackingClassifier(MEMBERS, cv=2),
        ensemble.VotingClassifier(MEMBERS, voting="soft"),
        multiclass.OneVsOneClassifier(BAYES),
    ),
]
_SEARCHES = [
    *_on(
        "three",
        calibration.CalibratedClassifierCV(BAYES, cv=2),
        calibration.CalibratedClassifierCV(BAYES, cv=2, method="temperature", ensemble=False),
        model_selection.GridSearchCV(
            BAYES,
            GRID,
            scoring={"right": "accuracy", "area": metrics.get_scorer("roc_auc_ovr")},
            refit="area",
            cv=model_selection.StratifiedShuffleSplit(2, test_size=0.3, random_state=0),
        ),
        model_selection.HalvingGridSearchCV(BAYES, GRID, cv=2, random_state=0),
        model_selection.HalvingRandomSearchCV(BAYES, GRID, cv=2, random_state=0),
    ),
    *_on(
        "two",
        calibration.CalibratedClassifierCV(
            frozen.FrozenEstimator(clone(BAYES).fit(*TABLES["two"])), method="isotonic"
        ),
        model_selection.FixedThresholdClassifier(BAYES, threshold=0.8, pos_label="no"),
        model_selection.GridSearchCV(BAYES, GRID, scoring=["accuracy"], refit=False, cv=2),
        model_selection.RandomizedSearchCV(
            LINE,
            {"C": stats.loguniform(0.1, 10), "max_iter": stats.randint(low=50, high=99)},
            n_iter=2,
            scoring=F2_OF_NO,
            cv=2,
            random_state=0,
        ),
        model_selection.TunedThresholdClassifierCV(
            BAYES, scoring=F2_OF_NO, thresholds=5, cv=2, store_cv_results=True
        ),
    ),
    *_on("column", isotonic.IsotonicRegression()),
]
_MODELS = [
    *_on(
        "three",
        linear_model.LogisticRegression(),
        linear_model.LogisticRegressionCV(Cs=2, cv=2),
        linear_model.Perceptron(),
        linear_model.RidgeClassifier(),
        linear_model.RidgeClassifierCV(store_cv_results=True),
        linear_model.SGDClassifier("log_loss", average=True, random_state=0),
        svm.LinearSVC(),
        svm.NuSVC(),
        dummy.DummyClassifier(),
    ),
    *_on("float32", linear_model.LogisticRegression(), svm.SVC(probability=True, random_state=0)),
    *_on("sparse", svm.SVC(kernel="linear"), svm.OneClassSVM()),
    *_on("kernel", svm.SVC(kernel="precomputed")),
    *_on(
        "target",
        linear_model.BayesianRidge(),
        linear_model.ElasticNet(0.1),
        linear_model.ElasticNetCV(alphas=3, l1_ratio=[0.5, 1], cv=2),
        linear_model.Lasso(0.1),
        linear_model.LassoCV(alphas=3, cv=2),
        linear_model.LinearRegression(),
        linear_model.RidgeCV(),
        linear_model.SGDRegressor(average=True, random_state=0),
        svm.LinearSVR(random_state=0),
        svm.NuSVR(),
        svm.SVR(kernel="poly"),
        svm.SVR(epsilon=99),  # which has no support vectors
    ),
    *_on(
        "counts",
        naive_bayes.BernoulliNB(),
        naive_bayes.CategoricalNB(),
        naive_bayes.ComplementNB(),
        naive_bayes.MultinomialNB(),
    ),
]
CONVERTED = [
    *_on(
        "three",
        ensemble.ExtraTreesClassifier(**FEW),
        ensemble.GradientBoostingClassifier(**FEW),
        ensemble.HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=4),
        ensemble.RandomForestClassifier(**FEW),
        neighbors.KNeighborsClassifier(),
        neural_network.MLPClassifier((3,), max_iter=5, random_state=0),
        tree.DecisionTreeClassifier(max_depth=3, random_state=0),
        cluster.KMeans(2, random_state=0),
        cluster.MiniBatchKMeans(2, random_state=0),
    ),
    *_on(
        "target",
        ensemble.ExtraTreesRegressor(**FEW),
        ensemble.GradientBoostingRegressor(**FEW),
        ensemble.HistGradientBoostingRegressor(max_iter=2, min_samples_leaf=4),
        ensemble.RandomForestRegressor(**FEW),
        neighbors.KNeighborsRegressor(weights="distance"),
        neural_network.MLPRegressor(hidden_layer_sizes=(3,), max_iter=5, random_state=0),
        tree.DecisionTreeRegressor(max_depth=3, random_state=0),
    ),
]
DOCUMENTED = [*_PREPROCESSING, *_SELECTORS, *_TEXT, *_COMPOSITIONS, *_SEARCHES, *_MODELS]
