"""Code that knows a model by its scikit-learn class, made to take ours."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from types import ModuleType
from typing import Any
from weakref import WeakSet

from fastml import linear_model
from fastml._patch.hooks import replace

# The arguments of `convert_sklearn` whose keys are the classes of estimators, or their ids.
KEYED_BY_ESTIMATOR = (
    "options",
    "custom_conversion_functions",
    "custom_shape_calculators",
    "custom_parsers",
)

# The copies whose rows shap must not round.
_unrounded_copies: WeakSet[Any] = WeakSet()


def is_consumer(module: str) -> bool:
    """Return whether `accept_our_models` must change the module."""
    return module in CHANGES


def _is_from(model: Any, *packages: str) -> bool:
    return any(cls.__module__.startswith(packages) for cls in type(model).__mro__)


def _estimators_in(
    value: Any, path: tuple[Any, ...], parents: tuple[int, ...] = ()
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield each estimator inside a value, after the names and indices that lead to it."""
    if id(value) in parents:
        return
    parents = (*parents, id(value))
    if hasattr(value, "get_params") and not isinstance(value, type):
        yield path, value
        value = vars(value)
    if isinstance(value, dict | list | tuple):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _estimators_in(part, (*path, key), parents)


def _check_shap_can_read(booster: Any) -> None:
    """Refuse the boosters of scikit-learn that shap reads wrongly, and without an error."""
    advice = "Use fastml.inspection.shap_values(model, X), which is exact for it."
    if getattr(booster, "is_categorical_", None) is not None:
        raise ValueError(f"shap misreads a booster that has category columns. {advice}")
    if getattr(booster, "loss", None) == "exponential":
        raise ValueError(f"shap misreads the base value of the exponential loss. {advice}")


def _for_shap(arguments: dict[str, Any]) -> None:
    """Convert a model of trees. shap reads the coefficients of any linear model as it is."""
    if _is_from(arguments["model"], "fastml.tree.", "fastml.ensemble."):
        from fastml._convert import TreeRows, to_predictor

        # With a background, shap's compiled code keeps the thresholds as float32.
        if arguments.get("data") is None and arguments.get("masker") is None:
            arguments["model"] = to_predictor(arguments["model"], tree_rows=TreeRows.UNROUNDED)
            _unrounded_copies.add(arguments["model"])
        else:
            arguments["model"] = to_predictor(arguments["model"], tree_rows=TreeRows.FLOAT32)
        _check_shap_can_read(arguments["model"])


def _for_skl2onnx(arguments: dict[str, Any]) -> None:
    """Convert a model that has any part of ours, and move each part's options to its copy."""
    parts = dict(_estimators_in(arguments["model"], ()))
    if not any(_is_from(part, "fastml.") for part in parts.values()):
        return
    from fastml._convert import TreeRows, to_predictor
    from fastml._onnx.for_skl2onnx import attach_converter

    arguments["model"] = to_predictor(arguments["model"], attach_converter, TreeRows.FLOAT32)
    new_keys: dict[Any, Any] = {}
    for path, copy in _estimators_in(arguments["model"], ()):
        if path in parts:
            new_keys |= {id(parts[path]): id(copy), type(parts[path]): type(copy)}
    for name in KEYED_BY_ESTIMATOR:
        if given := arguments.get(name):
            arguments[name] = {new_keys.get(key, key): value for key, value in given.items()}


def _converting(function: Any, convert: Callable[[dict[str, Any]], None]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(function).bind(*args, **kwargs)
        convert(call.arguments)
        return function(*call.args, **call.kwargs)

    return wrapper


def _change_shap(shap: ModuleType, undo: ExitStack) -> None:
    import numpy as np  # shap has loaded it, and the patch alone does not

    for explainer in (shap.Explainer, shap.TreeExplainer):
        replace(explainer, "__init__", _converting(explainer.__init__, _for_shap), undo)

    reader = shap.explainers._tree.TreeEnsemble
    read = reader.__init__

    @functools.wraps(read)
    def read_without_rounding(self: Any, model: Any, *args: Any, **kwargs: Any) -> None:
        read(self, model, *args, **kwargs)
        if any(model is copy for copy in _unrounded_copies):
            self.input_dtype = np.float64

    replace(reader, "__init__", read_without_rounding, undo)


def _change_skl2onnx(skl2onnx: ModuleType, undo: ExitStack) -> None:
    convert_sklearn = _converting(skl2onnx.convert_sklearn, _for_skl2onnx)
    for home in (skl2onnx, skl2onnx.convert):  # `to_onnx` calls the second
        replace(home, "convert_sklearn", convert_sklearn, undo)


def _change_ransac(ransac: ModuleType, undo: ExitStack) -> None:
    """`RANSACRegressor` has a default `min_samples` only for an instance of `LinearRegression`."""
    original = ransac.LinearRegression

    class EitherLinearRegression:
        def __call__(self) -> Any:
            return original()

        def __instancecheck__(self, model: Any) -> bool:
            return isinstance(model, original | linear_model.LinearRegression)

    replace(ransac, "LinearRegression", EitherLinearRegression(), undo)


CHANGES = {
    "shap": _change_shap,
    "skl2onnx": _change_skl2onnx,
    "sklearn.linear_model._ransac": _change_ransac,
}


def accept_our_models(module: ModuleType, undo: ExitStack) -> None:
    """Make a module take fastml's models where it takes their namesakes."""
    CHANGES[module.__name__](module, undo)
