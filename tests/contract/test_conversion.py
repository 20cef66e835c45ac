"""Every estimator that has a namesake in scikit-learn converts to it and from it."""

import inspect

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

import fastml
from tests.convert.checks import assert_close, assert_same_answers, exported, imported, quietly
from tests.estimators import CASES, COMBINERS, Case, sample
from tests.saving.models import GOLDEN

pytestmark = pytest.mark.sweep

ALL = [*CASES, *(Case(combiner, None) for combiner in COMBINERS)]
# In place of the listed settings that scikit-learn cannot follow. `tests/convert` has those.
SETTINGS = {
    "SVC": {"probability": "deprecated"},
    "GridSearchCV": {"param_grid": {"var_smoothing": [1e-9, 1e-3]}},
}
RANDOM_METHODS = {"BernoulliRBM": ("score_samples",)}
# scikit-learn's drop a frame's names, and then warn that they are missing.
NAMELESS_METHODS = {"LocalOutlierFactor": ("predict", "decision_function", "score_samples")}
# The rows that each member drew follow from a seed, through the library's own generator.
NOT_KEPT = {"estimators_samples_"}
# The way there and back loses these, which scikit-learn does not record.
OURS_ONLY = {"n_updates_", "linkage_matrix_", "margin_", "dual_objective_", "kkt_violation_"}
OURS_ONLY |= {"epsilon_"}
# These have a namesake in imbalanced-learn, or become another class.
ELSEWHERE = {"EasyEnsembleClassifier", "GeneralizedLinearModel"}


def has_namesake(case):
    return bool(case.peer) and case.peer.__module__.startswith("sklearn.")


def cases(wanted):
    return pytest.mark.parametrize("case", list(filter(wanted, ALL)), ids=lambda case: case.name)


def new(case):
    return case.new(**SETTINGS.get(case.name, {}))


def data(case):
    """Return the sample, and rows near it that lie on no boundary and tie no distances."""
    X, y = sample(case)
    return X, y, case.legal(X - np.random.default_rng(1).uniform(0, 0.4, X.shape))


def fitted_attributes(model):
    names = (name for name in dir(model) if name.endswith("_") and not name.startswith("_"))
    return {name for name in names if quietly(hasattr, model, name)}


def assert_same_model(found, expected, case, X):
    assert_same_answers(found, expected, X, but=RANDOM_METHODS.get(case.name, ()))
    for name in fitted_attributes(found) & fitted_attributes(expected) - NOT_KEPT - OURS_ONLY:
        value = quietly(getattr, expected, name)
        is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
        if is_numeric or isinstance(value, int | float):
            assert_close(quietly(getattr, found, name), value, 1e-6, name)


def assert_trains(model, X, y):
    if hasattr(model, "partial_fit"):
        quietly(model.partial_fit, X, y)
    check_is_fitted(quietly(clone(model).fit, X, y))


@cases(has_namesake)
def test_to_scikit_learn(case):
    X, y, queries = data(case)
    ours = new(case).fit(X, y)
    theirs = exported(ours)
    assert type(theirs) is case.peer
    assert_same_model(theirs, ours, case, queries)
    assert_same_model(imported(theirs), ours, case, queries)
    native = quietly(clone(theirs).fit, X, y)
    assert fitted_attributes(native) - fitted_attributes(theirs) <= NOT_KEPT
    assert_trains(theirs, X, y)


@cases(has_namesake)
def test_from_scikit_learn(case, tmp_path):
    X, y, queries = data(case)
    theirs = quietly(exported(new(case)).fit, X, y)
    ours = imported(theirs, tmp_path)
    assert type(ours) is type(case.estimator)
    assert_same_model(ours, theirs, case, queries)
    assert_same_model(exported(ours), theirs, case, queries)
    assert_trains(ours, X, y)


@cases(has_namesake)
def test_column_names_and_labels_are_kept(case):
    import pandas as pd

    X, y, queries = data(case)
    X, queries = (pd.DataFrame(rows, columns=list("abcde")) for rows in (X, queries))
    y = np.array(["no", "yes", "maybe"])[y] if y.dtype.kind == "i" else y
    ours, theirs = new(case).fit(X, y), quietly(exported(new(case)).fit, X, y)
    for source, converted in ((ours, exported(ours)), (theirs, imported(theirs))):
        assert converted.feature_names_in_.tolist() == list("abcde")
        left_out = (RANDOM_METHODS | NAMELESS_METHODS).get(case.name, ())
        assert_same_answers(converted, source, queries, but=left_out)


@cases(has_namesake)
def test_an_unfitted_model_keeps_its_parameters(case):
    ours = new(case)
    theirs = exported(ours)
    back = imported(theirs)
    for converted in (theirs, back):
        with pytest.raises(NotFittedError):
            check_is_fitted(converted)
    defaults = inspect.signature(type(ours)).parameters
    for name, value in ours.get_params(deep=False).items():
        if np.isscalar(value) and value is not defaults[name].default:
            assert getattr(theirs, name) == getattr(back, name) == value, name


@cases(lambda case: not has_namesake(case) and case.name not in ELSEWHERE)
def test_a_class_without_a_namesake_is_refused_by_name(case):
    with pytest.raises(ValueError, match=f"^{case.name} cannot be converted: .* no such class"):
        fastml.to_sklearn(case.estimator)


@cases(lambda case: has_namesake(case) and (GOLDEN / "1" / f"{case.name}.fastml").exists())
def test_a_model_from_a_file_of_format_1(case):
    ours = fastml.load(GOLDEN / "1" / f"{case.name}.fastml")
    ours = getattr(ours, "best_estimator_", ours)
    X = np.load(GOLDEN / "1" / f"{case.name}.npz")["X"]
    queries = case.legal(X - np.random.default_rng(1).uniform(0, 0.4, X.shape))
    if case.name == "SVC":  # its probabilities are refused, and the error gives this advice
        ours.set_params(probability=False)
    if case.name.startswith("ExtraTrees"):  # the others' thresholds are midpoints of float32 values
        with pytest.raises(ValueError, match=r"format 1 does not say .* Fit it again"):
            fastml.to_sklearn(ours)
        return
    assert_same_answers(exported(ours), ours, queries, but=RANDOM_METHODS.get(case.name, ()))
