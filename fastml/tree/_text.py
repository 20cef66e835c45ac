"""Trees as indented text, and as rules."""

from typing import Any

import numpy as np

from fastml._base import params
from fastml.tree._outline import Condition, Outline
from fastml_kernels.tree.structure import depths

RULES = {
    "max_depth": params.integer(0) | params.NONE,
    "spacing": params.integer(1),
    "decimals": params.integer(0) | params.NONE,
    "show_weights": params.BOOLEAN,
}


def _formatter(decimals: int | None) -> Any:
    return repr if decimals is None else f"{{:.{decimals}f}}".format


def _listed(values: Any, number: Any) -> str:
    return f"[{', '.join(map(number, values.tolist()))}]"


def export_text(
    decision_tree: Any,
    *,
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
        Any fitted tree of `fastml.tree`.
    feature_names, class_names : array-like, default=None
        Names to use in place of the data's own.
    max_depth : int or None, default=10
        Deeper splits are left out.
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
    outline = Outline(decision_tree, feature_names, class_names, "feature_{}")
    nodes, number, lines = outline.nodes, _formatter(decimals), []
    deepest, levels = np.inf if max_depth is None else max_depth + 1, depths(nodes.parents)
    lowest = levels.tolist()
    for node in range(len(lowest) - 1, 0, -1):
        lowest[nodes.parents[node]] = max(lowest[nodes.parents[node]], lowest[node])

    def write(depth: int, text: str) -> None:
        lines.append(f"{('|' + ' ' * spacing) * depth}|{'-' * spacing} {text}\n")

    for step in outline.walk(deepest):
        values = nodes.values[step.node]
        if step.depth:
            write(step.depth - 1, outline.words(step.condition, number, "> "))
        if step.is_leaf and outline.is_classifier:
            weights = _listed(values * nodes.weights[step.node] * (not step.is_empty), number)
            write(
                step.depth,
                f"weights: {weights} " * show_weights + f"class: {outline.label(step.node)}",
            )
        elif step.is_leaf:
            write(step.depth, f"value: {_listed(values, number)}")
        elif step.depth == deepest:
            write(step.depth, f"truncated branch of depth {lowest[step.node] - step.depth + 1}")
    return "".join(lines)


def export_rules(
    decision_tree: Any,
    *,
    feature_names: Any = None,
    class_names: Any = None,
    decimals: int | None = None,
) -> str:
    """Return one if-then rule for each leaf, a line each. A row meets exactly one of them.

    A rule has one condition for each column that it tests. Missing values are named in the columns
    that had some in training. In ID3 and C4.5, a missing or unseen value meets a share of several.

    Parameters
    ----------
    decision_tree, feature_names, class_names
        As in `export_text`.
    decimals : int, default=None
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
    outline = Outline(decision_tree, feature_names, class_names, "feature_{}")
    number, lines = _formatter(decimals), []
    path: list[dict[int, Condition]] = []
    for step in outline.walk():
        del path[step.depth :]
        path.append(held := dict(path[-1]) if path else {})
        if new := step.condition:
            held[new.column] = held[new.column] & new if new.column in held else new
        if step.is_leaf:
            values = outline.nodes.values[step.node]
            outcome = _listed(values, number) if len(values) > 1 else number(float(values[0]))
            outcome = outline.label(step.node) if outline.is_classifier else outcome
            conditions = " and ".join(outline.words(c, number) for c in held.values()) or "true"
            lines.append(f"if {conditions} then {outcome}\n")
    return "".join(lines)
