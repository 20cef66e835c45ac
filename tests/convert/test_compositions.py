"""Meta-estimators, what hides inside them, and bad input."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import stats
from sklearn import linear_model as peer
from sklearn import metrics as peer_metrics
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import StackingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import RFE, SelectFromModel, VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.manifold import LocallyLinearEmbedding
from sklearn.model_selection import GridSearchCV, KFold, RandomizedSearchCV
from sklearn.multiclass import OutputCodeClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputRegressor
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import fastml
from fastml._convert import to_predictor
from fastml.cluster import KMeans
from fastml.decomposition import PCA
from fastml.linear_model import Lasso, LogisticRegression, Ridge
from fastml.naive_bayes import GaussianNB
from fastml.svm import SVC
from tests.convert.checks import (
    assert_same_answers,
    check_both_ways,
    exported,
    imported,
    parts_of,
    quietly,
    table,
)

X, CODES, VALUES, QUERIES = table()
COMPOSITIONS = [
    (make_pipeline(make_union(PCA(2), KMeans(3, random_state=0)), LogisticRegression()), CODES),
    (make_pipeline(SelectFromModel(Lasso(0.1)), "passthrough", Ridge()), VALUES),
    (CalibratedClassifierCV(SVC(), cv=2), CODES),
    (RFE(LogisticRegression(), n_features_to_select=3), CODES),
    (TransformedTargetRegressor(Ridge(), transformer=StandardScaler()), VALUES),
    (MultiOutputRegressor(Ridge()), X[:, :2]),
    (ClassifierChain(LogisticRegression()), (X[:, :2] > 0).astype(int)),
    (OutputCodeClassifier(GaussianNB(), code_size=4, random_state=0), CODES),
    (RandomizedSearchCV(SVC(), {"C": stats.expon()}, n_iter=2, cv=2, random_state=0), CODES),
]


def libraries_in(model, name):
    """Return the libraries of the estimators of this class inside a model."""
    return {type(p).__module__.split(".")[0] for p in parts_of(model) if type(p).__name__ == name}


@pytest.mark.parametrize(("model", "y"), COMPOSITIONS, ids=lambda value: type(value).__name__)
def test_meta_estimators(model, y):
    theirs, back = check_both_ways(clone(model), X, y, QUERIES)
    for name in ("LogisticRegression", "Ridge", "SVC", "GaussianNB", "PCA", "KMeans", "Lasso"):
        assert libraries_in(back, name) == libraries_in(model, name)
    clone(theirs).fit(X, y)


@pytest.mark.parametrize("kind", [KMeans, fastml.cluster.MiniBatchKMeans])
def test_float32_rows_through_pca_and_k_means(kind):
    ours = make_pipeline(PCA(3), "passthrough", kind(3, random_state=0))
    check_both_ways(ours, X.astype(np.float32), None, QUERIES.astype(np.float32), tolerance=1e-5)


def test_a_frame_through_a_column_transformer():
    frame = pd.DataFrame(X, columns=list("abcde")).assign(sky=np.array(["sun", "rain"])[CODES % 2])
    columns = ColumnTransformer(
        [("pca", PCA(2), list("abc")), ("text", OneHotEncoder(sparse_output=False), ["sky"])],
        remainder="passthrough",
    )
    ours = make_pipeline(columns, LogisticRegression()).set_output(transform="pandas")
    for model in check_both_ways(ours, frame, CODES, frame):
        assert model[0].transform(frame).columns[0] == "pca__pca0"


TOWNS = pd.DataFrame({"town": [f"town{k}" for k in np.arange(len(X)) % 20], "age": X[:, 0]})
SPARSE_COLUMNS = ColumnTransformer([("text", OneHotEncoder(), ["town"])], remainder="passthrough")


@pytest.mark.parametrize(
    "steps",
    [
        [SPARSE_COLUMNS, GaussianNB()],
        [make_pipeline(OneHotEncoder(), StandardScaler(with_mean=False)), GaussianNB()],
        [SPARSE_COLUMNS, VarianceThreshold(), CalibratedClassifierCV(GaussianNB(), cv=2)],
    ],
)
def test_an_encoder_gives_dense_rows_to_a_namesake_that_takes_no_others(steps):
    ours = GridSearchCV(make_pipeline(*steps), {"verbose": [False]}, cv=[(range(90), range(9))])
    theirs = exported(ours.fit(TOWNS, CODES))
    assert_same_answers(theirs, ours, TOWNS, 1e-6)
    clone(theirs).fit(TOWNS, CODES)


@pytest.mark.parametrize("steps", [[LogisticRegression()], [TruncatedSVD(2), GaussianNB()]])
def test_rows_stay_sparse_for_a_step_that_takes_them(steps):
    ours = clone(make_pipeline(SPARSE_COLUMNS, *steps)).fit(TOWNS, CODES)
    assert exported(ours)[0].sparse_output_


def test_documents_for_a_namesake_that_takes_no_sparse_rows_are_refused():
    ours = make_pipeline(TfidfVectorizer(), GaussianNB()).fit(TOWNS["town"], CODES)
    with pytest.raises(ValueError, match=r"^GaussianNB cannot .* TfidfVectorizer hands it sparse"):
        fastml.to_sklearn(ours)


def test_a_search_over_estimators_with_our_scorer():
    grid = [{"last": [GaussianNB()]}, {"last": [SVC(), LogisticRegression()], "last__C": [0.1, 1]}]
    scoring = peer_metrics.make_scorer(fastml.metrics.f1_score, average="macro")
    pipeline = Pipeline([("scale", StandardScaler()), ("last", "passthrough")])
    ours = GridSearchCV(pipeline, grid, scoring=scoring, cv=2)
    theirs, back = check_both_ways(ours, X, CODES, QUERIES)
    assert theirs.scorer_._score_func is peer_metrics.f1_score
    assert theirs.score(X, CODES) == pytest.approx(ours.score(X, CODES))
    assert theirs.cv_results_["param_last"][0] is theirs.param_grid[0]["last"][0]
    assert theirs.cv_results_["param_last__C"].mask.tolist() == [True] + 4 * [False]
    assert type(back.cv_results_["params"][0]["last"]) is GaussianNB
    refitted = clone(theirs).fit(X, CODES).cv_results_["mean_test_score"]
    assert refitted == pytest.approx(ours.cv_results_["mean_test_score"])


@pytest.mark.parametrize(
    ("estimator", "grid", "cause"),
    [
        (GaussianNB(), {"ddof": [0]}, "there is no parameter ddof"),
        (GaussianNB(), {"var_smoothing": [0.1, "auto"]}, "it would need var_smoothing=1e-09"),
        (SVC(), {"C": [1, 2], "kernel": ["rbf", "laplacian"]}, "kernel='laplacian'"),
        (LogisticRegression(), {"l1_ratio": [0, 1]}, "it would need solver='saga'"),
    ],
)
def test_a_grid_that_could_not_be_searched_again_is_refused(estimator, grid, cause):
    with pytest.raises(ValueError, match=f"^GridSearchCV cannot .*{cause}.*best_estimator_"):
        fastml.to_sklearn(GridSearchCV(estimator, grid))


def test_a_setting_for_training_is_refused_unless_only_predictions_matter():
    ours = GridSearchCV(GaussianNB(), {"ddof": [1]}, cv=KFold(2).split(X)).fit(X, CODES)
    assert_same_answers(to_predictor(ours), ours, QUERIES)
    best = ours.best_estimator_
    with pytest.raises(ValueError, match=r"does not take ddof=1.*set_params\(ddof=0\)"):
        fastml.to_sklearn(best)
    assert_same_answers(exported(best.set_params(ddof=0)), best, QUERIES)


def test_a_stack_keeps_its_default_final_estimator(tmp_path):
    theirs = StackingRegressor([("ridge", peer.Ridge())]).fit(X, VALUES)
    ours = imported(theirs, tmp_path)
    assert_same_answers(ours, theirs, QUERIES)
    assert type(clone(ours).fit(X, VALUES).final_estimator_) is fastml.linear_model.RidgeCV
    theirs = exported(fastml.ensemble.StackingRegressor([("ridge", Ridge())])).fit(X, VALUES)
    assert type(theirs.final_estimator_) is peer.LinearRegression


def test_a_part_that_is_held_twice_stays_one():
    pca = PCA(2).fit(X)
    union = exported(make_union(pca, FrozenEstimator(pca), FunctionTransformer(pca.transform)))
    (_, first), (_, frozen), (_, function) = union.transformer_list
    assert first is frozen.estimator is function.func.__self__


def test_a_lambda_and_a_local_class_are_kept():
    class Holder(BaseEstimator):
        def __init__(self, estimator, function):
            self.estimator, self.function = estimator, function

    ours = Holder(Ridge(), lambda x: x)
    theirs = fastml.to_sklearn(ours)
    assert (type(theirs), type(theirs.estimator)) == (Holder, peer.Ridge)
    assert theirs.function is ours.function


def test_requests_for_metadata_and_random_states_are_copied():
    with sklearn.config_context(enable_metadata_routing=True):
        ours = Ridge(random_state=np.random.RandomState(0)).set_fit_request(sample_weight="w")
        theirs = exported(ours)
        assert theirs.get_metadata_routing().fit.requests == {"sample_weight": "w"}
    assert theirs.random_state.rand() == ours.random_state.rand()


def test_an_estimator_keeps_the_parts_that_it_made_for_itself():
    theirs = make_pipeline(LocallyLinearEmbedding(eigen_solver="dense"), peer.Ridge())
    ours = imported(theirs.fit(X, VALUES))
    assert libraries_in(ours, "NearestNeighbors") == {"sklearn"}
    assert libraries_in(ours, "Ridge") == {"fastml"}
    assert_same_answers(ours, theirs, QUERIES)


def test_a_model_of_the_right_library_is_copied():
    theirs, ours = peer.Ridge().fit(X, VALUES), Ridge().fit(X, VALUES)
    assert_same_answers(exported(theirs), theirs, QUERIES)
    assert_same_answers(imported(ours), ours, QUERIES)


class Mine(Ridge):
    pass


class Theirs(peer.Ridge):
    pass


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_pipeline(Mine()), "Mine cannot be converted: it is a subclass of Ridge"),
        (CalibratedClassifierCV(SVC(), cv=fastml.model_selection.Bootstrap()), "^Bootstrap cannot"),
        (CalibratedClassifierCV(SVC(), cv=KFold().split(X)), "^A generator cannot"),
        (FunctionTransformer(fastml.multiclass.code_distances), "^The function code_distances"),
        (Ridge, r"not a class. Pass Ridge\(\)"),
        ("model.pkl", "takes an estimator, not a str"),
    ],
)
def test_what_cannot_leave(model, message):
    with pytest.raises(TypeError, match=message):
        fastml.to_sklearn(model)


@pytest.mark.parametrize(
    "model", [peer.BayesianRidge(), Theirs(), make_pipeline(FunctionTransformer(), peer.Lars())]
)
def test_a_model_with_nothing_to_convert_is_refused(model):
    with pytest.raises(ValueError, match=f"^{type(model).__name__} cannot .* has no class for it"):
        fastml.from_sklearn(model)


def test_a_damaged_model_is_refused():
    theirs = quietly(peer.LogisticRegression().fit, X, CODES)
    theirs.coef_ = theirs.coef_[:, :2]
    with pytest.raises(ValueError, match=r"cannot take its fitted state .*coef_"):
        fastml.from_sklearn(theirs)
