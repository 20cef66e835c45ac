"""Searches and cross-validation give what scikit-learn's give with the same estimators."""

import pickle
import warnings

import dask.array as da
import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import model_selection as peer
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning, UnsetMetadataPassedError
from sklearn.metrics import get_scorer, get_scorer_names, make_scorer, mean_squared_error
from sklearn.naive_bayes import GaussianNB as PeerGaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import fastml
from fastml import model_selection as ours
from fastml.linear_model import Ridge
from fastml.naive_bayes import GaussianNB, MultinomialNB
from fastml.neighbors import KNeighborsClassifier

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 4))
VALUES = 9 + X[:, 0] - X[:, 1] + RANDOM.normal(size=60)
BINARY, CODES = (VALUES > 9).astype(int), np.digitize(VALUES, [8.3, 9.7])
NAMES = np.array(["low", "mid", "top"], object)[CODES]
WEIGHTS, GROUPS = RANDOM.uniform(0.1, 3, 60), np.arange(60) // 7
SMOOTHING = {"var_smoothing": [1e-9, 0.5, 5]}


def assert_same_scores(found, expected):
    assert list(found) == list(expected)
    for name in found:
        if name == "params":
            assert repr(found[name]) == repr(expected[name])
        elif "test_" in name or "train_" in name:
            assert_allclose(found[name], expected[name], rtol=1e-9, atol=1e-12, err_msg=name)


def check_search(estimator, grid, X=X, y=CODES, fit_params=None, **options):
    """Return our fitted search, which must have the results of scikit-learn's."""
    options = {"cv": 3, "return_train_score": True, "error_score": "raise", **options}
    found, expected = (
        library.GridSearchCV(estimator, grid, **options).fit(X, y, **fit_params or {})
        for library in (ours, peer)
    )
    assert_same_scores(found.cv_results_, expected.cv_results_)
    assert vars(found).keys() == vars(expected).keys()
    for name in ("best_index_", "n_splits_", "multimetric_", "scorer_"):
        assert repr(getattr(found, name, None)) == repr(getattr(expected, name, None))
    return found


@pytest.mark.parametrize(
    "container", [np.asfortranarray, np.ndarray.tolist, pd.DataFrame, pl.DataFrame]
)
def test_any_container(container):
    search = check_search(GaussianNB(), SMOOTHING, container(X), pd.Series(NAMES))
    best = GaussianNB(**search.best_params_).fit(X, NAMES)
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(container(X)), best.predict(X))


def test_sparse_rows_and_memory_maps(tmp_path):
    check_search(MultinomialNB(), {"alpha": [0.1, 9]}, sparse.coo_array(X.clip(0)))
    np.save(tmp_path / "X.npy", X)
    check_search(GaussianNB(), SMOOTHING, np.load(tmp_path / "X.npy", mmap_mode="r"))


def test_random_candidates_are_scikit_learns():
    draws = {"var_smoothing": stats.loguniform(0.01, 9)}
    found, expected = (
        library.RandomizedSearchCV(GaussianNB(), draws, n_iter=3, random_state=0).fit(X, CODES)
        for library in (ours, peer)
    )
    assert_same_scores(found.cv_results_, expected.cv_results_)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "y"), [(GaussianNB(), BINARY), (GaussianNB(), NAMES), (Ridge(), VALUES)]
)
def test_every_named_scorer_that_uses_our_metric(model, y):
    """Where a scorer does not suit the targets, both give the error score."""
    metrics = {name: get_scorer(name)._score_func.__name__ for name in get_scorer_names()}
    names = [name for name in metrics if metrics[name] in fastml.metrics.__all__]
    if y is VALUES:
        names = [name for name in names if name == "r2" or name.endswith("error")]
    found, expected = (
        library.cross_validate(model, X, y, scoring=names, cv=2) for library in (ours, peer)
    )
    assert_same_scores(found, expected)


def test_named_scorers_use_our_metrics_and_one_prediction(monkeypatch):
    calls, predict = [], GaussianNB.predict
    monkeypatch.setattr(GaussianNB, "predict", lambda *given: calls.append(1) or predict(*given))
    monkeypatch.setattr(fastml.metrics, "accuracy_score", lambda *_: 7.0)
    found = ours.cross_validate(GaussianNB(), X, CODES, scoring=["accuracy", "f1_macro"], cv=2)
    assert (found["test_accuracy"].tolist(), len(calls)) == ([7, 7], 2)


def test_scorers_with_different_positive_classes_do_not_mix():
    names = ["roc_auc", "average_precision"]  # the first ranks class 2, and the second class 1
    together = ours.cross_validate(GaussianNB(), X, BINARY + 1, scoring=names)
    for name in names:
        alone = peer.cross_val_score(GaussianNB(), X, BINARY + 1, scoring=name)
        assert_allclose(together[f"test_{name}"], alone)


def two_scores(estimator, X, y):
    return {"hits": np.sum(estimator.predict(X) == y), "rows": len(y)}


@pytest.mark.parametrize(
    "options",
    [
        {"scoring": ["accuracy", "neg_log_loss"], "refit": "neg_log_loss"},
        {"scoring": {"a": None, "b": make_scorer(mean_squared_error)}, "refit": False},
        {"scoring": two_scores, "refit": "hits"},
        {"refit": lambda results: 2},
        {"refit": False},
    ],
)
def test_scorers_and_refit(options):
    check_search(GaussianNB(), SMOOTHING, **options)


def test_weights_reach_the_scorers_and_groups_the_splitter():
    params = {"sample_weight": WEIGHTS, "groups": GROUPS}
    options = {"fit_params": params, "cv": peer.GroupKFold(3)}
    check_search(GaussianNB(), SMOOTHING, **options)
    check_search(GaussianNB(), SMOOTHING, scoring=["accuracy", "f1_macro"], refit=False, **options)


def test_fit_params_reach_their_steps():
    pipeline = Pipeline([("scale", StandardScaler()), ("model", GaussianNB())])
    params = {"scale__sample_weight": WEIGHTS**4, "model__sample_weight": WEIGHTS}
    grid = {"model__var_smoothing": [0.5, 5]}
    check_search(pipeline, grid, fit_params=params, scoring="neg_log_loss")


@sklearn.config_context(enable_metadata_routing=True)
def test_metadata_routing():
    model = GaussianNB().set_fit_request(sample_weight="fitting")
    model.set_score_request(sample_weight=True)
    pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), model)
    loss = get_scorer("neg_log_loss").set_score_request(sample_weight="fitting")
    params = {"fitting": WEIGHTS, "sample_weight": WEIGHTS[::-1], "groups": GROUPS}
    options = {
        "cv": peer.GroupKFold(3),
        "scoring": {"own": None, "loss": loss},
        "error_score": "raise",
    }
    grid = {"gaussiannb__var_smoothing": [0.5, 5]}
    check_search(pipeline, grid, fit_params=params, refit="loss", **options)
    assert_same_scores(
        ours.cross_validate(pipeline, X, CODES, params=params, **options),
        peer.cross_validate(pipeline, X, CODES, params=params, **options),
    )
    with pytest.raises(UnsetMetadataPassedError, match=r"used within cross_validate\. "):
        ours.cross_validate(GaussianNB(), X, CODES, params={"sample_weight": WEIGHTS})
    with pytest.raises(ValueError, match="`groups` can only be passed"):
        ours.cross_val_predict(GaussianNB(), X, CODES, groups=GROUPS)


def test_precomputed_distances_are_split_both_ways():
    distances = np.abs(X[:, None] - X).sum(axis=2)
    grid = {"metric": ["precomputed", "euclidean"], "n_neighbors": [1, 5]}
    check_search(KNeighborsClassifier(), grid, distances, return_train_score=False)
    with pytest.raises(ValueError, match="square kernel matrix"):
        ours.cross_val_score(KNeighborsClassifier(metric="precomputed"), X, CODES)


@pytest.mark.filterwarnings("ignore:One or more of the")
@pytest.mark.parametrize("error_score", [np.nan, -1])
def test_candidates_that_fail(error_score):
    """The first cannot be fitted, and the last cannot predict."""
    grid = {"n_neighbors": [0, 3, 5, 50]}
    with (
        pytest.warns(FitFailedWarning, match="3 fits failed out of a total of 12"),
        pytest.warns(UserWarning, match="Scoring failed"),
    ):
        search = check_search(KNeighborsClassifier(), grid, error_score=error_score)
    assert search.cv_results_["rank_test_score"][[0, 3]].tolist() == [3, 3]


def test_errors_that_end_a_search_leave_the_old_fit():
    search = ours.GridSearchCV(GaussianNB(), SMOOTHING).fit(X, CODES)
    with pytest.raises(ValueError, match="All the 3 fits failed"):
        search.set_params(param_grid={"var_smoothing": [-1]}, cv=3).fit(X, CODES)
    with pytest.raises(ValueError, match=r"^The 'var_smoothing' parameter"):
        search.set_params(error_score="raise").fit(X, CODES)
    with pytest.raises(ValueError, match="Invalid parameter 'depth'"):
        search.set_params(param_grid={"depth": [1]}).fit(X, CODES)
    with pytest.raises(ValueError, match="No fits were performed"):
        search.set_params(param_grid={}, cv=[]).fit(X, CODES)
    with pytest.raises(ValueError, match="The 'n_jobs' parameter"):
        search.set_params(n_jobs=0).fit(X, CODES)
    with pytest.raises(ValueError, match="The 'cv' parameter of GridSearchCV"):
        search.set_params(cv="five").fit(X, CODES)
    assert search.n_splits_ == 5


def test_a_path_that_fails_gives_way_to_separate_fits(monkeypatch):
    def first_only(cls, candidates, X, y):
        yield candidates[0].fit(X, y)
        raise MemoryError

    monkeypatch.setattr(KNeighborsClassifier, "_fit_path", classmethod(first_only))
    check_search(KNeighborsClassifier(), {"n_neighbors": [1, 3, 5]}, error_score="raise")


def test_cross_validate_returns_estimators_and_indices():
    pipeline = make_pipeline(StandardScaler(), "passthrough", GaussianNB())
    options = {"return_estimator": True, "return_indices": True, "return_train_score": True}
    found = ours.cross_validate(pipeline, X, NAMES, **options)
    assert_same_scores(found, peer.cross_validate(pipeline, X, NAMES, **options))
    for fitted, train in zip(found["estimator"], found["indices"]["train"], strict=True):
        alone = clone(pipeline).fit(X[train], NAMES[train])
        assert_array_equal(fitted.predict_proba(X), alone.predict_proba(X))
    assert not hasattr(pipeline[0], "mean_")


def test_validation_curve():
    options = {"param_name": "n_neighbors", "param_range": np.array([9, 1, 4]), "cv": 2}
    assert_array_equal(
        ours.validation_curve(KNeighborsClassifier(), X, NAMES, **options),
        peer.validation_curve(KNeighborsClassifier(), X, NAMES, **options),
    )


@pytest.mark.parametrize(
    ("model", "y", "method"),
    [
        (make_pipeline(StandardScaler(), GaussianNB()), NAMES, "predict"),
        (GaussianNB(), NAMES, "predict_log_proba"),
        (Ridge(), np.column_stack([VALUES, CODES]), "predict"),
        (KNeighborsClassifier(), np.column_stack([BINARY, 2 * CODES]), "predict_proba"),
    ],
)
def test_cross_val_predict(model, y, method):
    options = {"cv": peer.KFold(3, shuffle=True, random_state=0), "method": method}
    found = ours.cross_val_predict(model, X, y, **options)
    np.testing.assert_equal(found, peer.cross_val_predict(model, X, y, **options))


def test_fractions_are_labels_where_probabilities_are_asked_for():
    found, expected = (
        library.cross_val_predict(GaussianNB(), X, CODES / 2, method="predict_proba")
        for library in (ours, peer)
    )
    assert_array_equal(found, expected)


def test_a_class_that_a_fold_lacks():
    y = np.concatenate([["lone"], NAMES[1:]])
    options = {"cv": peer.KFold(3), "method": "predict_proba"}
    with pytest.warns(RuntimeWarning, match=r"classes in training fold \(3\)"):
        found = ours.cross_val_predict(GaussianNB(), X, y, **options)
    with warnings.catch_warnings(action="ignore"):
        assert_array_equal(found, peer.cross_val_predict(GaussianNB(), X, y, **options))
    assert not found[:20, 0].any()
    check_search(GaussianNB(), SMOOTHING, y=y, cv=peer.KFold(3))


def test_predictions_need_a_partition():
    with pytest.raises(ValueError, match="only works for partitions"):
        ours.cross_val_predict(GaussianNB(), X, CODES, cv=peer.ShuffleSplit(random_state=0))


def test_class_weights_keep_their_labels_in_predictions():
    model = fastml.linear_model.LogisticRegression(class_weight={1: 9})
    found = ours.cross_val_predict(model, X, BINARY + 1, cv=peer.KFold(2), method="predict_proba")
    assert_array_equal(found[:30], model.fit(X[30:], BINARY[30:] + 1).predict_proba(X[:30]))


def test_progress(capsys):
    search = ours.GridSearchCV(GaussianNB(), SMOOTHING, cv=2)
    search.fit(X, CODES)
    assert capsys.readouterr() == ("", "")
    search.set_params(verbose=1).fit(X, CODES)
    printed = capsys.readouterr()
    assert printed.out == "Fitting 2 folds for each of 3 candidates, totalling 6 fits\n"
    assert "6/6" in printed.err
    search.set_params(verbose=3).fit(X, CODES)
    assert capsys.readouterr().out.count("[CV 2/2] END var_smoothing=0.5; score=0.") == 1


def test_other_estimators_are_left_to_scikit_learn(monkeypatch):
    monkeypatch.delattr("fastml.model_selection._engine.Engine.run")
    check_search(PeerGaussianNB(), SMOOTHING)
    ours.cross_val_score(PeerGaussianNB(), X, CODES)
    ours.cross_val_predict(PeerGaussianNB(), X, CODES)
    ours.validation_curve(PeerGaussianNB(), X, CODES, param_name="priors", param_range=[None])


def test_a_clusters_backend_gets_the_fits(monkeypatch):
    class Cluster(joblib.parallel.ThreadingBackend):
        pass

    monkeypatch.delattr("fastml.model_selection._engine.Engine.run")
    with joblib.parallel_config(backend=Cluster()):
        ours.cross_val_score(GaussianNB(), X, CODES)


def test_dask_collections_are_computed_first():
    def scores(X, y, groups, weights):
        options = {"groups": groups, "params": {"sample_weight": weights}, "cv": peer.GroupKFold(3)}
        return ours.cross_val_score(GaussianNB(), X, y, **options)

    given = X, CODES, GROUPS, WEIGHTS
    assert_array_equal(scores(*(da.from_array(each, 25) for each in given)), scores(*given))


class TaskNames:
    def __init__(self):
        self.names = []

    def setup(self, estimator, context): ...

    def teardown(self, estimator, context): ...

    def on_fit_task_begin(self, estimator, context): ...

    def on_fit_task_end(self, estimator, context):
        self.names.append(context.task_name)


def test_callbacks_follow_each_fit():
    search = ours.GridSearchCV(GaussianNB(), SMOOTHING, cv=2).set_callbacks(tasks := TaskNames())
    search.fit(X, CODES)
    assert tasks.names.count("candidate-split-evaluation") == 6
    pipeline = make_pipeline(StandardScaler(), GaussianNB()).set_callbacks(tasks := TaskNames())
    ours.cross_val_score(pipeline, X, CODES, cv=2)
    assert tasks.names.count("fit-final-estimator") == 2


def test_a_subclass_may_search_in_rounds():
    class Zooming(ours.GridSearchCV):
        def _run_search(self, evaluate):
            results = evaluate(peer.ParameterGrid(self.param_grid), more_results={"round": [0] * 3})
            best = results["params"][results["rank_test_score"].argmin()]["var_smoothing"]
            evaluate([{"var_smoothing": 2 * best}], more_results={"round": [1]})

    search = Zooming(GaussianNB(), SMOOTHING).fit(X, CODES)
    assert search.cv_results_["round"].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("name", ["GridSearchCV", "RandomizedSearchCV"])
@pytest.mark.filterwarnings("ignore:The total space")
def test_conversion_both_ways(name):
    search = getattr(ours, name)(GaussianNB(), SMOOTHING, scoring="f1_macro").fit(X, NAMES)
    theirs = fastml.to_sklearn(search)
    back = fastml.from_sklearn(theirs)
    assert (type(theirs), type(back)) == (getattr(peer, name), type(search))
    assert b"fastml" not in pickle.dumps(theirs)
    for converted in (theirs, back):
        assert converted.score(X, NAMES) == pytest.approx(search.score(X, NAMES))
        assert_same_scores(converted.cv_results_, search.cv_results_)
