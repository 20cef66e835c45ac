"""Names load when first used, and are scikit-learn's own where fastml has none."""

import importlib
import inspect
import pkgutil
import re

import pytest
import sklearn

import fastml
from tests.processes import run_python


def test_a_forest_and_a_score_load_no_other_family():
    code = """
        import sys
        from fastml.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
        from fastml.metrics import accuracy_score
        others = "sklearn.ensemble", "fastml.linear_model", "fastml_kernels.svm"
        print([name for name in others if name in sys.modules])
    """
    assert run_python(code).strip() == "[]"


@pytest.mark.parametrize("package", ["ensemble", "imbalance", "metrics", "model_selection"])
def test_names_are_listed_and_are_what_they_say(package):
    module = importlib.import_module(f"fastml.{package}")
    assert set(module.__all__) <= set(dir(module))
    found = [getattr(module, name).__name__ for name in module.__all__]
    assert [name.rpartition(".")[2] for name in found] == module.__all__


def test_subpackages_are_attributes():
    assert fastml.metrics.pairwise.pairwise_distances is fastml.metrics.pairwise_distances
    assert fastml.metrics.cluster.rand_score is fastml.metrics.rand_score


def public_modules(package):
    yield package.__name__
    for found in pkgutil.iter_modules(getattr(package, "__path__", [])):
        # Importing an experimental module changes scikit-learn, and `externals` is other projects'.
        if not re.match("_|tests|conftest|experimental|externals", found.name):
            yield from public_modules(importlib.import_module(f"{package.__name__}.{found.name}"))


def test_every_public_name_of_scikit_learn_resolves():
    modules = list(public_modules(sklearn))
    assert {"sklearn.feature_extraction.text", "sklearn.metrics.pairwise"} <= set(modules)
    for module in modules:
        theirs, ours = (importlib.import_module(n) for n in (module, "fastml" + module[7:]))
        if ours.__name__ == module:
            assert ours is theirs
            continue
        starred, their_starred = {}, {}
        exec(f"from {ours.__name__} import *", starred)
        exec(f"from {module} import *", their_starred)
        assert set(ours.__all__) <= starred.keys()
        for name, original in their_starred.items():
            is_a_dependency = inspect.ismodule(original) and "sklearn" not in original.__name__
            if name != "__builtins__" and not is_a_dependency:
                assert name in dir(ours)
                assert starred[name] is getattr(ours, name)
                assert (starred[name] is original) == (name not in ours.__all__), name


def test_modules_of_scikit_learn_run_once_whichever_name_comes_first():
    code = """
        import pickle, fastml.feature_extraction.text
        from fastml.experimental import enable_halving_search_cv
        from fastml.model_selection import HalvingGridSearchCV
        from sklearn.feature_extraction import text
        assert text is fastml.feature_extraction.text and text.__spec__.name == text.__name__
        print(b"fastml" in pickle.dumps([text.CountVectorizer(), HalvingGridSearchCV]))
        print(fastml.utils.Bunch.__name__, fastml.clone.__module__)
    """
    assert run_python(code).splitlines() == ["False", "Bunch sklearn.base"]


def test_an_experimental_name_says_how_to_enable_it(monkeypatch):
    monkeypatch.delitem(vars(sklearn.model_selection), "HalvingGridSearchCV", raising=False)
    with pytest.raises(ImportError, match="enable_halving_search_cv"):
        exec("from fastml.model_selection import HalvingGridSearchCV")


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("from fastml.cluster import Nothing", ImportError, "cannot import name 'Nothing'"),
        ("from fastml.naive_bayes import np", ImportError, "cannot import name 'np'"),
        ("import fastml.nothing", ModuleNotFoundError, "'fastml.nothing'"),
        ("import fastml.datasets.nothing", ModuleNotFoundError, "'fastml.datasets.nothing'"),
        ("import fastml.svm._libsvm", ModuleNotFoundError, "'fastml.svm._libsvm'"),
        ("fastml.hmm.Nothing", AttributeError, "'fastml.hmm' has no attribute 'Nothing'"),
        ("fastml.setup_module", AttributeError, "'fastml' has no attribute"),
    ],
)
def test_any_other_name_gets_the_usual_error(statement, error, message):
    with pytest.raises(error, match=message):
        exec(statement, {"fastml": fastml})
