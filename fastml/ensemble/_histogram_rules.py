"""The parameters of histogram boosting that limit a tree, and the `SplitRules` that they make."""

from numbers import Integral
from typing import Any

import numpy as np

from fastml._base import params
from fastml._base.schema import Schema
from fastml._shared.tree_limits import SIZE_RULES, monotonic_signs
from fastml_kernels.boosting.exact_grower import least_squares_targets
from fastml_kernels.boosting.nodes import NO_LIMIT, SplitRules
from fastml_kernels.data.binning import MAX_BINS
from fastml_kernels.runtime.arrays import Ints, frozen

# The named values of `interaction_cst`, and how many features each allows on a path.
MAX_INTERACTING = {"no_interactions": 1, "pairwise": 2}

TREE_RULES = {
    "categorical_features": SIZE_RULES["categorical_features"],
    "max_leaf_nodes": params.integer(2) | params.NONE,
    "max_depth": params.integer(1) | params.NONE,
    "min_samples_leaf": params.integer(1),
    "min_child_weight": params.real(0),
    "min_split_gain": params.real(0),
    "l1_regularization": params.real(0),
    "l2_regularization": params.real(0),
    "subsample": params.real(0, 1, "(]"),
    "max_features": params.fraction("(]"),
    "max_features_per_tree": params.real(0, 1, "(]"),
    "max_bins": params.Rule(
        f"an int in the range [2, {MAX_BINS}]",
        lambda v: isinstance(v, Integral) and 2 <= int(v) <= MAX_BINS,
    ),
    "monotonic_cst": params.ARRAY | params.DICT | params.NONE,
    "interaction_cst": params.instance(list | tuple, "a list")
    | params.one_of(*MAX_INTERACTING)
    | params.NONE,
}


def _interaction_groups(interaction_cst: Any, schema: Schema) -> Ints:
    """Return which features each group holds. The features that are in none form a last group."""
    n_features = schema.n_features
    if interaction_cst is None or isinstance(interaction_cst, str):
        return frozen(np.empty((0, n_features), int))
    index_of: dict[Any, int] = {j: j for j in range(n_features)}
    index_of.update({name: j for j, name in enumerate(schema.names or ())})
    groups = np.zeros((len(interaction_cst) + 1, n_features), int)
    for k, group in enumerate(interaction_cst):
        if np.isscalar(group):
            raise ValueError(
                "Interaction constraints must be a sequence of tuples or lists, got: "
                f"{interaction_cst!r}."
            )
        if not all(isinstance(item, Integral | str) and item in index_of for item in group):
            raise ValueError(
                f"Interaction constraints must consist of integer indices in [0, n_features - 1] = "
                f"[0, {n_features - 1}], or columns' names, got invalid indices: {group!r}"
            )
        groups[k, [index_of[item] for item in group]] = 1
    groups[-1] = ~groups.any(axis=0)
    return frozen(groups)


def _limit(value: int | None) -> int:
    return NO_LIMIT if value is None else int(min(value, NO_LIMIT))


def split_rules(model: Any, schema: Schema, n_outputs: int) -> SplitRules:
    """Return the rules for the trees of a model that has the parameters of `TREE_RULES`."""
    if model.monotonic_cst is not None and n_outputs > 1:
        raise ValueError("monotonic constraints are not supported for multiclass classification.")
    max_interacting = NO_LIMIT
    if isinstance(model.interaction_cst, str):
        max_interacting = MAX_INTERACTING[model.interaction_cst]
    one_output = least_squares_targets(np.empty(0))
    return SplitRules(
        max_leaf_nodes=_limit(model.max_leaf_nodes),
        max_depth=_limit(model.max_depth),
        min_samples_leaf=_limit(model.min_samples_leaf),
        min_child_weight=float(model.min_child_weight),
        min_split_gain=float(model.min_split_gain),
        l1_regularization=float(model.l1_regularization),
        l2_regularization=float(model.l2_regularization),
        subsample=float(model.subsample),
        feature_fraction=float(model.max_features),
        tree_feature_fraction=float(model.max_features_per_tree),
        max_interacting=max_interacting,
        interaction_groups=_interaction_groups(model.interaction_cst, schema),
        monotonic_cst=monotonic_signs(model.monotonic_cst, schema, one_output),
    )
