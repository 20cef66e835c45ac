"""The parameters that limit a tree, and what they come to on a given table."""

import math
import warnings
from numbers import Integral
from typing import Any

import numpy as np

from fastml._base import params
from fastml._base.schema import Schema
from fastml_kernels.runtime.arrays import Ints, frozen
from fastml_kernels.tree.criteria import Targets
from fastml_kernels.tree.grower_records import Limits
from fastml_kernels.tree.ranks import Columns

SIZE_RULES = {
    "max_depth": params.integer(1) | params.NONE,
    "min_samples_split": params.integer(2) | params.fraction("(]"),
    "min_samples_leaf": params.integer(1) | params.fraction("()"),
    "min_weight_fraction_leaf": params.real(0, 0.5, "[]"),
    "categorical_features": params.CATEGORY_COLUMNS,
    "random_state": params.RANDOM_STATE,
    "n_jobs": params.N_JOBS,
    "verbose": params.VERBOSE,
    "ccp_alpha": params.real(0),
}
BINARY_RULES = {
    **SIZE_RULES,
    "min_impurity_decrease": params.real(0),
    "max_features": params.integer(1)
    | params.fraction("(]")
    | params.one_of("sqrt", "log2")
    | params.NONE,
    "max_leaf_nodes": params.integer(2) | params.NONE,
    "monotonic_cst": params.ARRAY | params.DICT | params.NONE,
}
UNLIMITED = 2**31


def current_criterion(criterion: Any) -> Any:
    """Return the criterion's present name, with scikit-learn's warning for the old one."""
    if not (isinstance(criterion, str) and criterion == "friedman_mse"):
        return criterion
    message = 'Value `"friedman_mse"` for `criterion` is deprecated: it is `"squared_error"`.'
    warnings.warn(message, FutureWarning, stacklevel=3)
    return "squared_error"


def columns_tried(max_features: Any, n_columns: int) -> int:
    """Return the number that `max_features` stands for."""
    if isinstance(max_features, str):
        return max(1, int((math.sqrt if max_features == "sqrt" else math.log2)(n_columns)))
    if max_features is None or isinstance(max_features, Integral):
        return int(max_features or n_columns)
    return max(1, int(max_features * n_columns))


def limits_of(tree: Any, n_rows: int, n_columns: int, is_varied: bool = False) -> Limits:
    """Return a tree's limits. One that is varied on purpose breaks ties at random."""

    def count(setting: Any) -> int:
        number = setting if isinstance(setting, Integral) else math.ceil(setting * n_rows)
        return min(UNLIMITED, int(number))

    settings, least = vars(tree), count(tree.min_samples_leaf)
    n_tried = min(n_columns, columns_tried(settings.get("max_features"), n_columns))
    is_random = settings.get("splitter") == "random"
    return Limits(
        count(tree.max_depth or UNLIMITED),
        max(2 * least, count(tree.min_samples_split)),
        float(least),
        float(tree.min_weight_fraction_leaf),
        float(settings.get("min_impurity_decrease", 0)),
        n_tried,
        count(settings.get("max_leaf_nodes") or 0),
        bool(is_varied or is_random or n_tried < n_columns),
        is_random,
        settings.get("monotonic_cst") is not None,
    )


def constrained(columns: Columns, given: Any, schema: Schema, targets: Targets) -> Columns:
    """Return the columns with the signs of `monotonic_cst`."""
    return (
        columns
        if given is None
        else columns._replace(signs=monotonic_signs(given, schema, targets))
    )


def monotonic_signs(given: Any, schema: Schema, targets: Targets) -> Ints:
    """Return `monotonic_cst` as 1, −1 or 0 for each column."""
    if given is None:
        return frozen(np.zeros(schema.n_columns, np.int64))
    if targets.y.shape[1] > 1 or targets.n_values > 2:
        what = "multiple outputs" if targets.y.shape[1] > 1 else "multiclass classification"
        raise ValueError(f"Monotonicity constraints are not supported with {what}.")
    if isinstance(given, dict):
        if strangers := [name for name in given if name not in (schema.names or ())]:
            raise ValueError(f"monotonic_cst names {strangers}, which are not columns of X.")
        given = [given.get(name, 0) for name in schema.names or range(schema.n_columns)]
    signs = np.asarray(given)
    if signs.shape != (schema.n_columns,):
        raise ValueError(
            f"monotonic_cst has shape {signs.shape} but the input data X has "
            f"{schema.n_columns} features."
        )
    if not np.isin(signs, (-1, 0, 1)).all():
        raise ValueError(
            f"monotonic_cst must be None or an array-like of -1, 0 or 1, but got {np.unique(signs)}"
        )
    for j in schema.categories:
        if signs[j]:
            raise ValueError(f"monotonic_cst constrains {schema.column(j)}, which has no order.")
    return frozen(signs, np.int64)


def seed_of(random_state: Any) -> int:
    """Return a tree's seed. An ensemble's member has a number, and needs no generator."""
    return (
        int(random_state) if isinstance(random_state, Integral) else params.draw_seed(random_state)
    )
