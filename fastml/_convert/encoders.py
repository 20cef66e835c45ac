"""Encoders of categories. scikit-learn keeps several tables that ours derive."""

from typing import Any

import numpy as np

from fastml._convert.conversion import Conversion, Fields

NO_GROUP = -1


def _their_groups(ours: Any) -> Fields:
    if not ours._infrequent_enabled:
        return {"_infrequent_enabled": False}
    infrequent = [indices if len(indices) else None for indices in ours._infrequent_indices]
    groups = [
        None if indices is None else ours._groups(j).astype(np.int64)
        for j, indices in enumerate(infrequent)
    ]
    return {
        "_infrequent_enabled": True,
        "_infrequent_indices": infrequent,
        "_default_to_infrequent_mappings": groups,
    }


def _our_categories(theirs: Any, _: Any) -> Fields:
    state: Fields = {"categories_": list(map(np.asarray, theirs.categories_))}
    if theirs._infrequent_enabled:
        state["_infrequent_indices"] = [
            np.empty(0, int) if indices is None else indices
            for indices in theirs._infrequent_indices
        ]
    return state


def _their_one_hot(ours: Any, _: Any) -> Fields:
    dropped = None
    if ours.drop_idx_ is not None:
        groups = ours._dropped_groups.tolist()
        dropped = np.array([None if group == NO_GROUP else group for group in groups], object)
    return _their_groups(ours) | {
        "drop_idx_": ours.drop_idx_,
        "_drop_idx_after_grouping": dropped,
        "_n_features_outs": ours._widths,
    }


def _our_one_hot(theirs: Any, ours: Any) -> Fields:
    state = _our_categories(theirs, ours)
    if (dropped := theirs._drop_idx_after_grouping) is not None:
        state["_dropped_groups"] = np.array([NO_GROUP if own is None else own for own in dropped])
    return state


def _their_ordinal(ours: Any, _: Any) -> Fields:
    return _their_groups(ours) | {"_missing_indices": ours._missing_indices}


CONVERSIONS = {
    "OneHotEncoder": Conversion(("categories_",), _their_one_hot, _our_one_hot),
    "OrdinalEncoder": Conversion(("categories_",), _their_ordinal, _our_categories),
    "TargetEncoder": Conversion(
        ("categories_", "encodings_", "target_type_", "target_mean_"),
        lambda *_: {"_infrequent_enabled": False},
        _our_categories,
    ),
}
