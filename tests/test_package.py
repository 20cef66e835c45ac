"""What the package imports, offers and installs."""

import json
import os
import subprocess
import sys
import zipfile

import fastml
from tests.processes import ROOT, run_python
from tests.test_layers import imports

# scikit-learn gives the protocol and plumbing. It never does the learning.
FROM_SCIKIT_LEARN = {
    "sklearn.base.BaseEstimator",
    "sklearn.base.ClassNamePrefixFeaturesOutMixin",
    "sklearn.base.ClassifierMixin",
    "sklearn.base.ClusterMixin",
    "sklearn.base.DensityMixin",
    "sklearn.base.MetaEstimatorMixin",
    "sklearn.base.MultiOutputMixin",
    "sklearn.base.OneToOneFeatureMixin",
    "sklearn.base.OutlierMixin",
    "sklearn.base.RegressorMixin",
    "sklearn.base.TransformerMixin",
    "sklearn.base.clone",
    "sklearn.base.is_classifier",
    "sklearn.base.is_regressor",
    "sklearn.callback.CallbackContext",
    "sklearn.callback.CallbackSupportMixin",
    "sklearn.callback.with_callbacks",
    "sklearn.compose.ColumnTransformer",
    "sklearn.compose.make_column_transformer",
    "sklearn.ensemble.StackingClassifier",
    "sklearn.ensemble.StackingRegressor",
    "sklearn.ensemble.VotingClassifier",
    "sklearn.exceptions.ConvergenceWarning",
    "sklearn.exceptions.DataConversionWarning",
    "sklearn.exceptions.NotFittedError",
    "sklearn.exceptions.UndefinedMetricWarning",
    "sklearn.exceptions.UnsetMetadataPassedError",
    "sklearn.config_context",
    "sklearn.get_config",
    "sklearn.set_config",
    "sklearn.impute.MissingIndicator",  # only to show as `indicator_`
    "sklearn.inspection.PartialDependenceDisplay",
    "sklearn.metrics.check_scoring",
    "sklearn.metrics.get_scorer",
    "sklearn.metrics.get_scorer_names",
    "sklearn.metrics.make_scorer",
    "sklearn.model_selection.BaseCrossValidator",
    "sklearn.model_selection.GridSearchCV",
    "sklearn.model_selection.ParameterSampler",
    "sklearn.model_selection.RandomizedSearchCV",
    "sklearn.model_selection.RepeatedKFold",
    "sklearn.model_selection.RepeatedStratifiedKFold",
    "sklearn.model_selection.ShuffleSplit",
    "sklearn.model_selection.StratifiedShuffleSplit",
    "sklearn.model_selection.check_cv",
    "sklearn.model_selection.cross_val_predict",
    "sklearn.model_selection.cross_val_score",
    "sklearn.model_selection.cross_validate",
    "sklearn.model_selection.validation_curve",
    "sklearn.pipeline.Pipeline",
    "sklearn.preprocessing.FunctionTransformer",  # what "passthrough" becomes
    "sklearn.utils.Bunch",
    "sklearn.utils._safe_indexing",  # public, for all its name
    "sklearn.utils._set_output._wrap_data_with_container",  # a branch's output as a frame
    "sklearn.utils.check_array",
    "sklearn.utils.check_consistent_length",
    "sklearn.utils.check_random_state",
    "sklearn.utils.get_tags",
    "sklearn.utils.indexable",
    "sklearn.utils.metadata_routing.MetadataRouter",
    "sklearn.utils.metadata_routing.MethodMapping",
    "sklearn.utils.metadata_routing.UNUSED",
    "sklearn.utils.metadata_routing.process_routing",
    "sklearn.utils.metaestimators.available_if",
    "sklearn.utils.multiclass.check_classification_targets",
    "sklearn.utils.multiclass.type_of_target",
    "sklearn.utils.parallel.Parallel",
    "sklearn.utils.parallel.delayed",
    "sklearn.utils.random.sample_without_replacement",
    "sklearn.utils.validation.check_is_fitted",
    "sklearn.utils.validation.check_memory",
    "sklearn.utils.validation.has_fit_parameter",
    "sklearn.utils.validation.validate_data",
    # Private plumbing, by which searches check, score and report just as scikit-learn's do
    "sklearn.base._fit_context",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.model_selection._search.BaseSearchCV",
    "sklearn.model_selection._validation._enforce_prediction_order",
    "sklearn.model_selection._validation._insert_error_scores",
    "sklearn.model_selection._validation._score",
    "sklearn.model_selection._validation._warn_or_raise_about_fit_failures",
    "sklearn.utils._param_validation.validate_params",
    "sklearn.utils.validation._check_method_params",
}


def test_permitted_imports_from_scikit_learn():
    """Conversions need its estimators, and only editors and type checkers read an `import *`."""
    parts = [path for path in (ROOT / "fastml").iterdir() if path.name not in ("_convert", "_onnx")]
    names = {name for path in parts for name in imports(path)}
    assert {n for n in names if n.startswith("sklearn") and n[-1] != "*"} == FROM_SCIKIT_LEARN


def test_submodules_load_when_used():
    code = """
        import sys, fastml
        print([name for name in ("numba", "sklearn", "fastml.cluster") if name in sys.modules])
        fastml.cluster.KMeans
        print([name for name in ("fastml.cluster", "fastml.neighbors") if name in sys.modules])
    """
    assert run_python(code).splitlines() == ["[]", "['fastml.cluster']"]


def test_the_wheel_runs_outside_the_checkout_without_compiling(tmp_path):
    build = [sys.executable, ".ci/build_wheel.py", "votes", "--destination", tmp_path]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "built")}
    subprocess.run(build, cwd=ROOT, env=environment, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = wheel.namelist()
        wheel.extractall(tmp_path / "site")
    info = f"fastml_numba-{fastml.__version__}.dist-info"
    assert {name.partition("/")[0] for name in names} == {"fastml", "fastml_kernels", info}
    assert {"fastml/py.typed", "fastml_kernels/py.typed"} <= set(names)
    code = f"""
        import importlib.metadata, fastml_kernels
        assert fastml_kernels.__file__.startswith({str(tmp_path)!r})
        (command,) = importlib.metadata.distribution("fastml-numba").entry_points
        command.load()(["compare", "votes", "--size", "9", "--json"])
    """
    settings = {"PYTHONPATH": tmp_path / "site", "NUMBA_CACHE_DIR": tmp_path / "cache"}
    assert json.loads(run_python(code, tmp_path, **settings))[0]["agrees"]
    assert not (tmp_path / "cache").exists()
