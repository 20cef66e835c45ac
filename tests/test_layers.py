"""Which package may import which. A new dependency between packages is a decision: list it here."""

import ast
import collections
import functools
import graphlib
import sys

import pytest

from tests.processes import ROOT

ESTIMATORS, KERNELS = ROOT / "fastml", ROOT / "kernels" / "fastml_kernels"
# The numerical core, which every family may use. Each of its packages may use the earlier ones.
CORE = ["runtime", "data", "linalg", "losses", "optimize", "distance"]
KERNEL_FAMILIES = {
    "boosting": {"tree"},
    "chain": {"cluster", "mixture"},
    "cluster": set(),
    "encoding": set(),
    "factorization": {"projection"},
    "graphical": set(),
    "imbalance": set(),
    "inspection": {"tree"},
    "linear": {"sgd"},
    "metrics": set(),
    "mixture": {"cluster", "preprocessing"},
    "naive_bayes": {"graphical"},
    "neural": {"cluster"},
    "outliers": {"tree"},
    "preprocessing": set(),
    "projection": {"svm"},
    "ranking": {"boosting"},
    "sgd": set(),
    "shap": {"tree"},
    "spectral": {"projection"},
    "svm": set(),
    "tree": set(),
    "tsne": set(),
    "umap": set(),
}
# Every package of estimators may use these, and the public names of those that are listed for it.
# Each foundation may use the earlier ones.
FOUNDATIONS = ["_fallback", "_lazy", "_warnings", "_vectors", "_dask", "_base", "_shared"]
ESTIMATOR_FAMILIES = {
    "_patch": {"_convert", "_onnx", "linear_model"},
    "_saving": {"_convert"},
    "cluster": {"metrics", "neighbors"},
    "decomposition": {"metrics"},
    "ensemble": {"linear_model", "metrics", "tree"},
    "imbalance": {"ensemble", "linear_model"},
    "inspection": {"_convert", "ensemble", "linear_model", "metrics", "svm", "tree"},
    "linear_model": {"model_selection"},
    "manifold": {"decomposition", "metrics", "neighbors"},
    "model_selection": {"metrics"},
    "multiclass": {"linear_model"},
    "neighbors": {"decomposition", "discriminant_analysis", "metrics"},
    "neural_network": {"linear_model"},
    "plot": {"ensemble", "inspection", "metrics"},
}
# These serve every family, and read its private state.
EXPORTERS = {"_convert", "_onnx"}


@functools.cache
def imports(folder):
    """Return the full name of everything that a folder's code imports."""
    names = set()
    for file in [folder] if folder.suffix == ".py" else folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names.update(prefix + alias.name for alias in node.names)
    return names


def libraries(folder):
    return {name.partition(".")[0] for name in imports(folder)} - sys.stdlib_module_names


def packages_in(folder):
    return sorted(path.parent.name for path in folder.glob("*/__init__.py"))


def siblings(package):
    """Return the names that a package imports from the others beside it, split at their dots."""
    paths = [name.split(".") for name in imports(package)]
    ours = [path[1:] for path in paths if path[0] == package.parent.name and len(path) > 1]
    return [path for path in ours if path[0] != package.name]


def test_layers_go_one_way():
    assert not libraries(KERNELS) & {"fastml", "sklearn"}
    assert libraries(KERNELS / "reference") == {"numpy"}
    outside_runtime = [KERNELS / name for name in packages_in(KERNELS) if name != "runtime"]
    for folder in (ESTIMATORS, *outside_runtime):
        assert not libraries(folder) & {"numba", "llvmlite"}


@pytest.mark.parametrize("name", sorted(set(packages_in(KERNELS)) - {"reference", "registry"}))
def test_a_package_of_kernels_uses_only_what_is_listed(name):
    used = {path[0] for path in siblings(KERNELS / name)}
    if name in CORE:
        assert used <= set(CORE[: CORE.index(name)])
    else:
        assert used - set(CORE) == KERNEL_FAMILIES[name]


@pytest.mark.parametrize("name", sorted(set(packages_in(ESTIMATORS)) - EXPORTERS))
def test_a_package_of_estimators_uses_only_what_is_listed(name):
    imported = siblings(ESTIMATORS / name)
    used = {path[0] for path in imported}
    if name in FOUNDATIONS:
        assert used <= set(FOUNDATIONS[: FOUNDATIONS.index(name)])
    else:
        assert used - set(FOUNDATIONS) == ESTIMATOR_FAMILIES.get(name, set())
    from_public_packages = [path for path in imported if not path[0].startswith("_")]
    assert not [path for path in from_public_packages if any(part[0] == "_" for part in path)]


def test_conversion_uses_nothing_that_stands_on_it():
    used = {path[0] for path in siblings(ESTIMATORS / "_convert")}
    assert not used & {"_onnx", "_patch", "inspection", "plot"}


def test_the_base_of_all_estimators_needs_no_family_of_kernels():
    ours = [name for name in imports(ESTIMATORS / "_base") if name.startswith("fastml_kernels.")]
    assert {name.split(".")[1] for name in ours} <= {"runtime", "data"}


@pytest.mark.parametrize("families", [KERNEL_FAMILIES, ESTIMATOR_FAMILIES])
def test_families_form_no_cycle(families):
    assert set(graphlib.TopologicalSorter(families).static_order()) >= families.keys()


def test_kernels_are_imported_in_the_form_that_the_cache_follows():
    for file in KERNELS.rglob("*.py"):
        assert b"import fastml_kernels" not in file.read_bytes()


@pytest.mark.parametrize("folder", ["reference", "registry"])
def test_references_and_entries_are_named_for_their_packages(folder):
    files = {path.stem for path in (KERNELS / folder).glob("*.py")} - {"__init__", "entry"}
    packages = set(packages_in(KERNELS)) - {"reference", "registry"}
    assert set(KERNEL_FAMILIES) <= files <= packages


def test_every_kernel_has_a_docstring():
    undocumented = [
        f"{file.relative_to(KERNELS)}: {node.name}"
        for file in KERNELS.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.FunctionDef)
        and "kernel" in map(ast.unparse, node.decorator_list)
        and not ast.get_docstring(node)
    ]
    assert not undocumented


def test_no_two_named_tuples_have_the_same_name_and_fields():
    """Numba's dispatcher takes the second for the first, and then types each call in Python."""
    signatures = collections.Counter(
        (node.name, *(line.target.id for line in node.body if isinstance(line, ast.AnnAssign)))
        for file in KERNELS.rglob("*.py")
        for node in ast.parse(file.read_bytes()).body
        if isinstance(node, ast.ClassDef) and "NamedTuple" in map(ast.unparse, node.bases)
    )
    assert not [signature for signature, count in signatures.items() if count > 1]
