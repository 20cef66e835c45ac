"""The exporters of single trees and of forests."""

from typing import Any

import numpy as np

from fastml._onnx.answers import Answers, exports, label_array, labels_of, refuse
from fastml._onnx.functions import column_stack, flat_if_single, hstack, where
from fastml._onnx.graph import TEXT, Tensor
from fastml._onnx.tables import Table, conformed
from fastml._onnx.tree_ensemble import sum_of_values
from fastml.ensemble._forest import Forest
from fastml.tree._cart import Cart
from fastml.tree._multiway import MultiwayTreeModel
from fastml.tree._oblique import ObliqueTreeClassifier
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.tree.structure import depths


def by_output_probabilities(
    model: Any, class_lists: list[np.ndarray], probabilities: list[Tensor]
) -> Answers:
    """Return the answers of a classifier of one target or several, given each one's classes."""
    if len(class_lists) == 1:
        labels = labels_of(model, probabilities[0].argmax(), class_lists[0])
        return {"predict": labels, "predict_proba": probabilities[0]}
    if len({label_array(model, classes).dtype == TEXT for classes in class_lists}) > 1:
        advice = "Use labels that are all text or all numbers."
        refuse(model, "some of its targets are text, and some are numbers", advice)
    first_codes = np.cumsum([0, *map(len, class_lists[:-1])])
    codes = column_stack(each.argmax() for each in probabilities) + first_codes
    labels = labels_of(model, codes, np.concatenate(class_lists))
    return {"predict": labels, "predict_proba": probabilities}


def by_values(model: Any, values: Tensor) -> Answers:
    """Return the answers of a tree model, given what its `_values` would be."""
    if not model._class_lists:
        return {"predict": flat_if_single(values, model.n_outputs_)}
    columns = np.split(np.arange(model._class_ends[-1]), model._class_ends[:-1])
    probabilities = [values] if len(columns) == 1 else [values.take(c, axis=1) for c in columns]
    return by_output_probabilities(model, model._class_lists, probabilities)


def sum_over_members(ensemble: Any, table: Table, values: Floats) -> Tensor:
    """Return the sum of each sample's leaves' values, in an ensemble whose trees are fused."""
    trees = [member._get_tree() for member in ensemble.estimators_]
    return sum_of_values(conformed(ensemble, table), trees, values, ensemble._member_columns())


@exports(Forest)
def committee_of_trees(model: Any, table: Table) -> Answers:
    """Export a forest, or bagged trees."""
    votes = model._leaf_values()
    sums = sum_over_members(model, table, model._predictor().values if votes is None else votes)
    return by_values(model, sums / len(model.estimators_))


@exports(Cart)
def _cart(model: Any, table: Table) -> Answers:
    tree = model._get_tree()
    return by_values(model, sum_of_values(conformed(model, table), [tree], tree.values))


@exports(ObliqueTreeClassifier)
def _oblique(model: Any, table: Table) -> Answers:
    """The projection on each direction is one more feature."""
    tree, directions = model._get_tree()

    def of_block(X: Tensor) -> Tensor:
        if directions.features.size:
            terms = (X.take(directions.features, axis=1) - directions.centres) * directions.coef
            X = hstack([X, where(terms.is_nan(), 0, terms).sum(axis=2)])
        return sum_of_values(X, [tree], tree.values)

    X = conformed(model, table)
    return by_values(model, X.graph.by_blocks(of_block, X, directions.features.size))


@exports(MultiwayTreeModel)
def _multiway(model: Any, table: Table) -> Answers:
    """A missing value divides a sample among the children, so each node gets a fraction of it."""
    tree = model._get_tree()
    nodes, linked = tree.nodes, model._linked_tree
    parents = np.maximum(0, nodes.parents)
    is_root = nodes.parents < 0
    thresholds = tree.thresholds[parents]
    is_categorical = np.isnan(thresholds)

    def of_block(X: Tensor) -> Tensor:
        x = X.take(np.maximum(0, tree.features[parents]), axis=1)  # what each node's parent tests
        is_missing = x.is_nan() | ((x < 0) & is_categorical)
        branches = where(is_missing.like(is_categorical), x, (x > thresholds).astype(float))
        is_taken = branches.equals(tree.branches).astype(float)
        fractions = where(is_missing, nodes.weights / nodes.weights[parents], is_taken)
        fractions = where(is_missing.like(is_root), 1, fractions)

        # A sample stops at a node if it enters none of the children.
        is_entered = (fractions > 0).astype(float)
        counts = is_entered.take(np.append(0, linked.children), axis=1).cumsum(axis=1)
        stops = counts.take(linked.starts[1:], axis=1).equals(
            counts.take(linked.starts[:-1], axis=1)
        )

        # Each step doubles the number of ancestors whose fractions are in the product.
        ancestors = parents
        for _ in range(int(depths(nodes.parents).max()).bit_length()):
            fractions = fractions * fractions.take(ancestors, axis=1)
            ancestors = ancestors[ancestors]
        return where(stops, fractions, 0) @ nodes.values

    X = conformed(model, table)
    return by_values(model, X.graph.by_blocks(of_block, X, len(parents)))
