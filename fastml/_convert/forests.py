"""Random forests and extra trees.

The two libraries draw other rows from one seed, so a copy cannot say which rows its trees drew.
"""

from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from fastml._convert.conversion import DROP, Conversion, Fields, attributes, plain_schema
from fastml._convert.trees import (
    check_splits,
    hard_votes,
    our_member,
    their_member,
    their_outputs,
    their_tree_params,
)
from fastml.ensemble._committee import OUT_OF_BAG_ATTRIBUTES


def our_committee_state(theirs: Any, uses_all_rows: bool) -> Fields:
    """Return the fields that forests and bagging share, but for the members."""
    n_samples = int(theirs._n_samples)
    state = {
        "n_features_in_": int(theirs.n_features_in_),
        "_member_seeds": [0 if uses_all_rows else None] * len(theirs.estimators_),
        "_n_rows": n_samples,
        "_n_draws": n_samples,
        "_with_replacement": bool(theirs.bootstrap),
        **attributes(theirs, *OUT_OF_BAG_ATTRIBUTES),
    }
    if "oob_score_" in state:
        state["oob_score_"] = float(theirs.oob_score_)
    return state


def their_voting(ours: Any) -> Fields:
    """Drop `voting` from a fitted ensemble of trees, whose leaves will hold their votes."""
    return {"voting": DROP} if getattr(ours, "_is_fused", False) else {}


def _their_params(ours: Any) -> Fields:
    changes = their_tree_params(ours) | their_voting(ours)
    if ours.oob_score and hasattr(ours, "estimators_"):
        changes["warm_start"] = False  # it would score these trees on rows that they drew
    return changes


def _their_state(ours: Any, theirs: Any) -> Fields:
    ours._predictor()  # which checks a list of trees that the user has changed
    check_splits(ours, ours.estimators_)
    is_hard = getattr(ours, "voting", None) == "hard"
    members = []
    for tree in ours.estimators_:
        member = their_member(tree, type(theirs.estimator), hard_votes(tree) if is_hard else None)
        if is_classifier(ours):  # scikit-learn's members know the classes by their codes
            codes = [np.arange(len(classes), dtype=float) for classes in ours._class_lists]
            member.classes_ = codes if ours.n_outputs_ > 1 else codes[0]
        members.append(member)
    return {
        **their_outputs(ours),
        **attributes(ours, *OUT_OF_BAG_ATTRIBUTES),
        "estimator_": clone(theirs.estimator),
        "estimators_": members,
        "_n_samples": ours._n_rows,
    }


def _our_state(theirs: Any, ours: Any) -> Fields:
    schema = plain_schema(theirs)
    classes = getattr(theirs, "classes_", None)
    return {
        **our_committee_state(theirs, uses_all_rows=not theirs.bootstrap),
        "n_outputs_": int(theirs.n_outputs_),
        "estimator_": ours._template(),
        "estimators_": [our_member(member, schema, classes) for member in theirs.estimators_],
        "_is_fused": True,
    }


CONVERSIONS = dict.fromkeys(
    (
        "ExtraTreesClassifier",
        "ExtraTreesRegressor",
        "RandomForestClassifier",
        "RandomForestRegressor",
    ),
    Conversion(
        their_state=_their_state,
        our_state=_our_state,
        their_params=_their_params,
        training_only=("criterion", "categorical_features"),
    ),
)
