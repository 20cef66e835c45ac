"""CART trees, alone and as the members of ensembles."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from fastml._base.schema import Schema
from fastml._convert.conversion import DROP, Conversion, Fields, attributes, refuse
from fastml._convert.converter import convert, fresh
from fastml._convert.nodes import features_with_missing, our_tree, their_tree
from fastml._convert.parameters import defaults_of
from fastml._convert.thresholds import check_resolution
from fastml.ensemble._tree_factory import new_member, set_tree
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastml.tree._binary import TREE_STATE
from fastml_kernels.runtime.arrays import Floats, Ints

PRUNING = ("pruning", "validation_fraction", "cv", "leaf_cost", "significance")


def check_splits(ours: Any, trees: Sequence[Any], columns: Sequence[Ints] | None = None) -> None:
    """Refuse a model whose CART trees scikit-learn cannot hold. `columns` are those of each."""
    all_columns = np.arange(ours.n_features_in_)
    for t, member in enumerate(trees):
        check_resolution(ours, member, all_columns if columns is None else columns[t])


def check_no_missing(ours: Any, trees: Sequence[Any]) -> None:
    """Refuse an ensemble that was fitted to missing values, whose namesake takes none."""
    if features := {j for member in trees for j in member._features_with_missing}:
        refuse(
            ours,
            f"{ours._schema.column(min(features))} had missing values in training, "
            "and its namesake takes none",
            "Impute them first, with SimpleImputer in a Pipeline, or use histogram boosting.",
        )


def their_tree_params(ours: Any) -> Fields:
    """Return the changed parameters of a tree, or of an ensemble that has those of its trees."""
    changes = {}
    if ours.categorical_features is None:
        changes["categorical_features"] = DROP
    constraints = getattr(ours, "monotonic_cst", None)
    if isinstance(constraints, dict):
        if not hasattr(ours, "feature_names_in_"):
            refuse(
                ours,
                "its namesake takes no dict for monotonic_cst",
                "Give a list, with 1, -1 or 0 for each column.",
            )
        changes["monotonic_cst"] = [constraints.get(name, 0) for name in ours.feature_names_in_]
    return changes


def their_outputs(ours: Any) -> Fields:
    """Return the attributes of scikit-learn's trees and forests that describe y."""
    outputs: Fields = {"n_outputs_": ours.n_outputs_}
    if is_classifier(ours):
        outputs |= {"classes_": ours.classes_, "n_classes_": ours.n_classes_}
    if is_classifier(ours) and ours.n_outputs_ > 1:
        # scikit-learn writes every output's labels in the dtype of the first one's.
        dtype = np.concatenate(ours.classes_).dtype
        outputs["classes_"] = [classes.astype(dtype) for classes in ours.classes_]
    return outputs


def their_member(member: Any, cls: type, values: Floats | None = None) -> Any:
    """Return an ensemble's tree as scikit-learn's `cls`, with `values` for its `tree_.value`.

    Its columns have no names, since scikit-learn's ensembles hand their members arrays.
    """
    view = member.tree_
    params = {name: getattr(member, name) for name in defaults_of(cls)}
    if isinstance(member.monotonic_cst, dict):
        names = member._schema.names or ()
        params["monotonic_cst"] = [member.monotonic_cst.get(name, 0) for name in names] or None
    theirs = cls(**convert(params))
    vars(theirs).update(convert(their_outputs(member)))
    theirs.n_features_in_ = member.n_features_in_
    theirs.max_features_ = member.max_features_
    theirs.tree_ = their_tree(view, view.value if values is None else values)
    return fresh(theirs)


def our_member(member: Any, schema: Schema, classes: Any = None, takes_missing: bool = True) -> Any:
    """Return an ensemble's tree as ours. `classes` replace those of a classifier."""
    cls: type = DecisionTreeClassifier if is_classifier(member) else DecisionTreeRegressor
    fields = attributes(member, *defaults_of(cls))
    if isinstance(member.random_state, np.random.RandomState):  # the ensemble's own
        fields["random_state"] = None
    fields["n_outputs_"] = int(member.n_outputs_)
    fields["_too_fine_features"], fields["_chance_features"] = [], []
    fields["_features_with_missing"] = []
    if takes_missing:
        fields["_features_with_missing"] = features_with_missing(member.tree_)
    if is_classifier(member):
        fields["classes_"] = member.classes_ if classes is None else classes
    ours = new_member(cls, convert(fields), schema)
    return fresh(set_tree(ours, our_tree(member.tree_, ours._class_ends)))


def hard_votes(member: Any) -> Floats:
    """Return a classifier's `tree_.value` with 1 for each node's class, and 0 for the others."""
    values = member.tree_.value
    return (np.arange(values.shape[2]) == values.argmax(axis=2)[:, :, None]).astype(float)


def _their_state(ours: Any, theirs: Any) -> Fields:
    check_splits(ours, [ours])
    tree = their_tree(ours.tree_, ours.tree_.value)
    return {**their_outputs(ours), "tree_": fresh(tree)}


def _our_state(theirs: Any, ours: Any) -> Fields:
    class_ends = np.cumsum(theirs.tree_.n_classes) if is_classifier(theirs) else np.empty(0, int)
    tree = our_tree(theirs.tree_, class_ends)
    return {
        "n_features_in_": int(theirs.n_features_in_),
        "n_outputs_": int(theirs.n_outputs_),
        "ccp_alpha_": float(theirs.ccp_alpha),
        "_n_rows": int(tree.sizes.sum()),
        "_features_with_missing": features_with_missing(theirs.tree_),
        "_too_fine_features": [],
        "_chance_features": [],
        **dict(zip(TREE_STATE, tree, strict=True)),
    }


CONVERSIONS = dict.fromkeys(
    ("DecisionTreeClassifier", "DecisionTreeRegressor"),
    Conversion(
        same=("max_features_",),
        their_state=_their_state,
        our_state=_our_state,
        their_params=their_tree_params,
        training_only=("criterion", "categorical_features", *PRUNING),
    ),
)
