"""Bars of the features' importances."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastml._base.docstrings import documented
from fastml.inspection import Explanation
from fastml.plot._axes import PLAIN_TEXT, add_legend, colours
from fastml.plot._feature_rows import (
    ROWS_AX_DOC,
    axes_with_rows,
    check_explanation,
    largest,
    shortened,
)
from fastml_kernels.runtime.arrays import Floats

# With more outputs than colours that are easy to tell apart, a bar is not divided among them.
MAX_STACKED = 10


class _Bars(NamedTuple):
    lengths: Floats  # (n_features, n_parts)
    measure: str
    feature_names: Any = None
    part_names: list[Any] | None = None
    repeats: Floats | None = None  # (n_features, n_repeats)


def _shap_bars(explanation: Explanation) -> _Bars:
    check_explanation(explanation)
    sizes = np.abs(explanation.values)
    if not explanation.is_one_row:
        sizes = sizes.mean(axis=0)
    sizes = sizes.reshape(len(sizes), -1)
    measure, parts = f"Mean |SHAP value| ({explanation.output})", explanation.output_names
    if sizes.shape[1] == 2 and explanation.output == "probability":  # the two are the same
        sizes, parts = sizes[:, 1:], None
    if sizes.shape[1] > MAX_STACKED:
        measure = f"{measure}, summed over {sizes.shape[1]} outputs"
        sizes, parts = sizes.sum(axis=1, keepdims=True), None
    return _Bars(sizes, measure, explanation.feature_names, parts)


def _bars_of(source: Any) -> _Bars:
    if isinstance(source, Explanation):
        return _shap_bars(source)
    if isinstance(source, Mapping):
        if "importances" not in source:
            raise ValueError(f"Pass the result of one metric. These are {list(source)}.")
        repeats = np.asarray(source["importances"])
        means, names = repeats.mean(axis=1, keepdims=True), source.get("feature_names")
        return _Bars(means, "Fall in the score when shuffled", names, repeats=repeats)
    if not hasattr(type(source), "feature_importances_") and not hasattr(
        source, "feature_importances_"
    ):
        raise TypeError(
            f"{type(source).__name__} has no feature_importances_. Pass the result of "
            "permutation_importance, which takes any model, or of shap_values."
        )
    lengths = np.asarray(source.feature_importances_)[:, None]
    return _Bars(lengths, "Importance in training", getattr(source, "feature_names_in_", None))


@documented(ax=ROWS_AX_DOC)
def importances(
    source: Any, *, feature_names: Any = None, max_display: int = 20, ax: Any = None
) -> Any:
    """Draw a bar for each feature's importance, with the greatest at the top.

    Parameters
    ----------
    source : Bunch, Explanation or estimator
        For a result of `permutation_importance`, a bar is the mean, with a dot for each repeat. For
        one of `shap_values` it is the mean absolute value, divided among the classes. A fitted
        model gives its `feature_importances_`.
    feature_names : array-like of str, default=None
        None is the names that the source has, or else "x0", "x1" and so on.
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
    >>> from fastml import plot
    >>> from fastml.tree import DecisionTreeClassifier
    >>> model = DecisionTreeClassifier().fit([[5, 0], [5, 1]], ["no", "yes"])
    >>> ax = plot.importances(model, feature_names=["age", "smoker"], ax=Figure().subplots())
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['smoker', 'age']
    """
    bars = _bars_of(source)
    n_features, n_parts = bars.lengths.shape
    names = bars.feature_names if feature_names is None else feature_names
    names = [f"x{j}" for j in range(n_features)] if names is None else list(names)
    if len(names) != n_features:
        raise ValueError(f"feature_names has {len(names)} names for {n_features} features.")
    shown = largest(bars.lengths.sum(axis=1), max_display, "importances")
    ax = axes_with_rows(ax, [shortened(names[j]) for j in shown], n_features)

    rows, starts, swatches = np.arange(len(shown)), np.zeros(len(shown)), []
    for lengths, colour in zip(bars.lengths[shown].T, colours(n_parts), strict=True):
        swatches.append(ax.barh(rows, lengths, 0.7, starts, color=colour)[0])
        starts = starts + lengths
    if bars.part_names is not None:
        for swatch, name in zip(swatches, bars.part_names, strict=True):
            swatch.set_label(shortened(name, 20))
        add_legend(ax, swatches, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    if bars.repeats is not None:
        repeats = bars.repeats[shown]
        ax.scatter(repeats, np.repeat(rows, repeats.shape[1]), 9, "black", alpha=0.6, linewidths=0)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_xlabel(bars.measure, **PLAIN_TEXT)
    return ax
