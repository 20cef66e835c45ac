"""Converting CART trees and their ensembles."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble as their_ensemble
from sklearn import tree as their_tree
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastml import ensemble, from_sklearn, to_sklearn, tree
from fastml._convert import to_predictor
from fastml.naive_bayes import GaussianNB
from tests.convert.checks import exported, imported
from tests.tables import mixed, noisy

pytestmark = pytest.mark.filterwarnings("error")

ROWS, CODES, SCORES = noisy(400, n_classes=3)
X = pd.DataFrame(ROWS.round(2), columns=list("abcd"))
WITH_MISSING = X.mask(np.random.default_rng(1).random(X.shape) < 0.1)
LABELS = np.array(["low", "middle", "high"])[CODES]
WEIGHTS = np.random.default_rng(2).uniform(0.5, 2, 200)
TARGETS = {
    "labels": LABELS,
    "two": CODES == 2,
    "several labels": np.column_stack([CODES, SCORES > 1]),
    "scores": SCORES,
    "several scores": np.column_stack([SCORES, -ROWS[:, 0]]),
}
FEW = {"n_estimators": 5}
CASES = [
    ("DecisionTreeClassifier", {"criterion": "entropy", "ccp_alpha": 0.01}, "labels"),
    ("DecisionTreeClassifier", {}, "several labels"),
    ("DecisionTreeClassifier", {"monotonic_cst": [1, 1, 0, 0]}, "two"),
    ("DecisionTreeRegressor", {"criterion": "absolute_error", "max_depth": 4}, "scores"),
    ("DecisionTreeRegressor", {"min_impurity_decrease": 99}, "several scores"),
    ("RandomForestClassifier", {"n_estimators": 30, "oob_score": True}, "labels"),
    ("RandomForestClassifier", FEW, "several labels"),
    ("RandomForestRegressor", {**FEW, "max_samples": 0.5}, "several scores"),
    ("ExtraTreesClassifier", {**FEW, "class_weight": "balanced"}, "two"),
    ("ExtraTreesRegressor", FEW, "scores"),
    ("BaggingClassifier", {"max_features": 3, "bootstrap_features": True}, "labels"),
    ("BaggingRegressor", {"max_features": 2}, "several scores"),
    ("AdaBoostClassifier", FEW, "labels"),
    ("AdaBoostClassifier", FEW, "two"),
    ("GradientBoostingClassifier", {**FEW, "subsample": 0.7}, "labels"),
    ("GradientBoostingClassifier", {**FEW, "loss": "exponential"}, "two"),
    ("GradientBoostingClassifier", {**FEW, "init": "zero"}, "two"),
    ("GradientBoostingRegressor", {"n_iter_no_change": 1, "learning_rate": 0.9}, "scores"),
    ("GradientBoostingRegressor", {**FEW, "loss": "huber"}, "scores"),
    ("GradientBoostingRegressor", {**FEW, "loss": "quantile", "alpha": 0.2}, "scores"),
    ("GradientBoostingRegressor", {**FEW, "init": DummyRegressor(strategy="median")}, "scores"),
]
NODE_ARRAYS = (
    "children_left",
    "children_right",
    "feature",
    "impurity",
    "missing_go_to_left",
    "n_node_samples",
    "value",
    "weighted_n_node_samples",
)


def fitted(modules, name, params, target):
    """Return a model that is fitted to half of the rows, and all of them."""
    kind = getattr(modules[0] if name.startswith("Decision") else modules[1], name)
    rows = X if "Boost" in name else WITH_MISSING
    return kind(**params, random_state=0).fit(rows[:200], TARGETS[target][:200], WEIGHTS), rows


def side_by_side(values):
    return np.hstack(values) if isinstance(values, list) else values


def assert_same_model(actual, expected, rows):
    if is_classifier(expected):
        assert_array_equal(actual.predict(rows), expected.predict(rows))
    methods = ("predict_proba", "decision_function") if is_classifier(expected) else ("predict",)
    for method in (*methods, "apply"):
        if hasattr(expected, method):
            with warnings.catch_warnings():
                if method == "apply":  # scikit-learn's booster lets its first tree check the frame
                    warnings.filterwarnings("ignore", "X has feature names")
                answers = [side_by_side(getattr(m, method)(rows)) for m in (actual, expected)]
            assert_allclose(*answers, rtol=1e-12, atol=1e-14)
        if hasattr(expected, f"staged_{method}"):
            stages = [np.ravel([*getattr(m, f"staged_{method}")(rows)]) for m in (actual, expected)]
            assert_allclose(*stages, rtol=1e-12, atol=1e-14)
    for name in ("feature_importances_", "oob_score_", "oob_decision_function_", "train_score_"):
        if hasattr(expected, name):
            assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-12)
    members = [np.ravel(getattr(m, "estimators_", [m])) for m in (actual, expected)]
    for one, other in zip(*members, strict=True):
        assert one.get_depth() == other.get_depth()
        is_split = other.tree_.feature >= 0
        for name in NODE_ARRAYS:
            nodes = is_split if name == "missing_go_to_left" else slice(None)
            arrays = [getattr(member.tree_, name)[nodes] for member in (one, other)]
            assert_allclose(*arrays, rtol=1e-12, atol=1e-14)


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "params", "target"), CASES)
def test_to_sklearn(name, params, target):
    ours, rows = fitted((tree, ensemble), name, params, target)
    theirs = exported(ours)
    assert_same_model(theirs, ours, rows)
    assert_same_model(from_sklearn(theirs), ours, rows)


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "params", "target"), CASES)
def test_from_sklearn(name, params, target, tmp_path):
    theirs, rows = fitted((their_tree, their_ensemble), name, params, target)
    # A model file holds no object of scikit-learn's, such as a dummy estimator.
    ours = imported(theirs, None if "init" in params else tmp_path)
    assert getattr(ours, "_is_fused", True)
    assert_same_model(ours, theirs, rows)
    assert_same_model(to_sklearn(ours), theirs, rows)


def test_a_tree_that_grew_best_first_is_numbered_anew():
    theirs = their_tree.DecisionTreeRegressor(max_leaf_nodes=30).fit(WITH_MISSING, SCORES)
    ours = from_sklearn(theirs)
    assert_array_equal(ours.predict(WITH_MISSING), theirs.predict(WITH_MISSING))
    assert (ours.apply(X) != theirs.apply(X)).any()
    assert_array_equal(ours.decision_path(X).sum(axis=1), theirs.decision_path(X).sum(axis=1))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_)


def test_sparse_rows_and_paths():
    rows = sparse.csr_array(np.where(ROWS > 0, ROWS, 0))
    ours = ensemble.RandomForestRegressor(3, random_state=0).fit(rows, SCORES)
    (actual, _), (expected, _) = to_sklearn(ours).decision_path(rows), ours.decision_path(rows)
    assert_array_equal(actual.toarray(), expected.toarray())


def test_scikit_learn_prints_the_same_text():
    ours = tree.DecisionTreeClassifier(max_depth=3).fit(ROWS, LABELS)
    assert their_tree.export_text(to_sklearn(ours)) == tree.export_text(ours)


@pytest.mark.parametrize("kind", [ensemble.RandomForestClassifier, ensemble.BaggingClassifier])
def test_hard_votes_go_into_the_leaves(kind):
    rows = X.round()  # equal rows of other classes, so that leaves are impure
    ours = kind(n_estimators=5, voting="hard", random_state=0).fit(rows, LABELS)
    assert_array_equal(to_sklearn(ours).predict_proba(rows), ours.predict_proba(rows))
    with pytest.raises(ValueError, match="voting='hard'"):
        to_sklearn(kind(voting="hard"))


def test_rounds_keep_their_own_learning_rates():
    ours = ensemble.GradientBoostingRegressor(n_estimators=3, warm_start=True).fit(X, SCORES)
    ours.set_params(n_estimators=6, learning_rate=0.5).fit(X, SCORES)
    for learning_rate in (0.5, 0.01, 0):
        theirs = to_sklearn(ours.set_params(learning_rate=learning_rate))
        assert_allclose(theirs.predict(X), ours.predict(X), atol=1e-14)


def test_a_converted_booster_goes_on_in_the_other_library():
    settings = {"n_estimators": 3, "warm_start": True, "random_state": 0}
    for module, convert in ((ensemble, to_sklearn), (their_ensemble, from_sklearn)):
        source = module.GradientBoostingRegressor(**settings).fit(X, SCORES)
        copy = convert(source).set_params(n_estimators=6).fit(X, SCORES)
        assert_allclose([*copy.staged_predict(X)][2], source.predict(X), atol=1e-14)
        assert copy.score(X, SCORES) > source.score(X, SCORES)


def test_a_copy_does_not_make_up_the_rows_that_were_drawn():
    for name in ("RandomForestRegressor", "BaggingRegressor"):
        for module, convert in ((ensemble, to_sklearn), (their_ensemble, from_sklearn)):
            source = getattr(module, name)(n_estimators=2, random_state=0).fit(X, SCORES)
            assert not hasattr(convert(source), "estimators_samples_")
    theirs = their_ensemble.RandomForestRegressor(2, warm_start=True, random_state=0)
    ours = from_sklearn(theirs.fit(X, SCORES))
    assert len(ours.set_params(n_estimators=4).fit(X, SCORES)) == 4
    with pytest.raises(ValueError, match="warm start needs oob_score=False"):
        ours.set_params(n_estimators=40, oob_score=True).fit(X, SCORES)


@pytest.mark.parametrize(
    "model",
    [
        ensemble.AdaBoostClassifier(GaussianNB(), n_estimators=3),
        ensemble.BaggingClassifier(GaussianNB(), 3, max_features=2, random_state=0),
        ensemble.BaggingClassifier(make_pipeline(StandardScaler(), GaussianNB()), random_state=0),
        ensemble.BaggingClassifier(their_tree.ExtraTreeClassifier(), random_state=0),
    ],
)
def test_other_members_expect_what_their_new_ensemble_hands_them(model):
    theirs = to_sklearn(model.fit(X, LABELS))
    assert_allclose(theirs.predict_proba(X), model.predict_proba(X), atol=1e-12)
    theirs = clone(theirs).fit(X, LABELS)
    assert_allclose(from_sklearn(theirs).predict_proba(X), theirs.predict_proba(X), atol=1e-12)


def test_bagging_that_the_user_has_shortened():
    ours = ensemble.BaggingRegressor(random_state=0).fit(X, SCORES).set_params(n_estimators=3)
    assert_allclose(to_sklearn(ours).predict(X), ours.predict(X))


def test_constraints_by_name_become_a_list():
    ours = ensemble.RandomForestRegressor(2, monotonic_cst={"b": 1}, random_state=0).fit(X, SCORES)
    theirs = to_sklearn(ours)
    assert theirs.monotonic_cst == theirs[0].monotonic_cst == [0, 1, 0, 0]


@pytest.mark.parametrize("params", [{"criterion": "error"}, {"pruning": "mdl"}])
def test_a_setting_of_training_stops_only_a_copy_that_can_be_refitted(params):
    ours = tree.DecisionTreeClassifier(**params).fit(X, LABELS)
    with pytest.raises(ValueError, match="set_params"):
        to_sklearn(ours)
    assert_array_equal(to_predictor(ours).predict(X), ours.predict(X))


TEXT = mixed(400, missing=0)[0]
SCALED = make_pipeline(make_column_transformer((StandardScaler(), ["a"])), GaussianNB())
REFUSALS = [
    (tree.DecisionTreeRegressor(), TEXT, "column 'shop' holds categories"),
    (ensemble.RandomForestRegressor(2), TEXT, "column 'shop' holds categories"),
    (ensemble.GradientBoostingRegressor(**FEW), TEXT, "column 'shop' holds categories"),
    (ensemble.GradientBoostingRegressor(**FEW), WITH_MISSING, "column 'a' had missing values"),
    (ensemble.AdaBoostClassifier(**FEW), WITH_MISSING, "column 'a' had missing values"),
    (ensemble.GradientBoostingRegressor(**FEW, loss="poisson"), X, "loss='poisson' predicts"),
    (ensemble.GradientBoostingClassifier(**FEW, init=GaussianNB()), X, "init is a GaussianNB"),
    (ensemble.BaggingClassifier(SCALED, 2, random_state=0), X, "ColumnTransformer"),
]


@pytest.mark.parametrize(("model", "rows", "message"), REFUSALS)
def test_what_scikit_learn_cannot_hold_is_refused(model, rows, message):
    with pytest.raises(ValueError, match=f"{type(model).__name__} .*{message}"):
        to_predictor(model.fit(rows, CODES))
