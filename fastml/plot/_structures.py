"""Pictures of what a model has built: a tree of clusters, a map, or a graph."""

import itertools
from collections.abc import Sequence
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.cluster import hierarchy
from sklearn.utils.validation import check_is_fitted

from fastml._base import params
from fastml._base.checks import check_labels, finite_matrix
from fastml._base.docstrings import documented
from fastml._base.naming import pairs_of
from fastml.plot._axes import AX, PLAIN, axes_or_current

_LEAVES = {"max_leaves": params.integer(2)}


@documented(ax=AX)
def dendrogram(
    tree: Any, *, labels: Sequence[Any] | None = None, max_leaves: int = 50, ax: Any = None
) -> Any:
    """Draw a tree of clusters. A model's own clusters are coloured.

    Parameters
    ----------
    tree : fitted `AgglomerativeClustering` or `DivisiveClustering`, or a linkage matrix
    labels : list, default=None
        The rows' names. None is their numbers.
    max_leaves : int, default=50
        Lower merges are hidden. A leaf of several rows shows their count in brackets.
    {ax}

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastml import cluster, plot
    >>> model = cluster.AgglomerativeClustering().fit([[0], [9], [1]])
    >>> ax = plot.dendrogram(model, labels=["a", "b", "c"], ax=Figure().subplots())
    >>> [label.get_text() for label in ax.get_xticklabels()]
    ['b', 'a', 'c']
    """
    params.check_params("dendrogram", _LEAVES, locals())
    if hasattr(tree, "fit"):
        check_is_fitted(tree)
    merges = np.array(
        finite_matrix(tree.linkage_matrix_ if hasattr(tree, "fit") else tree, "tree"), float
    )
    hierarchy.is_valid_linkage(merges, throw=True, name="tree")
    n, k = len(merges) + 1, getattr(tree, "n_clusters_", 1)
    if len(names := list(range(n) if labels is None else labels)) != n:
        raise ValueError(f"There are {len(names)} labels for {n} rows.")
    first_shown, ax = 2 * n - min(n, max_leaves), axes_or_current(ax)
    children, leaves, waiting, shades = (
        merges[:, :2].astype(int),
        [],
        [2 * n - 2],
        {2 * n - 2: "C0"},
    )
    while waiting:
        if (node := waiting.pop()) < first_shown:
            leaves.append(node)
            continue
        for child in children[node - n, ::-1].tolist():
            shades[child] = (
                f"C{len(set(shades.values()))}" if child < 2 * n - k <= node else shades[node]
            )
            waiting.append(child)
    x, y = (
        dict(zip(leaves, map(float, range(len(leaves))), strict=True)),
        dict.fromkeys(leaves, 0.0),
    )
    for node in range(first_shown, 2 * n - 1):
        (a, b), y[node] = children[node - n], merges[node - n, 2]
        x[node] = (x[a] + x[b]) / 2
        ax.plot([x[a], x[a], x[b], x[b]], [y[a], y[node], y[node], y[b]], color=shades[node])
    texts = [str(names[leaf]) if leaf < n else f"({merges[leaf - n, 3]:.0f})" for leaf in leaves]
    ax.set_xticks(
        range(len(leaves)),
        texts,
        rotation=90,
        fontsize="x-small" if len(leaves) > 25 else None,
        **PLAIN,
    )
    ax.set(ylabel="Distance", ylim=(0, None))
    return ax


@documented(ax=AX)
def som_map(
    model: Any, X: ArrayLike | None = None, y: ArrayLike | None = None, *, ax: Any = None
) -> Any:
    """Draw a map's U-matrix: darker units are further from their neighbours.

    Parameters
    ----------
    model : fitted `SelfOrganizingMap`
    X : array-like, default=None
        If it is given, each unit shows how many of these rows it wins.
    y : array-like, default=None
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
    ax, n_sides = axes_or_current(ax), 6 if model._is_hexagonal else 4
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
    winners = np.empty(0, int) if X is None else model.predict(X)
    (classes,), codes = (
        ([winners], winners) if y is None else check_labels(y, len(winners), "som_map")
    )
    for unit in np.unique(winners):
        is_won, is_dark = winners == unit, np.greater(cells.norm(model.u_matrix_.flat[unit]), 0.6)
        text = is_won.sum() if y is None else classes[np.bincount(codes[is_won, 0]).argmax()]
        ax.text(
            *model.positions_[unit],
            str(text),
            ha="center",
            va="center",
            fontsize="x-small",
            color="white" if is_dark else "black",
            **PLAIN,
        )
    ax.autoscale_view()
    ax.set_aspect("equal")
    ax.yaxis.set_inverted(True)
    ax.set_axis_off()
    return ax


def _in_layers(parents: dict[Any, list[Any]]) -> dict[Any, tuple[float, float]]:
    """Put each variable below its parents, and near the mean of those that it is joined to."""
    depths: dict[Any, int] = {}
    for name in TopologicalSorter(parents).static_order():
        depths[name] = 1 + max((depths[parent] for parent in parents[name]), default=-1)
    children = {name: [child for child in parents if name in parents[child]] for name in parents}
    for name in reversed(depths):  # a cause stays just above its first effect
        depths[name] = min((depths[child] - 1 for child in children[name]), default=depths[name])
    layers, x = (
        [[n for n in parents if depths[n] == d] for d in sorted(set(depths.values()))],
        dict.fromkeys(parents, 0.5),
    )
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
