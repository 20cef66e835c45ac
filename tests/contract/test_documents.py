"""Every public name has its docstring, its row in the manual, and its benchmark."""

import inspect
import re

import pytest
from numpydoc.docscrape import NumpyDocString

import fastml
from tests.drop_in.suites import SUITES
from tests.estimators import for_each, sample
from tests.processes import ROOT
from tests.public_api import documented

MODULES = [m for m in (getattr(fastml, name) for name in fastml.__all__) if inspect.ismodule(m)]
PUBLIC = {
    f"{m.__name__}.{name}": getattr(m, name) for m in [fastml, *MODULES] for name in m.__all__
}
CALLABLES = [name for name, thing in PUBLIC.items() if callable(thing)]
FITS = ("fit", "partial_fit", "fit_transform", "fit_predict", "fit_resample")
# A pointer that stands for a description: "As in `SVC`", "See `fit`" or "as for `KMeans`".
POINTER = re.compile(r"\bAs\s+(in|for)\b|\b(as\s+(in|for)|See)\s+`")


def own_methods(thing):
    """Return a class's public methods by name, but for those that scikit-learn's bases give."""
    methods = inspect.getmembers(thing, inspect.isroutine) if inspect.isclass(thing) else []
    return {
        name: method
        for name, method in methods
        if name[0] != "_" and (name in FITS or method.__module__.startswith("fastml"))
    }


@pytest.mark.parametrize("name", CALLABLES)
def test_docstring(name):
    thing = PUBLIC[name]
    assert documented(thing, "Parameters") == set(inspect.signature(thing).parameters)
    assert ">>>" in "".join(NumpyDocString(inspect.getdoc(thing))["Examples"])


@pytest.mark.parametrize("name", CALLABLES)
def test_docstrings_stand_alone(name):
    for thing in (PUBLIC[name], *own_methods(PUBLIC[name]).values()):
        text = inspect.getdoc(thing)
        assert text, thing
        assert not POINTER.search(text), thing
        sections = NumpyDocString(text)
        for entry in (*sections["Parameters"], *sections["Attributes"]):
            assert entry.desc, (thing, entry.name)


@pytest.mark.parametrize("name", [n for n in CALLABLES if inspect.isclass(PUBLIC[n])])
def test_methods_list_their_parameters(name):
    """A fit lists them all. Another method lists all or none."""
    for method_name, method in own_methods(PUBLIC[name]).items():
        listed = documented(method, "Parameters")
        if listed or method_name in FITS:
            assert listed == set(inspect.signature(method).parameters) - {"self"}, method_name


@for_each()
def test_fitted_attributes_are_documented(case):
    fitted = {
        name for name in vars(case.new().fit(*sample(case))) if re.fullmatch(r"[^_].*_", name)
    }
    assert fitted <= documented(type(case.estimator), "Attributes")


@pytest.mark.parametrize("name", CALLABLES)
def test_row_in_the_table_of_methods(name):
    table = (ROOT / "docs" / "methods.md").read_text("utf-8")
    assert re.search(rf"^\|.*`(\w+\.)?{name.rpartition('.')[2]}`", table, re.MULTILINE)


@for_each()
def test_has_a_benchmark(case):
    files = (ROOT / "asv_bench" / "benchmarks").glob("*.py")
    assert any(f"{case.name}(" in file.read_text("utf-8") for file in files)


@for_each(lambda case: case.peer)
def test_the_peers_own_tests_are_run(case):
    assert any(case.name in suite.names for suite in SUITES)
