"""Trees as Matplotlib figures."""

from collections import defaultdict
from typing import Any

from fastml._base import params
from fastml.tree._boxes import RULES, Box, boxes_of

# The approximate width of a character and height of a line, as multiples of the font size.
CHARACTER_WIDTH = 0.62
LINE_HEIGHT = 1.25
MAX_FONT_SIZE = 20
POINTS_PER_INCH = 72


def _x_positions(boxes: list[Box]) -> dict[int, float]:
    """Return each box's x in [0, 1]: evenly spaced if terminal, or else amid its children."""
    terminals = [box.visit.number for box in boxes if box.is_terminal]
    positions = {number: (i + 0.5) / len(terminals) for i, number in enumerate(terminals)}
    child_positions: dict[int, list[float]] = defaultdict(list)
    for box in reversed(boxes):
        number = box.visit.number
        if children := child_positions[number]:
            positions[number] = (children[0] + children[-1]) / 2
        child_positions[box.visit.parent].append(positions[number])
    return positions


def _fitting_font_size(boxes: list[Box], n_levels: int, ax: Any) -> float:
    """Return the size at which the boxes fit in the axes side by side."""
    width, height = ax.get_window_extent().size * POINTS_PER_INCH / ax.figure.dpi
    longest_line = max(len(line) for box in boxes for line in box.lines)
    n_characters = longest_line * sum(box.is_terminal for box in boxes)
    n_lines = (max(len(box.lines) for box in boxes) + 2) * n_levels
    size = min(width / n_characters / CHARACTER_WIDTH, height / n_lines / LINE_HEIGHT)
    return max(1, min(size, MAX_FONT_SIZE))


def plot_tree(
    decision_tree: Any,
    *,
    tree_index: int = 0,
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
    """Draw a tree with Matplotlib, which the extra ``plot`` installs.

    Parameters
    ----------
    decision_tree : estimator
        Any fitted tree or gradient booster, of fastml or of scikit-learn. A booster's leaves are
        shown times the learning rate, and those of its first round plus the baseline. So the values
        of a sample's leaves add up to its raw prediction.
    tree_index : int, default=0
        Which of a booster's trees to draw. They are numbered round by round, and within a round by
        class.
    max_depth : int, default=None
        Deeper nodes are left out. None draws all.
    feature_names : array-like of shape (n_features,), default=None
        Names to use in place of those of the training data.
    class_names : array-like of shape (n_classes,) or bool, default=None
        None shows the label of each leaf's class. True shows that of every node, and so do names,
        in the order of `classes_`. False shows none.
    label : {"all", "root", "none"}, default="all"
        The nodes whose statistics are named.
    filled : bool, default=False
        Colour the boxes by class or value.
    impurity : bool, default=True
        Show each node's impurity or, for a booster, each split's gain.
    node_ids : bool, default=False
        Show each node's number.
    proportion : bool, default=False
        Show percentages of the samples and fractions of the classes, in place of counts.
    rounded : bool, default=False
        Round the corners of the boxes.
    precision : int or None, default=3
        The digits after the point. None writes every number exactly.
    ax : matplotlib.axes.Axes, default=None
        Where to draw, after clearing it. None is the current axes.
    fontsize : float, default=None
        The size of the text in points. None fits the boxes to the axes.

    Returns
    -------
    list of matplotlib.text.Annotation
        The boxes in preorder, each followed by the label of the branch to it, if it has one.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastml.tree import DecisionTreeClassifier, plot_tree
    >>> model = DecisionTreeClassifier().fit([[1], [2]], ["no", "yes"])
    >>> root, left_leaf, *_ = plot_tree(model, ax=Figure().subplots())
    >>> root.get_text().splitlines()[0], left_leaf.get_text().splitlines()[-1]
    ('x[0] <= 1.5', 'class = no')
    """
    options = dict(locals())
    params.check_params("plot_tree", RULES, options)
    boxes = list(boxes_of(decision_tree, options, labels_leaves=class_names is None))
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.gca()
    ax.clear()
    ax.set_axis_off()
    x_positions = _x_positions(boxes)
    n_levels = 1 + max(box.visit.depth for box in boxes)
    size = fontsize or _fitting_font_size(boxes, n_levels, ax)
    style = {"ha": "center", "va": "center", "fontsize": size, "parse_math": False, "usetex": False}
    box_style = "round" if rounded else "square"
    annotations = []
    for box in boxes:
        x = x_positions[box.visit.number]
        y = 1 - (box.visit.depth + 0.5) / n_levels
        frame = {"fc": box.colour if filled else "white", "boxstyle": box_style}
        annotations.append(ax.annotate("\n".join(box.lines), (x, y), bbox=frame, **style))
        if box.visit.depth == 0:
            continue
        parent_x = x_positions[box.visit.parent]
        ax.plot([parent_x, x], [y + 1 / n_levels, y], color="black", lw=0.8, zorder=1)
        if box.edge_label:
            middle = (parent_x + x) / 2, y + 0.5 / n_levels
            background = {"fc": "white", "ec": "none", "pad": 1}
            annotations.append(ax.annotate(box.edge_label, middle, bbox=background, **style))
    ax.set(xlim=(0, 1), ylim=(0, 1))
    return annotations
