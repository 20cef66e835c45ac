"""The exporters of scalers, imputers and selectors.

A tree that follows one compares its results with thresholds. So each scaler takes its own
library's steps in that one's dtype, and gives the same bits. They all let NaN through.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    RobustScaler,
    StandardScaler,
)

import fastml
from fastml._base.categories import is_missing, is_pandas_na
from fastml._onnx.answers import Answers, exports, refuse
from fastml._onnx.functions import clip, exp, expm1, log, log1p, sqrt, where
from fastml._onnx.graph import Tensor
from fastml._onnx.tables import Column, Table, checked
from fastml_kernels.preprocessing.rescaling import Rescaling

UFUNCS: dict[Any, Callable[[Tensor], Tensor]] = {
    np.abs: abs,
    np.exp: exp,
    np.expm1: expm1,
    np.log: log,
    np.log1p: log1p,
    np.sqrt: sqrt,
    np.square: lambda x: x * x,
}


def _applied(model: Any, function: Any, arguments: Any, X: Tensor) -> Tensor:
    if function not in UFUNCS or arguments:
        name = getattr(function, "__name__", function)
        known = ", ".join(ufunc.__name__ for ufunc in UFUNCS)
        advice = f"Apply it before the graph, or use one of NumPy's {known}."
        refuse(model, f"its function {name} is Python code", advice)
    return UFUNCS[function](X.astype(float)).astype(X.dtype)


@exports(FunctionTransformer)
def _function(model: Any, table: Table) -> Answers:
    if model.func is None:
        return {"transform": table}
    X = _applied(model, model.func, model.kw_args, table.numbers(table.float_dtype))
    return {"transform": Table.of(X, table.width)}


OUR_SCALERS = (fastml.preprocessing.StandardScaler, fastml.preprocessing.MinMaxScaler)


def _rescaled(X: Tensor, rescaling: Rescaling) -> Tensor:
    """Do what the kernel of our scalers does: compute in float64, and round once."""
    Y = X.astype(float)
    steps = {
        "Sub": (rescaling.origin, 0),
        "Div": (rescaling.divisor, 1),
        "Mul": (rescaling.factor, 1),
        "Add": (rescaling.offset, 0),
    }
    for operator, (operand, neutral) in steps.items():
        if np.any(operand != neutral):
            Y = Y.arithmetic(operator, operand)
    if (rescaling.low, rescaling.high) != (-np.inf, np.inf):
        Y = clip(Y, rescaling.low, rescaling.high)
    return Y.astype(X.dtype)


def inverse_transformed(model: Any, y: Tensor) -> Tensor:
    """Return a target transformer's `inverse_transform` of a matrix."""
    if type(model) is FunctionTransformer:
        function = model.inverse_func
        return y if function is None else _applied(model, function, model.inv_kw_args, y)
    if type(model) in OUR_SCALERS:
        return _rescaled(y, model._backward())
    if type(model) is not StandardScaler:
        advice = "Transform the target with func and inverse_func, or with a StandardScaler."
        refuse(model, "its inverse_transform has no graph", advice)
    y = y * model.scale_ if model.with_std else y
    return y + model.mean_ if model.with_mean else y


def _floats(model: Any, table: Table) -> Tensor:
    return checked(model, table.numbers(table.float_dtype), takes_nan=True)


def _in_place(operator: str, X: Tensor, operand: np.ndarray) -> Tensor:
    """Do what NumPy's `X -= operand` and its like do: compute in the wider dtype, and round."""
    return X.astype(np.result_type(X.dtype, operand)).arithmetic(operator, operand).astype(X.dtype)


@exports(*OUR_SCALERS)
def _our_scaler(model: Any, table: Table) -> Answers:
    return {"transform": Table.of(_rescaled(_floats(model, table), model._forward()), table.width)}


@exports(StandardScaler)
def _standard_scaler(model: Any, table: Table) -> Answers:
    X = _floats(model, table)
    X = X - model.mean_ if model.with_mean else X
    return {"transform": Table.of(X / model.scale_ if model.with_std else X, table.width)}


@exports(RobustScaler)
def _robust_scaler(model: Any, table: Table) -> Answers:
    X = _floats(model, table)
    X = _in_place("Sub", X, model.center_) if model.with_centering else X
    X = _in_place("Div", X, model.scale_) if model.with_scaling else X
    return {"transform": Table.of(X, table.width)}


@exports(MinMaxScaler)
def _min_max_scaler(model: Any, table: Table) -> Answers:
    X = _in_place("Add", _in_place("Mul", _floats(model, table), model.scale_), model.min_)
    return {"transform": Table.of(clip(X, *model.feature_range) if model.clip else X, table.width)}


@exports(MaxAbsScaler)
def _max_abs_scaler(model: Any, table: Table) -> Answers:
    X = _in_place("Div", _floats(model, table), model.scale_)
    return {"transform": Table.of(clip(X, -1, 1) if model.clip else X, table.width)}


@exports(Normalizer)
def _normalizer(model: Any, table: Table) -> Answers:
    X = checked(model, table.numbers(table.float_dtype), takes_nan=False)
    operator = {"l1": "ReduceL1", "l2": "ReduceL2", "max": "ReduceMax"}[model.norm]
    norms = abs(X).reduce(operator, axis=1, keepdims=True)
    is_zero = norms < 10 * np.finfo(X.dtype).eps
    return {"transform": Table.of(X / where(is_zero, 1, norms), table.width)}


@exports(SelectorMixin)
def _selector(model: Any, table: Table) -> Answers:
    return {"transform": table.select(model.get_support(indices=True))}


def _is_marked(X: Tensor, marker: Any) -> Tensor:
    return X.is_nan() if is_missing(marker) else X.equals(marker)


def _imputed_column(column: Column, marker: Any, fill: Any, keeps_none: bool) -> Column:
    """Impute one column of a table that has text."""
    if not column.is_text:
        values = column.values()
        if isinstance(marker, str) or (is_missing(marker) and values.dtype.kind != "f"):
            return column
        if isinstance(fill, str):
            advice = "Give its numbers an imputer of their own."
            refuse(f"The model's {column.place}", f"it is filled with the text {fill!r}", advice)
        values = values.astype(float)
        return column.holding(where(_is_marked(values, marker), fill, values))
    if isinstance(marker, str):
        return column.holding(where(column.values().equals(marker), fill, column.values()))
    # Only the encoder knows which texts are categories, so it puts the fill value in.
    matches_all = is_pandas_na(marker) or (marker is not None and not keeps_none)
    is_matched = is_missing(marker) and (
        matches_all or (marker is None) == (column.missing is None)
    )
    return column._replace(missing=fill) if is_matched and is_missing(column.missing) else column


@exports(SimpleImputer, fastml.impute.SimpleImputer)
def _imputer(model: Any, table: Table) -> Answers:
    statistics, marker = model.statistics_, model.missing_values
    kept = [j for j, s in enumerate(statistics) if model.keep_empty_features or not is_missing(s)]
    if any(column.is_text for column in table.columns):
        if model.add_indicator:
            advice = "Fill it with a constant, for which an encoder then makes a column."
            refuse(model, "add_indicator has no graph for text", advice)
        keeps_none = isinstance(model, SimpleImputer) or "_keeps_none" in vars(model)
        columns = [
            _imputed_column(table.columns[j], marker, statistics[j], keeps_none) for j in kept
        ]
        return {"transform": Table(columns)}
    X = _floats(model, table)
    is_marked = _is_marked(X, marker)
    fills = np.zeros(table.width)
    fills[kept] = statistics[kept].astype(model._fill_dtype)
    parts = [Table.of(where(is_marked, fills, X), table.width).select(kept)]
    if model.add_indicator:
        parts.append(Table.of(is_marked, table.width).select(model.indicator_.features_))
    return {"transform": Table.joined(parts)}
