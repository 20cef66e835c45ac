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


@pytest.mark.parametrize("name", [n for n in CALLABLES if "fastml" in PUBLIC[n].__module__])
def test_docstring(name):
    thing = PUBLIC[name]
    assert documented(thing, "Parameters") == set(inspect.signature(thing).parameters)
    assert ">>>" in "".join(NumpyDocString(inspect.getdoc(thing))["Examples"])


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
