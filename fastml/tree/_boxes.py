"""The words and colour of each node, for any drawing of a tree."""

import colorsys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastml._base import params
from fastml.tree._outline import Outline, Step

RULES = {
    "max_depth": params.integer(0) | params.NONE,
    "label": params.one_of("all", "root", "none"),
    "precision": params.integer(0) | params.NONE,
    "fontname": params.instance(str, "a str"),
    "fontsize": params.real(0, ends="()") | params.NONE,
    **dict.fromkeys(("filled", "leaves_parallel", "impurity", "node_ids"), params.BOOLEAN),
    **dict.fromkeys(("proportion", "rotate", "rounded", "special_characters"), params.BOOLEAN),
}
LEFT_OUT = "#C0C0C0"


class Box(NamedTuple):
    """A node as it is drawn."""

    step: Step
    lines: list[str]
    colour: str
    edge: str  # the words on the arrow to it
    is_end: bool


def _colours(outline: Outline) -> list[str]:
    """Return a hue for each node's class, as strong as its lead. Else one by value or purity."""
    values, hues = outline.nodes.values, np.zeros(len(outline.nodes.values))
    if len(outline.classes) == 1:
        *_, second, first = np.sort(np.column_stack([hues, values]), axis=1).T
        hues, strengths = values.argmax(axis=1) / values.shape[1], (first - second) / (1 - second)
    else:
        amounts = values[:, 0] if values.shape[1] == 1 else -outline.nodes.impurities
        strengths = (amounts - amounts.min()) / (np.ptp(amounts) or 1)
    full = np.array([colorsys.hsv_to_rgb((hue + 25 / 360) % 1, 0.75, 0.9) for hue in hues])
    mixed = (255 - strengths[:, None] * (255 - np.floor(255 * full))).round().astype(int)
    return ["#{:02x}{:02x}{:02x}".format(*rgb) for rgb in mixed]


def boxes_of(model: Any, options: Mapping[str, Any]) -> Iterator[Box]:
    """Yield the boxes in preorder, under the options of `export_graphviz` or `plot_tree`."""
    names, precision = options["class_names"], options["precision"]
    as_shares = options["proportion"]
    is_flag = isinstance(names, bool | np.bool_)
    outline = Outline(model, options["feature_names"], None if is_flag else names, "x[{}]")
    nodes, colours = outline.nodes, _colours(outline)
    deepest = np.inf if options["max_depth"] is None else options["max_depth"] + 1

    def number(value: float) -> str:
        return repr(float(value) if precision is None else round(float(value), precision))

    for step in outline.walk(deepest):
        node, edge, share = step.node, "", not step.is_empty
        if outline.is_multiway and step.depth:
            edge = outline.words(step.condition, number).removeprefix(
                outline.names[step.condition.column]
            )
        elif step.depth == 1:
            edge = str(node == 1)
        if step.depth == deepest:
            yield Box(step, ["(...)"], LEFT_OUT, edge.strip(), True)
            continue
        figures = {}
        if options["impurity"]:
            figures[model._criterion] = number(nodes.impurities[node] * share)
        size, values = nodes.sizes[node] * share, nodes.values[node]
        figures["samples"] = (
            f"{100 * size / nodes.sizes[0]:.1f}%" if as_shares else number(size).removesuffix(".0")
        )
        if outline.is_classifier and not as_shares:
            values = values * nodes.weights[node] * share
        texts = [number(value) for value in values]
        if outline.is_classifier and not as_shares and all(t.endswith(".0") for t in texts):
            texts = [text[:-2] for text in texts]
        figures["value"] = (
            f"[{', '.join(texts)}]" if outline.is_classifier or texts[1:] else texts[0]
        )
        if outline.is_classifier and names is not None and (not is_flag or names):
            figures["class"] = outline.label(node)
        is_named = options["label"] == "all" or (options["label"] == "root" and not step.depth)
        lines = [f"{'node ' * is_named}#{step.number}"] * bool(options["node_ids"])
        if not step.is_leaf:
            first = outline.branches(node)[0][0]
            lines.append(
                outline.names[first.column] if outline.is_multiway else outline.words(first, number)
            )
        lines += [f"{name} = " * is_named + text for name, text in figures.items()]
        yield Box(step, lines, colours[node], edge.strip(), step.is_leaf)
