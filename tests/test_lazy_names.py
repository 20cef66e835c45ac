"""A program loads only the modules of the names that it uses."""

import importlib

import pytest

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
