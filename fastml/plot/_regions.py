"""The decision regions of a model of two features."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.checks import check_finite, check_labels
from fastml._base.docstrings import documented
from fastml._base.encoding import indices_of
from fastml._base.schema import learn
from fastml.plot._axes import AX_DOC, add_legend, axes_or_current, colours, label_axes
from fastml_kernels.runtime.arrays import dense
from fastml_kernels.runtime.capacity import require_memory

_SAMPLE_STYLE = {"s": 18, "edgecolors": "white", "linewidths": 0.4}
_SUPPORT_STYLE = {"s": 70, "facecolors": "none", "edgecolors": "black", "linewidths": 0.7}
_MARGIN_STYLE = {"colors": "black", "linestyles": ["--", "-", "--"], "linewidths": 0.8}


@documented(ax=AX_DOC)
def decision_regions(
    model: Any, X: Any, y: ArrayLike | None = None, *, resolution: int = 300, ax: Any = None
) -> Any:
    """Colour the plane by the predicted class, under the rows.

    A support vector machine of two classes also gets its margins, and any gets its support vectors
    ringed.

    Parameters
    ----------
    model : estimator
        A fitted classifier or clusterer, or a pipeline that ends in one.
    X : array-like of shape (n_samples, 2)
        The rows to draw. Their range sets that of the plot.
    y : array-like of shape (n_samples,), default=None
        Colours the rows. None is the model's predictions.
    resolution : int, default=300
        The points along each side.
    {ax}

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastml import plot, svm
    >>> X, y = [[0, 0], [1, 1]], ["no", "yes"]
    >>> ax = plot.decision_regions(svm.SVC().fit(X, y), X, y, ax=Figure().subplots())
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['no', 'yes', 'support vectors']
    """
    params.check_params("decision_regions", {"resolution": params.integer(2)}, locals())
    require_memory(100 * resolution**2, "A grid of that resolution")
    matrix, schema = learn(X)
    if matrix.shape[1] != 2:
        raise ValueError(f"Decision regions need 2 columns, but X has {matrix.shape[1]}.")
    check_finite(matrix, schema, allow_nan=True)
    rows = np.array(dense(matrix), float)
    low = np.nanmin(rows, axis=0)
    high = np.nanmax(rows, axis=0)
    padding = np.where(high > low, (high - low) / 10, 1)
    grid_x, grid_y = np.meshgrid(*np.linspace(low - padding, high + padding, resolution).T)
    grid: Any = np.column_stack([grid_x.ravel(), grid_y.ravel()])
    if schema.names:
        columns = dict(zip(schema.names, grid.T, strict=True))
        grid = nw.from_dict(columns, backend=nw.from_native(X).implementation).to_native()

    if y is None:
        y = model.predict(X)
    [row_classes], labels = check_labels(y, len(rows), "decision_regions")
    grid_classes, regions = np.unique(model.predict(grid), return_inverse=True)
    only_in_grid = grid_classes[indices_of(grid_classes, row_classes) < 0]
    classes = np.array([*row_classes.tolist(), *only_in_grid.tolist()], object)

    ax = axes_or_current(ax)
    palette = np.array(colours(len(classes)))
    ax.imshow(
        palette[indices_of(grid_classes, classes)[regions]].reshape(*grid_x.shape, 4),
        extent=np.column_stack([low - padding, high + padding]).ravel(),
        origin="lower",
        aspect="auto",
        alpha=0.25,
        interpolation="nearest",
    )
    handles = []
    for c, name in enumerate(classes):
        points = ax.scatter(*rows[labels[:, 0] == c].T, color=palette[c], **_SAMPLE_STYLE)
        points.set_label(str(name))
        handles.append(points)

    final_step = model[-1] if hasattr(model, "steps") else model
    has_support = hasattr(final_step, "support_")
    is_svm = has_support or type(final_step).__name__ == "LinearSVC"
    if is_svm and len(final_step.classes_) == 2:
        decision = model.decision_function(grid).reshape(grid_x.shape)
        ax.contour(grid_x, grid_y, decision, [-1, 0, 1], **_MARGIN_STYLE)
    if has_support and (final_step is model or final_step.shape_fit_[0] == len(rows)):
        # A pipeline's own support vectors are transformed, so they are looked up among the rows.
        vectors = (
            dense(model.support_vectors_) if final_step is model else rows[final_step.support_]
        )
        handles.append(ax.scatter(*vectors.T, label="support vectors", **_SUPPORT_STYLE))
    add_legend(ax, handles)
    label_axes(ax, *(schema.names or ("x[0]", "x[1]")))
    return ax
