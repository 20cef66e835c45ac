"""Plots of SHAP values: a summary of many rows, and the waterfall of one."""

import math
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse, stats

from fastml._base.categories import is_missing
from fastml._base.docstrings import documented
from fastml._base.tables import factorize
from fastml.inspection import Explanation
from fastml.plot._axes import PLAIN_TEXT
from fastml.plot._feature_rows import (
    ROWS_AX_DOC,
    axes_with_rows,
    check_explanation,
    largest,
    one_output,
    shortened,
)
from fastml_kernels.runtime.arrays import Floats, Ints, dense

TARGET_DOC = """target : label or int, default=None
        The class or target to draw, if there are several. Of two classes, None is the second."""
LOW, MIDDLE, HIGH = "#1f77d0", "#a05fb4", "#e5304f"
CATEGORY, MISSING = "#2a9d8f", "#a8a8a8"
# A swarm's dots are stacked in this many bins across the axes. One bin draws at most so many of
# its rows, which is enough to fill it. A bin of few rows draws all, so no outlier is lost.
N_BINS, MAX_DOTS_IN_BIN = 160, 60
# In units of the rows' spacing: the tallest stack, and the most that two dots of it are apart
SWARM_HEIGHT, MAX_DOT_SPACING = 0.8, 0.08
MAX_VALUE_LENGTH = 18


def _swarm(x: Floats, low: float, high: float) -> tuple[Ints, Floats]:
    """Return the rows that are drawn, and their heights. A stack grows with √(its bin's rows)."""
    bins = ((x - low) / ((high - low) or 1) * N_BINS).astype(int)
    shuffled = np.random.default_rng(0).permutation(len(x))
    rows = shuffled[bins[shuffled].astype(np.int16).argsort(kind="stable")]
    counts = np.bincount(bins)
    places = np.arange(len(x)) - np.repeat(counts.cumsum() - counts, counts)
    rows, places = rows[places < MAX_DOTS_IN_BIN], places[places < MAX_DOTS_IN_BIN]
    heights = np.minimum(SWARM_HEIGHT * np.sqrt(counts / counts.max()), MAX_DOT_SPACING * counts)
    n_dots = np.minimum(counts, MAX_DOTS_IN_BIN)[bins[rows]]
    offsets = ((places + 0.5) / n_dots - 0.5) * heights[bins[rows]]
    drawn = np.random.default_rng(0).permutation(len(rows))  # so that no side is always on top
    return rows[drawn], offsets[drawn]


def _levels(items: list[Any]) -> Floats | None:
    """Return the ranks of numbers, from 0 to 1, or None if these are not numbers.

    By their sizes, one wild value would take all the colours.
    """
    if not all(isinstance(item, Real) for item in items):
        return None
    ranks = stats.rankdata(np.array(items, float))
    if not len(ranks) or ranks.min() == ranks.max():
        return np.full(len(ranks), 0.5)
    return (ranks - ranks.min()) / np.ptp(ranks)


def _name_extreme_categories(ax: Any, row: int, column: np.ndarray, x: Floats) -> None:
    """Write the categories of the least and the greatest mean SHAP value at the row's ends."""
    categories, codes = factorize(column)
    means = np.bincount(codes, x) / np.bincount(codes)
    if means.min() == means.max():
        return
    for code, end, side in ((means.argmin(), x.min(), -1), (means.argmax(), x.max(), 1)):
        ax.annotate(
            _value_text(categories[code]),
            (end, row),
            (5 * side, 0),
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            va="center",
            fontsize="x-small",
            color=CATEGORY,
            **PLAIN_TEXT,
        )


def _add_key(ax: Any, colour_map: Any, swatches: dict[str, str]) -> None:
    """Explain the colours: a bar for numbers, and a legend for the others."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.lines import Line2D

    bar = ax.figure.colorbar(ScalarMappable(cmap=colour_map), ax=ax, aspect=40, pad=0.02)
    bar.set_ticks([0, 1], labels=["Low", "High"])
    bar.set_label("Feature value", labelpad=-14)
    bar.outline.set_visible(False)
    bar.ax.tick_params(length=0)
    if swatches:
        dots = [Line2D([], [], marker="o", linestyle="", color=c) for c in swatches.values()]
        ax.legend(dots, list(swatches), loc="lower right", fontsize="small", handletextpad=0)


@documented(ax=ROWS_AX_DOC, target=TARGET_DOC)
def shap_summary(
    explanation: Explanation, *, target: Any = None, max_display: int = 20, ax: Any = None
) -> Any:
    """Draw a beeswarm: each row's SHAP value for each feature, coloured by the feature's rank.

    Features are in order of their mean absolute value. Where dots would hide each other, a sample
    of them is drawn, and the swarm's height shows their number. A feature of text has one colour,
    and its categories of the least and the greatest mean are named.

    Parameters
    ----------
    explanation : Explanation
        The result of `shap_values`.
    {target}
    max_display : int, default=20
        The maximum number of features that are shown.
    {ax}

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastml import inspection, plot, tree
    >>> X, y = [[i % 2, i % 3] for i in range(60)], [i % 3 for i in range(60)]
    >>> explanation = inspection.shap_values(tree.DecisionTreeRegressor().fit(X, y), X)
    >>> ax = plot.shap_summary(explanation, ax=Figure().subplots())
    >>> [label.get_text() for label in ax.get_yticklabels()], ax.get_xlabel()
    (['x1', 'x0'], 'SHAP value (target)')
    """
    from matplotlib.colors import LinearSegmentedColormap, to_rgba

    check_explanation(explanation)
    if explanation.is_one_row:
        raise ValueError("A summary needs several rows. For one, use shap_waterfall.")
    explanation, units = one_output(explanation, target)
    names, data = explanation.feature_names, explanation.data
    shown = largest(np.abs(explanation.values).mean(axis=0), max_display, "shap_summary")
    values = explanation.values[:, shown]
    columns = dense(data[:, shown]) if sparse.issparse(data) else np.asarray(data)[:, shown]
    ax = axes_with_rows(ax, [shortened(names[j]) for j in shown], len(names))
    colour_map = LinearSegmentedColormap.from_list("feature value", [LOW, MIDDLE, HIGH])

    low, high = min(0, values.min()), max(0, values.max())
    area = 14 if len(values) < 1000 else 7
    swatches = {}
    for row, (x, column) in enumerate(zip(values.T, columns.T, strict=True)):
        drawn, offsets = _swarm(x, low, high)
        has_value = np.array([not is_missing(item) for item in column[drawn].tolist()])
        dot_colours = np.tile(to_rgba(MISSING), (len(drawn), 1))
        if not has_value.all():
            swatches["Missing"] = MISSING
        if (levels := _levels(column[drawn[has_value]].tolist())) is None:
            swatches["Category"] = CATEGORY
            dot_colours[has_value] = to_rgba(CATEGORY)
            _name_extreme_categories(ax, row, column, x)
        else:
            dot_colours[has_value] = colour_map(levels)
        ax.scatter(x[drawn], row + offsets, area, dot_colours, linewidths=0, rasterized=True)

    ax.axvline(0, color="dimgrey", linewidth=0.8, zorder=0)
    ax.grid(axis="y", color="gainsboro", linestyle=":")
    ax.set_axisbelow(True)
    ax.margins(x=0.17 if "Category" in swatches else 0.04)
    ax.set_xlabel(f"SHAP value ({units})", **PLAIN_TEXT)
    _add_key(ax, colour_map, dict(sorted(swatches.items())))
    return ax


def _value_text(value: Any) -> str:
    if is_missing(value):
        return "missing"
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if 1e4 <= abs(float(value)) < 1e15 else f"{value:.4g}"
    return shortened(value, MAX_VALUE_LENGTH)


def _amount_text(amount: float, scale: float, sign: str = "") -> str:
    """Return an amount to the third digit of `scale`."""
    decimals = max(0, 2 - math.floor(math.log10(scale))) if scale > 0 else 2
    text = f"{amount:{sign},.{decimals}f}" if decimals <= 6 else f"{amount:{sign}.3g}"
    return text.replace("-", "−")


@documented(ax=ROWS_AX_DOC, target=TARGET_DOC)
def shap_waterfall(
    explanation: Explanation, *, target: Any = None, max_display: int = 10, ax: Any = None
) -> Any:
    """Draw how one row's features lead from the base value, at the bottom, to its output.

    Parameters
    ----------
    explanation : Explanation
        One row of the result of `shap_values`, such as ``explanation[0]``.
    {target}
    max_display : int, default=10
        The maximum number of bars. With more features, the last bar is the sum of the smallest.
    {ax}

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastml import inspection, plot, tree
    >>> X, y = [[i % 2, i % 3] for i in range(60)], [i % 3 for i in range(60)]
    >>> explanation = inspection.shap_values(tree.DecisionTreeRegressor().fit(X, y), X)
    >>> ax = plot.shap_waterfall(explanation[2], ax=Figure().subplots())
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['x1 = 2', 'x0 = 0']
    """
    check_explanation(explanation)
    if not explanation.is_one_row:
        if len(explanation) > 1:
            raise ValueError(
                f"A waterfall shows one row, not {len(explanation):,}. Pass explanation[i]."
            )
        explanation = explanation[0]
    explanation, units = one_output(explanation, target)
    values, names = explanation.values, explanation.feature_names
    shown = largest(np.abs(values), max_display, "shap_waterfall")
    if len(shown) < len(values):
        shown = shown[:-1]
    steps = values[shown].tolist()
    labels = [f"{shortened(names[j])} = {_value_text(explanation.data[j])}" for j in shown]
    if len(shown) < len(values):
        steps.append(np.delete(values, shown).sum())
        labels.append(f"{len(values) - len(shown):,} other features")
    ax = axes_with_rows(ax, labels)

    base, rows = float(explanation.base_values), np.arange(len(steps))
    ends = base + np.cumsum(steps[::-1])[::-1]
    starts = np.append(ends[1:], base)
    scale = np.abs(steps).max()
    ax.barh(rows, steps, 0.64, starts, color=[HIGH if step > 0 else LOW for step in steps])
    ax.vlines(starts[:-1], rows[:-1] - 0.32, rows[1:] + 0.32, "dimgrey", linewidth=0.6)
    for row, step, right in zip(rows, steps, np.maximum(starts, ends), strict=True):
        text, colour = _amount_text(step, scale, "+"), HIGH if step > 0 else LOW
        ax.annotate(
            text, (right, row), (4, 0), textcoords="offset points", va="center", color=colour
        )

    top, bottom = -0.7, len(steps) - 0.3
    ax.vlines([ends[0], base], [top, rows[-1] - 0.32], [0.32, bottom], "black", linewidth=0.8)
    ax.text(ends[0], top, f"Output {_amount_text(ends[0], scale)}", ha="center", va="bottom")
    ax.text(base, bottom, f"Base value {_amount_text(base, scale)}", ha="center", va="top")
    low, high = min(base, ends.min()), max(base, ends.max())
    span = (high - low) or abs(base) or 1
    ax.set(xlim=(low - 0.2 * span, high + 0.22 * span), ylim=(bottom + 0.8, top - 0.8))
    ax.set_xlabel(units[:1].upper() + units[1:], **PLAIN_TEXT)
    return ax
