"""Trees as Graphviz source, and as Matplotlib figures."""

import colorsys
import html
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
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


class _Box(NamedTuple):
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


def _boxes(model: Any, options: Mapping[str, Any]) -> Iterator[_Box]:
    names, precision, as_shares = (
        options["class_names"],
        options["precision"],
        options["proportion"],
    )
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
            yield _Box(step, ["(...)"], LEFT_OUT, edge.strip(), True)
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
        yield _Box(step, lines, colours[node], edge.strip(), step.is_leaf)


def _quoted(*lines: str) -> str:
    """Return a Graphviz string, in which backslashes, quotes and entities would all be read."""
    escaped = (s.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for s in lines)
    return '"' + "\\n".join(escaped) + '"'


def export_graphviz(
    decision_tree: Any,
    out_file: Any = None,
    *,
    max_depth: int | None = None,
    feature_names: Any = None,
    class_names: Any = None,
    label: str = "all",
    filled: bool = False,
    leaves_parallel: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rotate: bool = False,
    rounded: bool = False,
    special_characters: bool = False,
    precision: int | None = 3,
    fontname: str = "helvetica",
) -> str | None:
    """Return a tree in Graphviz's DOT language, or write it to a file.

    Parameters
    ----------
    decision_tree, feature_names
        As in `export_text`.
    out_file : path or text file, default=None
        Where to write, in UTF-8. None returns the text.
    max_depth : int, default=None
        Deeper nodes are left out.
    class_names : array-like or bool, default=None
        Show each node's class: by these names or, if True, by its label.
    label : {"all", "root", "none"}, default="all"
        The nodes whose figures are named.
    filled, rounded : bool, default=False
        Colour the boxes by class or value, and round their corners.
    leaves_parallel, rotate : bool, default=False
        Put all the leaves on one level, and grow from left to right.
    impurity, node_ids, proportion : bool, default=True, False and False
        Show impurities, nodes' numbers, and shares in place of counts.
    special_characters : bool, default=False
        Write labels as HTML, with ≤ for <=.
    precision : int or None, default=3
        The digits after the point. None writes every number exactly.
    fontname : str, default="helvetica"
        The font.

    Examples
    --------
    >>> from fastml.tree import DecisionTreeClassifier, export_graphviz
    >>> model = DecisionTreeClassifier().fit([[1], [2]], ["no", "yes"])
    >>> export_graphviz(model).splitlines()[0]
    'digraph Tree {'
    """
    params.check_params("export_graphviz", RULES, options := dict(locals()))
    styles, font = ", ".join(["filled"] * filled + ["rounded"] * rounded), _quoted(fontname)
    style = f'style="{styles}", color="black", ' * bool(styles)
    out = ["digraph Tree {", f"node [shape=box, {style}fontname={font}] ;"]
    out += ["graph [ranksep=equally, splines=polyline] ;"] * leaves_parallel
    out += [f"edge [fontname={font}] ;", *["rankdir=LR ;"] * rotate]
    levels = defaultdict(list)
    for step, lines, colour, edge, is_end in _boxes(decision_tree, options):
        text = _quoted(*lines)
        if special_characters:
            escaped = (html.escape(line).replace(" &lt;= ", " &le; ") for line in lines)
            text = f"<{'<br/>'.join(escaped)}>"
        fill = f', fillcolor="{colour}"' * filled
        out.append(f"{step.number} [label={text}{fill}] ;")
        if edge in ("True", "False"):
            angle = 45 if (edge == "True") != rotate else -45
            edge = f' [labeldistance=2.5, labelangle={angle}, headlabel="{edge}"]' * (
                colour != LEFT_OUT
            )
        elif edge:
            edge = f" [label={_quoted(edge)}]"
        out += [f"{step.parent} -> {step.number}{edge} ;"] * bool(step.depth)
        levels[np.inf if is_end else step.depth].append(str(step.number))
    if leaves_parallel:
        out += [f"{{rank=same ; {'; '.join(levels[depth])}}} ;" for depth in sorted(levels)]
    source = "\n".join([*out, "}"])
    if isinstance(out_file, str | os.PathLike):
        Path(out_file).write_text(source, "utf-8")
    elif out_file is not None:
        out_file.write(source)
    return source if out_file is None else None


def _across(boxes: list[_Box]) -> dict[int, float]:
    """Return each box's place from 0 to 1: the ends evenly, and a parent amid its children."""
    ends = [box.step.number for box in boxes if box.is_end]
    places = {number: (i + 0.5) / len(ends) for i, number in enumerate(ends)}
    below: dict[int, list[float]] = defaultdict(list)
    for step, *_ in reversed(boxes):
        if children := below[step.number]:
            places[step.number] = (children[0] + children[-1]) / 2
        below[step.parent].append(places[step.number])
    return places


def plot_tree(
    decision_tree: Any,
    *,
    max_depth: int | None = None,
    feature_names: Any = None,
    class_names: Any = None,
    label: str = "all",
    filled: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rounded: bool = False,
    precision: int | None = 3,
    ax: Any = None,
    fontsize: float | None = None,
) -> list[Any]:
    """Draw a tree with Matplotlib, which the extra `plot` installs. Return the annotations.

    Parameters
    ----------
    decision_tree, max_depth, feature_names, class_names, label, filled, impurity
        As in `export_graphviz`.
    node_ids, proportion, rounded, precision
        As in `export_graphviz`.
    ax : matplotlib.axes.Axes, default=None
        Where to draw, after clearing it. None is the current axes.
    fontsize : float, default=None
        None fits the boxes to the axes.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastml.tree import DecisionTreeClassifier, plot_tree
    >>> model = DecisionTreeClassifier().fit([[1], [2]], ["no", "yes"])
    >>> plot_tree(model, ax=Figure().subplots())[0].get_text().splitlines()[0]
    'x[0] <= 1.5'
    """
    params.check_params("plot_tree", RULES, options := dict(locals()))
    boxes = list(_boxes(decision_tree, options))
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.gca()
    ax.clear()
    ax.set_axis_off()
    across, n_levels = _across(boxes), 1 + max(box.step.depth for box in boxes)
    width, height = ax.get_window_extent().size * 72 / ax.figure.dpi
    n_letters = max(len(line) for box in boxes for line in box.lines) * sum(b.is_end for b in boxes)
    n_lines = (max(len(box.lines) for box in boxes) + 2) * n_levels
    # A letter is about 0.62 of the font's size wide, and a line 1.25 high.
    size = fontsize or max(1, min(width / n_letters / 0.62, height / n_lines / 1.25, 20))
    style = {"ha": "center", "va": "center", "fontsize": size, "parse_math": False, "usetex": False}
    drawn = []
    for step, lines, colour, edge, _ in boxes:
        x, y = across[step.number], 1 - (step.depth + 0.5) / n_levels
        if step.depth:
            ax.plot(
                [across[step.parent], x], [y + 1 / n_levels, y], color="black", lw=0.8, zorder=1
            )
        frame = {"fc": colour if filled else "white", "boxstyle": "round" if rounded else "square"}
        drawn.append(ax.annotate("\n".join(lines), (x, y), bbox=frame, **style))
        if edge:
            middle = (across[step.parent] + x) / 2, y + 0.5 / n_levels
            drawn.append(
                ax.annotate(edge, middle, bbox={"fc": "white", "ec": "none", "pad": 1}, **style)
            )
    ax.set(xlim=(0, 1), ylim=(0, 1))
    return drawn
