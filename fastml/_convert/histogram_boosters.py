"""Histogram boosting. Both libraries compare in float64, so the thresholds stay as they are."""

from typing import Any

import numpy as np
from sklearn._loss.loss import BaseLoss
from sklearn.ensemble._hist_gradient_boosting.common import PREDICTOR_RECORD_DTYPE
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor

from fastml._convert.boosters import our_booster_state, our_loss, their_loss
from fastml._convert.conversion import DROP, Conversion, Fields, plain_schema, refuse
from fastml._convert.converter import fresh
from fastml._convert.histogram_columns import (
    NO_CODE,
    Columns,
    our_columns,
    their_columns,
    their_preprocessing,
)
from fastml.ensemble._tree_factory import new_member, seeded_copy, set_tree
from fastml.tree import DecisionTreeRegressor
from fastml.tree._view import TreeView
from fastml_kernels.tree.packing import pack_category, pack_split
from fastml_kernels.tree.structure import LEAF, Tree, impurity_decreases, parents_of, subtree_sums

# A split's left categories are a set of 256 bits, in little-endian words of 32.
N_BITS, WORD = 256, np.dtype("<u4")
TRAINING_ONLY = (
    "categorical_features",
    "l1_regularization",
    "loss",
    "max_bins",
    "max_features_per_tree",
    "min_child_weight",
    "min_split_gain",
    "restore_best",
    "subsample",
)


def _their_predictor(view: TreeView, learning_rate: float, columns: Columns) -> TreePredictor:
    is_split = view.children_left != LEAF
    is_categorical = np.isnan(view.threshold)
    gains = view.weighted_n_node_samples[0] * impurity_decreases(view._nodes)
    nodes = np.zeros(view.node_count, PREDICTOR_RECORD_DTYPE)
    nodes["value"] = learning_rate * view.value[:, 0, 0]
    nodes["count"] = view.n_node_samples
    nodes["gain"] = np.where(is_split, gains, -1)
    nodes["depth"] = view.compute_node_depths() - 1
    nodes["is_leaf"] = ~is_split
    nodes["feature_idx"][is_split] = np.argsort(columns.order)[view.feature[is_split]]
    nodes["num_threshold"] = np.where(is_split & ~is_categorical, view.threshold, 0)
    nodes["missing_go_to_left"] = view.missing_go_to_left
    nodes["left"][is_split] = view.children_left[is_split]
    nodes["right"][is_split] = view.children_right[is_split]
    nodes["is_categorical"] = is_categorical
    category_nodes = np.flatnonzero(is_categorical)
    nodes["bitset_idx"][category_nodes] = np.arange(len(category_nodes))
    goes_left = np.zeros((len(category_nodes), N_BITS), bool)
    for row, node in enumerate(category_nodes.tolist()):
        codes = columns.our_codes[view.feature[node]]
        is_listed = np.isin(codes, view._listed_categories(node))
        goes_left[row, : len(codes)] = is_listed != view.missing_go_to_left[node]
    bitsets = np.packbits(goes_left, axis=1, bitorder="little").view(WORD).astype(np.uint32)
    return fresh(TreePredictor(nodes, bitsets.copy(), bitsets))


def _our_categories(theirs: Any, predictor: TreePredictor, columns: Columns) -> np.ndarray:
    """Return the packed categories that a tree's splits do not send with missing values."""
    splits = predictor.nodes[predictor.nodes["is_leaf"] == 0]
    as_bytes = predictor.raw_left_cat_bitsets.astype(WORD).view(np.uint8)
    goes_left = np.unpackbits(as_bytes, axis=1, bitorder="little")
    listed = [np.empty(0, int)]
    for number in np.flatnonzero(splits["is_categorical"]):
        split = splits[number]
        column = columns.order[split["feature_idx"]]
        codes = columns.our_codes[column]
        codes = codes[goes_left[split["bitset_idx"], : len(codes)] != split["missing_go_to_left"]]
        if NO_CODE in codes:
            refuse(
                theirs,
                f"it takes None in {plain_schema(theirs).column(column)} for a category, and "
                "fastml takes it for a missing value",
                "Replace None by NaN or by a text before fitting.",
            )
        listed.append(pack_category(number, np.sort(codes)))
    return np.concatenate(listed)


def _our_tree(theirs: Any, predictor: TreePredictor, columns: Columns) -> Tree:
    """Return a tree whose impurities hold its gains, as `boosting/assembly.py` writes them."""
    nodes = predictor.nodes  # in preorder, like ours
    is_leaf = nodes["is_leaf"] == 1
    splits, leaves = nodes[~is_leaf], nodes[is_leaf]
    packed_splits = pack_split(columns.order[nodes["feature_idx"]], nodes["missing_go_to_left"])
    packed_splits = np.where(is_leaf, LEAF, packed_splits).astype(np.int32)
    subtree_gains = subtree_sums(parents_of(packed_splits), np.where(is_leaf, 0, nodes["gain"]))
    return Tree(
        packed_splits=packed_splits,
        impurities=subtree_gains / nodes["count"],
        thresholds=np.where(splits["is_categorical"], np.nan, splits["num_threshold"]),
        categories=_our_categories(theirs, predictor, columns),
        sizes=leaves["count"].astype(np.int32),
        weights=leaves["count"].astype(float),
        values=leaves["value"][:, None] / theirs.learning_rate,
        inner_values=np.empty((0, 1)),
    )


def _their_params(ours: Any) -> Fields:
    changes: Fields = {"power": DROP}
    # scikit-learn has no names for these losses, but takes their objects.
    if ours.loss in ("exponential", "tweedie") or (
        ours.loss == "log_loss" and not ours._has_classes
    ):
        changes["loss"] = their_loss(ours, ours.loss)
    if not hasattr(ours, "estimators_"):
        return changes
    changes["warm_start"] = False  # it would read the old trees by bins, which differ
    schema = ours._schema
    if schema.categories and isinstance(ours.categorical_features, str | bool):
        changes["categorical_features"] = sorted(schema.categories)  # it finds no text by itself
    if isinstance(ours.interaction_cst, list | tuple):
        index_of = {name: j for j, name in enumerate(schema.names or ())}
        changes["interaction_cst"] = [
            [index_of.get(item, item) for item in group] for group in ours.interaction_cst
        ]
    return changes


def _our_params(theirs: Any) -> Fields:
    if not isinstance(theirs.loss, BaseLoss):
        return {}
    name = our_loss(theirs, theirs.loss)
    if name == "tweedie":
        return {"loss": name, "power": theirs.loss.closs.power}
    if name == "quantile":
        return {"loss": name, "quantile": theirs.loss.closs.quantile}
    return {"loss": name}


def _their_state(ours: Any, theirs: Any) -> Fields:
    columns = their_columns(ours)
    n_outputs = ours.n_trees_per_iteration_
    predictors = []
    for iteration, learning_rate in enumerate(ours._learning_rates):
        members = ours._trees[iteration * n_outputs : (iteration + 1) * n_outputs]
        predictors.append([_their_predictor(m.tree_, learning_rate, columns) for m in members])
    return {
        **their_preprocessing(ours, theirs, columns),
        "_baseline_prediction": ours._baseline[None],
        "_predictors": predictors,
        "_loss": their_loss(ours, ours._loss_name),
    }


def _our_state(theirs: Any, ours: Any) -> Fields:
    columns, schema = our_columns(theirs)
    attributes = {"n_outputs_": 1, "_features_with_missing": []}
    prototype = new_member(DecisionTreeRegressor, attributes, schema)
    trees = [_our_tree(theirs, tree, columns) for trees in theirs._predictors for tree in trees]
    return {
        **our_booster_state(theirs, theirs.n_iter_),
        "schema": schema.to_json(),
        "_baseline": theirs._baseline_prediction[0],
        "_trees": [fresh(set_tree(seeded_copy(prototype, 0), tree)) for tree in trees],
        "do_early_stopping_": bool(theirs.do_early_stopping_),
        "_other_validation_scores": [],
        "_n_rounds_on_other_rows": 0,
    }


CONVERSIONS = dict.fromkeys(
    ("HistGradientBoostingClassifier", "HistGradientBoostingRegressor"),
    Conversion(
        same=("do_early_stopping_", "n_trees_per_iteration_", "train_score_", "validation_score_"),
        their_state=_their_state,
        our_state=_our_state,
        their_params=_their_params,
        our_params=_our_params,
        training_only=TRAINING_ONLY,
        takes_categories=True,
    ),
)
