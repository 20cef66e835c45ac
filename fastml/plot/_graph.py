"""A model's graph of variables."""

import itertools
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastml._base.docstrings import documented
from fastml._shared.graphical_names import pairs_of
from fastml.plot._axes import AX, PLAIN, axes_or_current


def _in_layers(parents: dict[Any, list[Any]]) -> dict[Any, tuple[float, float]]:
    """Put each variable below its parents, and near the mean of those that it is joined to."""
    depths: dict[Any, int] = {}
    for name in TopologicalSorter(parents).static_order():
        depths[name] = 1 + max((depths[parent] for parent in parents[name]), default=-1)
    children = {name: [child for child in parents if name in parents[child]] for name in parents}
    for name in reversed(depths):  # a cause stays just above its first effect
        depths[name] = min((depths[child] - 1 for child in children[name]), default=depths[name])
    layers = [[n for n in parents if depths[n] == d] for d in sorted(set(depths.values()))]
    x = dict.fromkeys(parents, 0.5)
    for layer in layers * 8:
        layer.sort(key=lambda n: np.mean([x[other] for other in parents[n] + children[n]] or [1]))
        x.update({name: (i + 0.5) / len(layer) for i, name in enumerate(layer)})
    return {
        name: (x[name], -depths[name] - 0.3 * (i % 2) * (len(layer) > 5))
        for layer in layers
        for i, name in enumerate(layer)
    }


@documented(ax=AX)
def network_graph(model: Any, *, ax: Any = None) -> Any:
    """Draw a Bayesian network or a tree of dependences in layers, or a Markov random field in a
    ring.

    Parameters
    ----------
    model : fitted `BayesianNetwork`, `TAN` or `SPODE`, or a `MarkovRandomField`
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
    if is_directed := hasattr(model, "edges_"):
        edges = pairs_of(model.edges_)
        names = dict.fromkeys([*getattr(model, "states_", ()), *itertools.chain(*edges)])
        places = _in_layers({name: [a for a, b in edges if b == name] for name in names})
    elif hasattr(model, "maximal_cliques"):
        edges = list(
            dict.fromkeys(
                pair
                for clique in model.maximal_cliques()
                for pair in itertools.combinations(clique, 2)
            )
        )
        turns = np.linspace(0, 2 * np.pi, len(model.variables), endpoint=False)
        places = {
            name: (np.sin(t), np.cos(t)) for name, t in zip(model.variables, turns, strict=True)
        }
    else:
        raise ValueError(f"{type(model).__name__} has no graph of variables.")
    ax, box = (
        axes_or_current(ax),
        {"boxstyle": "round", "facecolor": "#e8f0fa", "edgecolor": "#4878a8"},
    )
    size = float(np.clip(42 / max(1, len(places)) ** 0.55, 4, 11))
    texts = {
        name: ax.text(*at, str(name), ha="center", va="center", fontsize=size, bbox=box, **PLAIN)
        for name, at in places.items()
    }
    for a, b in edges:
        ends = {
            "patchA": texts[a].get_bbox_patch(),
            "patchB": texts[b].get_bbox_patch(),
            "color": "#555555",
        }
        bend = 0.25 * (
            is_directed and abs(places[a][1] - places[b][1]) > 1.5
        )  # around the layers between
        style = {
            "arrowstyle": "-|>" if is_directed else "-",
            "connectionstyle": f"arc3,rad={bend}",
            "linewidth": 0.7,
        }
        ax.annotate(
            "", places[b], places[a], arrowprops={**ends, **style}, zorder=4, in_layout=False
        )
    ax.update_datalim(list(places.values()))
    ax.margins(0.1)
    ax.set_axis_off()
    return ax
