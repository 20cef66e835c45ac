"""Under the patch, the user's code gets fastml's objects, and all other code the originals."""

import importlib
import inspect
import pickle
import sys
import types
import warnings
from unittest import mock

import cloudpickle
import pytest
import sklearn.naive_bayes
import sklearn.svm
from sklearn.naive_bayes import GaussianNB as TheirGaussianNB
from sklearn.svm import SVC as TheirSVC

import fastml
from fastml._patch.swapping import swapped_names
from tests.contract.test_drop_in import FOLLOW_THE_SCALE
from tests.public_api import MODULES

FORMS = [
    "from sklearn.{module} import {name} as found",
    "from sklearn.{module} import *; found = {name}",
    "from sklearn import {module}; found = {module}.{name}",
    "from sklearn import *; found = {module}.{name}",
    "import sklearn; found = sklearn.{module}.{name}",
    "import sklearn.{module}; found = sklearn.{module}.{name}",
    "import sklearn.{module} as short; found = type(short.{name}())",
    "import importlib; found = importlib.import_module('sklearn.{module}').{name}",
    "import sklearn\nfor _ in range(99): found = sklearn.{module}.{name}",
]
PEERS = {
    importlib.import_module(name): ours
    for ours in MODULES[1:]
    if importlib.util.find_spec(name := ours.__name__.replace("fastml", "sklearn"))
}


def found_by(code, name="analysis", file="/home/ada/analysis.py"):
    namespace = {"__name__": name, "__file__": file}
    exec(code, namespace)
    return namespace["found"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("original", [TheirSVC, TheirGaussianNB])
def test_every_form_of_import(form, original, patched):
    module, name = original.__module__.split(".")[1], original.__name__
    code = form.format(module=module, name=name)
    assert found_by(code) is getattr(getattr(fastml, module), name)
    fastml.unpatch_sklearn()
    assert found_by(code) is original


@pytest.mark.parametrize(
    ("name", "file", "gets_ours"),
    [
        ("__main__", "/venv/lib/site-packages/tool.py", True),
        ("project.models", "/home/ada/project/models.py", True),
        ("cell", None, True),
        ("imblearn.ensemble", "/venv/lib/site-packages/imblearn/ensemble.py", False),
        ("imblearn", "/usr/lib/python3/dist-packages/imblearn/__init__.py", False),
        ("pickle", pickle.__file__, False),
        ("sklearn.pipeline", "/home/ada/scikit-learn/sklearn/pipeline.py", False),
        ("fastml._convert", "/home/ada/fastml/_convert/__init__.py", False),
    ],
)
def test_who_gets_ours(name, file, gets_ours, patched):
    found = found_by("from sklearn.svm import SVC as found", name, file)
    assert found is (fastml.svm.SVC if gets_ours else TheirSVC)


@pytest.mark.parametrize("theirs", PEERS, ids=lambda module: module.__name__)
def test_all_that_both_libraries_have_is_swapped_and_no_more(theirs, patched):
    ours, starred = PEERS[theirs], {}
    exec(f"from {theirs.__name__} import *", starred)
    for name in starred.keys() - {"__builtins__"}:
        is_ours = name in ours.__all__ and not inspect.ismodule(starred[name])
        assert starred[name] is (getattr(ours, name) if is_ours else vars(theirs)[name])
    assert set(vars(theirs)) & set(ours.__all__) <= starred.keys() | {"pairwise"}


@pytest.mark.parametrize(
    ("theirs", "name"),
    [pytest.param(theirs, name, id=name) for theirs in PEERS for name in swapped_names(theirs)],
)
def test_what_is_swapped_takes_the_originals_arguments(theirs, name):
    """So a name that only happens to be scikit-learn's too cannot enter an `__all__`."""
    ours = inspect.signature(getattr(PEERS[theirs], name)).parameters
    for place, parameter in enumerate(inspect.signature(vars(theirs)[name]).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            assert list(ours.values())[-1].kind is parameter.VAR_KEYWORD
            continue
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            assert (list(ours)[place], ours[parameter.name].kind) == (
                parameter.name,
                parameter.kind,
            )
        if parameter.default is not parameter.empty:
            is_auto = (name, parameter.name) in FOLLOW_THE_SCALE
            expected = "auto" if is_auto else parameter.default
            assert ours[parameter.name].default in [expected]  # unlike ==, it takes np.nan itself


def test_a_name_is_swapped_by_being_listed(monkeypatch, request):
    monkeypatch.setitem(vars(fastml.svm), "NuSVC", dict)
    monkeypatch.setattr(fastml.svm, "__all__", ["NuSVC"])
    request.getfixturevalue("patched")
    assert (sklearn.svm.NuSVC, sklearn.svm.SVC) == (dict, TheirSVC)


def test_getattr_gives_ours(patched):
    assert found_by("import sklearn; found = getattr(sklearn.svm, 'SVC')") is fastml.svm.SVC


def test_pickles_keep_their_classes(patched):
    models = [TheirGaussianNB(), TheirSVC(), sklearn.naive_bayes.GaussianNB(), sklearn.svm.SVC()]
    for library in (pickle, cloudpickle):
        copies = pickle.loads(library.dumps(models))
        assert list(map(type, copies)) == list(map(type, models))
    stored = pickle.dumps(models)
    fastml.unpatch_sklearn()
    assert list(map(type, pickle.loads(stored))) == list(map(type, models))


def test_a_module_can_go_to_a_worker(patched):
    assert pickle.loads(cloudpickle.dumps(sklearn.svm)) is sklearn.svm


def test_a_mock_stays_a_mock(patched):
    with mock.patch("sklearn.svm.SVC") as fake:
        assert sklearn.svm.SVC is fake
    assert sklearn.svm.SVC is fastml.svm.SVC


def test_a_subclass_extends_ours(patched):
    with warnings.catch_warnings(action="error"):

        class Doubling(sklearn.naive_bayes.GaussianNB):
            def _double(self, labels):
                return 2 * labels

            def predict(self, X):
                return self._double(super().predict(X))

    model = sklearn.clone(Doubling()).fit([[0.0], [1], [8], [9]], [1, 1, 2, 2])
    assert isinstance(model, fastml.naive_bayes.GaussianNB)
    assert model.predict([[7.0]]).tolist() == [4]


def test_overriding_a_private_method_warns(patched):
    with pytest.warns(UserWarning, match="Frozen overrides the private method _m_step") as caught:

        class Frozen(sklearn.mixture.GaussianMixture):
            def _m_step(self, X, log_resp):
                pass

    assert caught[0].filename == __file__


def test_ransac_knows_our_linear_regression(patched):
    X, y = [[float(x)] for x in range(9)], [*range(8), 100]
    for line, library in [(sklearn.linear_model.LinearRegression(), "fastml"), (None, "sklearn")]:
        model = sklearn.linear_model.RANSACRegressor(line, random_state=0).fit(X, y)
        assert model.predict([[8.0]]) == pytest.approx([8])
        assert type(model.estimator_).__module__.startswith(library)
    with pytest.raises(ValueError, match="min_samples"):
        sklearn.linear_model.RANSACRegressor(sklearn.linear_model.Ridge()).fit(X, y)


def test_unpatching_leaves_nothing_behind():
    finders = list(sys.meta_path)
    for step in [fastml.patch_sklearn] * 2 + [fastml.unpatch_sklearn] * 2:
        step()
    assert sys.meta_path == finders
    assert type(sklearn.svm) is types.ModuleType
