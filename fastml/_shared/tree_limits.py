"""The parameters that limit a tree, and the numbers that they stand for on given data."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from fastml._base import params
from fastml._base.schema import Schema
from fastml._warnings import warn
from fastml_kernels.runtime.arrays import Ints, frozen
from fastml_kernels.tree.criteria import Targets
from fastml_kernels.tree.features import TreeFeatures
from fastml_kernels.tree.limits import UNLIMITED, Limits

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


def current_criterion(criterion: Any) -> Any:
    """Return the criterion, or with scikit-learn's warning the successor of a deprecated one."""
    if not (isinstance(criterion, str) and criterion == "friedman_mse"):
        return criterion
    message = 'Value `"friedman_mse"` for `criterion` is deprecated: it is `"squared_error"`.'
    warn(message, FutureWarning)
    return "squared_error"


def resolve_max_features(max_features: Any, n_features: int) -> int:
    """Return the number of features that `max_features` stands for."""
    if isinstance(max_features, str):
        return max(1, int((math.sqrt if max_features == "sqrt" else math.log2)(n_features)))
    if max_features is None or isinstance(max_features, Integral):
        return int(max_features or n_features)
    return max(1, int(max_features * n_features))


def limits_of(tree: Any, n_samples: int, n_features: int, is_randomised: bool = False) -> Limits:
    """Return a tree estimator's limits. One that is meant to vary breaks its ties at random."""

    def as_count(value: Any) -> int:
        count = value if isinstance(value, Integral) else math.ceil(value * n_samples)
        return min(UNLIMITED, int(count))

    min_samples_leaf = as_count(tree.min_samples_leaf)
    max_features = min(
        n_features, resolve_max_features(getattr(tree, "max_features", None), n_features)
    )
    random_thresholds = getattr(tree, "splitter", "best") == "random"
    return Limits(
        max_depth=as_count(tree.max_depth or UNLIMITED),
        min_samples_split=max(2 * min_samples_leaf, as_count(tree.min_samples_split)),
        min_samples_leaf=float(min_samples_leaf),
        min_weight_leaf=float(tree.min_weight_fraction_leaf),
        min_gain=float(getattr(tree, "min_impurity_decrease", 0)),
        max_features=max_features,
        max_leaf_nodes=as_count(getattr(tree, "max_leaf_nodes", None) or 0),
        shuffle_features=bool(is_randomised or random_thresholds or max_features < n_features),
        random_thresholds=random_thresholds,
        has_monotonic_cst=getattr(tree, "monotonic_cst", None) is not None,
    )


def with_monotonic_cst(
    features: TreeFeatures, monotonic_cst: Any, schema: Schema, targets: Targets
) -> TreeFeatures:
    """Return the features with the signs of their monotonic constraints."""
    if monotonic_cst is None:
        return features
    return features._replace(signs=monotonic_signs(monotonic_cst, schema, targets))


def monotonic_signs(monotonic_cst: Any, schema: Schema, targets: Targets) -> Ints:
    """Return `monotonic_cst` as 1, −1 or 0 for each feature."""
    if monotonic_cst is None:
        return frozen(np.zeros(schema.n_features, np.int64))
    if targets.y.shape[1] > 1 or targets.n_values > 2:
        what = "multiple outputs" if targets.y.shape[1] > 1 else "multiclass classification"
        raise ValueError(f"Monotonicity constraints are not supported with {what}.")
    if isinstance(monotonic_cst, dict):
        if unknown := [name for name in monotonic_cst if name not in (schema.names or ())]:
            raise ValueError(f"monotonic_cst names {unknown}, which are not columns of X.")
        monotonic_cst = [
            monotonic_cst.get(name, 0) for name in schema.names or range(schema.n_features)
        ]
    signs = np.asarray(monotonic_cst)
    if signs.shape != (schema.n_features,):
        raise ValueError(
            f"monotonic_cst has shape {signs.shape} but the input data X has "
            f"{schema.n_features} features."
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
    if isinstance(random_state, Integral):
        return int(random_state)
    return params.draw_seed(random_state)
