"""An estimator stands in for its peer, wherever scikit-learn takes one."""

import inspect
import pickle
import warnings

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import fastml
from tests.estimators import (
    CASES,
    COMBINERS,
    RANGE_WAIVERS,
    SAMPLERS,
    WAIVERS,
    answers,
    assert_same,
    for_each,
    sample,
)
from tests.structured import STRUCTURED

with_peer = for_each(lambda case: case.peer)
# What the peers' base classes set for the sake of other estimators.
INHERITED = {
    "radius",
    "C",
    "nu",
    "epsilon",
    "unused_param",
    "class_weight",
    "probability",
    "random_state",
}
INHERITED |= {"param"}  # a loop's variable, which LogisticRegressionCV's class body leaves behind
INHERITED |= {"alpha", "average", "learning_rate", "loss", "loss_functions", "power_t"}
LEFT_OUT = {"set_callbacks"}
FOLLOW_THE_SCALE = {
    ("GaussianNB", "var_smoothing"),
    ("GaussianMixture", "reg_covar"),
    ("LinearRegression", "tol"),
}


def waive_range(estimator, monkeypatch):
    if type(estimator) in RANGE_WAIVERS:
        monkeypatch.setattr("fastml.neural_network._inputs.ROUNDING", np.inf)


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_") and hasattr(thing, name)}


def test_every_public_estimator_is_listed():
    modules = filter(inspect.ismodule, (getattr(fastml, name) for name in fastml.__all__))
    things = [getattr(module, name) for module in modules for name in module.__all__]
    classes = {t for t in things if inspect.isclass(t) and issubclass(t, BaseEstimator)}
    listed = map(type, [case.estimator for case in [*CASES, *STRUCTURED]] + COMBINERS + SAMPLERS)
    assert classes == {cls for cls in listed if cls.__module__.startswith("fastml.")}


@pytest.mark.sweep
@parametrize_with_checks(
    [case.new(**case.for_checks or {}) for case in CASES],
    expected_failed_checks=lambda estimator: WAIVERS.get(type(estimator), {}),
    xfail_strict=True,
)
def test_scikit_learn_checks(estimator, check, monkeypatch):
    waive_range(estimator, monkeypatch)
    check(estimator)


@for_each()
def test_column_names_are_checked(case, monkeypatch):
    waive_range(case.estimator, monkeypatch)
    check_dataframe_column_names_consistency(case.name, case.new())


@with_peer
def test_parameters_are_the_peers(case):
    ours = inspect.signature(type(case.estimator)).parameters
    for position, (name, theirs) in enumerate(inspect.signature(case.peer).parameters.items()):
        default = "auto" if (case.name, name) in FOLLOW_THE_SCALE else theirs.default
        assert ours[name].default is default or ours[name].default == default, name
        if theirs.kind is theirs.POSITIONAL_OR_KEYWORD:
            assert (list(ours)[position], ours[name].kind) == (name, theirs.kind)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@with_peer
def test_methods_and_attributes_are_the_peers(case):
    X, y = sample(case)
    names = {name for name in case.peer().get_params() if (case.name, name) not in FOLLOW_THE_SCALE}
    shared = {k: v for k, v in case.estimator.get_params().items() if k in names}
    ours = case.new().fit(X, y)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        theirs = case.peer(**shared).fit(X, y)
    assert public(theirs) - public(ours) <= INHERITED | LEFT_OUT
    for name in public(theirs) & public(ours):
        mine, peers = getattr(ours, name), getattr(theirs, name)
        if inspect.ismethod(peers):
            named = [p for p in inspect.signature(peers).parameters.values() if p.kind < 2]
            assert list(inspect.signature(mine).parameters)[: len(named)] == [p.name for p in named]
        elif isinstance(peers, np.ndarray):
            assert mine.dtype == peers.dtype, name


@for_each()
def test_grid_search_over_a_pipeline(case):
    X, y = sample(case)
    pipeline = make_pipeline(FunctionTransformer(case.legal), case.new())
    pipeline.steps.insert(0, ("scale", StandardScaler()))
    scoring = None if hasattr(pipeline, "score") else lambda model, *_: model[-1].n_features_in_
    grid = {"scale__with_std": [True, False]}
    search = GridSearchCV(pipeline, grid, scoring=scoring, cv=2, error_score="raise").fit(X, y)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


@for_each()
def test_pickle_keeps_every_bit(case):
    X, y = sample(case)
    model = case.new().fit(X, y)
    assert_same(answers(pickle.loads(pickle.dumps(model)), X), answers(model, X))
    with pytest.raises(NotFittedError):
        answers(pickle.loads(pickle.dumps(case.new())), X)
