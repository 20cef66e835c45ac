"""A tree of clusters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.cluster import hierarchy
from sklearn.utils.validation import check_is_fitted

from fastml._base import params
from fastml._base.checks import finite_matrix
from fastml._base.docstrings import documented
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
    children = merges[:, :2].astype(int)
    leaves = []
    waiting = [2 * n - 2]
    shades = {2 * n - 2: "C0"}
    while waiting:
        if (node := waiting.pop()) < first_shown:
            leaves.append(node)
            continue
        for child in children[node - n, ::-1].tolist():
            shades[child] = (
                f"C{len(set(shades.values()))}" if child < 2 * n - k <= node else shades[node]
            )
            waiting.append(child)
    x = dict(zip(leaves, map(float, range(len(leaves))), strict=True))
    y = dict.fromkeys(leaves, 0.0)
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
