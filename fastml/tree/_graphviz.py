"""Trees as Graphviz source."""

import html
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from fastml._base import params
from fastml.tree._boxes import RULES, TRUNCATED_COLOUR, Box, boxes_of


def _quoted(*lines: str) -> str:
    """Return a Graphviz string, in which backslashes, quotes and entities would all be read."""
    escaped = (s.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for s in lines)
    return '"' + "\\n".join(escaped) + '"'


def _node_statement(box: Box, filled: bool, as_html: bool) -> str:
    if as_html:
        escaped = (html.escape(line).replace(" &lt;= ", " &le; ") for line in box.lines)
        label = f"<{'<br/>'.join(escaped)}>"
    else:
        label = _quoted(*box.lines)
    fill = f', fillcolor="{box.colour}"' if filled else ""
    return f"{box.visit.number} [label={label}{fill}] ;"


def _edge_statement(box: Box, rotate: bool) -> str:
    """Return the arrow to a box from its parent."""
    label = box.edge_label
    attributes = ""
    if label in ("True", "False"):
        if box.colour != TRUNCATED_COLOUR:
            angle = 45 if (label == "True") != rotate else -45
            attributes = f' [labeldistance=2.5, labelangle={angle}, headlabel="{label}"]'
    elif label:
        attributes = f" [label={_quoted(label)}]"
    return f"{box.visit.parent} -> {box.visit.number}{attributes} ;"


def export_graphviz(
    decision_tree: Any,
    out_file: Any = None,
    *,
    tree_index: int = 0,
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
    decision_tree : estimator
        Any fitted tree or gradient booster, of fastml or of scikit-learn. A booster's leaves are
        shown times the learning rate, and those of its first round plus the baseline. So the values
        of a sample's leaves add up to its raw prediction.
    out_file : path or text file, default=None
        Where to write, in UTF-8. None returns the text.
    tree_index : int, default=0
        Which of a booster's trees to draw. They are numbered round by round, and within a round by
        class.
    max_depth : int, default=None
        Deeper nodes are left out. None draws all.
    feature_names : array-like of shape (n_features,), default=None
        Names to use in place of those of the training data.
    class_names : array-like of shape (n_classes,) or bool, default=None
        Show each node's class: by these names, in the order of `classes_`, or if True by its label.
    label : {"all", "root", "none"}, default="all"
        The nodes whose statistics are named.
    filled : bool, default=False
        Colour the boxes by class or value.
    leaves_parallel : bool, default=False
        Put all the leaves on one level.
    impurity : bool, default=True
        Show each node's impurity or, for a booster, each split's gain.
    node_ids : bool, default=False
        Show each node's number.
    proportion : bool, default=False
        Show percentages of the samples and fractions of the classes, in place of counts.
    rotate : bool, default=False
        Grow from left to right.
    rounded : bool, default=False
        Round the corners of the boxes.
    special_characters : bool, default=False
        Write labels as HTML, with ≤ for <=.
    precision : int or None, default=3
        The digits after the point. None writes every number exactly.
    fontname : str, default="helvetica"
        The font.

    Returns
    -------
    str or None
        The source, if there is no `out_file`.

    Examples
    --------
    >>> from fastml.tree import DecisionTreeClassifier, export_graphviz
    >>> model = DecisionTreeClassifier().fit([[1], [2]], ["no", "yes"])
    >>> export_graphviz(model).splitlines()[0]
    'digraph Tree {'
    """
    options = dict(locals())
    params.check_params("export_graphviz", RULES, options)
    font = _quoted(fontname)
    styles = ", ".join(name for name in ("filled", "rounded") if options[name])
    style = f'style="{styles}", color="black", ' if styles else ""
    statements = ["digraph Tree {", f"node [shape=box, {style}fontname={font}] ;"]
    if leaves_parallel:
        statements.append("graph [ranksep=equally, splines=polyline] ;")
    statements.append(f"edge [fontname={font}] ;")
    if rotate:
        statements.append("rankdir=LR ;")
    levels = defaultdict(list)
    for box in boxes_of(decision_tree, options):
        statements.append(_node_statement(box, filled, special_characters))
        if box.visit.depth > 0:
            statements.append(_edge_statement(box, rotate))
        levels[np.inf if box.is_terminal else box.visit.depth].append(str(box.visit.number))
    if leaves_parallel:
        statements += [f"{{rank=same ; {'; '.join(levels[depth])}}} ;" for depth in sorted(levels)]
    source = "\n".join([*statements, "}"])
    if isinstance(out_file, str | os.PathLike):
        Path(out_file).write_text(source, "utf-8")
    elif out_file is not None:
        out_file.write(source)
    return source if out_file is None else None
