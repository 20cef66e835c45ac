"""The graph of a graphical model."""

import itertools
from collections.abc import Collection
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastml._base.docstrings import documented
from fastml._shared.graphical_names import check_edges
from fastml.plot._axes import AX_DOC, PLAIN_TEXT, axes_or_current

_BOX_STYLE = {"boxstyle": "round", "facecolor": "#e8f0fa", "edgecolor": "#4878a8"}
# Passes of the barycentre heuristic, which orders each layer so that fewer edges cross.
_N_ORDERING_PASSES = 8
# In a longer layer every other name is lowered, so that they do not overlap.
_MAX_LEVEL_LAYER = 5


def _layered_layout(parents: dict[Any, list[Any]]) -> dict[Any, tuple[float, float]]:
    """Put each variable below its parents, and near the mean of those that it is joined to."""
    depths: dict[Any, int] = {}
    for name in TopologicalSorter(parents).static_order():
        depths[name] = 1 + max((depths[parent] for parent in parents[name]), default=-1)
    children = {name: [child for child in parents if name in parents[child]] for name in parents}
    for name in reversed(depths):  # a parent stays just above its first child
        depths[name] = min((depths[child] - 1 for child in children[name]), default=depths[name])
    layers = [[n for n in parents if depths[n] == d] for d in sorted(set(depths.values()))]
    x = dict.fromkeys(parents, 0.5)
    for layer in layers * _N_ORDERING_PASSES:
        layer.sort(key=lambda n: np.mean([x[other] for other in parents[n] + children[n]] or [1]))
        x.update({name: (i + 0.5) / len(layer) for i, name in enumerate(layer)})
    positions = {}
    for layer in layers:
        for i, name in enumerate(layer):
            is_lowered = len(layer) > _MAX_LEVEL_LAYER and i % 2 == 1
            positions[name] = x[name], -depths[name] - (0.3 if is_lowered else 0.0)
    return positions


def _circular_layout(names: Collection[Any]) -> dict[Any, tuple[float, float]]:
    angles = np.linspace(0, 2 * np.pi, len(names), endpoint=False)
    return {name: (np.sin(angle), np.cos(angle)) for name, angle in zip(names, angles, strict=True)}


@documented(ax=AX_DOC)
def network_graph(model: Any, *, ax: Any = None) -> Any:
    """Draw a directed model's graph in layers, or a Markov random field's in a circle.

    Parameters
    ----------
    model : estimator
        A fitted `BayesianNetwork`, `TAN` or `SPODE`, or a `MarkovRandomField`.
    {ax}

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastml import bayesnet, plot
    >>> network = bayesnet.BayesianNetwork([("rain", "wet")]).fit({"rain": [0, 1], "wet": [0, 1]})
    >>> [text.get_text() for text in plot.network_graph(network, ax=Figure().subplots()).texts]
    ['rain', 'wet', '']
    """
    if hasattr(model, "fit"):
        check_is_fitted(model)
    is_directed = hasattr(model, "edges_")
    if is_directed:
        edges = check_edges(model.edges_)
        names = dict.fromkeys([*getattr(model, "states_", ()), *itertools.chain(*edges)])
        positions = _layered_layout({name: [a for a, b in edges if b == name] for name in names})
    elif hasattr(model, "maximal_cliques"):
        pairs = (itertools.combinations(clique, 2) for clique in model.maximal_cliques())
        edges = list(dict.fromkeys(itertools.chain.from_iterable(pairs)))
        positions = _circular_layout(model.variables)
    else:
        raise ValueError(f"{type(model).__name__} has no graph of variables.")
    ax = axes_or_current(ax)
    font_size = float(np.clip(42 / max(1, len(positions)) ** 0.55, 4, 11))
    text_style = {"ha": "center", "va": "center", "fontsize": font_size, "bbox": _BOX_STYLE}
    texts = {
        name: ax.text(x, y, str(name), **text_style, **PLAIN_TEXT)
        for name, (x, y) in positions.items()
    }
    for a, b in edges:
        skips_a_layer = is_directed and abs(positions[a][1] - positions[b][1]) > 1.5
        curvature = 0.25 if skips_a_layer else 0.0
        arrow = {
            "patchA": texts[a].get_bbox_patch(),
            "patchB": texts[b].get_bbox_patch(),
            "color": "#555555",
            "arrowstyle": "-|>" if is_directed else "-",
            "connectionstyle": f"arc3,rad={curvature}",
            "linewidth": 0.7,
        }
        ax.annotate("", positions[b], positions[a], arrowprops=arrow, zorder=4, in_layout=False)
    ax.update_datalim(list(positions.values()))
    ax.margins(0.1)
    ax.set_axis_off()
    return ax
