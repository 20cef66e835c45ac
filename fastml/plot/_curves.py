"""Curves of thresholds, and of training."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from fastml import metrics
from fastml._base.docstrings import documented
from fastml._shared.score_input import SCORED
from fastml.plot._axes import AX, add_legend, axes_or_current, name_axes

_SHARED = f"""{SCORED}
    label : str, default=None
        The model's name in the legend.
    {AX}"""
# Cost lines that are drawn under the envelope.
MOST_LINES = 60
_HISTORIES = {
    "loss_curve_": "training loss",
    "validation_scores_": "validation score",
    "train_score_": "training score",
    "validation_score_": "validation score",
    "oob_scores_": "out-of-bag loss",
    "lower_bounds_": "mean log-likelihood",
    "estimator_errors_": "weighted error",
}
# Attributes of the models that are scored before their first round.
_RECORDS_THE_START = ("validation_score_", "lower_bounds_", "monitor_")


def _scored(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: given[name] for name in ("y_true", "y_score", "pos_label", "sample_weight")}


def _curve(ax: Any, x: Any, y: Any, label: Any, summary: str, place: str, **style: Any) -> Any:
    (line,) = ax.plot(x, y, label=summary if label is None else f"{label} ({summary})", **style)
    add_legend(ax, [line], loc=place)
    return line


@documented(shared=_SHARED)
def roc_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    label: Any = None,
    ax: Any = None,
) -> Any:
    """Draw the true positive rate against the false one.

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastml import plot
    >>> ax = plot.roc_curve([0, 1, 0, 1], [1, 2, 3, 4], ax=Figure().subplots())
    >>> ax.get_legend().get_texts()[0].get_text()
    'AUC 0.750'
    """
    data, ax = _scored(locals()), axes_or_current(ax)
    x, y, _ = metrics.roc_curve(**data)
    ax.plot([0, 1], [0, 1], ":", color="grey")
    _curve(ax, x, y, label, f"AUC {np.trapezoid(y, x):.3f}", "lower right")
    name_axes(ax, "False positive rate", "True positive rate")
    return ax


@documented(shared=_SHARED)
def precision_recall_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    label: Any = None,
    ax: Any = None,
) -> Any:
    """Draw precision against recall, and mark the break-even point.

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastml import plot
    >>> ax = plot.precision_recall_curve([0, 1, 0, 1], [1, 2, 3, 4], ax=Figure().subplots())
    >>> ax.get_legend().get_texts()[0].get_text()
    'break-even 0.500'
    """
    data, ax = _scored(locals()), axes_or_current(ax)
    (y, x, _), even = metrics.precision_recall_curve(**data), metrics.break_even_point(**data)
    line = _curve(ax, x, y, label, f"break-even {even:.3f}", "lower left", drawstyle="steps-post")
    ax.plot([0, 1], [0, 1], ":", even, even, "o", color="grey", markerfacecolor=line.get_color())
    name_axes(ax, "Recall", "Precision")
    return ax


@documented(shared=_SHARED)
def cost_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    label: Any = None,
    ax: Any = None,
) -> Any:
    """Draw some thresholds' cost lines, and shade the area under all of them.

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastml import plot
    >>> ax = plot.cost_curve([0, 1, 0, 1], [1, 2, 3, 4], ax=Figure().subplots())
    >>> ax.get_legend().get_texts()[0].get_text()
    'expected cost 0.125'
    """
    data, ax = _scored(locals()), axes_or_current(ax)
    (x, y, area), (false, true, _) = metrics.cost_curve(**data), metrics.roc_curve(**data)
    colour = _curve(ax, x, y, label, f"expected cost {area:.3f}", "upper right").get_color()
    some = np.unique(np.linspace(0, len(false) - 1, MOST_LINES).astype(int))
    ax.plot([0, 1], [false[some], 1 - true[some]], color=colour, alpha=0.15, linewidth=0.6)
    ax.fill_between(x, y, color=colour, alpha=0.2)
    ax.set(xlim=(0, 1), ylim=(0, 0.55))
    name_axes(ax, "Probability cost of the positives", "Normalised cost")
    return ax


@documented(ax=AX)
def training_curves(model: Any, *, label: Any = None, ax: Any = None) -> Any:
    """Draw what a network, booster, mixture, HMM or CRF recorded in each round of its fit.

    A value at round k is that of the model after k rounds. Histogram boosters, mixtures and HMMs
    also record their start, as round 0.

    Parameters
    ----------
    model : fitted estimator
    label : str, default=None
        The model's name in the legend.
    {ax}

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastml import mixture, plot
    >>> model = mixture.GaussianMixture().fit([[0], [1], [3]])
    >>> plot.training_curves(model, ax=Figure().subplots()).get_ylabel()
    'mean log-likelihood'
    """
    check_is_fitted(model)
    found = {
        words: getattr(model, name)
        for name, words in _HISTORIES.items()
        if getattr(model, name, None) is not None
    }
    if hasattr(model, "n_estimators_"):  # its "score" is a loss
        found["training loss"] = found.pop("training score")
    if "weighted error" in found:  # rounds after an early stop have no member
        found["weighted error"] = found["weighted error"][: len(model.estimators_)]
    if hasattr(model, "monitor_"):
        found["log-likelihood"] = list(model.monitor_.history)
    if hasattr(model, "training_log_"):
        found["training loss"] = [step["loss"] for step in model.training_log_.iterations]
    if not (found := {words: values for words, values in found.items() if len(values)}):
        raise ValueError(f"This {type(model).__name__} kept no record of its training.")
    ax = axes_or_current(ax)
    first = 0 if any(hasattr(model, name) for name in _RECORDS_THE_START) else 1
    for words, values in found.items():
        add_legend(
            ax,
            ax.plot(
                range(first, first + len(values)),
                values,
                label=words if label is None else f"{label}: {words}",
            ),
        )
    name_axes(ax, "Round", ", ".join(found))
    ax.xaxis.get_major_locator().set_params(integer=True)
    return ax
