"""Trees as Matplotlib figures."""

from collections import defaultdict
from typing import Any

from fastml._base import params
from fastml.tree._boxes import RULES, Box, boxes_of


def _across(boxes: list[Box]) -> dict[int, float]:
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
    boxes = list(boxes_of(decision_tree, options))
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
