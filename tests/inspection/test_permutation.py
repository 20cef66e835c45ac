import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import inspection as peer
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.metrics import check_scoring, make_scorer, max_error
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from fastml import ensemble, preprocessing, tree
from fastml.inspection import _permutation, permutation_importance
from fastml.inspection._scorers import OWN_SCORERS
from fastml_kernels.inspection import permutation
from tests.tables import mixed, noisy

X, CLASSES, SCORES = noisy(300, 5, 3)
FRAME, FRAME_CLASSES, FRAME_SCORES = mixed(300)
LABELS = np.array(["low", "middle", "high"])[FRAME_CLASSES]
WEIGHTS = np.random.default_rng(0).exponential(size=300)
FEW = {"n_estimators": 5, "random_state": 0}
ROUNDS = {"max_iter": 5, "min_samples_leaf": 5}
BY_CLASS = [None, ["accuracy", "neg_log_loss"]]
BY_VALUE = [None, {"worst": make_scorer(max_error), "r2": "r2"}]
MODELS = {
    "tree": (tree.DecisionTreeClassifier(), LABELS, BY_CLASS),
    "outputs": (tree.DecisionTreeRegressor(), np.c_[FRAME_SCORES, FRAME_CLASSES], [None]),
    "forest": (ensemble.RandomForestRegressor(**FEW), FRAME_SCORES, BY_VALUE),
    "votes": (ensemble.RandomForestClassifier(voting="hard", max_depth=3, **FEW), LABELS, BY_CLASS),
    "bagging": (ensemble.BaggingClassifier(max_features=3, **FEW), LABELS, BY_CLASS),
    "adaboost": (ensemble.AdaBoostClassifier(**FEW), LABELS == "low", ["roc_auc", "neg_log_loss"]),
    "exact": (ensemble.GradientBoostingRegressor(**FEW), FRAME_SCORES, BY_VALUE),
    "classes": (ensemble.HistGradientBoostingClassifier(**ROUNDS), LABELS, BY_CLASS),
    "poisson": (
        ensemble.HistGradientBoostingRegressor(loss="poisson", **ROUNDS),
        FRAME_CLASSES,
        BY_VALUE,
    ),
}


def repeats(result):
    """Return the importances of one metric or of several."""
    return [each.importances for each in ([result] if "importances" in result else result.values())]


@pytest.mark.sweep
@pytest.mark.parametrize("name", MODELS)
def test_trees_give_the_bits_of_plain_predictions(name, monkeypatch):
    model, y, scorings = MODELS[name]
    before = pickle.dumps(model.fit(FRAME[:200], y[:200]))
    for scoring in scorings:
        settings = {"scoring": scoring, "n_repeats": 2, "random_state": 1}
        plain = repeats(permutation_importance(make_pipeline(model), FRAME, y, **settings))
        with monkeypatch.context() as patch:
            patch.delattr(_permutation, "_column_scores")
            assert_array_equal(repeats(permutation_importance(model, FRAME, y, **settings)), plain)
        assert np.any(plain)
    assert pickle.dumps(model) == before


def test_our_metrics_give_the_scores_of_their_names():
    y = CLASSES // 2
    model = ensemble.GradientBoostingClassifier(learning_rate=1, **FEW).fit(X, y)
    settings = {"scoring": list(OWN_SCORERS), "n_repeats": 1, "sample_weight": WEIGHTS}
    found, expected = (
        repeats(measure(model, X, y, random_state=0, **settings))
        for measure in (permutation_importance, peer.permutation_importance)
    )
    assert_allclose(found, expected, atol=1e-12)


def test_labels_stay_text_for_a_users_metric_or_if_one_is_unseen():
    model = tree.DecisionTreeClassifier().fit(FRAME, LABELS)
    lows = make_scorer(lambda y, predicted: np.mean(predicted[y == "low"] == "low"))
    for y, scoring in ((LABELS, lows), (np.where(CLASSES, LABELS, "new"), "f1_macro")):
        found, expected = (
            measure(model, FRAME, y, scoring=scoring, n_repeats=1, random_state=0).importances
            for measure in (permutation_importance, peer.permutation_importance)
        )
        assert_array_equal(found, expected)


@pytest.mark.parametrize("max_samples", [1.0, 0.4, 7])
def test_weights_samples_and_many_repeats_in_small_pieces(max_samples, monkeypatch):
    monkeypatch.delattr(_permutation, "_column_scores")
    monkeypatch.setattr(_permutation, "MAX_PENDING_SUMS", 5000)
    monkeypatch.setattr(permutation, "VALUES_PER_TASK", 2000)
    monkeypatch.setattr(permutation, "PATHS_PER_CALL", 2000)
    rows = np.c_[np.float32(X + 1000), np.zeros(300, np.float32)]  # no tree tests the last
    model = ensemble.RandomForestRegressor(**FEW).fit(rows.astype(float), SCORES)
    settings = {"n_repeats": 11, "random_state": 0, "sample_weight": WEIGHTS}
    found = permutation_importance(model, rows, SCORES, max_samples=max_samples, **settings)
    expected = peer.permutation_importance(model, rows, SCORES, max_samples=max_samples, **settings)
    assert not found.importances[-1].any()
    # scikit-learn compares the drawn rows with all the rows, so there the last column gets a bias.
    assert_allclose(found.importances, expected.importances - expected.importances[-1], atol=1e-13)
    assert_allclose(found.importances_std, expected.importances_std, atol=1e-13)


def test_any_number_of_threads_gives_the_same_bits():
    model = ensemble.RandomForestRegressor(20, random_state=0).fit(X, SCORES)
    one, three = (
        permutation_importance(model, X, SCORES, random_state=0, n_jobs=n).importances
        for n in (1, 3)
    )
    assert_array_equal(one, three)


def test_a_pipeline_of_ours_shares_its_columns_among_threads(monkeypatch):
    model = make_pipeline(preprocessing.StandardScaler(), tree.DecisionTreeRegressor(max_depth=4))
    alone = permutation_importance(model.fit(X, SCORES), X, SCORES, random_state=0)
    monkeypatch.setattr("fastml.inspection._permutation.Parallel", None)
    shared = permutation_importance(model, X, SCORES, random_state=0, n_jobs=3)
    assert_array_equal(shared.importances, alone.importances)


class Doubled(tree.DecisionTreeRegressor):
    def predict(self, X):
        return 2 * super().predict(X) + X[:, 0]


def looks_at_x(model, X, y):
    return {"own": model.score(X, y), "of_x": X[:, 1] @ y}


@pytest.mark.parametrize(
    ("model", "scoring"),
    [
        (LinearRegression(), ("r2", "neg_mean_absolute_error")),
        (Doubled(), None),
        (tree.DecisionTreeRegressor(), looks_at_x),
        (ensemble.GradientBoostingRegressor(init=LinearRegression(), **FEW), None),
        (ensemble.BaggingRegressor(LinearRegression(), **FEW), None),
        (GaussianMixture(random_state=0), None),
    ],
    ids=["peer", "subclass", "callable", "init", "bagging", "unsupervised"],
)
def test_what_is_not_a_sum_of_trees_is_predicted_anew(model, scoring):
    y = SCORES
    model.fit(X, y)
    settings = {"scoring": scoring, "n_repeats": 2, "random_state": 0}
    found = repeats(permutation_importance(model, X, y, **settings))
    assert_allclose(found, repeats(peer.permutation_importance(model, X, y, **settings)), 1e-10)


def test_a_pipeline_gets_its_frame_with_the_same_dtypes():
    frame = FRAME.fillna({"age": 0, "pay": 0}).set_axis([7] * 300)
    encoder = make_column_transformer((OneHotEncoder(), ["shop", "size"]), remainder="passthrough")
    model = make_pipeline(encoder, LinearRegression()).fit(frame, FRAME_SCORES)
    before = frame.copy()

    def scoring(model, X, y):
        assert X.dtypes.equals(before.dtypes)
        return check_scoring(model)(model, X, y)

    settings = {"n_repeats": 2, "random_state": 0}
    found = permutation_importance(model, frame, FRAME_SCORES, scoring=scoring, **settings)
    expected = peer.permutation_importance(model, frame, FRAME_SCORES, **settings)
    assert_allclose(found.importances, expected.importances)
    assert found.feature_names == list(frame)
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("scoring", [None, lambda model, X, y: model.score(X, y)])
def test_containers(scoring, tmp_path):
    import dask.array

    def importances(model, X):
        settings = {"scoring": scoring, "n_repeats": 2, "random_state": 0, "max_samples": 0.9}
        return permutation_importance(model, X, SCORES, **settings).importances

    model = tree.DecisionTreeRegressor().fit(X, SCORES)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", "r")
    for same in (X.tolist(), mapped, sparse.csc_matrix(X), dask.array.from_array(X, 100)):
        assert_array_equal(importances(model, same), importances(model, X))
    model.fit(FRAME, SCORES)
    assert_array_equal(importances(model, pl.from_pandas(FRAME)), importances(model, FRAME))


def test_any_model_is_compared_with_the_drawn_rows_own_score():
    model = DummyRegressor().fit(X, SCORES)
    assert not permutation_importance(model, X, SCORES, max_samples=50).importances.any()
    with pytest.raises(ValueError, match="inconsistent numbers"):
        permutation_importance(model, X[:200], SCORES, max_samples=50)


def test_a_tree_of_one_leaf_finds_nothing_important():
    model = tree.DecisionTreeRegressor().fit(X, np.ones(300))
    assert not permutation_importance(model, X, SCORES).importances.any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_repeats": 0}, "n_repeats"),
        ({"max_samples": 301}, "draws 301 of 300"),
        ({"max_samples": 0.001}, "draws 0 of 300"),
        ({"scoring": "nothing"}, "scoring"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        permutation_importance(DummyRegressor().fit(X, SCORES), X, SCORES, **settings)


def test_an_unfitted_model_or_wrong_columns():
    with pytest.raises(NotFittedError):
        permutation_importance(tree.DecisionTreeRegressor(), X, SCORES)
    with pytest.raises(TypeError, match="must be a fitted estimator"):
        permutation_importance(tree.DecisionTreeRegressor, X, SCORES)
    with pytest.raises(ValueError, match="expecting 5 features"):
        permutation_importance(tree.DecisionTreeRegressor().fit(X, SCORES), X[:, :4], SCORES)
