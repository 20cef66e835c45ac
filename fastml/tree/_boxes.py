"""The text and colour of each node, for any drawing of a tree."""

import colorsys
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastml._base import params
from fastml.tree._outline import NumberFormat, Outline, Visit, as_ours

RULES = {
    "tree_index": params.integer(0),
    "max_depth": params.integer(0) | params.NONE,
    "label": params.one_of("all", "root", "none"),
    "precision": params.integer(0) | params.NONE,
    "fontname": params.instance(str, "a str"),
    "fontsize": params.real(0, ends="()") | params.NONE,
    **dict.fromkeys(("filled", "leaves_parallel", "impurity", "node_ids"), params.BOOLEAN),
    **dict.fromkeys(("proportion", "rotate", "rounded", "special_characters"), params.BOOLEAN),
}
TRUNCATED_COLOUR = "#C0C0C0"


class Box(NamedTuple):
    """A node as it is drawn."""

    visit: Visit
    lines: list[str]
    colour: str
    edge_label: str  # on the arrow from its parent
    is_terminal: bool  # a leaf, or a subtree that `max_depth` leaves out


def _colours(outline: Outline) -> list[str]:
    """Return each node's colour: its class's hue, as strong as its lead over the second class.

    For regression the strength follows the value, and for several outputs the purity.
    """
    values = outline.nodes.values
    if len(outline.classes) == 1:
        ascending = np.sort(np.column_stack([np.zeros(len(values)), values]), axis=1)
        first, second = ascending[:, -1], ascending[:, -2]
        hues = values.argmax(axis=1) / values.shape[1]
        strengths = (first - second) / (1 - second)
    else:
        amounts = values[:, 0] if values.shape[1] == 1 else -outline.nodes.impurities
        hues = np.zeros(len(values))
        strengths = (amounts - amounts.min()) / (np.ptp(amounts) or 1)
    full = np.array([colorsys.hsv_to_rgb((hue + 25 / 360) % 1, 0.75, 0.9) for hue in hues])
    mixed = (255 - strengths[:, None] * (255 - np.floor(255 * full))).round().astype(int)
    return ["#{:02x}{:02x}{:02x}".format(*rgb) for rgb in mixed]


def _rounded(value: float, precision: int | None) -> str:
    return repr(float(value) if precision is None else round(float(value), precision))


def _edge_label(outline: Outline, visit: Visit, format_number: NumberFormat) -> str:
    """Return a multiway branch's condition, or "True" and "False" below a binary root."""
    if outline.is_multiway and visit.depth > 0:
        name = outline.feature_name(visit.condition.feature)
        return outline.describe(visit.condition, format_number).removeprefix(name).strip()
    if visit.depth == 1:
        return "True" if visit.node == 1 else "False"
    return ""


def _split_lines(outline: Outline, visit: Visit, format_number: NumberFormat) -> list[str]:
    """Return the feature of a multiway split, or the condition of a binary split's left branch."""
    condition, _ = outline.branches(visit.node)[0]
    if outline.is_multiway:
        return [outline.feature_name(condition.feature)]
    if outline.is_boosted:  # a line of their own keeps the boxes narrow
        known = outline.describe(condition._replace(includes_missing=False), format_number)
        return [known, f"{condition.includes_missing} if missing"]
    return [outline.describe(condition, format_number)]


def _statistics(
    outline: Outline, visit: Visit, options: Mapping[str, Any], format_number: NumberFormat
) -> dict[str, str]:
    """Return the text of a node's impurity, number of samples and value, by their names."""
    nodes = outline.nodes
    impurity = n_samples = weight = 0.0
    if not visit.is_empty:
        impurity = nodes.impurities[visit.node]
        n_samples = nodes.n_samples[visit.node]
        weight = nodes.weights[visit.node]

    statistics = {}
    if options["impurity"] and not outline.is_boosted:
        statistics[outline.model._criterion] = format_number(impurity)
    elif options["impurity"] and not visit.is_leaf:
        statistics["gain"] = format_number(outline.gains[visit.node])
    if options["proportion"]:
        statistics["samples"] = f"{100 * n_samples / nodes.n_samples[0]:.1f}%"
    else:
        statistics["samples"] = format_number(n_samples).removesuffix(".0")
    if outline.is_classifier and not options["proportion"]:
        texts = [format_number(p * weight) for p in nodes.values[visit.node]]
        if all(text.endswith(".0") for text in texts):
            texts = [text.removesuffix(".0") for text in texts]
    else:
        texts = [format_number(value) for value in nodes.values[visit.node]]
    is_list = outline.is_classifier or len(texts) > 1
    statistics["value"] = f"[{', '.join(texts)}]" if is_list else texts[0]
    return statistics


def boxes_of(model: Any, options: Mapping[str, Any], labels_leaves: bool = False) -> Iterator[Box]:
    """Yield the boxes in preorder, under the options of `export_graphviz` or `plot_tree`.

    With `labels_leaves`, a classifier's leaves show their class whatever `class_names` is.
    """
    class_names = options["class_names"]
    labels_all = class_names is not None
    if isinstance(class_names, bool | np.bool_):
        labels_all, class_names = bool(class_names), None
    model = as_ours(model)
    outline = Outline(model, options["tree_index"], options["feature_names"], class_names, "x[{}]")
    colours = _colours(outline)
    truncated_depth = np.inf if options["max_depth"] is None else options["max_depth"] + 1
    format_number = functools.partial(_rounded, precision=options["precision"])

    for visit in outline.preorder(truncated_depth):
        edge_label = _edge_label(outline, visit, format_number)
        if visit.depth == truncated_depth:
            yield Box(visit, ["(...)"], TRUNCATED_COLOUR, edge_label, is_terminal=True)
            continue
        shows_names = options["label"] == "all" or (options["label"] == "root" and not visit.depth)
        lines = [outline.heading] if outline.is_boosted and not visit.depth else []
        if options["node_ids"]:
            lines.append(f"node #{visit.number}" if shows_names else f"#{visit.number}")
        if not visit.is_leaf:
            lines += _split_lines(outline, visit, format_number)
        statistics = _statistics(outline, visit, options, format_number)
        if outline.is_classifier and (labels_all or (labels_leaves and visit.is_leaf)):
            statistics["class"] = outline.label(visit.node)
        lines += [f"{name} = {text}" if shows_names else text for name, text in statistics.items()]
        yield Box(visit, lines, colours[visit.node], edge_label, is_terminal=visit.is_leaf)
