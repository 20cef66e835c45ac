"""The exporters of scikit-learn's nonlinear features, which skl2onnx converts only in float32."""

from typing import Any

import numpy as np
from sklearn.preprocessing import KBinsDiscretizer, PolynomialFeatures, PowerTransformer

from fastml._onnx.answers import Answers, export, exports
from fastml._onnx.functions import expm1, hstack, log, log1p, search_sorted, where
from fastml._onnx.graph import Tensor
from fastml._onnx.tables import Table, checked
from fastml_kernels.runtime.arrays import Floats


@exports(PolynomialFeatures)
def _polynomial(model: Any, table: Table) -> Answers:
    X = checked(model, table.numbers(table.float_dtype), takes_nan=False)
    padded = hstack([X, X.take([0], axis=1) * 0 + 1])  # a term of lower degree has factors of 1
    powers = model.powers_
    degrees = powers.sum(axis=1)
    factors = np.full((len(powers), max(1, degrees.max())), table.width)
    for term, degree in enumerate(degrees):
        factors[term, :degree] = np.arange(table.width).repeat(powers[term])
    products = padded.take(factors[:, -1], axis=1)
    for columns in factors.T[-2::-1]:  # in scikit-learn's order, for its bits
        products = products * padded.take(columns, axis=1)
    return {"transform": Table.of(products, len(powers))}


@exports(KBinsDiscretizer)
def _bins(model: Any, table: Table) -> Answers:
    dtype = model.dtype or table.float_dtype
    X = checked(model, table.numbers(dtype), takes_nan=False).astype(float)
    parts = []
    for j, edges in enumerate(model.bin_edges_):
        bins = search_sorted(np.append(-np.inf, edges[1:-1]), X.take([j], axis=1)) - 1
        if model.encode == "ordinal":
            parts.append(Table.of(bins.astype(dtype), 1))
        else:
            n_bins = int(model.n_bins_[j])
            parts.append(Table.of(bins.equals(np.arange(n_bins)).astype(dtype), n_bins))
    return {"transform": Table.joined(parts)}


def _box_cox(logs: Tensor, lambdas: Floats) -> Tensor:
    """Return (x^λ − 1) / λ, or its limit at λ = 0, given ln x."""
    is_zero = lambdas == 0
    powers = expm1(logs * lambdas) / np.where(is_zero, 1, lambdas)
    return where(logs.graph.constant(is_zero), logs, powers)


@exports(PowerTransformer)
def _power(model: Any, table: Table) -> Answers:
    X = checked(model, table.numbers(), takes_nan=True)
    lambdas = model.lambdas_.astype(float)
    if model.method == "box-cox":
        X = X.graph.unless((X < 0) | X.equals(0), "Box-Cox takes only positive values", X)
        X = _box_cox(log(X), lambdas)
    else:
        logs = log1p(abs(X))
        X = where(X < 0, -_box_cox(logs, 2 - lambdas), _box_cox(logs, lambdas))
    transformed = Table.of(X.astype(table.float_dtype), table.width)
    return export(model._scaler, transformed) if model.standardize else {"transform": transformed}
