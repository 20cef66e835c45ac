"""Where a model of two columns gives each class."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.checks import check_finite, check_labels
from fastml._base.docstrings import documented
from fastml._base.encoding import indices_of
from fastml._base.schema import learn
from fastml.plot._axes import AX, add_legend, axes_or_current, colours, name_axes
from fastml_kernels.runtime.arrays import dense
from fastml_kernels.runtime.capacity import require_memory


@documented(ax=AX)
def decision_regions(
    model: Any, X: Any, y: ArrayLike | None = None, *, resolution: int = 300, ax: Any = None
) -> Any:
    """Colour the plane by the predicted class, under the rows.

    A support vector machine of two classes also gets its margins, and any gets its support vectors
    ringed.

    Parameters
    ----------
    model : fitted classifier or clusterer, or a pipeline that ends in one
    X : array-like of shape (n_samples, 2)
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
    low, high = np.nanmin(rows, axis=0), np.nanmax(rows, axis=0)
    margin = np.where(high > low, (high - low) / 10, 1)
    across, up = np.meshgrid(*np.linspace(low - margin, high + margin, resolution).T)
    grid: Any = np.column_stack([across.ravel(), up.ravel()])
    if schema.names:
        grid = nw.from_dict(
            dict(zip(schema.names, grid.T, strict=True)), backend=nw.from_native(X).implementation
        ).to_native()
    (given,), labels = check_labels(
        model.predict(X) if y is None else y, len(rows), "decision_regions"
    )
    found, regions = np.unique(model.predict(grid), return_inverse=True)
    classes = np.array([*given.tolist(), *found[indices_of(found, given) < 0].tolist()], object)
    ax, palette = axes_or_current(ax), np.array(colours(len(classes)))
    image = palette[indices_of(found, classes)[regions]].reshape(*up.shape, 4)
    ends = np.column_stack([low - margin, high + margin])
    ax.imshow(
        image,
        extent=ends.ravel(),
        origin="lower",
        aspect="auto",
        alpha=0.25,
        interpolation="nearest",
    )
    named = [
        ax.scatter(
            *rows[labels[:, 0] == c].T, s=18, color=palette[c], edgecolors="white", linewidths=0.4
        )
        for c in range(len(classes))
    ]
    for points, name in zip(named, classes, strict=True):
        points.set_label(str(name))
    last = model[-1] if hasattr(model, "steps") else model
    if (hasattr(last, "support_") or type(last).__name__ == "LinearSVC") and len(
        last.classes_
    ) == 2:
        outputs = model.decision_function(grid).reshape(up.shape)
        ax.contour(
            across,
            up,
            outputs,
            [-1, 0, 1],
            colors="black",
            linestyles=["--", "-", "--"],
            linewidths=0.8,
        )
    if hasattr(last, "support_") and (last is model or last.shape_fit_[0] == len(rows)):
        ringed = dense(last.support_vectors_) if last is model else rows[last.support_]
        named.append(
            ax.scatter(
                *ringed.T,
                s=70,
                facecolors="none",
                edgecolors="black",
                linewidths=0.7,
                label="support vectors",
            )
        )
    add_legend(ax, named)
    name_axes(ax, *schema.names or ("x[0]", "x[1]"))
    return ax
