"""The members of an ensemble. Ours hand them a frame as it is, and theirs hand them an array."""

from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from fastml._base.estimator import Estimator
from fastml._convert.conversion import refuse
from fastml._convert.converter import convert


def with_names(member: Any, names: tuple[str, ...] | None) -> Any:
    """Return a converted copy of a member, which expects columns of these names or of none."""
    converted = first = convert(member)
    while isinstance(first, Pipeline):
        first = first[0]
    if hasattr(first, "n_features_in_"):
        vars(first).pop("feature_names_in_", None)
        if isinstance(first, Estimator):
            first._adopt(first._schema._replace(names=names))
        elif names and not hasattr(type(first), "feature_names_in_"):
            first.feature_names_in_ = np.array(names, object)
    return converted


def members_on_arrays(ours: Any) -> list[Any]:
    """Return the converted `estimators_`, which expect columns without names."""
    first = ours.estimators_[0]
    parts = [first, *first.get_params().values()]
    if ours._schema.names and any(isinstance(part, ColumnTransformer) for part in parts):
        refuse(
            ours,
            "its members read a frame through a ColumnTransformer, and its namesake would hand "
            "them an array",
            "Put the ColumnTransformer before the ensemble, in a Pipeline.",
        )
    return [with_names(member, None) for member in ours.estimators_]
