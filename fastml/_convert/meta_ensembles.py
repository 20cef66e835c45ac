"""Bagging and AdaBoost, whose members may be any estimator."""

from contextlib import suppress
from typing import Any

import numpy as np
import sklearn.tree
from sklearn.base import clone, is_classifier

from fastml._base.schema import Schema
from fastml._convert.conversion import Conversion, Fields, attributes, plain_schema
from fastml._convert.forests import our_committee_state, their_voting
from fastml._convert.members import members_on_arrays, with_names
from fastml._convert.trees import (
    check_no_missing,
    check_splits,
    hard_votes,
    our_member,
    their_member,
)
from fastml.ensemble._committee import OUT_OF_BAG_ATTRIBUTES
from fastml.ensemble._tree_factory import is_cart
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastml_kernels.boosting.adaboost import training_error_bounds

THEIR_TREES = {
    DecisionTreeClassifier: sklearn.tree.DecisionTreeClassifier,
    DecisionTreeRegressor: sklearn.tree.DecisionTreeRegressor,
}


def _are_numeric_trees(members: list[Any]) -> bool:
    return all(type(member) in THEIR_TREES and not member._schema.categories for member in members)


def _their_members(ours: Any) -> list[Any]:
    members = ours.estimators_
    if _are_numeric_trees(members):
        check_splits(ours, members, ours._member_columns())
        is_hard = getattr(ours, "voting", None) == "hard"
        return [
            their_member(tree, THEIR_TREES[type(tree)], hard_votes(tree) if is_hard else None)
            for tree in members
        ]
    return members_on_arrays(ours)


def _our_members(theirs: Any, ours: Any, schemas: list[Schema], takes_missing: bool) -> Fields:
    """Return the fields that hold the members. CART trees of all the classes are fused."""
    template = ours._template()
    n_classes = len(getattr(theirs, "classes_", ()))
    is_fused = is_cart(template) and all(
        type(member) is THEIR_TREES[type(template)]
        and len(getattr(member, "classes_", ())) == n_classes
        for member in theirs.estimators_
    )
    members = []
    for member, schema in zip(theirs.estimators_, schemas, strict=True):
        if is_fused:
            members.append(our_member(member, schema, takes_missing=takes_missing))
        else:
            members.append(with_names(member, schema.names))
    return {"estimator_": clone(template), "estimators_": members, "_is_fused": is_fused}


def _their_bagging_params(ours: Any) -> Fields:
    if hasattr(ours, "estimators_") and len(ours.estimators_) != ours.n_estimators:
        # scikit-learn divides the members' sum by this.
        return their_voting(ours) | {"n_estimators": len(ours.estimators_)}
    return their_voting(ours)


def _their_bagging(ours: Any, theirs: Any) -> Fields:
    return {
        **attributes(ours, "n_classes_", *OUT_OF_BAG_ATTRIBUTES),
        "estimator_": clone(theirs._get_estimator()),
        "estimators_": _their_members(ours),
        "_n_samples": ours._n_rows,
    }


def _n_outputs(theirs: Any) -> int:
    """Return the number of outputs of scikit-learn's bagging, which does not store it."""
    if not is_classifier(theirs):
        with suppress(ValueError, TypeError):  # a member may take only text
            return (
                theirs.estimators_[0]
                .predict(np.ones((1, len(theirs.estimators_features_[0]))))
                .size
            )
    return 1


def _our_bagging(theirs: Any, ours: Any) -> Fields:
    schema = plain_schema(theirs)
    schemas = [schema.subset(features.tolist()) for features in theirs.estimators_features_]
    return {
        **our_committee_state(theirs, uses_all_rows=False),
        **_our_members(theirs, ours, schemas, takes_missing=True),
        "n_outputs_": _n_outputs(theirs),
    }


def _their_adaboost(ours: Any, theirs: Any) -> Fields:
    if _are_numeric_trees(ours.estimators_):
        check_no_missing(ours, ours.estimators_)
    template = theirs.estimator
    if template is None:
        template = sklearn.tree.DecisionTreeClassifier(max_depth=1)
    return {
        "n_classes_": ours.n_classes_,
        "estimator_": clone(template),
        "estimators_": _their_members(ours),
    }


def _our_adaboost(theirs: Any, ours: Any) -> Fields:
    n_members = len(theirs.estimators_)
    weights, errors = theirs.estimator_weights_[:n_members], theirs.estimator_errors_[:n_members]
    return {
        **_our_members(theirs, ours, [plain_schema(theirs)] * n_members, takes_missing=False),
        "n_features_in_": int(theirs.n_features_in_),
        "n_outputs_": 1,
        "error_bounds_": training_error_bounds(weights, errors),
    }


BAGGING = Conversion(
    same=("estimators_features_",),
    their_state=_their_bagging,
    our_state=_our_bagging,
    their_params=_their_bagging_params,
)
CONVERSIONS = {
    "AdaBoostClassifier": Conversion(
        same=("estimator_weights_", "estimator_errors_"),
        their_state=_their_adaboost,
        our_state=_our_adaboost,
        training_only=("store_sample_weights",),
    ),
    "BaggingClassifier": BAGGING,
    "BaggingRegressor": BAGGING,
}
