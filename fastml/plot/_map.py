"""The U-matrix of a self-organising map."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from fastml._base.checks import check_labels
from fastml._base.docstrings import documented
from fastml.plot._axes import AX_DOC, PLAIN_TEXT, axes_or_current


@documented(ax=AX_DOC)
def som_map(
    model: Any, X: ArrayLike | None = None, y: ArrayLike | None = None, *, ax: Any = None
) -> Any:
    """Draw a map's U-matrix: darker units are further from their neighbours.

    Parameters
    ----------
    model : SelfOrganizingMap
        The fitted map.
    X : array-like of shape (n_samples, n_features), default=None
        If it is given, each unit shows of how many rows it is the best-matching unit.
    y : array-like of shape (n_samples,), default=None
        If it is given too, each unit shows its rows' most common label instead.
    {ax}

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastml import neural_network, plot
    >>> model = neural_network.SelfOrganizingMap((1, 2), method="batch").fit(X := [[0], [9]])
    >>> ax = plot.som_map(model, X, ["low", "high"], ax=Figure().subplots())
    >>> sorted(text.get_text() for text in ax.texts)
    ['high', 'low']
    """
    from matplotlib.collections import PolyCollection

    check_is_fitted(model)
    if X is None and y is not None:
        raise ValueError("y labels the rows of X, which must be given too.")
    ax = axes_or_current(ax)
    n_sides = 6 if model._is_hexagonal else 4
    angles = np.pi * (2 * np.arange(n_sides) + 1) / n_sides
    corners = np.column_stack([np.cos(angles), np.sin(angles)]) / 2 / np.cos(np.pi / n_sides)
    cells = PolyCollection(
        list(model.positions_[:, None] + corners),
        array=model.u_matrix_.ravel(),
        cmap="Blues",
        edgecolors="white",
    )
    ax.add_collection(cells)
    ax.figure.colorbar(cells, ax=ax, label="Mean distance to neighbours")
    best_units = np.empty(0, int) if X is None else model.predict(X)
    if y is not None:
        [classes], labels = check_labels(y, len(best_units), "som_map")
    for unit in np.unique(best_units):
        is_hit = best_units == unit
        is_dark = np.greater(cells.norm(model.u_matrix_.flat[unit]), 0.6)
        text = is_hit.sum() if y is None else classes[np.bincount(labels[is_hit, 0]).argmax()]
        ax.text(
            *model.positions_[unit],
            str(text),
            ha="center",
            va="center",
            fontsize="x-small",
            color="white" if is_dark else "black",
            **PLAIN_TEXT,
        )
    ax.autoscale_view()
    ax.set_aspect("equal")
    ax.yaxis.set_inverted(True)
    ax.set_axis_off()
    return ax
