"""What the plots with a row for each feature share: their order, axes and labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastml._base import params
from fastml.inspection import Explanation
from fastml.plot._axes import PLAIN_TEXT, axes_or_current
from fastml_kernels.runtime.arrays import Floats, Ints

ROWS_AX_DOC = """ax : matplotlib.axes.Axes, default=None
        The axes to draw on, which are returned. None is the current axes, or a new figure that
        fits the rows if there is none."""
# A longer name loses its middle, so that the plot keeps its width.
MAX_NAME_LENGTH = 32
# The inches of a new figure: its width, its height without rows, and the height of each row
WIDTH, MARGIN, ROW_HEIGHT = 8.0, 1.5, 0.36


def shortened(name: Any, length: int = MAX_NAME_LENGTH) -> str:
    """Return a name on one line of at most this length. Similar names often differ at the end."""
    text = " ".join(str(name).split())
    if len(text) <= length:
        return text
    n_last = (length - 1) // 2
    return f"{text[: length - 1 - n_last]}…{text[-n_last:]}"


def largest(sizes: Floats, max_display: int, owner: str) -> Ints:
    """Return the features that are shown, the largest first."""
    params.check_params(owner, {"max_display": params.integer(1)}, {"max_display": max_display})
    return np.argsort(-sizes, kind="stable")[:max_display]


def axes_with_rows(ax: Any, labels: Sequence[str], n_features: int | None = None) -> Any:
    """Return axes with row 0 at the top. If the rows are only some of `n_features`, say so."""
    if ax is None:
        from matplotlib import pyplot

        if not pyplot.get_fignums():
            height = MARGIN + ROW_HEIGHT * max(4, len(labels))
            pyplot.figure(figsize=(WIDTH, height), layout="constrained")
    ax = axes_or_current(ax)
    ax.set_yticks(range(len(labels)), labels, **PLAIN_TEXT)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines[["left", "right", "top"]].set_visible(False)
    if n_features is not None and n_features > len(labels):
        ax.set_ylabel(f"The top {len(labels)} of {n_features:,} features", color="dimgrey")
    return ax


def check_explanation(explanation: Any) -> None:
    """Raise an error unless this is a result of `shap_values`."""
    if not isinstance(explanation, Explanation):
        raise TypeError(
            "This plot takes the result of fastml.inspection.shap_values. Got "
            f"{type(explanation).__name__}."
        )
    if explanation.has_interactions:
        raise ValueError("This plot takes the result of shap_values, not interaction values.")
    if not explanation.values.size:
        raise ValueError("The explanation has no rows.")


def one_output(explanation: Explanation, target: Any) -> tuple[Explanation, str]:
    """Return the explanation of one class or target, and its units."""
    names = explanation.output_names
    if names is None and target is None:
        return explanation, explanation.output
    if target is None and names is not None:
        if len(names) > 2 or explanation.output == "target":
            raise ValueError(f"The explanation has several outputs. Choose a target among {names}.")
        target = names[-1]
    joint = " " if explanation.output == "target" else " of "
    return explanation.for_output(target), f"{explanation.output}{joint}{shortened(target)}"
