"""The exporters of encoders of categories: ours and scikit-learn's.

Each looks up a column's codes, and then a table with a row for each category. A last row serves
unknown values, whose code is −1.
"""

from typing import Any

import numpy as np
from sklearn import preprocessing as theirs

from fastml._base.categories import UNSEEN, is_missing
from fastml._onnx.answers import Answers, exports
from fastml._onnx.functions import rows_of
from fastml._onnx.graph import Tensor
from fastml._onnx.tables import Column, Table, exact_codes
from fastml.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
from fastml_kernels.runtime.arrays import Ints


def _missing_code(column: Column, codes: dict[Any, int]) -> int:
    """Return the code of a column's missing values. None and NaN may be two categories."""
    if not is_missing(column.missing):  # an imputer has filled them
        return codes.get(column.missing, UNSEEN)
    found = {value is None: code for value, code in codes.items() if is_missing(value)}
    return found.get(column.missing is None, next(iter(found.values()), UNSEEN))


def _codes(model: Any, j: int, column: Column) -> Tensor:
    """Return the vector of each value's position in `categories_[j]`, or −1."""
    known = {value: code for code, value in enumerate(model.categories_[j].tolist())}
    codes = exact_codes(column, known, _missing_code(column, known))
    if getattr(model, "handle_unknown", None) == "error":
        message = f"{type(model).__name__} found an unknown category in {column.place}"
        codes = codes.graph.unless(codes < 0, message, codes)
    return codes.take(0, axis=1)


def _infrequent(model: Any, j: int) -> Ints:
    """Return whether each category of a column is infrequent."""
    is_infrequent = np.zeros(len(model.categories_[j]), bool)
    if model._infrequent_enabled and model._infrequent_indices[j] is not None:
        is_infrequent[model._infrequent_indices[j]] = True
    return is_infrequent


@exports(OneHotEncoder, theirs.OneHotEncoder)
def _one_hot(model: Any, table: Table) -> Answers:
    parts = []
    for j, column in enumerate(table.columns):
        is_infrequent = _infrequent(model, j)
        n_frequent = np.count_nonzero(~is_infrequent)
        groups = np.where(is_infrequent, n_frequent, (~is_infrequent).cumsum() - 1)
        kept = np.unique(groups)
        if model.drop_idx_ is not None and model.drop_idx_[j] is not None:
            kept = kept[kept != groups[model.drop_idx_[j]]]
        # If no category is infrequent, that group has no column, and an unknown value gets zeros.
        unknown = n_frequent if model.handle_unknown in ("infrequent_if_exist", "warn") else UNSEEN
        found = rows_of(np.append(groups, unknown), _codes(model, j, column))
        parts.append(Table.of(found.expand_dims(1).equals(kept).astype(model.dtype), len(kept)))
    return {"transform": Table.joined(parts)}


@exports(OrdinalEncoder, theirs.OrdinalEncoder)
def _ordinal(model: Any, table: Table) -> Answers:
    columns = []
    for j, column in enumerate(table.columns):
        is_infrequent = _infrequent(model, j)
        is_counted = ~is_infrequent
        if j in model._missing_indices:
            is_counted[model._missing_indices[j]] = False
        values = np.where(is_infrequent, is_counted.sum(), is_counted.cumsum() - 1).astype(float)
        if j in model._missing_indices:
            values[model._missing_indices[j]] = model.encoded_missing_value
        values = np.append(values, model.unknown_value or 0).astype(model.dtype)
        encoded = rows_of(values[:, None], _codes(model, j, column))
        columns.append(Column(encoded, position=0, width=1, place=column.place))
    return {"transform": Table(columns)}


@exports(TargetEncoder, theirs.TargetEncoder)
def _target(model: Any, table: Table) -> Answers:
    means = np.atleast_1d(model.target_mean_)
    parts = []
    for j, column in enumerate(table.columns):
        encodings = model.encodings_[j * len(means) : (j + 1) * len(means)]
        values = np.vstack([np.transpose(encodings), means])
        parts.append(Table.of(rows_of(values, _codes(model, j, column)), len(means)))
    return {"transform": Table.joined(parts)}
