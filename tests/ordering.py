"""The order of the tests: family by family.

With an empty cache most of the time goes to compiling. Processes that each went through all the
estimators would compile the same kernels at once. Given a half of this order each, they do not.
"""

import functools
import importlib
import re

import fastml

# Packages of estimators, kernels and tests. Those that share kernels are neighbours.
FAMILIES = (
    *("tree", "boosting", "ranking", "ensemble", "outliers", "shap", "inspection", "imbalance"),
    *("data", "encoding", "preprocessing", "impute", "compose", "naive_bayes", "graphical"),
    *("bayesnet", "mrf", "multiclass", "linalg", "losses", "linear", "sgd", "linear_model"),
    *("optimize", "distance", "neighbors", "cluster", "mixture", "chain", "hmm", "crf", "neural"),
    *("neural_network", "svm", "discriminant_analysis", "projection", "factorization"),
    *("decomposition", "spectral", "tsne", "umap", "manifold", "metrics"),
)
# These folders' tests run for every estimator, and name it in their parameters.
GENERIC_FOLDERS = ("contract", "saving")


@functools.cache
def _families_of_classes():
    packages = [family for family in FAMILIES if family in fastml.__all__]
    return {name: family for family in packages for name in getattr(fastml, family).__all__}


@functools.cache
def _families_of_entries():
    homes = set(FAMILIES) & set(dir(importlib.import_module("fastml_kernels.registry")))
    return {
        entry.name: family
        for family in homes
        for entry in importlib.import_module(f"fastml_kernels.registry.{family}").ENTRIES
    }


def _family_of(item):
    folder = item.path.parent.name
    if item.path.name == "test_registry.py" and hasattr(item, "callspec"):
        entry = item.callspec.params.get("entry")
        return entry and _families_of_entries().get(entry.name)
    if folder in GENERIC_FOLDERS:
        names = re.findall(r"[A-Z]\w+", item.name)
        return next(filter(None, map(_families_of_classes().get, names)), None)
    return folder


def position(item):
    """Return a test's sort key. Tests of no one family go last, when all is compiled."""
    family = _family_of(item)
    if family == "dask":  # its cluster lives until the end
        return len(FAMILIES) + 1
    return FAMILIES.index(family) if family in FAMILIES else len(FAMILIES)
