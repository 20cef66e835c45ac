"""ROC, precision-recall and cost curves, and training curves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from fastml import metrics
from fastml._base.docstrings import documented
from fastml._shared.score_input import SCORED
from fastml.plot._axes import AX_DOC, add_legend, axes_or_current, label_axes

_SHARED = f"""{SCORED}
    label : str, default=None
        The model's name in the legend.
    {AX_DOC}"""
# Cost lines that are drawn under the envelope.
MAX_COST_LINES = 60
_HISTORIES = {
    "loss_curve_": "training loss",
    "train_score_": "training score",
    "validation_scores_": "validation score",
    "oob_scores_": "out-of-bag loss",
    "lower_bounds_": "mean log-likelihood",
    "estimator_errors_": "weighted error",
}
# Attributes of the models that are scored before their first round.
_RECORDS_THE_START = ("validation_score_", "lower_bounds_", "monitor_")


def _metric_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: given[name] for name in ("y_true", "y_score", "pos_label", "sample_weight")}


def _draw_curve(ax: Any, x: Any, y: Any, label: Any, summary: str, loc: str, **style: Any) -> Any:
    (line,) = ax.plot(x, y, label=summary if label is None else f"{label} ({summary})", **style)
    add_legend(ax, [line], loc=loc)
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
    """Draw the true positive rate against the false positive rate.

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
    data = _metric_arguments(locals())
    ax = axes_or_current(ax)
    fpr, tpr, _ = metrics.roc_curve(**data)
    ax.plot([0, 1], [0, 1], ":", color="grey")
    _draw_curve(ax, fpr, tpr, label, f"AUC {np.trapezoid(tpr, fpr):.3f}", "lower right")
    label_axes(ax, "False positive rate", "True positive rate")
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
    data = _metric_arguments(locals())
    ax = axes_or_current(ax)
    precision, recall, _ = metrics.precision_recall_curve(**data)
    break_even = metrics.break_even_point(**data)
    line = _draw_curve(
        ax,
        recall,
        precision,
        label,
        f"break-even {break_even:.3f}",
        "lower left",
        drawstyle="steps-post",
    )
    ax.plot(
        [0, 1],
        [0, 1],
        ":",
        break_even,
        break_even,
        "o",
        color="grey",
        markerfacecolor=line.get_color(),
    )
    label_axes(ax, "Recall", "Precision")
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
    data = _metric_arguments(locals())
    ax = axes_or_current(ax)
    x, y, area = metrics.cost_curve(**data)
    fpr, tpr, _ = metrics.roc_curve(**data)
    colour = _draw_curve(ax, x, y, label, f"expected cost {area:.3f}", "upper right").get_color()
    shown = np.unique(np.linspace(0, len(fpr) - 1, MAX_COST_LINES).astype(int))
    ax.plot([0, 1], [fpr[shown], 1 - tpr[shown]], color=colour, alpha=0.15, linewidth=0.6)
    ax.fill_between(x, y, color=colour, alpha=0.2)
    ax.set(xlim=(0, 1), ylim=(0, 0.55))
    label_axes(ax, "Probability cost of the positives", "Normalised cost")
    return ax


@documented(ax=AX_DOC)
def training_curves(model: Any, *, label: Any = None, ax: Any = None) -> Any:
    """Draw what a network, booster, mixture, HMM or CRF recorded in each round of its fit.

    A value at round k is that of the model after k rounds. Histogram boosters, mixtures and HMMs
    also record their start, as round 0.

    Parameters
    ----------
    model : estimator
        A fitted model that keeps a record of its rounds.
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
    histories = {
        title: getattr(model, name)
        for name, title in _HISTORIES.items()
        if getattr(model, name, None) is not None
    }
    if hasattr(model, "n_estimators_"):  # its "score" is a loss
        histories["training loss"] = histories.pop("training score")
    if hasattr(model, "validation_score_"):  # a histogram booster has a curve for each set
        curves = histories.pop("validation score")
        for number, curve in enumerate(curves):
            histories["validation score" + (f" {number}" if len(curves) > 1 else "")] = curve
    if "weighted error" in histories:  # rounds after an early stop have no member
        histories["weighted error"] = histories["weighted error"][: len(model.estimators_)]
    if hasattr(model, "monitor_"):
        histories["log-likelihood"] = list(model.monitor_.history)
    if hasattr(model, "training_log_"):
        histories["training loss"] = [step["loss"] for step in model.training_log_.iterations]
    histories = {title: values for title, values in histories.items() if len(values)}
    if not histories:
        raise ValueError(f"This {type(model).__name__} kept no record of its training.")
    ax = axes_or_current(ax)
    first = 0 if any(hasattr(model, name) for name in _RECORDS_THE_START) else 1
    for title, values in histories.items():
        rounds = range(first, first + len(values))
        lines = ax.plot(rounds, values, label=title if label is None else f"{label}: {title}")
        add_legend(ax, lines)
    label_axes(ax, "Round", ", ".join(histories))
    ax.xaxis.get_major_locator().set_params(integer=True)
    return ax
