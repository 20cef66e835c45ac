"""A gradient booster's trees, as the terms of the sum that is its raw prediction."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from fastml_kernels.tree.structure import Tree


def is_booster(model: Any) -> bool:
    """Return whether this is one of fastml's gradient boosters, fitted or not."""
    return "_learning_rates" in getattr(model, "_state", ())


def count_trees(model: Any) -> int:
    """Return the number of a fitted booster's trees, or 1 for any other model."""
    if not is_booster(model):
        return 1
    check_is_fitted(model)
    return len(model._trees)


def shrunk_tree(booster: Any, index: int) -> Tree:
    """Return a tree with the values that it adds. Those of the first round include the baseline.

    It stores no values for its splits, so that each has the mean of its leaves.
    """
    iteration, output = divmod(index, booster.n_trees_per_iteration_)
    tree: Tree = booster._trees[index]._get_tree()
    values = booster._learning_rates[iteration] * tree.values
    if iteration == 0:
        values += booster._baseline[output]
    return tree._replace(values=values, inner_values=tree.inner_values[:0])
