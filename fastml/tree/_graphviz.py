"""Trees as Graphviz source."""

import html
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from fastml._base import params
from fastml.tree._boxes import LEFT_OUT, RULES, boxes_of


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
    for step, lines, colour, edge, is_end in boxes_of(decision_tree, options):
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
