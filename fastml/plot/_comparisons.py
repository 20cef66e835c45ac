"""Diagrams that compare models."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastml._base.docstrings import documented
from fastml.ensemble import diversity
from fastml.metrics import zero_one_loss
from fastml.plot._axes import AX_DOC, PLAIN_TEXT, add_legend, axes_or_current, label_axes


@documented(ax=AX_DOC)
def critical_difference(result: Any, *, ax: Any = None) -> Any:
    """Draw a bar of the critical difference about each mean rank.

    Models differ if their bars don't overlap. The folds of one data set have no critical
    difference: there, a line joins each pair of models that do not differ.

    Parameters
    ----------
    result : result of `nemenyi`, or of `compare_estimators`
        The models' mean ranks, and which of them differ.
    {ax}

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastml import plot, stats
    >>> result = stats.nemenyi([[0.7, 0.9], [0.6, 0.8]], names=["old", "new"])
    >>> ax = plot.critical_difference(result, ax=Figure().subplots())
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['new', 'old']
    """
    result = getattr(result, "post_hoc", result)
    if not hasattr(result, "different_pairs"):
        raise ValueError("A critical-difference diagram needs the result of Nemenyi's test.")
    ax = axes_or_current(ax)
    order = result.mean_ranks.argsort(kind="stable")
    ranks = result.mean_ranks[order]
    names = [result.names[i] for i in order]
    if hasattr(result, "critical_difference"):
        half = result.critical_difference / 2
        ax.errorbar(ranks, range(len(order)), xerr=half, fmt="o", capsize=4)
        ax.axvline(ranks[0] + half, color="grey", linestyle=":")
        ax.set_xlabel(f"Mean rank (critical difference {2 * half:.2f})")
    else:
        different = set(map(frozenset, result.different_pairs))
        for i, j in itertools.combinations(range(len(order)), 2):
            if frozenset((names[i], names[j])) not in different:
                ax.plot(ranks[[i, j]], [i, j], color="grey")
        ax.plot(ranks, range(len(order)), "o")
        ax.set_xlabel("Mean rank (lines join models that do not differ)")
    ax.set_yticks(range(len(order)), list(map(str, names)), **PLAIN_TEXT)
    ax.set_ylim(len(order) - 0.5, -0.5)
    return ax


@documented(ax=AX_DOC)
def kappa_error(
    predictions: ArrayLike, y_true: ArrayLike, *, label: Any = None, ax: Any = None
) -> Any:
    """Draw a kappa-error diagram: each pair of members, at its κ and its mean error.

    A good ensemble lies low and to the left.

    Parameters
    ----------
    predictions : array-like of shape (n_members, n_samples)
        Each member's predicted classes, such as `member_predictions` returns.
    y_true : array-like of shape (n_samples,)
        The true classes.
    label : str, default=None
        The ensemble's name in the legend.
    {ax}

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastml import plot
    >>> ax = plot.kappa_error([[1, 1, 0, 0], [1, 1, 1, 0]], [1, 1, 0, 0], ax=Figure().subplots())
    >>> ax.collections[0].get_offsets().tolist()
    [[0.5, 0.125]]
    """
    kappa = diversity(predictions).kappa
    ax = axes_or_current(ax)
    errors = np.array([zero_one_loss(y_true, y_pred) for y_pred in np.asarray(predictions)])
    i, j = np.triu_indices(len(kappa), 1)
    points = ax.scatter(kappa[i, j], (errors[i] + errors[j]) / 2, s=12, alpha=0.6, linewidths=0)
    if label is not None:
        points.set_label(str(label))
        add_legend(ax, [points])
    label_axes(ax, "κ of the pair", "Mean error of the pair")
    return ax
