"""scikit-learn's objects come back whole on the installed release, and outlive their parameters."""

import copy
import functools
import importlib
import json

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble, linear_model, metrics, model_selection, preprocessing, svm
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

import fastml
from fastml._convert.records import FILES
from fastml._convert.records.searches import SPLITTERS
from fastml._saving.classes import record_of
from tests.estimators import assert_same
from tests.saving.files import again, assert_survives_forging, edit, members
from tests.saving.models import GOLDEN
from tests.saving.recorded import (
    BAYES,
    CONVERTED,
    DOCUMENTED,
    F2_OF_NO,
    GRID,
    LINE,
    TABLES,
    Recorded,
)

X, y = TABLES["two"]


def name(case):
    return f"{type(case.model).__name__}-{case.table}"


def contents(value):
    """Return all that is in a value, private attributes too, in a form that == compares."""
    if sparse.issparse(value):
        return type(value), contents(value.toarray())
    if isinstance(value, np.ndarray | pd.Index):
        array = np.asanyarray(value)
        return array.dtype, array.shape, contents(array.tolist())
    if isinstance(value, dict):
        return {key: contents(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [contents(item) for item in value]
    if isinstance(value, functools.partial):
        return value.func, value.keywords
    if hasattr(value, "dist"):
        return value.rvs(3, random_state=0).tolist()
    if isinstance(value, np.random.RandomState):
        return contents(value.get_state())
    if type(value).__module__.startswith(("sklearn", "scipy.interpolate")):
        record = record_of(type(value))
        # Of a threshold's scorer, only the positive label is kept. `f_` has bound methods.
        left_out = {"_curve_scorer", "f_", *((record and record.scratch) or ())}
        own = {key: item for key, item in vars(value).items() if key not in left_out}
        return type(value), contents(own)
    return repr(value.item() if isinstance(value, np.generic) else value)


def answers_again(case, path):
    loaded = again(model := case.fitted(), path)
    assert type(loaded) is type(model)
    assert contents(loaded.get_params(False)) == contents(model.get_params(False))
    found, expected = case.answers(loaded), case.answers(model)
    assert_same(found, expected)
    assert [array.dtype for array in found.values()] == [a.dtype for a in expected.values()]
    return loaded, model


def stored_names(value):
    if isinstance(value, dict):
        yield from (*value.get("state", ()), *value.get("attributes", ()))
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from stored_names(item)


@pytest.mark.sweep
@pytest.mark.parametrize("case", DOCUMENTED, ids=name)
def test_a_record_gives_back_every_attribute(case, path):
    loaded, model = answers_again(case, path)
    if b"namesake" not in (manifest := members(path)["manifest.json"]):
        assert contents(loaded) == contents(model)
        private = {name for name in stored_names(json.loads(manifest)) if name[0] == "_"}
        assert private <= {"_sklearn_output_config"}
        assert json.loads(manifest)["model"]["object"]["attributes"].keys() <= private
    assert contents(again(clone(model), path)) == contents(clone(model))


@pytest.mark.sweep
@pytest.mark.parametrize("case", CONVERTED, ids=name)
def test_a_model_that_is_kept_as_its_namesake_gives_the_same_bits(case, path):
    loaded, model = answers_again(case, path)
    assert {name for name in vars(model) if name[0] != "_"} <= vars(loaded).keys()


def test_ensembles_of_trees_keep_their_draws(path):
    forest = ensemble.RandomForestClassifier(2, max_samples=0.5, random_state=0).fit(X, y)
    assert_array_equal(again(forest, path).estimators_samples_, forest.estimators_samples_)
    booster = ensemble.GradientBoostingClassifier(n_estimators=2, subsample=0.5, warm_start=True)
    loaded = again(booster.fit(X, y), path)
    longer = [model.set_params(n_estimators=4).fit(X, y) for model in (loaded, booster)]
    assert_allclose(longer[0].predict_proba(X), longer[1].predict_proba(X), rtol=1e-12)
    histograms = ensemble.HistGradientBoostingClassifier(max_iter=1, warm_start=True).fit(X, y)
    with pytest.raises(TypeError, match=r"model cannot be saved.*warm_start=False"):
        fastml.save(histograms, path)


@pytest.mark.parametrize("file", sorted(GOLDEN.glob("records-*.fastml")), ids=lambda f: f.stem)
def test_golden_records_keep_their_answers(file):
    for table, model, expected in fastml.load(file).steps:
        found = Recorded(model, table).answers(model)
        assert found.keys() == expected.keys()
        for method, answer in expected.items():
            if answer.dtype.kind == "f":  # CPUs round differently
                tolerance = 1e-4 if table == "float32" or answer.dtype == np.float32 else 1e-9
                assert_allclose(found[method], answer, tolerance, tolerance, err_msg=repr(model))
            else:
                assert_array_equal(found[method], answer, err_msg=repr(model))


def test_every_record_has_a_golden_model():
    golden = GOLDEN.glob("records-*.fastml")
    manifest = b"".join(members(file)["manifest.json"] for file in golden).decode()
    files = (importlib.import_module(f"fastml._convert.records.{file}") for file in FILES.values())
    untried = {name for file in files for name in file.RECORDS if f'.{name}"' not in manifest}
    assert untried <= set(SPLITTERS), "Add it to recorded.py, and run tests.saving.models"


@pytest.mark.parametrize("kind", SPLITTERS)
def test_splitters_split_as_they_did(kind, path):
    cls = getattr(model_selection, kind)
    arguments = {"LeavePOut": [1], "LeavePGroupsOut": [2], "PredefinedSplit": [np.arange(36) % 3]}
    splitter = cls(*arguments.get(kind, []))
    if "Shuffle" in kind or "Repeated" in kind:
        splitter = cls(n_splits=3, random_state=1)
    loaded = again(model_selection.GridSearchCV(BAYES, GRID, cv=splitter), path).cv
    groups = np.arange(36) % 6 if "Group" in kind else None
    assert type(loaded) is cls
    assert contents([*loaded.split(X, y, groups)]) == contents([*splitter.split(X, y, groups)])


@pytest.mark.parametrize(
    ("model", "table"),
    [
        (linear_model.SGDClassifier(average=True, random_state=0), "three"),
        (linear_model.SGDClassifier(average=99, random_state=0), "two"),
        (linear_model.SGDRegressor(average=True, random_state=0), "target"),
        (preprocessing.StandardScaler(), "two"),
    ],
)
def test_partial_fit_goes_on(model, table, path):
    X, y = TABLES[table]
    classes = {"classes": np.unique(y)} if sklearn.base.is_classifier(model) else {}
    loaded = again(model := clone(model).partial_fit(X, y, **classes), path)
    assert contents(loaded.partial_fit(X, y)) == contents(model.partial_fit(X, y))


def test_a_threshold_keeps_its_positive_label_without_the_users_scorer(path):
    def profit(y_true, y_pred, pos_label):
        return np.sum((y_pred == pos_label) * np.where(y_true == pos_label, 5, -1))

    scorer = metrics.make_scorer(profit, pos_label="no")
    model = model_selection.TunedThresholdClassifierCV(BAYES, scoring=scorer, cv=2).fit(X, y)
    expected = model.predict(X)
    with pytest.raises(TypeError, match=r'model\.scoring.* is the function profit.*="accuracy"'):
        fastml.save(model, path)
    assert_array_equal(again(model.set_params(scoring="accuracy"), path).predict(X), expected)


def test_requests_for_metadata_are_kept(path):
    weights = np.arange(36.0)
    with sklearn.config_context(enable_metadata_routing=True):
        model = fastml.naive_bayes.GaussianNB().set_fit_request(sample_weight="weights")
        scorer = copy.deepcopy(F2_OF_NO).set_score_request(sample_weight="weights")
        search = model_selection.GridSearchCV(model, {"ddof": [0]}, scoring=scorer, cv=2)
    loaded = again(search, path)
    with sklearn.config_context(enable_metadata_routing=True):
        fits = [each.fit(X, y, weights=weights) for each in (search, loaded)]
    assert fits[0].best_score_ == fits[1].best_score_
    assert_array_equal(fits[0].predict_proba(X), fits[1].predict_proba(X))


def test_a_users_attributes_are_kept_and_unknown_private_ones_refused(path):
    scaler = preprocessing.RobustScaler().fit(X)
    scaler.trained_on = "May"
    assert again(scaler, path).trained_on == "May"
    scaler._from_a_later_release = 1
    with pytest.raises(TypeError, match=r"_from_a_later_release.*upgrade fastml"):
        fastml.save(scaler, path)


def test_settings_that_changed_after_the_fit_change_no_answer(path):
    documents = TABLES["text"][0]
    model = TfidfVectorizer().fit(documents).set_params(norm=None)
    assert (again(model, path).transform(documents) != model.transform(documents)).nnz == 0
    with pytest.raises(ValueError, match=r"model cannot be saved: the degree.*fit it again"):
        fastml.save(preprocessing.PolynomialFeatures().fit(X).set_params(degree=3), path)


def test_a_vocabulary_with_a_skipped_column_is_refused(path):
    model = CountVectorizer().fit(TABLES["text"][0])
    del model.vocabulary_["call"]
    with pytest.raises(ValueError, match="vocabulary_"):
        fastml.save(model, path)


def as_an_earlier_release_wrote(model, path, chosen, **params):
    fastml.save(model, path)
    with edit(path) as manifest:
        manifest["scikit_learn"] = "1.0"
        manifest["model"]["object"]["params"] |= params
        manifest["model"]["object"]["chosen"] += list(params) if chosen else []
    return fastml.load(path)


@pytest.mark.filterwarnings("error")
def test_parameters_that_were_left_at_their_defaults(path):
    model = preprocessing.Normalizer()
    assert as_an_earlier_release_wrote(model, path, False, dropped=1).norm == "l2"
    assert as_an_earlier_release_wrote(model, path, False, norm="max").norm == "max"
    assert as_an_earlier_release_wrote(model, path, False, norm="warn").norm == "l2"
    with edit(path) as manifest:
        del manifest["model"]["object"]["params"]["copy"]
    assert fastml.load(path).copy is True


def test_a_dropped_parameter_that_the_user_had_set(path):
    model = clone(LINE).fit(X, y)
    with pytest.warns(UserWarning, match="does not take dropped=1.*a refit may differ"):
        loaded = as_an_earlier_release_wrote(model, path, True, dropped=1)
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    with pytest.raises(ValueError, match=r"(?s)not take dropped=1.*scikit-learn 1\.0.*install"):
        as_an_earlier_release_wrote(preprocessing.Normalizer(), path, True, dropped=1)


def test_a_file_says_which_parameters_were_chosen(path):
    fastml.save(preprocessing.OrdinalEncoder(min_frequency=2, dtype=np.float64), path)
    with edit(path) as manifest:
        assert manifest["model"]["object"]["chosen"] == ["min_frequency"]


@pytest.mark.parametrize(
    ("model", "old", "new", "words"),
    [
        (preprocessing.MaxAbsScaler(), '"scale_"', '"other_"', "no fitted attribute 'other_'"),
        (preprocessing.MaxAbsScaler(), '"scale_"', '"n_samples_seen_"', "lacks.*'scale_'"),
        (preprocessing.MaxAbsScaler(), '"n_features_in_": 3', '"n_features_in_": 1', "not agree"),
        (preprocessing.MaxAbsScaler(), "MaxAbsScaler", "scale", "does not list"),
        (preprocessing.SplineTransformer(), '["degree", 3]', '["degree", 9]', "not agree"),
        (preprocessing.FunctionTransformer(np.log), "numpy.log", "numpy.load", "does not list"),
        (preprocessing.FunctionTransformer(np.log), "numpy.log", "os.getcwd", "does not list"),
        (preprocessing.OrdinalEncoder(), "numpy.float64", "numpy.memmap", "does not list"),
        (svm.SVC(), '"tuple": [36, 3]', '"tuple": [2, 3]', "support_ of SVC"),
    ],
)
def test_altered_records(model, old, new, words, path):
    fastml.save(model.fit(X, y), path)
    with edit(path) as manifest:
        assert old in json.dumps(manifest)
        manifest |= json.loads(json.dumps(manifest).replace(old, new))
    with pytest.raises(ValueError, match=f"damaged.*{words}"):
        fastml.load(path)


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("n_trials", [3, pytest.param(100, marks=pytest.mark.full)])
@pytest.mark.parametrize(
    "case", [case for case in DOCUMENTED if "svm" in type(case.model).__module__], ids=name
)
def test_forged_machines_never_crash(case, n_trials, path, random):
    fastml.save(case.fitted(), path)
    assert_survives_forging(path, case.answers, n_trials, random)
