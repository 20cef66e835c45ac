"""Trees as indented text, and as rules."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastml._base import params
from fastml.tree._boosted import count_trees
from fastml.tree._outline import Condition, NumberFormat, Outline, as_ours
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.tree.structure import depths

RULES = {
    "tree_index": params.integer(0) | params.NONE,
    "max_depth": params.integer(0) | params.NONE,
    "spacing": params.integer(1),
    "decimals": params.integer(0) | params.NONE,
    "show_weights": params.BOOLEAN,
}


def _formatter(decimals: int | None) -> NumberFormat:
    return repr if decimals is None else f"{{:.{decimals}f}}".format


def _listed(values: Floats, format_number: NumberFormat) -> str:
    return f"[{', '.join(map(format_number, values.tolist()))}]"


def _subtree_depths(parents: Ints) -> list[int]:
    """Return the depth of the deepest leaf below each node."""
    deepest = depths(parents).tolist()
    for node in range(len(deepest) - 1, 0, -1):
        deepest[parents[node]] = max(deepest[parents[node]], deepest[node])
    return deepest


def _outlines(
    model: Any, tree_index: int | None, feature_names: Any, class_names: Any
) -> Iterator[Outline]:
    model = as_ours(model)
    for index in range(count_trees(model)) if tree_index is None else [tree_index]:
        yield Outline(model, index, feature_names, class_names, "feature_{}")


def _indented_lines(
    outline: Outline,
    max_depth: int | None,
    spacing: int,
    format_number: NumberFormat,
    show_weights: bool,
) -> Iterator[str]:
    nodes = outline.nodes
    truncated_depth = np.inf if max_depth is None else max_depth + 1
    subtree_depths = _subtree_depths(nodes.parents)

    def line(depth: int, text: str) -> str:
        return f"{('|' + ' ' * spacing) * depth}|{'-' * spacing} {text}"

    if outline.is_boosted:
        yield outline.heading
    for visit in outline.preorder(truncated_depth):
        values = nodes.values[visit.node]
        if visit.depth > 0:
            yield line(visit.depth - 1, outline.describe(visit.condition, format_number, "> "))
        if visit.is_leaf and outline.is_classifier:
            text = f"class: {outline.label(visit.node)}"
            if show_weights:
                weight = 0 if visit.is_empty else nodes.weights[visit.node]
                text = f"weights: {_listed(values * weight, format_number)} {text}"
            yield line(visit.depth, text)
        elif visit.is_leaf:
            yield line(visit.depth, f"value: {_listed(values, format_number)}")
        elif visit.depth == truncated_depth:
            n_levels = subtree_depths[visit.node] - visit.depth + 1
            yield line(visit.depth, f"truncated branch of depth {n_levels}")


def export_text(
    decision_tree: Any,
    *,
    tree_index: int | None = None,
    feature_names: Any = None,
    class_names: Any = None,
    max_depth: int | None = 10,
    spacing: int = 3,
    decimals: int | None = 2,
    show_weights: bool = False,
) -> str:
    """Return a tree as indented text, with a line for each branch and leaf.

    Parameters
    ----------
    decision_tree : estimator
        Any fitted tree or gradient booster, of fastml or of scikit-learn. A booster's leaves are
        shown times the learning rate, and those of its first round plus the baseline. So the values
        of a sample's leaves add up to its raw prediction.
    tree_index : int, default=None
        Which of a booster's trees to show. They are numbered round by round, and within a round by
        class. None shows all.
    feature_names : array-like of shape (n_features,), default=None
        Names to use in place of those of the training data.
    class_names : array-like of shape (n_classes,), default=None
        Names to use in place of the labels, in the order of `classes_`.
    max_depth : int or None, default=10
        Deeper splits are left out. None shows all.
    spacing : int, default=3
        The width of a level.
    decimals : int or None, default=2
        The digits after the point. None writes every number exactly.
    show_weights : bool, default=False
        Show each leaf's weight of each class.

    Examples
    --------
    >>> from fastml.tree import DecisionTreeClassifier, export_text
    >>> model = DecisionTreeClassifier().fit([[1], [2]], ["no", "yes"])
    >>> print(export_text(model, feature_names=["age"]), end="")
    |--- age <= 1.50
    |   |--- class: no
    |--- age >  1.50
    |   |--- class: yes
    """
    params.check_params("export_text", RULES, locals())
    return "".join(
        f"{line}\n"
        for outline in _outlines(decision_tree, tree_index, feature_names, class_names)
        for line in _indented_lines(outline, max_depth, spacing, _formatter(decimals), show_weights)
    )


def _rule_lines(outline: Outline, format_number: NumberFormat) -> Iterator[str]:
    if outline.is_boosted:
        yield outline.heading
    path: list[dict[int, Condition]] = []  # for each depth: the conditions so far, by feature
    for visit in outline.preorder():
        del path[visit.depth :]
        conditions = {}
        if visit.depth > 0:
            conditions = dict(path[-1])
            condition = visit.condition
            if condition.feature in conditions:
                condition = conditions[condition.feature] & condition
            conditions[condition.feature] = condition
        path.append(conditions)
        if not visit.is_leaf:
            continue
        values = outline.nodes.values[visit.node]
        if outline.is_classifier:
            outcome = outline.label(visit.node)
        elif len(values) > 1:
            outcome = _listed(values, format_number)
        else:
            outcome = format_number(float(values[0]))
        premise = " and ".join(outline.describe(c, format_number) for c in conditions.values())
        yield f"if {premise or 'true'} then {outcome}"


def export_rules(
    decision_tree: Any,
    *,
    tree_index: int | None = None,
    feature_names: Any = None,
    class_names: Any = None,
    decimals: int | None = None,
) -> str:
    """Return one if-then rule for each leaf, a line each. A sample meets exactly one of them.

    A rule has one condition for each feature that it tests. Missing values are named for the
    features that had some in training. In ID3 and C4.5, a sample with a missing or unseen value is
    divided among several rules. Each of a booster's trees has a heading, and then its own rules.

    Parameters
    ----------
    decision_tree : estimator
        Any fitted tree or gradient booster, of fastml or of scikit-learn. A booster's leaves are
        shown times the learning rate, and those of its first round plus the baseline. So the values
        of a sample's leaves add up to its raw prediction.
    tree_index : int, default=None
        Which of a booster's trees to show. They are numbered round by round, and within a round by
        class. None shows all.
    feature_names : array-like of shape (n_features,), default=None
        Names to use in place of those of the training data.
    class_names : array-like of shape (n_classes,), default=None
        Names to use in place of the labels, in the order of `classes_`.
    decimals : int or None, default=None
        The digits after the point. None writes every number exactly.

    Examples
    --------
    >>> from fastml.tree import DecisionTreeClassifier, export_rules
    >>> model = DecisionTreeClassifier().fit([[1], [2], [3]], ["no", "yes", "no"])
    >>> print(export_rules(model, feature_names=["age"]), end="")
    if age <= 1.5 then no
    if 1.5 < age <= 2.5 then yes
    if age > 2.5 then no
    """
    params.check_params("export_rules", RULES, locals())
    return "".join(
        f"{line}\n"
        for outline in _outlines(decision_tree, tree_index, feature_names, class_names)
        for line in _rule_lines(outline, _formatter(decimals))
    )
